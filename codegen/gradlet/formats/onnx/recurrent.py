"""LSTM, GRU and RNN."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from gradlet.formats.onnx.activations import RECURRENT_ACTIVATIONS
from gradlet.formats.onnx.call import Call, Translator
from gradlet.formats.shapes import expand_dims, select
from gradlet.ir import Tensor, constant, require
from gradlet.ops import Broadcast, Clip, Concat
from gradlet.ops.compose import move_axis, split
from gradlet.ops.recurrent import Activation, GateWeights, Gru, Lstm, SimpleRnn, recur

_X, _W, _R, _B, _LENGTHS, _INITIAL_H, _INITIAL_C, _PEEPHOLES = range(8)
_KINDS = {name.lower(): kind for name, kind in RECURRENT_ACTIVATIONS.items()}


def _directions(call: Call) -> list[bool]:
    """For each direction, whether it runs backwards."""
    options = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    return options[call.choice("direction", *options)]


def _parts(call: Call, slot: int, direction: int, count: int) -> list[Tensor]:
    """One direction's share of a stacked weight or bias, cut into one piece per gate."""
    stacked, units = call.input(slot), call.input(_R).shape[-1]
    fits = stacked.shape[:2] == (len(_directions(call)), count * units) and stacked.rank == (3 if slot < _B else 2)
    require(fits, f"its input {slot} of shape {list(stacked.shape)} does not fit {units} units")
    return split(call.builder, select(call.builder, stacked, 0, direction), 0, [units] * count)


def _gates(call: Call, direction: int, count: int) -> list[GateWeights]:
    columns = [_parts(call, _W, direction, count), _parts(call, _R, direction, count)]
    if call.has(_B):
        biases = _parts(call, _B, direction, 2 * count)
        columns += [biases[:count], biases[count:]]
    return [GateWeights(*tensors) for tensors in zip(*columns, strict=True)]


def _activations(call: Call, direction: int, defaults: list[str]) -> list[Activation]:
    names = call.attribute("activations") or defaults * 2
    require(len(names) >= (direction + 1) * len(defaults), "it has too few activations")
    # Each list of parameters has entries only for the activations that take one.
    given = {name: iter(call.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")}
    functions = [_activation(name, given) for name in names]
    return functions[direction * len(defaults) :][: len(defaults)]


def _activation(name: str, given: dict[str, Iterator[float]]) -> Activation:
    require(name.lower() in _KINDS, f"the activation {name!r} is not supported")
    kind = _KINDS[name.lower()]
    parameters = [next(given.get(key, iter(())), default) for key, default in kind.defaults.items()]
    return lambda builder, x: kind.build(builder, x, *parameters)


def _clipped(call: Call, activation: Activation) -> Activation:
    limit = call.attribute("clip")
    if limit is None:
        return activation
    require(limit > 0, "its clip must be positive")
    return lambda builder, x: activation(builder, builder.add(Clip((-limit, limit)), x))


def _lstm(call: Call, direction: int) -> Lstm:
    gates = dict(zip(("input", "output", "forget", "cell"), _gates(call, direction, 4), strict=True))
    if call.has(_PEEPHOLES):
        for name, peephole in zip(("input", "output", "forget"), _parts(call, _PEEPHOLES, direction, 3), strict=True):
            gates[name] = replace(gates[name], peephole=peephole)
    if call.attribute("input_forget", 0):
        del gates["forget"]
    gate, cell, output = _activations(call, direction, ["Sigmoid", "Tanh", "Tanh"])
    return Lstm(gates, _clipped(call, gate), _clipped(call, cell), output)


def _gru(call: Call, direction: int) -> Gru:
    update, reset, candidate = _gates(call, direction, 3)
    gate, activation = (_clipped(call, each) for each in _activations(call, direction, ["Sigmoid", "Tanh"]))
    return Gru(update, reset, candidate, bool(call.attribute("linear_before_reset", 0)), gate, activation)


def _rnn(call: Call, direction: int) -> SimpleRnn:
    return SimpleRnn(_gates(call, direction, 1)[0], _clipped(call, _activations(call, direction, ["Tanh"])[0]))


def _layer(make_cell: Callable[..., Lstm | Gru | SimpleRnn], state_slots: list[int], call: Call) -> list[Tensor]:
    builder = call.builder
    directions = _directions(call)
    time_axis = call.choice("layout", 0, 1)
    x = move_axis(builder, call.input(_X), 0, time_axis)
    steps, batch, _ = x.shape
    units = call.input(_R).shape[-1]
    require(call.attribute("hidden_size", units) == units, "its hidden_size does not match its weights")
    if call.has(_LENGTHS):
        whole = (call.value(_LENGTHS) == steps).all()
        require(whole, "sequences shorter than the input are not supported; export it without sequence_lens")

    def initial(slot: int, direction: int) -> Tensor:
        if not call.has(slot):
            return call.add(Broadcast((batch, units)), constant(0.0))
        state = move_axis(builder, call.input(slot), 0, time_axis)
        require(state.shape == (len(directions), batch, units), f"an initial state has shape {list(state.shape)}")
        return select(builder, state, 0, direction)

    runs = []
    for direction, reverse in enumerate(directions):
        start = [initial(slot, direction) for slot in state_slots]
        outputs, final = recur(builder, make_cell(call, direction), x, start, reverse)
        runs.append([outputs, *final])
    results = [_stacked(call, list(per_direction)) for per_direction in zip(*runs, strict=True)]
    return [move_axis(builder, result, -2, 0) for result in results] if time_axis else results


def _stacked(call: Call, parts: list[Tensor]) -> Tensor:
    """Joins the directions on a new axis ahead of the batch."""
    parts = [expand_dims(call.builder, part, -3) for part in parts]
    return parts[0] if len(parts) == 1 else call.add(Concat(parts[0].rank - 3), *parts)


OPERATORS: dict[str, Translator] = {
    "GRU": partial(_layer, _gru, [_INITIAL_H]),
    "LSTM": partial(_layer, _lstm, [_INITIAL_H, _INITIAL_C]),
    "RNN": partial(_layer, _rnn, [_INITIAL_H]),
}
