"""QuantizeLinear and DequantizeLinear."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from gradlet.formats.onnx.call import Call, Stored, Translator, Value, tensor_of
from gradlet.formats.onnx.constants import cast
from gradlet.formats.onnx.contrib import AS_STANDARD
from gradlet.formats.onnx.storage import dtype_of
from gradlet.ir import Array, Quantization, Tensor, constant, require
from gradlet.ops import Convert
from gradlet.ops.compose import axis_of, to_float

_STORED_TYPES = ("int8", "uint8", "int16", "uint16")
_REARRANGING = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_KEEP_ENCODING = (*_REARRANGING, "Gather", "MaxPool", "Pad", "Resize", "Slice", "Split")


def encoding_read(node: NodeProto, names: Collection[str]) -> list[str]:
    """The scale and zero point with which a node dequantises one of these tensors, if it does."""
    dequantizes = node.op_type in ("DequantizeLinear", "QGemm") or node.op_type.startswith("QLinear")
    slots = (slot for slot, name in enumerate(node.input) if dequantizes and name in names)
    return next(([name for name in node.input[slot + 1 : slot + 3] if name] for slot in slots), [])


def encoding_behind(nodes: Iterable[NodeProto], name: str) -> list[str]:
    """The same for the first node that dequantises a tensor, however its integers are moved on the way."""
    names = {name}
    for node in nodes:
        if encoding := encoding_read(node, names):
            return encoding
        if names.intersection(node.input[:1]) and node.op_type in _KEEP_ENCODING:
            names.update(node.output)
    return []


def declared_quantization(x: Tensor, graph: GraphProto, known: Mapping[str, Value | None]) -> Quantization | None:
    """The one encoding with which the graph dequantises an input of integers, if that is all it does with it."""
    if x.dtype not in _STORED_TYPES:
        return None
    found, names = set(), {x.name}
    for node in graph.node:
        if node.op_type in _REARRANGING and names.intersection(node.input[:1]):
            names.update(node.output)
        elif names.intersection(node.input) and node.op_type != "Shape":
            values = [known.get(name) for name in encoding_read(node, names)]
            arrays = [tensor_of(value).data if value else None for value in values]
            numbers = [array.item() for array in arrays if array is not None and array.size == 1]
            if not numbers or len(numbers) < len(arrays):
                return None
            if not 0 < numbers[0] < np.inf:
                return None
            found.add(Quantization((numbers[0],), (numbers[1] if numbers[1:] else 0,)))
    return found.pop() if len(found) == 1 else None


def _quantization(call: Call, x: Tensor) -> Quantization:
    require(not call.attribute("block_size", 0), "blockwise quantisation is not supported; quantise per channel")
    scales = call.value(1).reshape(-1)
    zero_points: Array = call.value(2).reshape(-1) if call.has(2) else np.zeros(scales.size, int)
    require(scales.size == zero_points.size, "it has different numbers of scales and zero points")
    require(np.all(np.isfinite(scales) & (scales > 0)), "its scales must be positive")
    axis = None if scales.size == 1 else axis_of(call.attribute("axis", 1), x.rank)
    require(axis is None or x.shape[axis] == scales.size, f"{scales.size} scales do not fit {list(x.shape)}")
    return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)


def _quantize(call: Call) -> Tensor:
    x, element_type = cast(call, call.input(0), "float32"), call.attribute("output_dtype", 0)
    dtype = call.input(2).dtype if call.has(2) else dtype_of(element_type or TensorProto.UINT8)
    require(dtype in _STORED_TYPES, f"quantising to {dtype} is not supported; quantise to 8 or 16 bits")
    quant = _quantization(call, x)
    require(quant.axis is None or call.builder.is_constant(x), "only weights may have a scale for each channel")
    return call.builder.add(Convert(), x, like=Tensor("quantized", x.shape, dtype, quant))


def _dequantize(call: Call) -> Value:
    value = call.raw(0)
    x = tensor_of(value)
    require(x.dtype != "float32", "its input is not an integer")
    quant = _quantization(call, x)
    if x.quant:
        require(x.quant == quant, "its scale or zero point differs from those that its input was quantised with")
        return to_float(call.builder, x)
    encoded = replace(x, quant=quant)
    if isinstance(value, Stored) and x.data is not None:
        if call.context.quantizes_activations:
            return replace(value, tensor=encoded)
        # Only the weights are quantised, so the model is a float one.
        return replace(value, tensor=Tensor(x.name, x.shape, data=encoded.decode(x.data).astype(np.float32)))
    scale, zero_point = quant.broadcast(x.rank)
    centered = call.map("sub", cast(call, x, "float32"), constant(zero_point.astype(np.float32)))
    return call.map("mul", centered, constant(scale))


OPERATORS: dict[str, Translator] = {"DequantizeLinear": _dequantize, "QuantizeLinear": _quantize}
OPERATORS |= {kind: OPERATORS[standard] for kind, standard in AS_STANDARD.items()}
