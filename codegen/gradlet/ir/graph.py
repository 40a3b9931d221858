"""Nodes, graphs, and the loops that nest one graph in another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from gradlet.ir import limits
from gradlet.ir.epilogue import Epilogue
from gradlet.ir.op import Op, require
from gradlet.ir.tensor import Tensor


class Phase(StrEnum):
    """Which part of a training step a node belongs to. Only forward nodes are ever computed again."""

    FORWARD = "forward"
    RECOMPUTE = "recompute"
    BACKWARD = "backward"
    UPDATE = "update"


@dataclass(frozen=True)
class Source:
    """An op of the source file's main graph."""

    index: int
    kind: str
    name: str

    def __str__(self) -> str:
        return f"op {self.index} ({self.kind})"


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    source: Source | None = None
    epilogue: Epilogue = Epilogue()
    phase: Phase = Phase.FORWARD

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.inputs + self.epilogue.tensors if self.epilogue else self.inputs

    @property
    def is_forward(self) -> bool:
        return self.phase is Phase.FORWARD

    @property
    def has_effect(self) -> bool:
        if isinstance(self.op, Loop):
            return any(node.has_effect for node in self.op.body.nodes)
        return self.op.has_effect or any(step.has_effect for step in self.epilogue)

    def walk(self) -> Iterator[Node]:
        """This node and, if it is a loop, every node inside it."""
        yield self
        if isinstance(self.op, Loop):
            yield from self.op.body.walk()

    @property
    def overwritten(self) -> tuple[Tensor, ...]:
        """The tensors whose storage the first outputs take over."""
        if self.epilogue.onto:
            return (self.epilogue.onto,)
        return tuple(self.inputs[index] for index in self.op.overwrites)

    def reading(self, substitutes: Mapping[Tensor, Tensor]) -> Node:
        """This node with some of the tensors that it reads exchanged."""
        if not any(tensor in substitutes for tensor in self.reads):
            return self
        inputs = tuple(substitutes.get(tensor, tensor) for tensor in self.inputs)
        return replace(self, inputs=inputs, epilogue=self.epilogue.reading(substitutes))


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in execution order. Each tensor is an input, a constant, or the output of exactly one node."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]

    def walk(self) -> Iterator[Node]:
        """Every node, those of loop bodies included."""
        return (inner for node in self.nodes for inner in node.walk())

    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    def consumers(self) -> defaultdict[Tensor, list[Node]]:
        """The nodes that read each tensor, once per read."""
        found: defaultdict[Tensor, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.reads:
                found[tensor].append(node)
        return found

    def reading(self, substitutes: Mapping[Tensor, Tensor]) -> Graph:
        outputs = tuple(substitutes.get(tensor, tensor) for tensor in self.outputs)
        return Graph(self.inputs, outputs, tuple(node.reading(substitutes) for node in self.nodes))

    def pruned(self) -> Graph:
        """Without the nodes that no output and no effect depends on."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if node.has_effect or needed.intersection(node.outputs):
                needed.update(node.reads)
                kept.append(node)
        return replace(self, nodes=tuple(reversed(kept)))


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

    def macs(self, node: Node) -> int:
        return self.trips * sum(inner.op.macs(inner) for inner in self.body.nodes)
