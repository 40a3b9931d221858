"""Loop nests over strided operands, for kernels that visit each element once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradlet.ir import Shape


@dataclass(frozen=True)
class Nest:
    """Outermost loop first. An operand's index is the sum of each loop's counter times its stride there."""

    extents: tuple[int, ...]
    strides: Mapping[str, tuple[int, ...]]

    def __hash__(self) -> int:
        return hash((self.extents, frozenset(self.strides.items())))

    @property
    def inner_size(self) -> int:
        """Elements in one trip of the outermost loop."""
        return math.prod(self.extents[1:])


def strides_in(shape: Shape, within: Shape | None = None) -> list[int]:
    """Row-major strides of a shape; with `within`, as it is broadcast to that shape."""
    strides = [math.prod(shape[axis + 1 :]) * (extent > 1) for axis, extent in enumerate(shape)]
    return [0] * (len(within or shape) - len(shape)) + strides


def nest(extents: Sequence[int], strides: Mapping[str, Sequence[int]]) -> Nest:
    """Drops unit axes, and merges neighbours that every operand walks as one."""
    merged: list[int] = []
    steps: dict[str, list[int]] = {name: [] for name in strides}
    for axis, extent in enumerate(extents):
        if extent == 1:
            continue
        if merged and all(steps[name][-1] == strides[name][axis] * extent for name in strides):
            extent *= merged.pop()
            for column in steps.values():
                column.pop()
        merged.append(extent)
        for name, column in steps.items():
            column.append(strides[name][axis])
    return Nest(tuple(merged or [1]), {name: tuple(column or [0]) for name, column in steps.items()})
