"""The weight gradient of a first layer behind a max pool, where most of the output's gradient is zero."""

from gradlet.ir import Node
from gradlet.kernels.epilogue import store_cycles
from gradlet.kernels.geometry import Geometry
from gradlet.kernels.kernel import Kernel, Params, named
from gradlet.ops import NO_PADDING, ConvWeightGrad
from gradlet.targets.cores import QUAD_HEADERS, InstructionSet

_MOST_TERMS = 27
"""Their sums stay in registers."""
_TEST_CYCLES, _PRODUCT_CYCLES, _LONGEST_UNIT = 9, 2.7, 50_000


class SparseParams(Params):
    layer: Geometry
    is_padded: bool


def weight_grad(node: Node, op: ConvWeightGrad, isa: InstructionSet) -> Kernel | None:
    """A product would test each gradient once for each row of the window. This tests it once for the whole window."""
    layer = Geometry.of(node)
    is_padded = layer.window.padding != NO_PADDING
    work = 8 + 4 * layer.terms + (2 * layer.window.taps if is_padded else 0)
    pays = _TEST_CYCLES + op.density * work < _PRODUCT_CYCLES * layer.terms and not isa.is_frugal
    lines = layer.result[0] * layer.result[1]
    cycles = 60 + 30 * lines + layer.places * (_TEST_CYCLES + work + 3) + layer.terms * store_cycles(node)
    if isa.float_lanes != 1 or layer.groups > 1 or layer.terms > _MOST_TERMS or not pays or cycles > _LONGEST_UNIT:
        return None
    reads, params = named("x dy", node.inputs), SparseParams(layer, is_padded)
    return Kernel("f32/sparse", reads, {"y": node.output}, params, layer.result[3], cycles, layer.label, QUAD_HEADERS)
