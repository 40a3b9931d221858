"""Fused recurrent layers. They start from a zero state, as in a freshly reset interpreter, unless `carry` keeps it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gradlet.formats.tflite.elementwise import activate, finite
from gradlet.formats.tflite.integer_lstm import integer_lstm
from gradlet.formats.tflite.scope import Call, Stored, Translator
from gradlet.ir import Builder, Shape, Tensor, constant, require
from gradlet.ops import Broadcast, Clip, Concat, Dense
from gradlet.ops.compose import apply, move_axis, narrow, reshape, split, standardize
from gradlet.ops.recurrent import SIGMOID, Activation, GateWeights, Gru, Lstm, SimpleRnn, recur

_LAYER_NORM_EPSILON = 1e-8
_TANH = 4


@dataclass(frozen=True)
class _Gate(GateWeights):
    """TFLite's variants: a recurrent weight that is only a diagonal, and layer norm ahead of the bias."""

    norm: tuple[Tensor, Tensor] | None = None

    def from_state(self, builder: Builder, h: Tensor) -> Tensor:
        if self.recurrent.rank == 1:
            return apply(builder, "mul", h, self.recurrent)
        return super().from_state(builder, h)

    def total(self, builder: Builder, x: Tensor, h: Tensor, cell: Tensor | None = None) -> Tensor:
        total = super().total(builder, x, h, cell)
        if self.norm is None:
            return total
        scaled = apply(builder, "mul", standardize(builder, total, [-1], _LAYER_NORM_EPSILON), self.norm[0])
        return apply(builder, "add", scaled, self.norm[1])


def _sequence(call: Call, time_major: bool) -> Tensor:
    x = call.input(0)
    may_be_quantized = call.operator.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM"
    require(may_be_quantized or not x.quant, "only an LSTM of one direction may be int8; export with float activations")
    require(x.is_real and x.rank == 3, f"expected a sequence of 3 dimensions, not {x.dtype} {list(x.shape)}")
    return x if time_major else move_axis(call.builder, x, 1, 0)


def _weight(call: Call, slot: int, *shape: int | None) -> Tensor:
    """None in `shape` stands for any extent."""
    weight = call.weight(slot)
    fits = weight.rank == len(shape) and all(n in (None, m) for n, m in zip(shape, weight.shape, strict=True))
    require(fits and weight.dtype == "float32", f"its input {slot}, {weight.dtype} {list(weight.shape)}, does not fit")
    return weight


def _optional(call: Call, slot: int, *shape: int | None) -> Tensor | None:
    return _weight(call, slot, *shape) if call.has(slot) else None


def _state(call: Call, slot: int, shape: Shape) -> Tensor:
    value = call.value(slot)
    if isinstance(value, Stored) and value.graph.tensors[value.tensor].isVariable:
        require(len(value.graph.readers[value.tensor]) == 1, "a state that other ops also use is not supported")
        return call.add(Broadcast(shape), constant(np.float32(0), "state"))
    return reshape(call.builder, call.real(slot), shape)


def _clipper(limit: float) -> Activation:
    require(finite(limit, "clip") >= 0, f"its clip is {limit}")
    return lambda builder, x: builder.add(Clip((-limit, limit)), x) if limit else x


def _lstm(call: Call, kind: str, x: Tensor, first: int, states: int, reverse: bool = False) -> Tensor:
    """From slot `first`: 4 input weights, 4 recurrent ones, 3 peepholes, 4 biases, the projection and its bias."""
    if x.quant:
        return integer_lstm(call, x)
    options = call.options(kind)
    units = _weight(call, first + 3, None, x.shape[2]).shape[0]
    projection = _optional(call, first + 15, None, units)
    width = projection.shape[0] if projection else units
    unidirectional = kind == "UnidirectionalSequenceLSTMOptions"
    recurrent_shape = (units,) if unidirectional and options.diagonalRecurrentTensors else (units, width)
    gates = {}
    for index, (name, peephole) in enumerate((("input", 8), ("forget", 9), ("cell", None), ("output", 10))):
        if name == "input" and not call.has(first):
            continue
        bias = _weight(call, first + 11 + index, units)
        scale = _optional(call, states + 2 + index, units) if unidirectional else None
        gates[name] = _Gate(
            _weight(call, first + index, units, x.shape[2]),
            _weight(call, first + 4 + index, *recurrent_shape),
            input_bias=None if scale else bias,
            peephole=_optional(call, first + peephole, units) if peephole else None,
            norm=(scale, bias) if scale else None,
        )
    projecting = [tensor for tensor in (projection, _optional(call, first + 16, width)) if tensor]
    clip_projection = _clipper(options.projClip)

    def project(builder: Builder, h: Tensor) -> Tensor:
        return clip_projection(builder, builder.add(Dense(), h, *projecting))

    # LiteRT skips the copy along with the activation, so such a file has no meaning to match.
    require(options.fusedActivationFunction, "an LSTM without an activation is not supported")
    activation = partial(activate, code=options.fusedActivationFunction)
    cell = Lstm(gates, SIGMOID, activation, activation, _clipper(options.cellClip), project if projection else None)
    initial = [_state(call, states, (x.shape[1], width)), _state(call, states + 1, (x.shape[1], units))]
    return recur(call.builder, cell, x, initial, reverse)[0]


def _rnn(call: Call, kind: str, x: Tensor, first: int, reverse: bool = False) -> Tensor:
    """From slot `first`: the input weight, the recurrent one, the bias and the state."""
    weight = _weight(call, first, None, x.shape[2])
    units = weight.shape[0]
    weights = GateWeights(weight, _weight(call, first + 1, units, units), _weight(call, first + 2, units))
    cell = SimpleRnn(weights, partial(activate, code=call.options(kind).fusedActivationFunction))
    return recur(call.builder, cell, x, [_state(call, first + 3, (x.shape[1], units))], reverse)[0]


def _layer(kind: str, *directions: Callable[[Call, str, Tensor], Tensor], auxiliary: int | None = None) -> Translator:
    def translate(call: Call) -> list[Tensor]:
        options = call.options(kind)
        require(auxiliary is None or not call.has(auxiliary), "an auxiliary input is not supported")
        x = _sequence(call, options.timeMajor)
        outputs = [direction(call, kind, x) for direction in directions]
        if len(outputs) == 2 and options.mergeOutputs:
            outputs = [call.add(Concat(2), *outputs)]
        return outputs if options.timeMajor else [move_axis(call.builder, y, 0, 1) for y in outputs]

    return translate


def _gru(call: Call) -> Tensor:
    """As ONE writes and runs it: always time-major, and the weight that it calls hidden_hidden meets the input."""
    builder = call.builder
    options = call.options("GRUOptions")
    require(options.fusedActivationFunction in (0, _TANH), "an activation other than tanh is not supported")
    x = _sequence(call, time_major=True)
    units = _weight(call, 3, None, None).shape[1]
    weights = _weight(call, 1, 3 * units, x.shape[2]), _weight(call, 3, 3 * units, units)
    biases = _optional(call, 2, 3 * units), _optional(call, 4, 3 * units)
    inputs, recurrents = (split(builder, weight, 0, [units] * 3) for weight in weights)

    def gate(index: int) -> GateWeights:
        own = (bias and narrow(builder, bias, 0, index * units, (index + 1) * units) for bias in biases)
        return GateWeights(inputs[index], recurrents[index], *own)

    cell = Gru(gate(0), gate(1), gate(2), reset_after=True)
    outputs, (last,) = recur(builder, cell, x, [_state(call, 5, (x.shape[1], units))])
    if options.returnSequences:
        return outputs
    return reshape(builder, last, (1, *last.shape)) if call.output.rank == 3 else last


OPERATORS: dict[str, Translator] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": _layer(
        "BidirectionalSequenceLSTMOptions",
        partial(_lstm, first=1, states=35),
        partial(_lstm, first=18, states=37, reverse=True),
        auxiliary=39,
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": _layer(
        "BidirectionalSequenceRNNOptions", partial(_rnn, first=1), partial(_rnn, first=5, reverse=True), auxiliary=9
    ),
    "GRU": _gru,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _layer("UnidirectionalSequenceLSTMOptions", partial(_lstm, first=1, states=18)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": _layer("SequenceRNNOptions", partial(_rnn, first=1)),
}
