"""Fourier transforms, and what turns their complex results into real ones."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import partial

from gradlet.formats.shapes import flip, select
from gradlet.formats.tflite.scope import Call, Complex, Translator, Value
from gradlet.ir import Builder, InvalidGraph, Tensor, require
from gradlet.ops import Concat, RealFft
from gradlet.ops.compose import apply, move_axis, narrow, pad

_MOVES = ("EXPAND_DIMS", "GATHER", "PAD", "RESHAPE", "REVERSE_V2", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE")


def _spectrum(builder: Builder, x: Tensor) -> Complex:
    both = builder.add(RealFft(), x)
    return Complex(select(builder, both, x.rank, 0), select(builder, both, x.rank, 1))


def _down_columns(builder: Builder, x: Tensor) -> list[Tensor]:
    """The two parts of the whole spectrum along the last axis but one. Its second half mirrors the first."""
    half, parts = _spectrum(builder, move_axis(builder, x, -2, -1)), []
    for part, sign in ((half.real, 1), (half.imaginary, -1)):
        mirrored = flip(builder, narrow(builder, part, -1, 1, (x.shape[-2] + 1) // 2), x.rank - 1)
        parts.append(builder.add(Concat(x.rank - 1), part, apply(builder, "mul", mirrored, sign)))
    return [move_axis(builder, part, -1, -2) for part in parts]


def _rfft2d(call: Call) -> Complex:
    builder, x, lengths = call.builder, call.real(0), call.ints(1, 2)
    require(x.rank >= 2 and x.size and min(lengths) > 0, f"lengths of {lengths} do not fit {list(x.shape)}")
    amounts = [(0, length - extent) for length, extent in zip(lengths, x.shape[-2:], strict=True)]
    rows = _spectrum(builder, pad(builder, x, [*[(0, 0)] * (x.rank - 2), *amounts]))
    if lengths[0] == 1:
        return rows
    (a, b), (c, d) = _down_columns(builder, rows.real), _down_columns(builder, rows.imaginary)
    return Complex(call.map("sub", a, d), call.map("add", b, c))


def _operand(call: Call) -> Complex:
    if not isinstance(z := call.value(0), Complex):
        raise InvalidGraph("its input must come from a Fourier transform")
    return z


def _abs(call: Call) -> Tensor:
    z = _operand(call)
    return call.map("sqrt", call.map("add", call.map("square", z.real), call.map("square", z.imaginary)))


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


def moving_complex(operators: Mapping[str, Translator]) -> dict[str, Translator]:
    """The ops that only move data, made to do so for each part of a complex tensor."""
    return {kind: partial(_moved, operators[kind]) for kind in _MOVES}


OPERATORS: dict[str, Translator] = {
    "COMPLEX_ABS": _abs,
    "IMAG": lambda call: _operand(call).imaginary,
    "REAL": lambda call: _operand(call).real,
    "RFFT2D": _rfft2d,
}
