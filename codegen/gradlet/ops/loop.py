"""The fixed-trip loop that recurrent layers become."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet.integer import exact
from gradlet.ir import Array, Builder, Graph, Node, Op, Tensor, limits, require
from gradlet.ir.execute import execute


@dataclass(frozen=True)
class Loop(Op):
    """Runs `body` `trips` times.

    Inputs: `carries` initial values; `scans` tensors whose first axis counts the trips; then values that stay fixed.
    The body takes the same, with one row of each scanned tensor, and gives the next carries and then any rows.
    Outputs: the final carries, then the rows stacked. With `reverse` the rows are visited last to first.
    """

    body: Graph
    trips: int
    carries: int
    scans: int
    reverse: bool = False

    def results(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        require(0 < self.trips <= limits.MAX_TRIPS, f"a loop must make 1 to {limits.MAX_TRIPS:,} trips")
        for position, (outer, inner) in enumerate(zip(inputs, self.body.inputs, strict=True)):
            expected = (self.trips, *inner.shape) if self.is_scanned(position) else inner.shape
            require(outer.shape == expected, f"a loop input has shape {list(outer.shape)}, not {list(expected)}")
        for before, after in zip(self.body.inputs[: self.carries], self.body.outputs, strict=False):
            same = (before.shape, before.dtype, before.quant) == (after.shape, after.dtype, after.quant)
            require(same, "a value carried around a loop changes its shape or type")
        return tuple(
            Tensor(t.name, t.shape if position < self.carries else (self.trips, *t.shape), t.dtype, t.quant)
            for position, t in enumerate(self.body.outputs)
        )

    def is_scanned(self, position: int) -> bool:
        return self.carries <= position < self.carries + self.scans

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        precision = np.float64 if any(array.dtype == np.float64 for array in inputs) else np.float32
        stored = [t.encode(array) if t.quant else array for t, array in zip(self.body.inputs, inputs, strict=True)]
        order, rows = range(self.trips)[:: -1 if self.reverse else 1], {}
        for trip in order:
            feed = [array[trip] if self.is_scanned(position) else array for position, array in enumerate(stored)]
            values = execute(self.body, dict(zip(self.body.inputs, feed, strict=True)), precision, exact)
            stored[: self.carries] = [values[tensor] for tensor in self.body.outputs[: self.carries]]
            rows[trip] = [values[tensor] for tensor in self.body.outputs[self.carries :]]
        stacked = [np.stack(column) for column in zip(*(rows[trip] for trip in range(self.trips)), strict=True)]
        results = zip(self.body.outputs, stored[: self.carries] + stacked, strict=True)
        return tuple(tensor.decode(array) for tensor, array in results)

    def macs(self, node: Node) -> int:
        return self.trips * sum(inner.op.macs(inner) for inner in self.body.nodes)


Step = Callable[[Builder, list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
"""(builder, carries, rows of the scanned tensors) -> (next carries, rows to stack)"""


def scan(
    builder: Builder,
    step: Step,
    initial: Sequence[Tensor],
    scanned: Sequence[Tensor],
    trips: int,
    reverse: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """Builds a Loop from a function that builds one trip, and returns the final carries and the stacked rows.

    `step` may use any outer tensor. What it computes without the carries and rows moves out of the loop.
    """
    inner = Builder(builder.source, builder.phase)
    carries = [placeholder(tensor) for tensor in initial]
    rows = [replace(placeholder(tensor), shape=tensor.shape[1:]) for tensor in scanned]
    next_carries, emitted = step(inner, list(carries), list(rows))
    require(len(next_carries) == len(carries), "a loop's body gives the wrong number of values")
    local, nodes = {*carries, *rows}, []
    for node in inner.graph((), (*next_carries, *emitted)).pruned().nodes:
        if local.intersection(node.reads):
            local.update(node.outputs)
            nodes.append(node)
        else:
            builder.nodes.append(node)
    used = [*(tensor for node in nodes for tensor in node.reads), *next_carries, *emitted]
    fixed = {t: placeholder(t) for t in used if t not in local and (t.data is None or t.origin)}
    body = Graph((*carries, *rows, *fixed.values()), (*next_carries, *emitted), tuple(nodes)).reading(fixed)
    outputs = builder.add_many(Loop(body, trips, len(carries), len(rows), reverse), *initial, *scanned, *fixed)
    return list(outputs[: len(carries)]), list(outputs[len(carries) :])


def placeholder(like: Tensor) -> Tensor:
    return Tensor(like.name, like.shape, like.dtype, like.quant)


def in_bodies(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    """Applies a pass to the body of each loop in a graph."""
    nodes = (
        replace(node, op=replace(node.op, body=rewrite(node.op.body))) if isinstance(node.op, Loop) else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))
