"""Streams: what a model carries from one call to the next, in a struct of the caller's."""

from typing import Any, Self

import numpy as np

from gradlet.artifact.manifest import Manifest, StreamEntry
from gradlet.errors import GradletError
from gradlet.ir import Tensor, rounded_up
from gradlet.link.constants import Constants
from gradlet.link.manifest import port_of
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.train.programs import Design


class Streams(Extension):
    template = "streams"
    carried: tuple[Tensor, ...]
    """Their first values."""
    initial: tuple[str | int, ...]
    """For each, a constant's symbol, or the byte that fills it."""
    layout: np.dtype[Any]

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        count = len(design.job.carried)
        # Two pointers to each are passed on the stack, and the callee may spill them.
        return Overheads(stack_bytes=rounded_up(16 * count, 64)) if count else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        initial: list[str | int] = []
        for number, tensor in enumerate(design.job.carried):
            first, *others = set(np.asarray(tensor.data).tobytes())
            initial.append(constants.symbol(tensor, f"carried_{number}_initial") if others else first)
        return cls(design.job.carried, tuple(initial), stream_layout(design))

    def describe(self, manifest: Manifest, sources: dict[str, bytes]) -> None:
        ports = [port_of(each.name, each).as_entry() for each in self.carried]
        manifest["stream"] = StreamEntry(bytes=self.layout.itemsize, carried=ports)


def stream_layout(design: Design) -> np.dtype[Any]:
    """NAME_stream. Its slots are a ring: those of the calls that a gradient reaches, and a spare for the next one."""
    longest = design.programs.get("stream_train", design.programs["stream_predict"]).arguments
    start, count = len(design.job.model.graph.inputs), longest.carried
    carried, pasts = longest.inputs[start : start + count], longest.inputs[start + count :]
    slots = 2 + (pasts[-1].size if pasts else 0)
    return np.dtype([("newest", "u4"), ("slots", list(map(_member, carried)), (slots,)), *map(_member, pasts)])


def _member(tensor: Tensor) -> tuple[str, str, tuple[int]]:
    if tensor.dtype == "int64":
        raise GradletError("a stream cannot keep int64 values; export the model's state and inputs as int32")
    return tensor.name, tensor.dtype, (rounded_up(tensor.nbytes, 4) * tensor.size // tensor.nbytes,)
