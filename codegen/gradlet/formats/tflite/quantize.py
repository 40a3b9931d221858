"""Ops that change how values are stored. Around a float weight they round it, and training passes straight through."""

import copy
from dataclasses import replace

import numpy as np

from gradlet.formats.tflite.editor import type_code
from gradlet.formats.tflite.elementwise import finite
from gradlet.formats.tflite.file import Table
from gradlet.formats.tflite.scope import Call, Stored, Translator, Value, encoded_as
from gradlet.formats.tflite.tensors import describe
from gradlet.ir import Quantization, Tensor, require
from gradlet.ops import Convert
from gradlet.ops.compose import to_float

_ODD_LEVELS = {7: (-32768, 32767), 16: (0, 65535), 17: (-8, 7), 19: (-2, 1), 20: (0, 15)}
"""Of INT16, UINT16, INT4, INT2 and UINT4, by the schema's codes: what fake quantisation of other widths becomes."""


def _rounded(call: Call, x: Tensor, quant: Quantization, least: int, most: int) -> Tensor:
    """To these levels, as float32. Where no type has just that many, a wider one cuts off each end in turn."""
    bounds = np.iinfo("int8" if most - least < 256 else "int16")
    require(all(least <= zero <= most for zero in quant.zero_points), "a zero point lies outside its levels")
    for shift in dict.fromkeys((bounds.min - least, bounds.max - most)):
        shifted = replace(quant, zero_points=tuple(zero + shift for zero in quant.zero_points))
        like = Tensor(f"{x.name}/levels", x.shape, bounds.dtype.name, shifted)
        x = to_float(call.builder, call.builder.add(Convert(), x, like=like))
    return x


def _as_int32(table: Table, name: str) -> Tensor:
    wide = copy.copy(table)
    wide.type = type_code("int32")
    return describe(wide, name)


def _quantize(call: Call) -> Tensor:
    graph, x = call.scope.graph, call.input(0)
    require(len(call.operator.outputs) == 1, "it must have one output")
    output = call.operator.outputs[0]
    table, readers = graph.tensors[output], {reader.kind for reader in graph.readers[output]}
    is_odd = table.type in _ODD_LEVELS and readers == {"DEQUANTIZE"} and output not in graph.outputs and not x.quant
    like = _as_int32(table, graph.name(output)) if is_odd else call.output
    require(like.quant, "its output has no scale")
    if like.is_per_channel:
        require(call.builder.is_constant(x), f"{like.name!r} is an activation with per-channel scales: not supported")
        require(x.shape == like.shape, f"the scales of {like.name!r} do not fit its input")
    if like.quant and is_odd and x.is_real:
        graph.widen(output)
        return _rounded(call, x, like.quant, *_ODD_LEVELS[table.type])
    if like.is_per_channel and x.dtype == "float32" and like.dtype in ("int8", "uint8"):
        return call.builder.add(Convert(), x, like=like)
    return encoded_as(call.builder, x, call.output)


def _dequantize(call: Call) -> Value:
    require(call.output.dtype == "float32", f"its output is {call.output.dtype}, not float32")
    value = call.value(0)
    if isinstance(value, Stored):
        require(call.input(0, as_float=True).is_real, "its input has no scale")
        return replace(value, as_float=True)
    is_odd = call.scope.graph.tensors[call.operator.inputs[0]].type in _ODD_LEVELS and not call.encoded(0).quant
    return call.own(call.input(0)) if is_odd else value


def _fake_quant(call: Call) -> Tensor:
    """The range is shifted so that zero is one of its levels."""
    options = call.options("FakeQuantOptions")
    low, high = finite(options.min, "minimum"), finite(options.max, "maximum")
    require(2 <= options.numBits <= 16, f"it has {options.numBits} bits, not 2 to 16")
    require(1e-30 < high - low < 1e30, f"its range, {low} to {high}, is empty or absurd")
    least, most = int(options.narrowRange), (1 << options.numBits) - 1
    scale = np.float32(high - low) / np.float32(most - least)
    zero = int(np.clip(np.floor(float(least - np.float32(low) / scale) + 0.5), least, most))
    return _rounded(call, call.real(0), Quantization((float(scale),), (zero,)), least, most)


def _densify(call: Call) -> Value:
    """Constants are read dense anyway."""
    require(isinstance(call.value(0), Stored), "its input is not a constant")
    return call.value(0)


OPERATORS: dict[str, Translator] = {
    "DENSIFY": _densify,
    "DEQUANTIZE": _dequantize,
    "FAKE_QUANT": _fake_quant,
    "QUANTIZE": _quantize,
}
