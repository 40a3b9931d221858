"""Control flow: If, and loops with a fixed number of trips."""

import numpy as np

from gradlet.formats.onnx.call import Call, Translator
from gradlet.formats.shapes import flip
from gradlet.ir import Array, Builder, Graph, InvalidGraph, Tensor, constant, limits, placeholder, require
from gradlet.ir.execute import execute
from gradlet.ops.branches import choose
from gradlet.ops.compose import apply, move_axis
from gradlet.ops.loop import scan

_MAX_SIMULATED_ELEMENTS = 1 << 18
_VARIABLE = "its number of trips depends on the data; export the model with a fixed sequence length"


def _if(call: Call) -> list[Tensor]:
    def run(branch: str) -> list[Tensor]:
        return call.context.run_graph(call.builder, call.attribute(branch), [], branch)

    return choose(call.builder, call.input(0), lambda: run("then_branch"), lambda: run("else_branch"))


def _invariants(call: Call, slots: range, shift: int) -> dict[int, Tensor]:
    """The carried inputs that the body only hands on, by their position. tf2onnx passes weights in this way."""
    body = call.attribute("body")
    aliases: dict[str, str] = {}
    for node in body.node:
        if node.op_type == "Identity" and node.input and node.output:
            aliases[node.output[0]] = aliases.get(node.input[0], node.input[0])
    taken = [entry.name for entry in body.input]
    given = [aliases.get(entry.name, entry.name) for entry in body.output]
    pairs = zip(slots, taken[slots.start :], given[slots.start - shift :], strict=False)
    return {slot - slots.start: call.input(slot) for slot, before, after in pairs if before == after}


def _with(invariants: dict[int, Tensor], carries: list[Tensor]) -> list[Tensor]:
    rest = iter(carries)
    return [invariants[k] if k in invariants else next(rest) for k in range(len(carries) + len(invariants))]


def _without(invariants: dict[int, Tensor], values: list[Tensor]) -> list[Tensor]:
    return [value for position, value in enumerate(values) if position not in invariants]


def _loop_invariants(call: Call) -> dict[int, Tensor]:
    return _invariants(call, range(2, len(call.values)), 1)


def _loop_trip(call: Call, builder: Builder, carries: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """Whether to go on, the next carries (of which the first counts the trips), and the rows to stack."""
    invariants = _loop_invariants(call)
    counter, state = carries[0], _with(invariants, carries[1:])
    condition, *results = call.context.run_graph(builder, call.attribute("body"), [counter, constant(True), *state])
    require(len(results) >= len(state) and condition.size == 1, "its body gives the wrong values")
    following = _without(invariants, results[: len(state)])
    return condition, [apply(builder, "add", counter, constant(np.int64(1))), *following], results[len(state) :]


def _count_trips(call: Call, initial: list[Tensor]) -> int:
    """Runs the part of the body that decides whether to go on, which must start from constants."""
    most: int = min(call.scalar(0, limits.MAX_TRIPS + 1), limits.MAX_TRIPS + 1)
    if not call.has(1):
        return most
    if not call.scalar(1):
        return 0
    builder = Builder(call.builder.source)
    carries = [placeholder(tensor) for tensor in initial]
    condition, following, _ = _loop_trip(call, builder, carries)
    if (always := builder.value(condition)) is not None:
        return most if always.item() else min(most, 1)
    successors = dict(zip(carries, following, strict=True))
    deciding = _deciding_part(builder, condition, successors)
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
        if not values[condition].item():
            return trip
        feed.update({tensor: values[successors[tensor]] for tensor in deciding.inputs if tensor in successors})
    return most


def _deciding_part(builder: Builder, condition: Tensor, successors: dict[Tensor, Tensor]) -> Graph:
    """What computes the condition and the carries that it depends on. Its inputs are those and any outer tensors."""
    producers = builder.graph((), ()).producers()
    inputs, outputs = [], [condition]
    pending, seen = [condition], set()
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
    invariants = _loop_invariants(call)
    initial = [constant(np.int64(0)), *_without(invariants, [call.input(slot) for slot in range(2, len(call.values))])]

    def step(builder: Builder, carries: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return _loop_trip(call, builder, carries)[1:]

    final, stacked = scan(call.builder, step, initial, [], _count_trips(call, initial))
    return _with(invariants, final[1:]) + stacked


def _axis_and_direction(call: Call, kind: str, position: int) -> tuple[int, bool]:
    """The axis along which a Scan's input or output runs, and whether it runs backwards."""
    axes, directions = call.attribute(f"scan_{kind}_axes"), call.attribute(f"scan_{kind}_directions")
    return axes[position] if axes else 0, bool(directions and directions[position])


def _scan(call: Call) -> list[Tensor]:
    require(call.version >= 9, "the Scan of opset 8 is not supported; export with a newer opset")
    inputs, count = call.inputs(), call.attribute("num_scan_inputs")
    require(0 < count <= len(inputs), f"it cannot scan {count} inputs")
    states = len(inputs) - count
    invariants = _invariants(call, range(states), 0)
    initial = _without(invariants, inputs[:states])
    scanned = []
    for position, x in enumerate(inputs[-count:]):
        axis, backwards = _axis_and_direction(call, "input", position)
        x = move_axis(call.builder, x, axis, 0)
        scanned.append(flip(call.builder, x, 0) if backwards else x)

    def step(builder: Builder, carries: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = call.context.run_graph(builder, call.attribute("body"), _with(invariants, carries) + rows)
        return _without(invariants, results[:states]), results[states:]

    results, stacked = scan(call.builder, step, initial, scanned, scanned[0].shape[0])
    results = _with(invariants, results)
    for position, y in enumerate(stacked):
        axis, backwards = _axis_and_direction(call, "output", position)
        results.append(move_axis(call.builder, flip(call.builder, y, 0) if backwards else y, 0, axis))
    return results


OPERATORS: dict[str, Translator] = {"If": _if, "Loop": _loop, "Scan": _scan}
