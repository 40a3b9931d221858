"""The folder under test, with all that its trials share."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gradlet import pipeline
from gradlet.artifact.folder import Folder
from gradlet.emit.prototypes import Prototype
from gradlet.ir import Graph, Loop
from gradlet.reference.float32 import narrows
from gradlet.select.added import CALIBRATION
from gradlet.select.parameters import is_fresh
from gradlet.tools.jobs import job_of
from gradlet.tools.players import Player
from gradlet.tools.prototypes import public_functions
from gradlet.tools.verify.compare import GRADIENT_TOLERANCE, NARROWED_TOLERANCE
from gradlet.tools.verify.coverage import Coverage
from gradlet.tools.verify.samples import Sampler
from gradlet.tools.verify.verdict import Verdict
from gradlet.train.programs import Design
from gradlet.train.state import Slots

_WORK_PER_NODE = 2000
"""What NumPy's overhead for one node is worth, in multiply-adds."""
_BUDGET = 50_000_000


@dataclass
class Subject:
    folder: Folder
    play: Player
    verdict: Verdict = field(default_factory=Verdict)
    coverage: Coverage = field(default_factory=Coverage)
    labels: set[tuple[int, int]] = field(default_factory=set)
    """The labels that were trained on, each with its target's number."""
    misused: set[str] = field(default_factory=set)
    """The functions that have been given NULL."""
    has_flash: bool = True
    """False where the board has no room to mimic flash beside the model."""

    @cached_property
    def design(self) -> Design:
        """It keeps every gradient and applies it afterwards, so it does not share the C's order of updates.

        It starts with a made-up calibration, so that every trial goes through one. `Trial.init` gives the C the same.
        """
        job = job_of(self.folder)
        design = pipeline.design(replace(job, recipe=replace(job.recipe, gradients="exposed")))
        return replace(design, state=replace(design.state, slots=tuple(map(_calibrated, design.state.slots))))

    @cached_property
    def functions(self) -> dict[str, Prototype]:
        return public_functions(self.folder)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.design)

    @cached_property
    def names(self) -> list[str]:
        return [parameter["name"] for parameter in self.folder.manifest["parameters"]]

    @cached_property
    def gradient_tolerance(self) -> float:
        return (
            NARROWED_TOLERANCE if any(map(narrows, self.design.programs["train"].graph.walk())) else GRADIENT_TOLERANCE
        )

    @cached_property
    def work(self) -> int:
        return work_per_call(self.design)

    @property
    def affordable_runs(self) -> int:
        """A small model gets many samples and a large one few, so that time grows no faster than the model."""
        return _BUDGET // self.work

    @property
    def is_small(self) -> bool:
        return self.affordable_runs >= 40


def is_calibration(slots: Slots) -> bool:
    return is_fresh(slots.variable.parameter.tensor) and slots.variable.name.startswith(CALIBRATION)


def _calibrated(slots: Slots) -> Slots:
    if not is_calibration(slots):
        return slots
    initial = slots.variable.initial
    steps = (1 + np.arange(initial.size, dtype=np.float32) % 3).reshape(initial.shape) / 16
    return replace(slots, variable=replace(slots.variable, initial=initial + steps))


def work_per_call(design: Design) -> int:
    """Of the dearest call."""
    return max(_work(program.graph) for program in design.programs.values()) + design.state.nbytes


def _work(graph: Graph) -> int:
    return sum(
        node.op.trips * _work(node.op.body)
        if isinstance(node.op, Loop)
        else _WORK_PER_NODE + node.op.macs(node) + sum(tensor.size for tensor in node.outputs)
        for node in graph.nodes
    )
