"""Control flow that is settled at compile time: If on a constant, and loops with a fixed number of trips."""

from __future__ import annotations

import numpy as np

from gradlet.formats.onnx.call import Call, Translator
from gradlet.ir import Array, Builder, Graph, InvalidGraph, Tensor, constant, limits, placeholder, require
from gradlet.ir.execute import execute
from gradlet.ops.compose import apply, move_axis
from gradlet.ops.loop import scan
from gradlet.ops.movement import Slice

_MAX_SIMULATED_ELEMENTS = 1 << 18
_VARIABLE = "its number of trips depends on the data; export the model with a fixed sequence length"


def _if(call: Call) -> list[Tensor]:
    return call.context.run_graph(call.builder, call.attribute("then_branch" if call.scalar(0) else "else_branch"), [])


def _unchanged(call: Call, slots: range, shift: int) -> dict[int, Tensor]:
    """The carried inputs that the body only hands on, by their position. tf2onnx passes weights in this way."""
    body = call.attribute("body")
    aliases: dict[str, str] = {}
    for node in body.node:
        if node.op_type == "Identity" and node.input and node.output:
            aliases[node.output[0]] = aliases.get(node.input[0], node.input[0])
    taken, given = [entry.name for entry in body.input], [aliases.get(entry.name, entry.name) for entry in body.output]
    pairs = zip(slots, taken[slots.start :], given[slots.start - shift :], strict=False)
    return {slot - slots.start: call.input(slot) for slot, before, after in pairs if before == after}


def _with(unchanged: dict[int, Tensor], carries: list[Tensor]) -> list[Tensor]:
    rest = iter(carries)
    return [unchanged[k] if k in unchanged else next(rest) for k in range(len(carries) + len(unchanged))]


def _without(unchanged: dict[int, Tensor], values: list[Tensor]) -> list[Tensor]:
    return [value for position, value in enumerate(values) if position not in unchanged]


def _unchanged_in_loop(call: Call) -> dict[int, Tensor]:
    return _unchanged(call, range(2, len(call.values)), 1)


def _loop_trip(call: Call, builder: Builder, carries: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """Whether to go on, the next carries (of which the first counts the trips), and the rows to stack."""
    unchanged = _unchanged_in_loop(call)
    counter, state = carries[0], _with(unchanged, carries[1:])
    go_on, *results = call.context.run_graph(builder, call.attribute("body"), [counter, constant(True), *state])
    require(len(results) >= len(state) and go_on.size == 1, "its body gives the wrong values")
    following = _without(unchanged, results[: len(state)])
    return go_on, [apply(builder, "add", counter, constant(np.int64(1))), *following], results[len(state) :]


def _count_trips(call: Call, initial: list[Tensor]) -> int:
    """Runs the part of the body that decides whether to go on, which must start from constants."""
    most = min(call.scalar(0, limits.MAX_TRIPS + 1), limits.MAX_TRIPS + 1)
    if not call.has(1) or not call.scalar(1):
        return int(0 if call.has(1) else most)
    builder, carries = Builder(call.builder.source), [placeholder(tensor) for tensor in initial]
    go_on, following, _ = _loop_trip(call, builder, carries)
    if (always := builder.value(go_on)) is not None:
        return int(most if always.item() else min(most, 1))
    successors = dict(zip(carries, following, strict=True))
    deciding = _deciding_part(builder, go_on, successors)
    starts = dict(zip(carries, initial, strict=True))
    feed: dict[Tensor, Array] = {}
    for tensor in deciding.inputs:
        if (value := call.builder.value(starts.get(tensor, tensor))) is None:
            raise InvalidGraph(_VARIABLE)
        feed[tensor] = value
    work = 1 + sum(tensor.size for node in deciding.nodes for tensor in node.outputs)
    for trip in range(1, most):
        require(trip * work <= _MAX_SIMULATED_ELEMENTS, "it does not end within the limit of trips")
        values = execute(deciding, feed)
        if not values[go_on].item():
            return trip
        feed.update({tensor: values[successors[tensor]] for tensor in deciding.inputs if tensor in successors})
    return int(most)


def _deciding_part(builder: Builder, go_on: Tensor, successors: dict[Tensor, Tensor]) -> Graph:
    """What computes the condition and the carries that it depends on. Its inputs are those and any outer tensors."""
    producers = builder.graph((), ()).producers()
    inputs, outputs, pending, seen = [], [go_on], [go_on], set()
    while pending:
        if (tensor := pending.pop()) in seen or tensor.data is not None:
            continue
        seen.add(tensor)
        if tensor in producers:
            pending += producers[tensor].reads
            continue
        inputs.append(tensor)
        if tensor in successors:
            outputs.append(successors[tensor])
            pending.append(successors[tensor])
    return builder.graph(inputs, outputs).pruned()


def _loop(call: Call) -> list[Tensor]:
    unchanged = _unchanged_in_loop(call)
    initial = [constant(np.int64(0)), *_without(unchanged, [call.input(slot) for slot in range(2, len(call.values))])]

    def step(builder: Builder, carries: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return _loop_trip(call, builder, carries)[1:]

    final, stacked = scan(call.builder, step, initial, [], _count_trips(call, initial))
    return _with(unchanged, final[1:]) + stacked


def _oriented(call: Call, kind: str, position: int) -> tuple[int, bool]:
    """The axis along which a Scan's input or output runs, and whether it runs backwards."""
    axes, directions = call.attribute(f"scan_{kind}_axes"), call.attribute(f"scan_{kind}_directions")
    return axes[position] if axes else 0, bool(directions and directions[position])


def _reversed_rows(call: Call, x: Tensor) -> Tensor:
    return call.add(Slice((range(x.shape[0])[::-1], *map(range, x.shape[1:]))), x)


def _scan(call: Call) -> list[Tensor]:
    require(call.version >= 9, "the Scan of opset 8 is not supported; export with a newer opset")
    inputs, count = call.inputs(), call.attribute("num_scan_inputs")
    require(0 < count <= len(inputs), f"it cannot scan {count} inputs")
    states = len(inputs) - count
    unchanged = _unchanged(call, range(states), 0)
    initial, scanned = _without(unchanged, inputs[:states]), []
    for position, x in enumerate(inputs[-count:]):
        axis, backwards = _oriented(call, "input", position)
        x = move_axis(call.builder, x, axis, 0)
        scanned.append(_reversed_rows(call, x) if backwards else x)

    def step(builder: Builder, carries: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = call.context.run_graph(builder, call.attribute("body"), _with(unchanged, carries) + rows)
        return _without(unchanged, results[:states]), results[states:]

    results, stacked = scan(call.builder, step, initial, scanned, scanned[0].shape[0])
    results = _with(unchanged, results)
    for position, y in enumerate(stacked):
        axis, backwards = _oriented(call, "output", position)
        results.append(move_axis(call.builder, _reversed_rows(call, y) if backwards else y, 0, axis))
    return results


OPERATORS: dict[str, Translator] = {"If": _if, "Loop": _loop, "Scan": _scan}
