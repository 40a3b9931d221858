"""Ops that pick elements by index or by position."""

import math

import numpy as np

from gradlet.formats.onnx.call import Call, Translator
from gradlet.formats.onnx.constants import cast, positions
from gradlet.formats.shapes import expand_dims, flip, select
from gradlet.ir import Tensor, constant, require
from gradlet.ops import Concat, Gather
from gradlet.ops.compose import axis_of, narrow, reshape


def _gather(call: Call) -> Tensor:
    table, indices = call.inputs()
    op = Gather(axis_of(call.attribute("axis", 0), table.rank))
    if indices.data is None or indices.size != 1:
        return call.add(op, table, indices)
    shape = op.shape(table, indices)
    index = int(indices.data.item()) % table.shape[op.axis]
    return reshape(call.builder, narrow(call.builder, table, op.axis, index, index + 1), shape)


def _from_start(call: Call, indices: Tensor, extent: int) -> Tensor:
    """Counts negative indices from the end. As a Gather, it also has each index checked against its own axis."""
    return call.add(Gather(0), positions(call, extent, dtype="int32"), indices)


def _flat_index(call: Call, coordinates: list[Tensor], extents: tuple[int, ...]) -> Tensor:
    total = coordinates[0]
    for coordinate, extent in zip(coordinates[1:], extents[1:], strict=True):
        total = call.map("add", call.map("mul", total, extent), coordinate)
    return total


def _element_indices(call: Call, table: Tensor, indices: Tensor) -> Tensor:
    """Where the elements of GatherElements and ScatterElements lie in the flattened table."""
    axis = axis_of(call.attribute("axis", 0), table.rank)
    fits = all(k == axis or n <= m for k, (n, m) in enumerate(zip(indices.shape, table.shape, strict=True)))
    require(fits, f"indices of shape {list(indices.shape)} do not fit {list(table.shape)}")
    coordinates = [positions(call, n, table.rank - 1 - k, "int32") for k, n in enumerate(indices.shape)]
    coordinates[axis] = _from_start(call, indices, table.shape[axis])
    return _flat_index(call, coordinates, table.shape)


def _row_indices(call: Call, table: Tensor, indices: Tensor, batch_axes: int) -> tuple[Tensor, Tensor]:
    """For GatherND and ScatterND: the table with its indexed axes merged, and an index into that axis per tuple."""
    *outer, length = indices.shape
    indexed = batch_axes + length
    fits = 0 <= batch_axes <= len(outer) and length and indexed <= table.rank
    require(fits and indices.shape[:batch_axes] == table.shape[:batch_axes], "its indices do not fit its data")
    coordinates = [positions(call, outer[axis], len(outer) - 1 - axis, "int32") for axis in range(batch_axes)]
    for k, extent in enumerate(table.shape[batch_axes:indexed]):
        column = select(call.builder, indices, len(outer), k)
        coordinates.append(_from_start(call, column, extent))
    rows = reshape(call.builder, table, [math.prod(table.shape[:indexed]), *table.shape[indexed:]])
    return rows, _flat_index(call, coordinates, table.shape[:indexed])


def _gather_elements(call: Call) -> Tensor:
    table, indices = call.inputs()
    return call.add(Gather(0), reshape(call.builder, table, [table.size]), _element_indices(call, table, indices))


def _gather_nd(call: Call) -> Tensor:
    return call.add(Gather(0), *_row_indices(call, call.input(0), call.input(1), call.attribute("batch_dims", 0)))


def _overwrite(call: Call, rows: Tensor, indices: Tensor) -> Tensor:
    """A scatter to fixed places is a gather from the old rows followed by the new ones."""
    call.choice("reduction", "none")
    call.value(1)
    assert indices.data is not None
    count = rows.shape[0]
    updates = reshape(call.builder, call.input(2), [indices.size, *rows.shape[1:]])
    picks = np.arange(count, dtype=np.int32)
    picks[indices.data.reshape(-1)] = count + np.arange(indices.size)
    result = call.add(Gather(0), call.add(Concat(0), rows, updates), constant(picks))
    return reshape(call.builder, result, call.input(0).shape)


def _scatter_elements(call: Call) -> Tensor:
    table = call.input(0)
    return _overwrite(call, reshape(call.builder, table, [table.size]), _element_indices(call, table, call.input(1)))


def _one_hot(call: Call) -> Tensor:
    indices, depth, values = cast(call, call.input(0), "int64"), int(call.scalar(1)), call.input(2)
    require(values.shape == (2,), "it needs an off value and an on value")
    axis = axis_of(call.attribute("axis", -1), indices.rank + 1)
    indices = expand_dims(call.builder, indices, axis)
    if call.version >= 11:
        indices = call.map("where", call.map("less", indices, 0), call.map("add", indices, depth), indices)
    hot = call.map("equal", indices, positions(call, depth, indices.rank - 1 - axis))
    return call.map("where", hot, narrow(call.builder, values, 0, 1, 2), narrow(call.builder, values, 0, 0, 1))


def _reverse_sequence(call: Call) -> Tensor:
    x, lengths = call.input(0), call.value(1)
    time, batch = call.choice("time_axis", 0, 1), call.choice("batch_axis", 1, 0)
    steps = x.shape[time]
    fits = time != batch and lengths.shape == (x.shape[batch],) and ((lengths >= 0) & (lengths <= steps)).all()
    require(fits, f"its lengths do not fit an input of {list(x.shape)}")
    if (lengths == steps).all():
        return flip(call.builder, x, time)
    step, sequence = np.indices(x.shape[:2])[[time, batch]]
    read = np.where(step < lengths[sequence], lengths[sequence] - 1 - step, step)
    picks = np.ravel_multi_index((sequence, read) if time else (read, sequence), x.shape[:2]).astype(np.int32)
    return call.add(Gather(0), reshape(call.builder, x, [picks.size, *x.shape[2:]]), constant(picks))


def _trilu(call: Call) -> Tensor:
    x = call.input(0)
    rows, columns = x.shape[-2:]
    offsets = call.map("sub", positions(call, columns), positions(call, rows, 1))
    pair = (call.scalar(1, 0), offsets) if call.attribute("upper", 1) else (offsets, call.scalar(1, 0))
    return call.map("where", call.map("less_equal", *pair), x, 0)


OPERATORS: dict[str, Translator] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda call: _overwrite(call, *_row_indices(call, call.input(0), call.input(1), 0)),
    "Trilu": _trilu,
}
