"""A model's programs run by NumPy in double precision, on a state of their own."""

import copy
from collections.abc import Sequence

import numpy as np

from gradlet.integer import exact
from gradlet.ir import Array, Tensor
from gradlet.ir.execute import Exact, execute
from gradlet.train.programs import Design


class Reference:
    """It reads and writes weights in the source file's layout, as the generated C does."""

    def __init__(self, design: Design) -> None:
        self.design, self.state = design, design.state
        self.values = {tensor: np.zeros(tensor.shape, tensor.dtype) for tensor in self.state.tensors()}
        self.values[self.state.seed][0] = design.recipe.seed
        self.values[self.state.rate_scale][0] = 1
        self.values |= {slots.variable.tensor: slots.variable.initial for slots in self.state.slots}
        self.history: tuple[tuple[str, Sequence[Array], dict[Tensor, Array]], ...] = ()
        """For `verify`: the runs behind the statistics, each with its arguments and the values that it began from."""
        self.intermediates: dict[Tensor, Array] = {}

    def copy(self) -> "Reference":
        other = copy.copy(self)
        other.values = dict(self.values)
        return other

    def run(self, program: str, arrays: Sequence[Array] = (), arithmetic: Exact = exact) -> list[Array]:
        """Takes the inputs and targets; returns the outputs and then, if there are any, the losses."""
        graph, arguments = self.design.programs[program].graph, self.design.programs[program].arguments
        feed = self.values | {tensor: np.zeros(tensor.shape, tensor.dtype) for tensor in arguments.written}
        given = zip((*arguments.inputs, *arguments.targets), arrays, strict=False)
        feed |= {tensor: np.reshape(array, tensor.shape) for tensor, array in given}
        self.intermediates = execute(graph, feed, exact=arithmetic)
        homes = {tensor: tensor for tensor in feed}
        for node in graph.nodes:
            for old, new in zip(node.overwritten, node.outputs, strict=False):
                if old in homes:
                    homes[new] = homes[old]
                    feed[homes[old]] = self.intermediates[new]
        self.values = {tensor: feed[tensor] for tensor in self.values}
        return [feed[tensor] for tensor in arguments.written]

    def weights(self) -> list[Array]:
        variables = (slots.variable for slots in self.state.slots)
        return [each.in_source_layout(each.tensor.decode(self.values[each.tensor])) for each in variables]

    def set_weights(self, weights: Sequence[Array]) -> None:
        for slots, array in zip(self.state.slots, weights, strict=True):
            tensor, stored = slots.variable.tensor, slots.variable.in_stored_layout(array)
            self.values[tensor] = tensor.encode(stored) if tensor.quant else stored

    def sums(self) -> list[Array]:
        """The accumulated gradients."""
        return [s.variable.in_source_layout(self.values[s.accumulator]) for s in self.state.trained if s.accumulator]

    def set_sums(self, sums: Sequence[Array]) -> None:
        for slots, array in zip(self.state.trained, sums, strict=True):
            assert slots.accumulator
            self.values[slots.accumulator] = slots.variable.in_stored_layout(array)
