"""WHILE loops with a fixed number of trips, which is how Keras writes recurrent layers.

A loop's variables are sorted into those that never change, counters, lists that are filled a row per trip, and the
true state. Counters are run while compiling, so what they index becomes rows that the Loop scans or stacks.
"""

from dataclasses import dataclass, replace

import numpy as np

from gradlet.errors import GradletError
from gradlet.formats.tflite import lists
from gradlet.formats.tflite.counters import Counters
from gradlet.formats.tflite.scope import Call, Scope, Translator, Value, encoded_as
from gradlet.formats.tflite.subgraph import Operator, Subgraph
from gradlet.formats.tflite.tensors import type_of
from gradlet.ir import Array, Builder, Shape, Tensor, constant, limits, placeholder, require
from gradlet.ops import Concat, Gather, Slice
from gradlet.ops.compose import axis_of, move_axis, reshape
from gradlet.ops.loop import scan

INSIDE_ONLY = ("DYNAMIC_UPDATE_SLICE",)
"""Ops that are understood only as part of a loop."""


@dataclass(frozen=True)
class _Write:
    """A body tensor that replaces one row of a list. `cuts` take the list apart, and `join` rebuilds it."""

    row: int
    join: Operator
    cuts: tuple[Operator, ...]


def _find_write(body: Subgraph, position: int) -> _Write | None:
    """It is a list's SetItem, a DYNAMIC_UPDATE_SLICE, or a join of the rows before, the new one and those after."""
    before, after = body.inputs[position], body.outputs[position]
    join = body.producers.get(after)
    if not join or len(join.inputs) != 3 or body.readers[after] or body.outputs.count(after) > 1:
        return None
    if join.kind in ("DYNAMIC_UPDATE_SLICE", *lists.SET_ITEM):
        cuts = [join]
    elif join.kind == "CONCATENATION":
        ends = [body.producers.get(tensor) for tensor in join.inputs[::2] if body.sole_reader(tensor)]
        cuts = [end for end in ends if end and end.kind == "SLICE" and len(end.inputs) == 3]
        if len(cuts) != 2:
            return None
    else:
        return None
    others = [reader for reader in body.readers[before] if reader not in cuts and reader.kind not in ("SHAPE", "RANK")]
    if others or before in body.outputs or any(cut.inputs[0] != before for cut in cuts):
        return None
    return _Write(join.inputs[2 if join.kind in lists.SET_ITEM else 1], join, tuple(cuts))


def _rows_at(builder: Builder, table: Tensor, axis: int, indices: Array) -> Tensor:
    """Gathers, unless a slice will do. The first axis of `indices` becomes the result's."""
    require(indices.dtype.kind in "iu", "its indices are not integers")
    require(0 <= indices.min(initial=0) <= indices.max(initial=0) < table.shape[axis], "an index leaves its axis")
    first, last = int(indices.flat[0]), int(indices.flat[-1])
    run = range(first, last + 1) if first <= last else range(first, last - 1, -1)
    if len(run) != indices.size or np.any(np.diff(indices.reshape(-1).astype(np.int32)) != run.step):
        return move_axis(builder, builder.add(Gather(axis), table, constant(indices.astype(np.int32))), axis, 0)
    if run != range(table.shape[axis]):
        table = builder.add(Slice(tuple(run if a == axis else range(n) for a, n in enumerate(table.shape))), table)
    shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    return move_axis(builder, reshape(builder, table, shape), axis, 0)


class _While:
    def __init__(self, call: Call) -> None:
        require(not call.scope.is_in_loop, "a loop inside a loop is not supported")
        options = call.options("WhileOptions")
        self.call = call
        self.cond, self.body = map(call.scope.callee, (options.condSubgraphIndex, options.bodySubgraphIndex))
        body = self.body
        ports = (self.cond.inputs, body.inputs, body.outputs, call.operator.outputs)
        fits = {len(each) for each in ports} == {len(call.slots)} and len(self.cond.outputs) == 1
        require(fits, "its subgraphs do not have one input and output per variable")
        self.fixed = {p: call.value(p) for p in call.slots if body.inputs[p] == body.outputs[p]}
        self.initial = {p: call.input(p) for p in call.slots if p not in self.fixed}
        self.writes = {p: write for p in self.initial if (write := _find_write(body, p))}
        self.counters = self._count()

    def translate(self) -> list[Value]:
        results: dict[int, Value] = {**self.initial, **self.fixed}
        if self.counters.trips:
            results |= {position: constant(value) for position, value in self.counters.final.items()}
            results |= self._loop()
        return [results[position] for position in self.call.slots]

    def _scope(self, graph: Subgraph, builder: Builder, variables: dict[int, Value]) -> Scope:
        values = {graph.inputs[position]: value for position, value in variables.items()}
        return replace(self.call.scope.inside(graph, values), builder=builder, is_in_loop=True)

    def _count(self) -> Counters:
        builder = Builder(self.call.builder.source)
        variables = {**self.fixed, **{position: placeholder(x) for position, x in self.initial.items()}}
        integers = {p: x.data for p, x in self.initial.items() if x.data is not None and not x.is_real}
        cond, body = (self._scope(graph, builder, variables) for graph in (self.cond, self.body))
        return Counters(cond, body, {p: value for p, value in integers.items() if p not in self.writes})

    def _loop(self) -> dict[int, Tensor]:
        body, builder = self.body, self.call.builder
        changing = [p for p in self.initial if p not in self.writes and p not in self.counters.positions]
        copies = {p: original for p in changing if (original := self._original_of(p, changing)) is not None}
        carried = [position for position in changing if position not in copies]
        wanted = [*(body.outputs[p] for p in carried), *(write.row for write in self.writes.values())]
        if not wanted:
            return {}
        scanned = self._scanned(wanted)

        def step(inner: Builder, state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            # Of the variables that are not carried, the body can still ask the shape.
            scope = self._scope(body, inner, {**self.initial, **self.fixed, **dict(zip(carried, state, strict=True))})
            scope.values.update(zip(scanned, rows, strict=True))
            scope.compute(wanted)
            values = [scope.result(tensor) for tensor in wanted]
            following = [encoded_as(inner, new, old) for new, old in zip(values, state, strict=False)]
            return following, values[len(state) :]

        initial = [self.initial[position] for position in carried]
        final, stacked = scan(builder, step, initial, list(scanned.values()), self.counters.trips)
        results = dict(zip(carried, final, strict=True))
        results |= {p: reshape(builder, results[original], self.initial[p].shape) for p, original in copies.items()}
        return results | {p: self._filled(p, rows) for p, rows in zip(self.writes, stacked, strict=True)}

    def _original_of(self, position: int, changing: list[int]) -> int | None:
        """The variable that this one only repeats in another shape: Keras's copy of the last output."""
        body = self.body
        before, producer = body.inputs[position], body.producers.get(body.outputs[position])
        is_read = body.readers[before] or before in body.outputs
        if is_read or not producer or producer.kind not in ("RESHAPE", "EXPAND_DIMS"):
            return None
        found = (p for p in changing if (body.outputs[p],) == producer.inputs[:1] and body.readers[body.inputs[p]])
        return next(found, None)

    def _scanned(self, wanted: list[int]) -> dict[int, Tensor]:
        """The body tensors at which the counters' influence ends, each with its values on all trips."""
        body = self.body
        found = {}
        outside = self._scope(body, self.call.builder, self.fixed)
        changing = {body.inputs[position] for position in self.initial}
        for operator in body.operators:
            if changing.intersection(operator.inputs):
                changing.update(operator.outputs)
        pending, seen = list(wanted), set()
        while pending:
            tensor = pending.pop()
            if tensor in seen or tensor not in changing:
                continue
            seen.add(tensor)
            producer = body.producers.get(tensor)
            if producer and producer.kind in ("GATHER", *lists.GET_ITEM) and changing.isdisjoint(producer.inputs[:1]):
                rows = self._gathered(Call(outside, producer))
            else:
                rows = self._counted(tensor, producer)
            if rows:
                found[tensor] = rows
            elif producer and producer.kind not in ("SHAPE", "RANK"):
                pending += producer.inputs
        return found

    def _counted(self, tensor: int, producer: Operator | None) -> Tensor | None:
        """The values of an integer tensor that follows the counters, or of the float that it is cast to."""
        if self.body.is_list(tensor) or type_of(self.body.tensors[tensor]) == "complex64":
            return None
        declared = self.body.declared(tensor)
        if declared.is_real and not (producer and producer.kind == "CAST"):
            return None
        values = self.counters.trace(tensor) if self.counters.varies(tensor) else None
        return None if values is None else constant(values, declared.name)

    def _gathered(self, gather: Call) -> Tensor | None:
        options, inputs = gather.options("GatherOptions"), gather.operator.inputs
        indices = self.counters.trace(inputs[1]) if gather.has(1) and not options.batchDims else None
        if indices is None or not indices.size:
            return None
        gather.scope.compute(inputs[:1])
        table = gather.input(0, as_float=gather.output.dtype == "float32")
        rows = _rows_at(gather.builder, table, axis_of(options.axis, table.rank), indices)
        return encoded_as(gather.builder, rows, gather.output)

    def _filled(self, position: int, stacked: Tensor) -> Tensor:
        """A list after the loop: in each row the last value written there, or else its first."""
        builder, first = self.call.builder, self.initial[position]
        if self.writes[position].join.kind in lists.SET_ITEM:
            first = lists.with_shape(self.call, first, replace(stacked, shape=stacked.shape[1:]))
            stacked = reshape(builder, stacked, (self.counters.trips, 1, *stacked.shape[1:]))
        require(first.rank and stacked.shape[1:] == (1, *first.shape[1:]), "it must write one whole row of a list")
        require(0 < first.shape[0] <= limits.MAX_TRIPS, f"a list must have 1 to {limits.MAX_TRIPS:,} rows")
        rows = encoded_as(builder, reshape(builder, stacked, (self.counters.trips, *first.shape[1:])), first)
        sources = np.arange(first.shape[0]) + rows.shape[0]
        for trip, row in enumerate(self._written_rows(self.writes[position], first)):
            sources[row] = trip
        if sources.max() >= rows.shape[0]:
            rows = builder.add(Concat(0), rows, first)
        return _rows_at(builder, rows, 0, sources)

    def _written_rows(self, write: _Write, first: Tensor) -> Array:
        def traced(tensor: int, shape: Shape = (first.rank,)) -> Array:
            values = self.counters.trace(tensor)
            if values is None or values.dtype.kind != "i" or values.shape[1:] != shape:
                raise GradletError("the row that it writes must follow from its counters")
            return values.astype(np.int64)

        if write.join.kind in lists.SET_ITEM:
            rows = traced(write.join.inputs[1], ())
            require(0 <= rows.min() <= rows.max() < first.shape[0], "it writes beyond the end of a list")
            return rows
        if write.join.kind == "DYNAMIC_UPDATE_SLICE":
            return np.asarray(np.clip(traced(write.join.inputs[2])[:, 0], 0, first.shape[0] - 1))
        options = Call(self.call.scope, write.join).options("ConcatenationOptions")
        (head_begin, head_size), (tail_begin, tail_size) = (map(traced, cut.inputs[1:]) for cut in write.cuts)
        head_end = np.where(head_size == -1, first.shape, head_begin + head_size)
        tail_end = np.where(tail_size == -1, first.shape, tail_begin + tail_size)
        rows = head_end[:, 0]
        checks = (
            axis_of(options.axis, first.rank) == options.fusedActivationFunction == 0,
            (head_begin == 0) & (tail_end == first.shape),
            (head_end[:, 1:] == first.shape[1:]) & (tail_begin[:, 1:] == 0),
            (tail_begin[:, 0] == rows + 1) & (rows >= 0) & (rows < first.shape[0]),
        )
        require(all(map(np.all, checks)), "it must replace exactly one row of a list on each trip")
        return rows


OPERATORS: dict[str, Translator] = {"WHILE": lambda call: _While(call).translate()}
