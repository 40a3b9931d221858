"""Element-wise ops on quantised tensors, and quantising."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gradlet.integer.forms import Result, binary_form, scale
from gradlet.integer.reference import exact, is_quantise
from gradlet.integer.unary import lone_operand
from gradlet.ir import Node, Op, constant
from gradlet.kernels.int8.plain import HEADERS
from gradlet.kernels.int8.tiling import saturates, tuned_headers
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.kernels.nest import nest, strides_in
from gradlet.ops.elementwise import Clip, Convert, Map
from gradlet.targets.cores import Target

CHUNK = 128
"""Elements in a unit."""


@kernel_for(Map, Clip, Convert, priority=3, epilogue=USUAL_STEPS, quantized=True)
def table(node: Node, op: Op, target: Target) -> Kernel | None:
    if not (x := lone_operand(node)):
        return None
    y, every_byte = node.output, np.arange(256).astype(x.dtype)
    reads = [every_byte if tensor is x else np.asarray(tensor.data).reshape(()) for tensor in node.inputs]
    results = exact(replace(node, outputs=(replace(y, shape=(256,)),)), reads)
    assert results
    return Kernel(
        "int8/table",
        {"x": x, "table": constant(results[0], y.name)},
        {"y": y},
        {"size": y.size, "chunk": CHUNK},
        in_place=(x,),
        units=-(-y.size // CHUNK),
        cycles=20 + 11 * min(y.size, CHUNK),
    )


@kernel_for(Convert, priority=1, quantized=True)
def quantize(node: Node, op: Convert, target: Target) -> Kernel | None:
    if not is_quantise(node):
        return None
    y = node.output
    params = {"size": y.size, "chunk": CHUNK, "scale": scale(y), "stored": Result.of(node)}
    units, cycles = -(-y.size // CHUNK), 20 + 64 * min(y.size, CHUNK)
    return Kernel("int8/quantize", {"x": node.inputs[0]}, {"y": y}, params, units=units, cycles=cycles)


@kernel_for(Map, priority=2, epilogue=USUAL_STEPS, quantized=True)
def add(node: Node, op: Map, target: Target) -> Kernel | None:
    """Skip connections: all of a model's additions of whole tensors share this."""
    y = node.output
    if not target.dsp or op.function != "add" or any((x.size, x.dtype) != (y.size, "int8") for x in node.inputs):
        return None
    if not (form := binary_form(node)):
        return None
    assert form.operands and form.multiplier
    larger = int(scale(node.inputs[1]) > scale(node.inputs[0]))
    (b_fraction, b_exponent), (fraction, exponent) = form.operands[1 - larger].pair, form.multiplier.pair
    b_weight = 1 << form.headroom
    if b_exponent == 0:  # The scales are equal, and so nothing is rounded. The kernel shifts by at least one bit.
        b_weight, b_exponent = 2 * b_weight, -1
    if not (b_fraction and fraction and b_exponent > -31 and exponent < -1):
        return None
    result, offsets = form.result, (-form.zeros[larger] << form.headroom - 1, -form.zeros[1 - larger] * b_weight)
    entries = [0, result.zero, result.low, result.high, y.size, offsets[0], b_weight, offsets[1]]
    layer = constant(
        np.array([*entries, b_fraction, b_exponent, fraction, exponent], np.int32), "scales of an addition"
    )
    return Kernel(
        "int8/add",
        {"a": node.inputs[larger], "b": node.inputs[1 - larger], "layer": layer},
        {"y": y},
        {"chunk": CHUNK, "saturates": saturates(y, result)},
        in_place=node.inputs if y.dtype == "int8" else (),
        units=-(-y.size // CHUNK),
        cycles=(24 if saturates(y, result) else 34) * min(y.size, CHUNK),
        headers=tuned_headers(target),
    )


@kernel_for(Map, priority=1, epilogue=USUAL_STEPS, quantized=True)
def binary(node: Node, op: Map, target: Target) -> Kernel | None:
    if not (form := binary_form(node)):
        return None
    y, reads = node.output, dict(zip("ab", node.inputs, strict=True))
    loops = nest(y.shape, {name: strides_in(x.shape, y.shape) for name, x in {**reads, "y": y}.items()})
    chunk = min(max(CHUNK // loops.inner_size, 1), loops.extents[0])
    params = {
        "function": form.function,
        "nest": loops,
        "chunk": chunk,
        "zeros": form.zeros,
        "headroom": form.headroom,
        "operands": form.operands and [multiplier.pair for multiplier in form.operands],
        "multiplier": form.multiplier and form.multiplier.pair,
        "positive": form.positive and form.positive.pair,
        "stored": form.result,
    }
    return Kernel(
        "int8/binary",
        reads,
        {"y": y},
        params,
        in_place=tuple(x for x in node.inputs if x.nbytes == y.nbytes and x.size == y.size),
        units=-(-loops.extents[0] // chunk),
        cycles=50 + (90 if form.operands else 50) * chunk * loops.inner_size,
        label=f"int8_{form.function}",
        headers=HEADERS,
    )
