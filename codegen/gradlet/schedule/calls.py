"""A lowered program: kernel calls on buffers. The planner and the emitter know nothing else."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from gradlet.ir import Node, Tensor
from gradlet.kernels.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Buffer:
    space: Literal["arena", "state", "flash", "caller"]
    tensor: Tensor
    """Its first occupant, which gives it its size."""

    @property
    def nbytes(self) -> int:
        return self.tensor.nbytes


@dataclass(frozen=True)
class View:
    buffer: Buffer
    dtype: str
    nbytes: int
    value: Tensor | None
    """What the buffer must hold when this is read, for the validator. None around loops, where it has many names."""
    offset: int = 0
    strides: tuple[tuple[int, int], ...] = ()
    """(depth of an enclosing loop, bytes per trip)"""


@dataclass(frozen=True, eq=False)
class Call:
    node: Node
    kernel: Kernel
    reads: Mapping[str, View]
    writes: Mapping[str, View]
    scratch: Mapping[str, View]
    overwrites: tuple[View, ...] = ()
    """Values that the kernel reads through its `writes`."""

    @property
    def arguments(self) -> dict[str, View]:
        return {**self.reads, **self.writes, **self.scratch}


@dataclass(frozen=True, eq=False)
class Repeat:
    node: Node
    trips: int
    reverse: bool
    depth: int
    steps: tuple[Statement, ...]


Statement = Call | Repeat


def calls(steps: tuple[Statement, ...], times: int = 1) -> Iterator[tuple[Call, int]]:
    """Every call in order, with how often it runs."""
    for step in steps:
        if isinstance(step, Call):
            yield step, times
        else:
            yield from calls(step.steps, times * step.trips)
