"""One kernel for every element-wise op. It decodes quantised operands, and can do any epilogue."""

from __future__ import annotations

import math

import numpy as np

from gradlet.ir import Node, Op
from gradlet.kernels.f32.quads import finish_cycles
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.kernels.nest import nest, strides_in
from gradlet.ops.effects import Zeros
from gradlet.ops.elementwise import Cast, Clip, Convert, Gate, Map, Mask
from gradlet.ops.reduce import Broadcast
from gradlet.targets.cores import Target

_CYCLES = {
    function: cycles
    for cycles, functions in {
        36: "div sqrt rsqrt floor ceil round divisor_grad sqrt_grad cast",
        130: "exp log sin cos sigmoid tanh elu gelu_tanh exponent_grad",
        140: "sin_grad cos_grad erf_grad softplus_grad elu_grad gelu_tanh_grad",
        180: "erf softplus gelu",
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
    if isinstance(op, Clip | Gate):
        return type(op).__name__.lower(), op.bounds
    return {Zeros: "zero", Cast: "cast"}.get(type(op), "copy"), ()


@kernel_for(Map, Clip, Gate, Convert, Cast, Broadcast, Zeros, epilogue=USUAL_STEPS, quantized=True)
def elementwise(node: Node, op: Op, target: Target) -> Kernel | None:
    y, (function, constants) = node.output, _function(op)
    if any(tensor.quant and tensor.quant.axis is not None for tensor in (*node.reads, y)):
        return None
    if function not in _INTEGER_FUNCTIONS and not all(x.is_real or x.dtype == "bits" for x in node.inputs):
        return None
    operands = dict(zip("abc", node.inputs, strict=False))
    literals = {
        name: float(x.decode(x.data).item())
        for name, x in operands.items()
        if x.size == 1 and x.is_real and x.data is not None
    }
    reads = {name: x for name, x in operands.items() if name not in literals}
    loops = nest(y.shape, {name: strides_in(x.shape, y.shape) for name, x in {**reads, "y": y}.items()})
    params = {
        "function": function,
        "constants": constants,
        "nest": loops,
        "literals": literals,
        "operands": {name: (x.dtype, x.encoding) for name, x in reads.items()},
        "result": (y.dtype, y.encoding),
        "limits": (int(np.iinfo(y.dtype).min), int(np.iinfo(y.dtype).max)) if y.quant else None,
    }
    aligned = (*node.inputs, *filter(None, [node.epilogue.gate]))
    in_place = tuple(x for x in aligned if x.size == y.size and x.dtype == y.dtype)
    cycles = _CYCLES.get(function, 18) + finish_cycles(node) + 40 * bool(y.quant)
    cycles += sum(8 for x in node.reads if x.dtype != "float32")
    cycles += 300 * (function in ("div", "cast") and any(x.dtype.endswith("64") for x in (*node.inputs, y)))
    label = "add" if function == "copy" and node.epilogue.onto else function
    return Kernel(
        "elementwise",
        reads,
        {"y": y},
        params,
        in_place=in_place,
        units=loops.extents[0],
        cycles=cycles * loops.inner_size
        + 12 * sum(math.prod(loops.extents[1:n]) for n in range(1, len(loops.extents))),
        label=label,
    )


@kernel_for(Mask, quantized=True)
def mask(node: Node, op: Mask, target: Target) -> Kernel:
    (x,) = node.inputs
    params = {"size": x.size, "bounds": op.bounds, "encoding": x.encoding}
    return Kernel(
        "mask", {"x": x}, {"bits": node.output}, params, units=-(-x.size // 32), cycles=32 * (30 if x.quant else 14)
    )
