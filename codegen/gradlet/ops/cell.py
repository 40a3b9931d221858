"""The element-wise part of a recurrent layer's step, as one op."""

from dataclasses import dataclass

import numpy as np

from gradlet.ir import Array, Loop, Op, Shape, Tensor
from gradlet.ops.elementwise import Clip, Gate, Map

CELL_FUNCTIONS = frozenset({"add", "sub", "mul", "neg", "sigmoid", "tanh", "sigmoid_grad", "tanh_grad"})
"""The functions of Map that a cell can apply."""


@dataclass(frozen=True)
class Formula:
    op: Map | Clip | Gate
    operands: tuple[int, ...]


class Cell(Op):
    """Applies formulas to inputs that each have `width` elements, or one. It appears only after differentiation.

    Values are numbered: first the inputs, then the result of each formula.
    """

    width: int
    formulas: tuple[Formula, ...]
    stored: tuple[tuple[int, ...], ...]
    """For each output, the values that lie end to end in it."""
    shapes: tuple[Shape, ...]
    hosts: tuple[int, ...] = ()
    """For each of the first outputs, the input that it overwrites."""

    @property
    def overwrites(self) -> tuple[int, ...]:
        return self.hosts

    def results(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(Tensor("cell", shape) for shape in self.shapes)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        values = [np.broadcast_to(x.reshape(-1), self.width) for x in inputs]
        for formula in self.formulas:
            values.append(np.asarray(formula.op.evaluate(*(values[number] for number in formula.operands))))
        joined = (np.concatenate([values[number] for number in parts]) for parts in self.stored)
        return tuple(array.reshape(shape) for array, shape in zip(joined, self.shapes, strict=True))


def overwritten_rows(loop: Loop) -> dict[int, int]:
    """For each stacked output whose rows a cell writes over those of a scanned input, that input. Both by position."""
    body = loop.body
    rows = body.inputs[loop.carries : loop.carries + loop.scans]
    return {
        body.outputs.index(y, loop.carries): body.inputs.index(node.inputs[host])
        for node in body.nodes
        if isinstance(node.op, Cell)
        for host, y in zip(node.op.hosts, node.outputs, strict=False)
        if node.inputs[host] in rows
    }
