"""Kernels that work along each row of floats: softmax, norms and sums. A unit is a row."""

import math

from gradlet.ir import Node
from gradlet.kernels.epilogue import store_cycles
from gradlet.kernels.kernel import Kernel, Params, dims, named
from gradlet.ops import Reduce, Softmax, SoftmaxGrad, Standardize, StandardizeGrad
from gradlet.targets.cores import LANES, SMOOTH_HEADERS, InstructionSet

_SHORTEST_SUM = 8
_SHORTEST_IN_QUADS = 16
"""As in runtime_c/gradlet_softmax.h."""


class SoftmaxParams(Params):
    width: int
    log: bool


def softmax(node: Node, op: Softmax | SoftmaxGrad, isa: InstructionSet) -> Kernel:
    y, width = node.output, node.output.shape[-1]
    if isinstance(op, Softmax):
        template, reads, cycles = (
            "f32/softmax",
            named("x", node.inputs),
            450 + 48 * width + 30 * (width if width < _SHORTEST_IN_QUADS else width % LANES),
        )
    else:
        template, reads, cycles = "f32/softmax_grad", named("dy p", node.inputs), 250 + (60 if op.log else 16) * width
    params, rows = SoftmaxParams(width, op.log), y.size // width
    return Kernel(template, reads, {"y": y}, params, rows, cycles, dims(width), SMOOTH_HEADERS, in_place=node.inputs)


class StandardizeParams(Params):
    width: int
    unroll: int
    epsilon: float
    centers: bool


def standardize(node: Node, op: Standardize | StandardizeGrad, isa: InstructionSet) -> Kernel:
    y, is_gradient = node.output, isinstance(op, StandardizeGrad)
    width, reads = math.prod(y.shape[-op.axes :]), named("dy x" if is_gradient else "x", node.inputs)
    params = StandardizeParams(width, 2 if isa.float_lanes else 1, op.epsilon, op.centers)
    rows, cycles = (
        y.size // width,
        140 + width * ((16 if is_gradient else 7) + (7 if op.centers else 0) + store_cycles(node)),
    )
    return Kernel(
        "f32/standardize", reads, {"y": y}, params, rows, cycles, dims(width), SMOOTH_HEADERS, {}, node.inputs
    )


class RowSumParams(Params):
    width: int
    unroll: int
    scale: float


def row_sum(node: Node, op: Reduce, isa: InstructionSet) -> Kernel | None:
    """Only over the last axes, whatever their extents, so that a strip of rows sums in the order of the whole."""
    (x,), y = node.inputs, node.output
    width, is_trailing = x.size // y.size, sorted(op.axes) == list(range(x.rank - len(op.axes), x.rank))
    if op.kind not in ("sum", "mean") or x.dtype != "float32" or not is_trailing or width < _SHORTEST_SUM:
        return None
    params = RowSumParams(width, 2 if isa.float_lanes else 1, 1 / width if op.kind == "mean" else 1.0)
    cycles = 40 + store_cycles(node) + 4 * width
    return Kernel("f32/row_sum", {"x": x}, {"y": y}, params, y.size, cycles, dims(width), SMOOTH_HEADERS, label=op.kind)
