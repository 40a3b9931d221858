"""Published weights: two copies that take turns, so that a prediction may interrupt the code that learns."""

from typing import Self

from gradlet.artifact.manifest import Manifest, PublishedEntry
from gradlet.ir import ALIGNMENT, Tensor, rounded_up
from gradlet.link.constants import Constants
from gradlet.link.extensions.streams import stream_layout
from gradlet.link.module import Core, Extension
from gradlet.link.routines import Invocation
from gradlet.memory.plan import Overheads
from gradlet.ops import Check
from gradlet.train.programs import Design

_COUNTER_BYTES = 8


def _programs(design: Design) -> list[str]:
    return [name for name in ("predict", "stream_predict", "novelty") if name in design.programs]


class Publishing(Extension):
    template = "publishing"
    headers = ("gradlet_publish.h",)
    programs: list[str]
    """Their routines run again on the published weights, which have the state's names, and share every kernel."""
    nbytes: int
    arena_bytes: int
    limits: dict[str, float]
    """The members of the state that count as diverged while still finite, and from what size on."""
    keeps_inputs: bool
    """Whether a stream holds its last inputs."""

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        return Overheads(tight=frozenset(_programs(design))) if design.recipe.publish else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        programs = _programs(design)
        weight_bytes = sum(rounded_up(entry.values.nbytes, 4) for entry in core.entries)
        arena_bytes = max(ALIGNMENT, *(core.routines[name].arena_bytes for name in programs))
        limits = _divergence_limits(core)
        named = {entry.member: limits[entry.values] for entry in core.entries if entry.values in limits}
        keeps_inputs = bool(design.job.carried) and "is_past" in (stream_layout(design).names or ())
        return cls(programs, _COUNTER_BYTES + 2 * max(weight_bytes, 4), arena_bytes, named, keeps_inputs)

    def describe(self, manifest: Manifest, sources: dict[str, bytes]) -> None:
        manifest["published"] = PublishedEntry(bytes=self.nbytes, arena_bytes=self.arena_bytes)


def _divergence_limits(core: Core) -> dict[Tensor, float]:
    statements = core.routines["train"].statements if "train" in core.routines else ()
    return {
        view.buffer.tensor: op.limit
        for call in (each.call for each in statements if isinstance(each, Invocation))
        if isinstance(op := call.node.op, Check) and op.status == "DIVERGED" and op.limit < Check.limit
        for view in call.reads.values()
    }
