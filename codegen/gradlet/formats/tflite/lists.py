"""TensorFlow's tensor lists, in which a Keras recurrent layer with a dynamic batch collects its outputs.

A list is a tensor whose first axis counts its elements. Until one is set their shape is unknown, and the list is blank.
"""

import numpy as np

from gradlet.formats.shapes import expand_dims, select
from gradlet.formats.tflite.scope import Call, Translator
from gradlet.ir import Tensor, constant, limits, require
from gradlet.ops import Broadcast, Concat, Gather
from gradlet.ops.compose import narrow


def _spellings(name: str) -> tuple[str, str]:
    """For the Flex delegate, and for LiteRT's own list kernels."""
    return f"CUSTOM 'FlexTensorList{name}'", f"CUSTOM 'TensorList{name}'"


GET_ITEM, SET_ITEM = _spellings("GetItem"), _spellings("SetItem")


def is_blank(rows: Tensor) -> bool:
    return rows.shape[1:] == (0,)


def with_shape(call: Call, rows: Tensor, element: Tensor) -> Tensor:
    """An element that was never set reads as zeros."""
    if not is_blank(rows):
        return rows
    zero = constant(np.zeros((), "float32" if element.is_real else element.dtype))
    return call.add(Broadcast((rows.shape[0], *element.shape)), zero)


def _list(call: Call) -> Tensor:
    rows = call.input(0)
    require(rows.rank, "its list is a scalar")
    return rows


def _reserve(call: Call) -> Tensor:
    length = call.integer(1)
    require(0 < length <= limits.MAX_TRIPS, f"a list must have 1 to {limits.MAX_TRIPS:,} rows")
    return constant(np.zeros((length, 0)))


def _filled(call: Call) -> Tensor:
    rows = _list(call)
    require(not is_blank(rows), "it reads a list that nothing has filled")
    return rows


def _index(call: Call, rows: Tensor) -> int:
    index = call.integer(1)
    require(0 <= index < rows.shape[0], f"index {index} leaves a list of {rows.shape[0]}")
    return index


def _get_item(call: Call) -> Tensor:
    rows, index = _filled(call), call.input(1)
    if call.builder.is_constant(index):
        return select(call.builder, rows, 0, _index(call, rows))
    require(index.dtype == "int32" and not index.rank, "its index is not one int32")
    return call.add(Gather(0), rows, index)


def _set_item(call: Call) -> Tensor:
    item = call.input(2)
    rows = with_shape(call, _list(call), item)
    require((rows.dtype, rows.quant) == (item.dtype, item.quant), "its item is not of the list's type")
    index, builder = _index(call, rows), call.builder
    before, after = narrow(builder, rows, 0, 0, index), narrow(builder, rows, 0, index + 1, rows.shape[0])
    return call.add(Concat(0), before, expand_dims(builder, item, 0), after)


_TRANSLATORS: dict[str, Translator] = {
    "FromTensor": _list,
    "GetItem": _get_item,
    "Length": lambda call: constant(np.int32(_list(call).shape[0])),
    "Reserve": _reserve,
    "SetItem": _set_item,
    "Stack": lambda call: call.own(_filled(call)),
}
OPERATORS = {kind: translator for name, translator in _TRANSLATORS.items() for kind in _spellings(name)}
