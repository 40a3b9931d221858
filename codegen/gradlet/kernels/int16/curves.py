"""Functions of one tensor, and softmax, with 16 bits in or out."""

from gradlet.integer import curves
from gradlet.integer.short_softmax import TabledSoftmax, TrueSoftmax, short_softmax_form, tables
from gradlet.ir import Node, Op, constant
from gradlet.kernels.int8.plain import SHORT_HEADERS
from gradlet.kernels.kernel import Kernel, Params, dims
from gradlet.kernels.units import Cut
from gradlet.ops import Map
from gradlet.targets.cores import InstructionSet

_UNIT_ELEMENTS = 32
_CYCLES = {
    curves.Ramp: 110,
    curves.Interpolation: 40,
    curves.TabledSigmoid: 60,
    curves.CellSigmoid: 260,
    curves.TrueSigmoid: 450,
}


class CurveParams(Params):
    kind: str
    form: curves.CurveForm
    chunks: Cut


def curve(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    if not (form := curves.curve_form(node)):
        return None
    x, y, kind = node.inputs[0], node.output, type(form.curve)
    reads, chunks = {"x": x}, Cut(y.size, _UNIT_ELEMENTS)
    if isinstance(form.curve, curves.Interpolation | curves.TabledSigmoid):
        reads["table"] = constant(form.curve.table, "table")
    params, cycles = CurveParams(kind.__name__, form, chunks), 30 + _CYCLES[kind] * chunks.longest
    label = op.function if isinstance(op, Map) else None
    in_place = (x,) if x.dtype == y.dtype else ()
    return Kernel(
        "int16/curve", reads, {"y": y}, params, chunks.units, cycles, "", SHORT_HEADERS, in_place=in_place, label=label
    )


class SoftmaxParams(Params):
    width: int
    form: TabledSoftmax | TrueSoftmax


def softmax(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    if not (form := short_softmax_form(node)):
        return None
    (x,), y, width = node.inputs, node.output, node.output.shape[-1]
    template, reads, cycles = "int16/softmax", {"x": x}, 400 + 650 * width
    if isinstance(form, TabledSoftmax):
        template, cycles = "int16/tabled_softmax", 250 + 110 * width
        reads |= {name: constant(each.table, name) for name, each in zip(("falling", "inverse"), tables(), strict=True)}
    params, in_place = SoftmaxParams(width, form), (x,) if x.dtype == y.dtype else ()
    rows = y.size // width
    return Kernel(template, reads, {"y": y}, params, rows, cycles, dims(width), SHORT_HEADERS, in_place=in_place)
