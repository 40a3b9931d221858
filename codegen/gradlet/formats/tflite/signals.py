"""Fourier transforms, and what turns their complex results into real ones."""

import re
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gradlet.formats.shapes import flip, select
from gradlet.formats.tflite import elementwise, indexing, movement
from gradlet.formats.tflite.file import table
from gradlet.formats.tflite.scope import Call, Complex, Stored, Translator, Value
from gradlet.formats.tflite.tensors import extents, type_of, with_data
from gradlet.ir import Builder, InvalidGraph, Tensor, require
from gradlet.ops import Concat, RealFft
from gradlet.ops.compose import apply, move_axis, narrow, pad

_MOVES = ("EXPAND_DIMS", "GATHER", "PAD", "RESHAPE", "REVERSE_V2", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE")
_MASKS = {
    b"begin": "beginMask",
    b"end": "endMask",
    b"ellipsis": "ellipsisMask",
    b"new_axis": "newAxisMask",
    b"shrink_axis": "shrinkAxisMask",
}


def _split(builder: Builder, both: Tensor) -> Complex:
    return Complex(select(builder, both, both.rank - 1, 0), select(builder, both, both.rank - 1, 1))


def _spectrum(builder: Builder, x: Tensor) -> Complex:
    return _split(builder, builder.add(RealFft(), x))


def _down_columns(builder: Builder, x: Tensor) -> list[Tensor]:
    """The two parts of the whole spectrum along the last axis but one. Its second half mirrors the first."""
    half, parts = _spectrum(builder, move_axis(builder, x, -2, -1)), []
    for part, sign in ((half.real, 1), (half.imaginary, -1)):
        mirrored = flip(builder, narrow(builder, part, -1, 1, (x.shape[-2] + 1) // 2), x.rank - 1)
        parts.append(builder.add(Concat(x.rank - 1), part, apply(builder, "mul", mirrored, sign)))
    return [move_axis(builder, part, -1, -2) for part in parts]


def _rfft(rank: int, call: Call) -> Complex:
    builder, x, lengths = call.builder, call.real(0), call.ints(1, rank)
    require(x.rank >= rank and x.size and min(lengths) > 0, f"lengths of {lengths} do not fit {list(x.shape)}")
    amounts = [(0, length - extent) for length, extent in zip(lengths, x.shape[-rank:], strict=True)]
    rows = _spectrum(builder, pad(builder, x, [*[(0, 0)] * (x.rank - rank), *amounts]))
    if rank == 1 or lengths[0] == 1:
        return rows
    (a, b), (c, d) = _down_columns(builder, rows.real), _down_columns(builder, rows.imaginary)
    return Complex(call.map("sub", a, d), call.map("add", b, c))


def _operand(call: Call, slot: int = 0) -> Complex:
    z = call.value(slot)
    if isinstance(z, Stored) and type_of(stored := z.graph.tensors[z.tensor]) == "complex64":
        declared = Tensor(z.graph.name(z.tensor), (*extents(stored.shape, ""), 2))
        both = with_data(declared, z.graph.document.file.buffer(stored.buffer))
        return _split(call.builder, both)
    if not isinstance(z, Complex):
        raise InvalidGraph(f"its input {slot} must come from a Fourier transform")
    return z


def _abs(call: Call) -> Tensor:
    z = _operand(call)
    return call.map("sqrt", call.map("add", call.map("square", z.real), call.map("square", z.imaginary)))


def _multiplied(on_real: Translator, call: Call) -> Value | Sequence[Value]:
    if not any(isinstance(call.value(slot), Complex) for slot in (0, 1)):
        return on_real(call)
    z, w, times = _operand(call, 0), _operand(call, 1), partial(call.map, "mul")
    real = call.map("sub", times(z.real, w.real), times(z.imaginary, w.imaginary))
    return Complex(real, call.map("add", times(z.real, w.imaginary), times(z.imaginary, w.real)))


def _moved(translator: Translator, call: Call) -> Value | Sequence[Value]:
    if not call.has(0) or not isinstance(z := call.value(0), Complex):
        return translator(call)
    require(len(call.operator.outputs) == 1, "it must have one output")
    scope, parts = call.scope, []
    scope.graph.widen(call.operator.outputs[0])
    for part in (z.real, z.imaginary):
        inner = scope.inside(scope.graph, ChainMap({call.operator.inputs[0]: part}, scope.values))
        parts.append(translator(Call(inner, call.operator)))
    real, imaginary = parts
    assert isinstance(real, Tensor) and isinstance(imaginary, Tensor)
    return Complex(real, imaginary)


def _with_masks(strided_slice: Translator, call: Call) -> Value | Sequence[Value]:
    """A Flex op's options hold a TensorFlow NodeDef. There an integer attribute is its name, two tags and a varint."""
    node, masks = b"" if call.operator.custom_options is None else call.operator.custom_options.tobytes(), {}
    for name, field in _MASKS.items():
        if found := re.search(name + rb"_mask\x12.\x18([\x80-\xff]{0,4}[\x00-\x7f])", node, re.DOTALL):
            masks[field] = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
    return strided_slice(Call(call.scope, replace(call.operator, options=table("StridedSliceOptions", **masks))))


_ON_REAL = {**indexing.OPERATORS, **movement.OPERATORS}
ON_COMPLEX: dict[str, Translator] = {
    **{kind: partial(_moved, _ON_REAL[kind]) for kind in _MOVES},
    "MUL": partial(_multiplied, elementwise.OPERATORS["MUL"]),
}
"""Other families' ops, made to take complex tensors too."""
OPERATORS: dict[str, Translator] = {
    **dict.fromkeys(("COMPLEX_ABS", "CUSTOM 'FlexComplexAbs'"), _abs),
    "CUSTOM 'FlexRFFT'": partial(_rfft, 1),
    "CUSTOM 'FlexStridedSlice'": partial(_with_masks, ON_COMPLEX["STRIDED_SLICE"]),
    "CUSTOM 'FlexTranspose'": ON_COMPLEX["TRANSPOSE"],
    "IMAG": lambda call: call.own(_operand(call).imaginary),
    "REAL": lambda call: call.own(_operand(call).real),
    "RFFT2D": partial(_rfft, 2),
}
