"""What the generated C must compute, before any kernel is chosen. The NumPy reference runs these programs."""

from collections.abc import Mapping
from dataclasses import dataclass

from gradlet.recipe import Recipe
from gradlet.select.job import Job
from gradlet.train.features import FeatureCut
from gradlet.train.programs import Program
from gradlet.train.state import State


@dataclass(frozen=True, eq=False)
class Design:
    job: Job
    state: State
    programs: Mapping[str, Program]
    cut: FeatureCut | None
    """Where cached features are taken, if the recipe has a use for them."""

    @property
    def recipe(self) -> Recipe:
        return self.job.recipe
