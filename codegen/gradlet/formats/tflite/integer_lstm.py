"""The fused full-integer LSTM: int8 inputs, weights and outputs, with gates and a cell of 16 bits."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gradlet.formats.tflite.elementwise import finite
from gradlet.formats.tflite.layers import in_accumulator_scale
from gradlet.formats.tflite.scope import Call, Stored, type_name
from gradlet.ir import Arithmetic, Builder, Quantization, Shape, Tensor, constant, require
from gradlet.ops import Broadcast, Clip, Dense, Map
from gradlet.ops.loop import scan

_TANH = 4
_GATES = {"input": (0, 9), "forget": (1, 10), "cell": (2, None), "output": (3, 11)}
"""Each one's number, and the slot of its peephole."""
_PROJECTION, _STATE, _CELL, _LAYER_NORMS = 16, 18, 19, range(20, 24)
_ADVICE = "export it with float activations"


def _like(name: str, dtype: str, scale: float, zero_point: int = 0) -> Tensor:
    return Tensor(name, (), dtype, Quantization((scale,), (zero_point,), arithmetic=Arithmetic.LSTM))


_TOTAL, _ADDEND = _like("total", "int16", 2**-12), _like("addend", "int32", 2**-12)
"""A gate's total saturates after each addition, but what is added does not."""
_OPENING = _like("gate", "int16", 2**-15)
_ALMOST_ONE = replace(_OPENING, data=np.array(2**15 - 1, np.int16))


@dataclass(frozen=True)
class _Gate:
    input: Tensor
    recurrent: Tensor
    bias: Tensor
    peephole: Tensor | None

    def __call__(self, builder: Builder, function: str, x: Tensor, h: Tensor, cell: Tensor) -> Tensor:
        total = builder.add(Dense(), x, self.input, self.bias, like=_TOTAL)
        total = builder.add(Map("add"), total, builder.add(Dense(), h, self.recurrent, like=_ADDEND), like=_TOTAL)
        if self.peephole:
            seen = builder.add(Map("mul"), cell, self.peephole, like=_ADDEND)
            total = builder.add(Map("add"), total, seen, like=_TOTAL)
        return builder.add(Map(function), total, like=_OPENING)


def integer_lstm(call: Call, x: Tensor) -> Tensor:
    """From and to [time, batch, features]."""
    options = call.options("UnidirectionalSequenceLSTMOptions")
    require(x.dtype == "int8", f"an LSTM on {type_name(x)} is not supported; export it with int8 or float activations")
    require(options.fusedActivationFunction == _TANH, f"an int8 LSTM needs tanh as its activation; {_ADVICE}")
    require(not options.diagonalRecurrentTensors, f"an int8 LSTM with diagonal weights is not supported; {_ADVICE}")
    require(not any(map(call.has, _LAYER_NORMS)), f"an int8 LSTM with layer norm is not supported; {_ADVICE}")
    require(len(call.operator.intermediates) == 5, "it lacks the scales of its inner values; convert the model again")
    units = _weight(call, 4, "int8", None, x.shape[2]).shape[0]
    projection = _weight(call, _PROJECTION, "int8", None, units) if call.has(_PROJECTION) else None
    width = projection.shape[0] if projection else units
    h, cell = _state(call, _STATE, "int8", (x.shape[1], width)), _state(call, _CELL, "int16", (x.shape[1], units))
    gates = {name: _gate(call, name, x, units, width) for name in _GATES if name != "input" or call.has(1)}
    # LiteRT's kernel takes a peephole to be as long as the output.
    has_peepholes = any(gate.peephole for gate in gates.values())
    require(width == units or not has_peepholes, f"an int8 LSTM cannot have peepholes and a projection; {_ADVICE}")
    scale, zero_point = _encoding(call.scope.graph.declared(call.operator.intermediates[4]), "int8")
    hidden = _like("hidden", "int8", scale, -zero_point if projection else zero_point)
    projecting = [projection] if projection else []
    if projection and call.has(_PROJECTION + 1):
        projecting.append(_bias(call, _PROJECTION + 1, hidden, projection))
    cell_clip, projection_clip = _clip(cell, options.cellClip), _clip(h, options.projClip)

    def step(builder: Builder, state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        def gate(name: str, seen: Tensor) -> Tensor:
            return gates[name](builder, "tanh" if name == "cell" else "sigmoid", rows[0], state[0], seen)

        retain = gate("forget", state[1])
        if "input" in gates:
            admit = gate("input", state[1])
        else:
            admit = builder.add(Map("sub"), _ALMOST_ONE, retain, like=_OPENING)
        kept = builder.add(Map("mul"), retain, state[1], like=cell)
        fresh = builder.add(Map("mul"), admit, gate("cell", state[1]), like=cell)
        memory = builder.add(Map("add"), kept, fresh, like=cell)
        memory = builder.add(cell_clip, memory, like=cell) if cell_clip else memory
        squashed = builder.add(Map("tanh"), memory, like=_OPENING)
        y = builder.add(Map("mul"), gate("output", memory), squashed, like=hidden)
        if projecting:
            y = builder.add(Dense(), y, *projecting, like=h)
            y = builder.add(projection_clip, y, like=h) if projection_clip else y
        y = _same_integers(builder, y, h)
        return [y, memory], [y]

    _, (outputs,) = scan(call.builder, step, [h, cell], [x], x.shape[0])
    _encoding(call.output, "int8")
    return _same_integers(call.builder, outputs, call.output)


def _encoding(tensor: Tensor, dtype: str) -> tuple[float, int]:
    fits = tensor.dtype == dtype and not tensor.is_per_channel
    require(fits and tensor.quant, f"{tensor.name!r} must be quantised {dtype} with one scale, not {type_name(tensor)}")
    assert tensor.encoding
    return tensor.encoding


def _weight(call: Call, slot: int, dtype: str, *shape: int | None) -> Tensor:
    """None in `shape` stands for any extent."""
    weight = call.encoded(slot)
    fits = weight.rank == len(shape) and all(n in (None, m) for n, m in zip(shape, weight.shape, strict=True))
    require(fits and weight.size, f"its input {slot}, of shape {list(weight.shape)}, does not fit")
    require(not _encoding(weight, dtype)[1], f"its weight {weight.name!r} has a zero point")
    return weight


def _bias(call: Call, slot: int, x: Tensor, weight: Tensor) -> Tensor:
    bias = call.encoded(slot)
    require(bias.shape == weight.shape[:1], f"its input {slot}, of shape {list(bias.shape)}, does not fit")
    return in_accumulator_scale(call, slot, bias, x, weight)


def _gate(call: Call, name: str, x: Tensor, units: int, width: int) -> _Gate:
    number, peephole = _GATES[name]
    weight = _weight(call, 1 + number, "int8", units, x.shape[2])
    return _Gate(
        weight,
        _weight(call, 5 + number, "int8", units, width),
        _bias(call, 12 + number, x, weight),
        _weight(call, peephole, "int16", units) if peephole and call.has(peephole) else None,
    )


def _state(call: Call, slot: int, dtype: str, shape: Shape) -> Tensor:
    value = call.value(slot)
    is_variable = isinstance(value, Stored) and value.graph.tensors[value.tensor].isVariable
    require(is_variable, f"its input {slot} must be a variable")
    assert isinstance(value, Stored)
    require(len(value.graph.readers[value.tensor]) == 1, "a state that other ops also use is not supported")
    scale, zero_point = _encoding(value.graph.declared(value.tensor), dtype)
    if dtype == "int16":
        power = round(math.log2(scale))
        require(abs(math.log2(scale) - power) < 1e-3 and not zero_point, "its cell's scale must be a power of two")
        require(
            -15 <= power <= -9,
            f"its cell's range is ±{2.0 ** (power + 15):g}, and outside ±1 to ±64 LiteRT skips the cell's tanh; "
            f"calibrate it on typical sequences, or {_ADVICE}",
        )
        scale = 2.0**power
    zero = replace(_like("state", dtype, scale, zero_point), data=np.array(zero_point, dtype))
    return call.builder.add(Broadcast(shape), zero, like=zero)


def _clip(like: Tensor, limit: float) -> Clip | None:
    """The limit becomes a whole number of steps, which bounds the stored values whatever their zero point."""
    assert like.encoding
    scale, zero_point = like.encoding
    with np.errstate(over="ignore"):
        steps = int(np.clip(np.float32(finite(limit, "clip")) / np.float32(scale), 0, np.iinfo(like.dtype).max))
    return Clip(((-steps - zero_point) * scale, (steps - zero_point) * scale)) if steps else None


def _same_integers(builder: Builder, x: Tensor, like: Tensor) -> Tensor:
    """LiteRT copies the hidden values to the state and the output, though the converter may give each its own scale."""
    assert x.encoding and like.encoding
    (scale, zero_point), (new_scale, new_zero_point) = x.encoding, like.encoding
    require(1e-9 < min(scale, new_scale) <= max(scale, new_scale) < 1e9, "a scale of its output is absurd")
    if scale != new_scale:
        x = builder.add(Map("mul"), x, constant(new_scale / scale), like=_like(x.name, "int8", new_scale, zero_point))
    if zero_point != new_zero_point:
        x = builder.add(Map("add"), x, constant((zero_point - new_zero_point) * new_scale), like=like)
    return x
