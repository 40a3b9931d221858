"""A small arena for firmware that runs the frozen layers elsewhere, and so makes only the calls on features."""

from typing import Self

from gradlet.artifact.manifest import Manifest
from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.train.programs import Design


def _programs(design: Design) -> frozenset[str]:
    """Those that take none of the model's inputs."""
    assert design.cut
    features = set(design.cut.features)
    return frozenset(name for name, each in design.programs.items() if features.issuperset(each.arguments.inputs))


class HeadArena(Extension):
    template = "head_arena"
    nbytes: int

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        """A replay of raw inputs runs the whole model, from a call that takes none."""
        replays_inputs = design.recipe.replay and design.recipe.replay.keep == "inputs"
        return Overheads(tight=_programs(design)) if design.cut and not replays_inputs else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        return cls(max(core.least_arena_bytes, *(core.routines[name].arena_bytes for name in _programs(design))))

    def describe(self, manifest: Manifest, sources: dict[str, bytes]) -> None:
        manifest["features"]["head_arena_bytes"] = self.nbytes
