"""Ops that make constants, and ops that only rename or retype a value."""

import math

import numpy as np

from gradlet.formats.onnx import storage
from gradlet.formats.onnx.call import Call, Stored, Translator, Value, tensor_of
from gradlet.ir import Tensor, check_size, constant, require
from gradlet.ops import Broadcast, Cast


def cast(call: Call, x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else call.add(Cast(dtype), x)


def positions(call: Call, extent: int, trailing_axes: int = 0, dtype: str = "int64") -> Tensor:
    """0, 1, ... along one axis. It passes through the builder, which bounds the size of all that is computed."""
    check_size(Tensor("positions", (extent,)))
    return call.add(Cast(dtype), constant(np.arange(extent, dtype=np.int32).reshape(extent, *[1] * trailing_axes)))


def _constant(call: Call) -> Value:
    return call.context.keep(storage.decode(storage.constant_of(call.node), call.node.output[0]))


def _constant_of_shape(call: Call) -> Tensor:
    proto = call.attribute("value")
    value = constant(0.0) if proto is None else storage.decode(proto, "value")
    assert value.data is not None
    require(value.size == 1, "its value must be one number")
    return call.add(Broadcast(tuple(call.setting("shape", 0))), constant(value.data.reshape(())))


def _shape(call: Call) -> Tensor:
    extents = tensor_of(call.raw(0)).shape[call.attribute("start", 0) : call.attribute("end")]
    return constant(np.array(extents, np.int64))


def _range(call: Call) -> Tensor:
    start, limit, delta = (call.scalar(slot) for slot in range(3))
    steps = positions(call, max(math.ceil((limit - start) / delta), 0), dtype=call.input(0).dtype)
    return call.map("add", call.map("mul", steps, delta), start)


def _eye_like(call: Call) -> Tensor:
    like, element_type = tensor_of(call.raw(0)), call.attribute("dtype")
    rows, columns = like.shape
    diagonal = call.map("add", positions(call, rows, 1), call.attribute("k", 0))
    dtype = like.dtype if element_type is None else storage.dtype_of(element_type)
    return cast(call, call.map("equal", diagonal, positions(call, columns)), dtype)


def _retyped(call: Call, dtype: str) -> Value:
    value = call.raw(0)
    if _dtype(value) == dtype:
        return value
    require(not call.input(0).quant, "its quantised input needs a DequantizeLinear first")
    return cast(call, call.input(0), dtype)


def _dtype(value: Value) -> str:
    """The type that the file gives it. A stored constant is quantised only once it has been dequantised."""
    return "float32" if isinstance(value, Stored) and value.tensor.quant else tensor_of(value).dtype


OPERATORS: dict[str, Translator] = {
    "Cast": lambda call: _retyped(call, storage.dtype_of(call.attribute("to"))),
    "CastLike": lambda call: _retyped(call, _dtype(call.raw(1))),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "EyeLike": _eye_like,
    "Identity": lambda call: call.raw(0),
    "Range": _range,
    "Shape": _shape,
    "Size": lambda call: constant(np.int64(tensor_of(call.raw(0)).size)),
}
