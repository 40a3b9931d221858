"""The file's tensors: their types, quantisation and stored values."""

from dataclasses import replace

import numpy as np

from gradlet.formats.tflite.file import Table, enum_names
from gradlet.ir import Arithmetic, Array, Quantization, Shape, Tensor, check_size, limits, require

_TYPE_NAMES = enum_names("TensorType")
_DTYPES = {"float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool"}


def type_of(table: Table) -> str:
    return _TYPE_NAMES.get(table.type, f"type {table.type}").lower()


def describe(table: Table, name: str) -> Tensor:
    """A tensor as the file declares it, without data. Only a constant's or an input's shape can be trusted."""
    dtype = type_of(table)
    require(dtype in _DTYPES, f"tensor {name!r} is {dtype}, which is not supported; export as float32 or int8")
    # Circle keeps a compression type in the slot where TFLite keeps the number of an external buffer.
    require(not table.compressionType, f"tensor {name!r} is compressed or in an external buffer; export it inline")
    shape = extents(table.shape, name)
    return Tensor(name, shape, dtype, _quantization(table.quantization, name, shape, dtype))


def extents(vector: Array | None, name: str) -> Shape:
    if vector is None:
        return ()
    require(len(vector) <= limits.MAX_RANK, f"tensor {name!r} has over {limits.MAX_RANK} dimensions")
    return tuple(vector.tolist())


def _quantization(table: Table, name: str, shape: Shape, dtype: str) -> Quantization | None:
    if table is None or "int" not in dtype:
        return None
    require(not table.detailsType, f"tensor {name!r} has blockwise or custom quantisation; export as float32 or int8")
    if table.scale is None or len(table.scale) == 0 or (len(table.scale) == 1 and table.scale[0] == 0):
        return None
    if dtype == "int64":
        return None  # Only a bias has scales, and those follow from its layer's.
    count = len(table.scale)
    axis = None
    if count > 1:
        # Some converters gave a bias the axis of its weight.
        axis = 0 if len(shape) == 1 else table.quantizedDimension
        require(0 <= axis < len(shape) and shape[axis] == count, f"the scales of {name!r} do not fit its shape")
    require(np.all(np.isfinite(table.scale) & (table.scale > 0)), f"a scale of {name!r} is not a positive number")
    zero_points = np.zeros(1, int) if table.zeroPoint is None or len(table.zeroPoint) == 0 else table.zeroPoint
    require(len(zero_points) in (1, count), f"the zero points of {name!r} do not fit its scales")
    bounds = np.iinfo(dtype)
    fits = bounds.min <= zero_points.min() <= zero_points.max() <= bounds.max
    require(fits, f"a zero point of {name!r} is no {dtype}")
    scales = tuple(table.scale.tolist())
    return Quantization(scales, tuple(np.broadcast_to(zero_points, count).tolist()), axis, Arithmetic.LITERT)


def with_data(declared: Tensor, stored: memoryview) -> Tensor:
    """The constant that a buffer holds. float16 becomes float32."""
    check_size(declared)
    name = declared.name
    require(len(stored) == declared.nbytes, f"the data of {name!r} do not fit its shape, so the file is damaged")
    if declared.dtype == "bool":
        return replace(declared, data=np.frombuffer(stored, np.uint8).reshape(declared.shape) != 0)
    data = np.frombuffer(stored, declared.dtype).reshape(declared.shape)
    if data.dtype.kind == "f":
        require(not np.isnan(data).any(), f"constant {name!r} holds NaN: the file is damaged or its training diverged")
        return replace(declared, dtype="float32", data=data.astype(np.float32))
    return replace(declared, data=data.copy())


def dequantized(tensor: Tensor) -> Tensor:
    """A quantised constant as a float32 one."""
    if tensor.quant is None or tensor.data is None:
        return tensor
    real = tensor.decode(tensor.data)
    require(np.abs(real).max(initial=0) <= np.finfo(np.float32).max, f"a scale of {tensor.name!r} is absurdly large")
    return replace(tensor, dtype="float32", quant=None, data=real.astype(np.float32))
