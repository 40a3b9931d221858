"""Element-wise ops on quantised tensors, and quantising."""

import math
from dataclasses import replace

import numpy as np

from gradlet.integer.fixed_point import Multiplier, WideMultiplier
from gradlet.integer.forms import BinaryForm, Result, binary_form, rounds_to_even, scale
from gradlet.integer.reference import exact, is_quantise
from gradlet.integer.unary import lone_operand
from gradlet.ir import Node, Op, constant
from gradlet.kernels.int8.plain import headers_for
from gradlet.kernels.int8.tiling import saturates
from gradlet.kernels.kernel import Kernel, Params, dims, named
from gradlet.kernels.nest import Nest, broadcasting
from gradlet.kernels.units import Cut
from gradlet.ops import Convert, Map
from gradlet.targets.cores import InstructionSet

_UNIT_ELEMENTS = 128


class TableParams(Params):
    chunks: Cut


def table(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    if not (x := lone_operand(node)):
        return None
    y, every_byte = node.output, np.arange(256).astype(x.dtype)
    values = [every_byte if tensor is x else np.asarray(tensor.data).reshape(()) for tensor in node.inputs]
    results = exact(replace(node, outputs=(replace(y, shape=(256,)),)), values)
    assert results
    reads = {"x": x, "table": constant(results[0], y.name)}
    chunks = Cut(y.size, _UNIT_ELEMENTS)
    params = TableParams(chunks)
    cycles = 20 + 11 * chunks.longest
    return Kernel("int8/table", reads, {"y": y}, params, chunks.units, cycles, in_place=(x,), label="table")


class QuantizeParams(Params):
    chunks: Cut
    scale: float
    stored: Result
    to_even: bool


def quantize(node: Node, op: Convert, isa: InstructionSet) -> Kernel | None:
    if not is_quantise(node):
        return None
    (x,), y, chunks = node.inputs, node.output, Cut(node.output.size, _UNIT_ELEMENTS)
    params = QuantizeParams(chunks, scale(y), Result.of(node), rounds_to_even(y))
    cycles = 20 + (128 if params.to_even else 64) * chunks.longest
    return Kernel("int8/quantize", {"x": x}, {"y": y}, params, chunks.units, cycles, dims(y.size), label="quantize")


class PerChannelParams(Params):
    channels: int
    run: int
    limits: tuple[int, int] | None


def per_channel(node: Node, op: Convert, isa: InstructionSet) -> Kernel | None:
    """For a trained weight whose layer runs in float, or a trained float weight that the file quantises."""
    (x,), y = node.inputs, node.output
    coded, other = (x, y) if x.quant else (y, x)
    if not coded.quant or coded.quant.axis is None or other.dtype != "float32":
        return None
    quant, run = coded.quant, math.prod(coded.shape[coded.quant.axis + 1 :])
    reads = {"x": x, "scales": constant(quant.scales, "scales")}
    if any(quant.zero_points):
        reads["zeros"] = constant(np.array(quant.zero_points, np.int32), "zero_points")
    limits = (int(np.iinfo(y.dtype).min), int(np.iinfo(y.dtype).max)) if y.quant else None
    params = PerChannelParams(len(quant.scales), run, limits)
    label = "quantize" if y.quant else "dequantize"
    return Kernel("int8/per_channel", reads, {"y": y}, params, y.size, 90, label=f"{label}_channels")


class AddParams(Params):
    chunk: int
    saturates: bool
    on_vectors: bool


def add(node: Node, op: Map, isa: InstructionSet) -> Kernel | None:
    """Skip connections: all of a model's additions of whole tensors share this."""
    y = node.output
    if not isa.has_dsp or op.function != "add" or any((x.size, x.dtype) != (y.size, "int8") for x in node.inputs):
        return None
    if not (form := binary_form(node)):
        return None
    assert form.operands and isinstance(form.multiplier, Multiplier)
    larger = int(scale(node.inputs[1]) > scale(node.inputs[0]))
    (b_fraction, b_exponent), (fraction, exponent) = form.operands[1 - larger].pair, form.multiplier.pair
    b_weight = 1 << form.headroom
    if b_exponent == 0:  # The scales are equal, and so nothing is rounded. The kernel shifts by at least one bit.
        b_weight, b_exponent = 2 * b_weight, -1
    if not (b_fraction and fraction and b_exponent > -31 and exponent < -1):
        return None
    result = form.result
    offsets = -form.zeros[larger] << form.headroom - 1, -form.zeros[1 - larger] * b_weight
    entries = [0, result.zero, result.low, result.high, y.size, offsets[0], b_weight, offsets[1]]
    sizes = constant(np.array([*entries, b_fraction, b_exponent, fraction, exponent], np.int32), "scales of a sum")
    reads = {"a": node.inputs[larger], "b": node.inputs[1 - larger], "sizes": sizes}
    chunks = Cut(y.size, _UNIT_ELEMENTS)
    params = AddParams(chunks.each, saturates(y, result), isa.has_vectors)
    cycles = (24 if params.saturates else 34) * chunks.longest
    in_place = node.inputs if y.dtype == "int8" else ()
    return Kernel(
        "int8/add",
        reads,
        {"y": y},
        params,
        chunks.units,
        cycles,
        headers=isa.int8_headers,
        in_place=in_place,
        label="add",
    )


class BinaryParams(Params):
    form: BinaryForm
    nest: Nest
    chunks: Cut


def binary(node: Node, op: Map, isa: InstructionSet) -> Kernel | None:
    if not (form := binary_form(node)):
        return None
    y, reads = node.output, named("a b", node.inputs)
    loops = broadcasting(reads, y)
    chunks = Cut(loops.extents[0], max(_UNIT_ELEMENTS // loops.inner_size, 1))
    params = BinaryParams(form, loops, chunks)
    each = 120 if isinstance(form.multiplier, WideMultiplier) else 90 if form.operands else 50
    cycles = 50 + each * chunks.longest * loops.inner_size
    in_place = tuple(x for x in node.inputs if x.nbytes == y.nbytes and x.size == y.size)
    return Kernel(
        "int8/binary",
        reads,
        {"y": y},
        params,
        chunks.units,
        cycles,
        headers=headers_for(node),
        in_place=in_place,
        label=op.function,
    )
