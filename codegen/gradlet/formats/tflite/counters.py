"""The integer side of a WHILE loop, run while compiling: how many trips it makes, and each index on each trip."""

from collections.abc import Sequence

import numpy as np

from gradlet.errors import GradletError
from gradlet.formats.tflite.scope import Scope
from gradlet.ir import Array, Graph, Tensor, limits, require
from gradlet.ir.execute import execute


class Counters:
    """`cond` and `body` are scratch scopes on one builder, with the same placeholders for the loop's variables."""

    def __init__(self, cond: Scope, body: Scope, initial: dict[int, Array]) -> None:
        """`initial` has the first values of the plain integer variables, by position, where they are constant."""
        self._body = body
        condition = cond.result(cond.graph.outputs[0])
        require(condition.dtype == "bool" and condition.size == 1, "its condition is not one bool")
        before = {position: body.result(body.graph.inputs[position]) for position in initial}
        after = {position: body.result(body.graph.outputs[position]) for position in initial}
        # A variable whose next value needs anything but counters is not one, and neither is what needs it.
        while dependent := [p for p in before if self._program(list(before.values()), [after[p]]) is None]:
            before = {position: tensor for position, tensor in before.items() if position not in dependent}
        self.positions = list(before)
        self._variables = list(before.values())
        for position, tensor in before.items():
            same = (tensor.shape, tensor.dtype) == (after[position].shape, after[position].dtype)
            require(same, "a counter changes its shape or type")
        step = self._program(self._variables, [condition, *(after[position] for position in before)])
        if step is None:
            raise GradletError(
                "how often it runs depends on the data, but must be fixed; export with a fixed sequence length"
            )
        self._history: list[list[Array]] = []
        values = [initial[position] for position in before]
        while (results := self._run(step, values))[0].item():
            require(len(self._history) < limits.MAX_TRIPS, f"it runs more than {limits.MAX_TRIPS:,} times")
            self._history.append(values)
            values = results[1:]
        self.final = dict(zip(before, values, strict=True))

    @property
    def trips(self) -> int:
        return len(self._history)

    def trace(self, tensor: int) -> Array | None:
        """A body tensor's value on every trip, stacked, if the counters alone decide it."""
        program = self._program(self._variables, [self._body.result(tensor)])
        return np.stack([self._run(program, values)[0] for values in self._history]) if program else None

    def varies(self, tensor: int) -> bool:
        return self._body.result(tensor).data is None

    def _program(self, variables: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph | None:
        builder = self._body.builder
        self._body.graph.document.spend(1 + len(builder.nodes) // 8)
        graph = builder.graph(variables, outputs).pruned()
        known = {*variables, *(tensor for node in graph.nodes for tensor in node.outputs)}
        read = [*outputs, *(tensor for node in graph.nodes for tensor in node.reads)]
        is_closed = all(tensor in known or (tensor.data is not None and not tensor.origin) for tensor in read)
        return graph if is_closed else None

    def _run(self, program: Graph, values: Sequence[Array]) -> list[Array]:
        size = sum(tensor.size for node in program.nodes for tensor in node.outputs)
        size += sum(node.op.macs(node) for node in program.nodes)
        stored = sum(tensor.nbytes for tensor in program.outputs)
        self._body.graph.document.spend(1 + len(program.nodes) + size // 1024, stored)
        try:
            results = execute(program, dict(zip(program.inputs, values, strict=True)), np.float32)
        except IndexError:
            raise GradletError("a counter leaves the axis that it indexes") from None
        return [results[tensor] for tensor in program.outputs]
