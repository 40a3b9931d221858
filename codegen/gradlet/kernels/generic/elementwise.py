"""One kernel for every element-wise op. It decodes quantised operands, and can do any epilogue."""

import math

import numpy as np

from gradlet.ir import Node, Op
from gradlet.kernels.epilogue import store_cycles
from gradlet.kernels.kernel import Kernel, Params, named
from gradlet.kernels.nest import Nest, broadcasting
from gradlet.ops import Cast, Clip, Gate, GateOutward, Map, Zeros
from gradlet.targets.cores import SMOOTH_HEADERS, InstructionSet

_CYCLES = {
    function: cycles
    for cycles, functions in {
        36: "div sqrt rsqrt floor ceil round divisor_grad sqrt_grad cast",
        50: "hard_swish hard_swish_grad",
        130: "exp log sin cos sigmoid tanh elu exponent_grad",
        140: "sin_grad cos_grad erf_grad softplus_grad elu_grad",
        200: "erf softplus gelu gelu_tanh gelu_tanh_grad",
        320: "pow base_grad gelu_grad",
    }.items()
    for function in functions.split()
}
"""Bounds for the functions that are more than a few sums, products and comparisons."""
_INTEGER_FUNCTIONS = {"copy", "cast", "add", "sub", "mul", "div", "maximum", "minimum", "where", "neg", "abs"}
_INTEGER_FUNCTIONS |= {"sign", "equal", "less", "less_equal", "and", "or", "not", "where_set", "where_clear"}


def _function(op: Op) -> tuple[str, tuple[float, ...]]:
    if isinstance(op, Map):
        return op.function, op.constants
    if isinstance(op, GateOutward):
        return "gate_outward", (*op.bounds, *op.inward_to)
    if isinstance(op, Clip | Gate):
        return type(op).__name__.lower(), op.bounds
    return {Zeros: "zero", Cast: "cast"}.get(type(op), "copy"), ()


class ElementwiseParams(Params):
    function: str
    constants: tuple[float, ...]
    nest: Nest
    literals: dict[str, float]
    operands: dict[str, tuple[str, tuple[float, int] | None]]
    """The dtype and encoding of each that is no literal, and of y."""
    limits: tuple[int, int] | None


def elementwise(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    y, (function, constants) = node.output, _function(op)
    if any(tensor.is_per_channel for tensor in (*node.reads, y)):
        return None
    if function not in _INTEGER_FUNCTIONS and not all(x.is_real or x.dtype == "bits" for x in node.inputs):
        return None
    reads, literals = {}, {}
    for name, x in named("a b c", node.inputs).items():
        if x.size == 1 and x.is_real and x.data is not None:
            literals[name] = float(x.decode(x.data).item())
        else:
            reads[name] = x
    loops = broadcasting(reads, y)
    operands = {name: (x.dtype, x.encoding) for name, x in {**reads, "y": y}.items()}
    limits = (int(np.iinfo(y.dtype).min), int(np.iinfo(y.dtype).max)) if y.quant else None
    params = ElementwiseParams(function, constants, loops, literals, operands, limits)
    aligned = (*node.inputs, *filter(None, [node.epilogue.gate]))
    in_place = tuple(x for x in aligned if x.size == y.size and x.dtype == y.dtype)
    cycles = _CYCLES.get(function, 18) + store_cycles(node) + (40 if y.quant else 0)
    cycles += sum(8 for x in node.reads if x.dtype != "float32")
    if function in ("div", "cast") and any(x.dtype.endswith("64") for x in (*node.inputs, y)):
        cycles += 300
    cycles = cycles * loops.inner_size + 12 * sum(math.prod(loops.extents[1:n]) for n in range(1, len(loops.extents)))
    units = loops.extents[0]
    label = "add" if function == "copy" and node.epilogue.onto else function
    headers = SMOOTH_HEADERS if function in _CYCLES else ()
    return Kernel(
        "generic/elementwise", reads, {"y": y}, params, units, cycles, headers=headers, in_place=in_place, label=label
    )
