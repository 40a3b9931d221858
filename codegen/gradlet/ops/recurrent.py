"""LSTM, GRU and the simple RNN as loops. Sequences are [time, batch, features] and states [batch, units]."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gradlet.ir import Builder, Tensor
from gradlet.ops.compose import apply
from gradlet.ops.linear import Dense
from gradlet.ops.loop import scan

Activation = Callable[[Builder, Tensor], Tensor]


def named_activation(function: str) -> Activation:
    return lambda builder, x: apply(builder, function, x)


SIGMOID, TANH = named_activation("sigmoid"), named_activation("tanh")


@dataclass(frozen=True)
class GateWeights:
    """One gate: input [units, features], recurrent [units, units], and vectors of [units]."""

    input: Tensor
    recurrent: Tensor
    input_bias: Tensor | None = None
    recurrent_bias: Tensor | None = None
    peephole: Tensor | None = None

    def from_input(self, builder: Builder, x: Tensor) -> Tensor:
        return builder.add(Dense(), x, self.input, *filter(None, [self.input_bias]))

    def from_state(self, builder: Builder, h: Tensor) -> Tensor:
        return builder.add(Dense(), h, self.recurrent, *filter(None, [self.recurrent_bias]))

    def total(self, builder: Builder, x: Tensor, h: Tensor, cell: Tensor | None = None) -> Tensor:
        total = apply(builder, "add", self.from_input(builder, x), self.from_state(builder, h))
        if self.peephole and cell:
            total = apply(builder, "add", total, apply(builder, "mul", cell, self.peephole))
        return total


@dataclass(frozen=True)
class Lstm:
    """`gates` has "input", "forget", "cell" and "output". With one of the first two missing, they sum to 1."""

    gates: Mapping[str, GateWeights]
    gate_activation: Activation = field(default=SIGMOID)
    cell_activation: Activation = field(default=TANH)
    output_activation: Activation = field(default=TANH)
    limit_cell: Activation | None = None
    project: Activation | None = None

    def step(self, builder: Builder, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        h, cell = state
        opened = {
            name: self.gate_activation(builder, self.gates[name].total(builder, x, h, cell))
            for name in ("input", "forget")
            if name in self.gates
        }
        admit = opened.get("input") or apply(builder, "sub", 1.0, opened["forget"])
        retain = opened.get("forget") or apply(builder, "sub", 1.0, admit)
        candidate = self.cell_activation(builder, self.gates["cell"].total(builder, x, h))
        cell = apply(builder, "add", apply(builder, "mul", retain, cell), apply(builder, "mul", admit, candidate))
        if self.limit_cell:
            cell = self.limit_cell(builder, cell)
        show = self.gate_activation(builder, self.gates["output"].total(builder, x, h, cell))
        h = apply(builder, "mul", show, self.output_activation(builder, cell))
        return [self.project(builder, h) if self.project else h, cell]


@dataclass(frozen=True)
class Gru:
    update: GateWeights
    reset: GateWeights
    candidate: GateWeights
    reset_after: bool
    """Whether the reset gate scales the recurrent product (PyTorch, Keras) or the state that goes into it."""
    gate_activation: Activation = field(default=SIGMOID)
    candidate_activation: Activation = field(default=TANH)

    def step(self, builder: Builder, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        (h,) = state
        keep = self.gate_activation(builder, self.update.total(builder, x, h))
        reset = self.gate_activation(builder, self.reset.total(builder, x, h))
        if self.reset_after:
            memory = apply(builder, "mul", reset, self.candidate.from_state(builder, h))
        else:
            memory = self.candidate.from_state(builder, apply(builder, "mul", reset, h))
        fresh = self.candidate_activation(builder, apply(builder, "add", self.candidate.from_input(builder, x), memory))
        return [apply(builder, "add", fresh, apply(builder, "mul", keep, apply(builder, "sub", h, fresh)))]


@dataclass(frozen=True)
class SimpleRnn:
    weights: GateWeights
    activation: Activation = field(default=TANH)

    def step(self, builder: Builder, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [self.activation(builder, self.weights.total(builder, x, state[0]))]


def recur(
    builder: Builder, cell: Lstm | Gru | SimpleRnn, sequence: Tensor, initial: list[Tensor], reverse: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """The output at every time, and the final state: [h], or [h, cell] for an LSTM."""

    def step(inner: Builder, state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        state = cell.step(inner, rows[0], state)
        return state, state[:1]

    final, (outputs,) = scan(builder, step, initial, [sequence], sequence.shape[0], reverse)
    return outputs, final
