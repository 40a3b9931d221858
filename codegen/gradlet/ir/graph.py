"""Ops, nodes and graphs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from gradlet.errors import GradletError
from gradlet.ir.tensor import Array, Shape, Tensor

Bounds = tuple[float, float]


class InvalidGraph(GradletError):
    """An op was given shapes, types or attributes that its definition does not allow."""


class NoGradient(Exception):
    """The backward walk reached an op that has no useful derivative."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidGraph(message)


@dataclass(frozen=True)
class Source:
    """An op of the source file's main graph."""

    index: int
    kind: str
    name: str

    def __str__(self) -> str:
        return f"op {self.index} ({self.kind})"


@dataclass(frozen=True)
class Backward:
    """What a gradient rule may use. Only the tensors that it passes to `emit` are kept for the backward pass."""

    inputs: tuple[Tensor, ...]
    output: Tensor
    grad: Tensor
    emit: Callable[..., Tensor]


@dataclass(frozen=True)
class Op:
    """An operation with its attributes. It is defined on real values, however its tensors encode them."""

    moves_data: ClassVar[bool] = False
    """The output holds elements of the first input, and so keeps its type and quantisation."""
    overwrites: ClassVar[tuple[int, ...]] = ()
    """Output k takes over the storage of input `overwrites[k]`, whose readers must all come earlier."""
    has_effect: ClassVar[bool] = False
    """The node matters even though nothing reads its outputs."""

    def shape(self, *inputs: Tensor) -> Shape:
        """The output's shape. Raises InvalidGraph for inputs that do not fit."""
        raise NotImplementedError

    def dtype(self, *inputs: Tensor) -> str:
        return inputs[0].dtype if self.moves_data else "float32"

    def results(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Fresh output tensors. Ops with several outputs, or none, override this instead of `shape`."""
        return (Tensor(type(self).__name__.lower(), self.shape(*inputs), self.dtype(*inputs)),)

    def evaluate(self, *inputs: Array) -> Array | tuple[Array, ...]:
        """The NumPy reference, in the precision of its inputs."""
        raise NotImplementedError

    def gradient(self, back: Backward, index: int) -> Tensor:
        """The gradient of input `index`, built from ordinary nodes. The walk sums it over broadcast axes."""
        raise NoGradient

    def macs(self, node: Node) -> int:
        return 0


@dataclass(frozen=True)
class Epilogue:
    """Work fused behind an op: output = gate(clamp(onto + factor * result)), each part optional.

    The output takes over the storage of `onto`. `factor` has one element and comes only with `onto`.
    `gate` zeroes the elements where that tensor is not strictly inside `gate_bounds`, or where its bit is clear.
    """

    onto: Tensor | None = None
    factor: Tensor | None = None
    clamp: Bounds | None = None
    gate: Tensor | None = None
    gate_bounds: Bounds | None = None

    def __bool__(self) -> bool:
        return bool(self.tensors or self.clamp)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in (self.onto, self.factor, self.gate) if tensor)


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    source: Source | None = None
    epilogue: Epilogue = Epilogue()
    phase: str = "forward"
    """forward, backward, update or recompute: a label for comments and reports."""

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.inputs + self.epilogue.tensors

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
        old = self.epilogue
        onto, factor, gate = (tensor and substitutes.get(tensor, tensor) for tensor in (old.onto, old.factor, old.gate))
        inputs = tuple(substitutes.get(tensor, tensor) for tensor in self.inputs)
        return replace(self, inputs=inputs, epilogue=replace(old, onto=onto, factor=factor, gate=gate))


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in execution order. Each tensor is an input, a constant, or the output of exactly one node."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]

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
            if node.op.has_effect or needed.intersection(node.outputs):
                needed.update(node.reads)
                kept.append(node)
        return replace(self, nodes=tuple(reversed(kept)))
