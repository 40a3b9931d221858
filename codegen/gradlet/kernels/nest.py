"""Loop nests over strided operands, for kernels that visit each element once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradlet.ir import Shape, Tensor
from gradlet.kernels.index import Value, unravel, variable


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

    def index(self, operand: str, counter: str = "i") -> Value:
        """Inside the loops of `c.loops`."""
        return sum(variable(f"{counter}{loop}") * stride for loop, stride in enumerate(self.strides[operand]))

    def locate(self, operand: str, position: Value) -> Value:
        """An operand's index at the nest's visit of that number."""
        counters = unravel(position, self.extents)
        return sum(counters[loop] * stride for loop, stride in enumerate(self.strides.get(operand, ())))


def strides_in(shape: Shape, within: Shape | None = None) -> list[int]:
    """Row-major strides of a shape; with `within`, as it is broadcast to that shape."""
    strides = [math.prod(shape[axis + 1 :]) if extent > 1 else 0 for axis, extent in enumerate(shape)]
    return [0] * (len(within or shape) - len(shape)) + strides


def ranged(shape: Shape, ranges: Sequence[range]) -> tuple[int, list[int]]:
    """Where a slice of an array starts, and its strides."""
    axes = list(zip(ranges, strides_in(shape), strict=True))
    return sum(taken.start * stride for taken, stride in axes), [taken.step * stride for taken, stride in axes]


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


def broadcasting(operands: Mapping[str, Tensor], y: Tensor) -> Nest:
    return nest(y.shape, {name: strides_in(x.shape, y.shape) for name, x in {**operands, "y": y}.items()})


def reduction(shape: Shape, axes: Sequence[int]) -> list[Nest]:
    """Over the results of reducing an array x, and over the terms of one result."""
    strides = strides_in(shape)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    return [nest([shape[axis] for axis in some], {"x": [strides[axis] for axis in some]}) for some in (kept, axes)]
