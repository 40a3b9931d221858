"""onnxruntime's QOperator format. Each op is read as the dequantise, float op and quantise that it stands for."""

from functools import partial

import numpy as np
from onnx import GraphProto

from gradlet.formats.onnx.call import Call, Translator, Value, tensor_of
from gradlet.formats.onnx.fused import WINDOW
from gradlet.formats.onnx.quantize import encoding_behind
from gradlet.formats.onnx.schemas import kind_of
from gradlet.ir import Tensor, constant, require
from gradlet.ops import Convert
from gradlet.ops.compose import move_axis, to_float

_POOL = ("auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides")


def _operand(call: Call, slot: int, axis: int = 1) -> Value:
    """Its scale and zero point are the next two inputs."""
    return call.standard("DequantizeLinear", *map(call.pinned, range(slot, slot + 3)), axis=axis)


def _result(call: Call, y: Value, slot: int, like: int = 0) -> Value:
    """`slot` has the scale. Without a zero point, the type is that of input `like`."""
    zero_point = call.pinned(slot + 1) or constant(np.zeros((), tensor_of(call.raw(like)).dtype))
    return call.standard("QuantizeLinear", y, call.pinned(slot), zero_point)


def _bias(call: Call, slot: int, factor: float = 1.0) -> Value | None:
    """In the steps of a product of the first two operands."""
    if not call.has(slot):
        return None
    scales = np.float32(factor) * np.float32(call.scalar(1)) * call.value(4).astype(np.float32)
    return call.standard("DequantizeLinear", call.pinned(slot), constant(scales), axis=-1)


def _conv(call: Call) -> Value:
    y = call.standard("Conv", _operand(call, 0), _operand(call, 3, 0), _bias(call, 8), **call.attributes(*WINDOW))
    return _result(call, y, 6)


def _gemm(call: Call) -> Value:
    weight = _operand(call, 3, 0 if call.attribute("transB", 0) else 1)
    bias = _bias(call, 6, call.attribute("alpha", 1.0))
    y = call.standard("Gemm", _operand(call, 0), weight, bias, **call.attributes("alpha", "transA", "transB"))
    return _result(call, y, 7) if call.has(7) else y


def _binary(kind: str, call: Call) -> Value:
    return _result(call, call.standard(kind, _operand(call, 0, -2), _operand(call, 3, -1)), 6)


def _unary(kind: str, attributes: tuple[str, ...], call: Call) -> Value:
    return _result(call, call.standard(kind, _operand(call, 0), **call.attributes(*attributes)), 3)


def _softmax(call: Call) -> Value:
    opset = 13 if call.attribute("opset", 13) >= 13 else 11
    return _result(call, call.standard("Softmax", _operand(call, 0), opset=opset, axis=call.attribute("axis", -1)), 3)


def _pool(kind: str, call: Call) -> Value:
    axis = -1 if call.attribute("channels_last", 0) else 1
    x = move_axis(call.builder, call.standard_tensor("Identity", _operand(call, 0)), axis, 1)
    return _result(call, move_axis(call.builder, call.standard_tensor(kind, x, **call.attributes(*_POOL)), 1, axis), 3)


def _concat(call: Call) -> Value:
    parts = [_operand(call, slot) for slot in range(2, len(call.values), 3)]
    return _result(call, call.standard("Concat", *parts, **call.attributes("axis")), 0, like=2)


def _where(call: Call) -> Value:
    return _result(call, call.standard("Where", call.pinned(0), _operand(call, 1), _operand(call, 4)), 7, like=1)


def table_encodings(graph: GraphProto) -> dict[tuple[str, ...], list[str]]:
    """An embedding is looked up as integers and dequantised later. Its scale and zero point, by the Gather's inputs."""
    if not any(kind_of(node) in OPERATORS for node in graph.node):
        return {}
    stored = {proto.name for proto in graph.initializer}
    lookups = (node for node in graph.node if node.op_type == "Gather" and stored.intersection(node.input[:1]))
    return {tuple(node.input): encoding_behind(graph.node, name) for node in lookups for name in node.output}


def from_table(encoding: list[Value | None], call: Call) -> Value:
    table = call.standard("DequantizeLinear", call.pinned(0), *encoding)
    rows = call.standard("Gather", table, call.pinned(1), **call.attributes("axis"))
    return call.standard("QuantizeLinear", rows, *encoding)


def on_stored_values(translator: Translator, call: Call) -> Tensor:
    """For the standard ops that this format applies to the integers themselves."""
    x, values = call.input(0), list(call.values)
    require(x.encoding and not x.is_per_channel, "its quantised input needs a DequantizeLinear first")
    values[0] = to_float(call.builder, x)
    if call.node.op_type == "Pad":
        stored = call.scalar(2, call.attribute("value", 0))
        values[2:3] = [constant(x.decode(np.full((1,) * x.rank, stored)))]
    y = translator(Call(call.context, call.builder, call.node, call.version, values, call.sites))
    assert isinstance(y, Tensor)
    return call.builder.add(Convert(), y, like=x) if y.is_real else y


OPERATORS: dict[str, Translator] = {
    "QLinearConv": _conv,
    "QLinearMatMul": partial(_binary, "MatMul"),
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearAdd": partial(_binary, "Add"),
    "com.microsoft.QLinearAveragePool": partial(_pool, "AveragePool"),
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearGlobalAveragePool": partial(_pool, "GlobalAveragePool"),
    "com.microsoft.QLinearLeakyRelu": partial(_unary, "LeakyRelu", ("alpha",)),
    "com.microsoft.QLinearMul": partial(_binary, "Mul"),
    "com.microsoft.QLinearSigmoid": partial(_unary, "Sigmoid", ()),
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearWhere": _where,
}
