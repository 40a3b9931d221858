"""`tap` and `pool`: the features that a fresh head reads."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gradlet.errors import GradletError
from gradlet.ir import Builder, Model, Source, Tensor, downstream, upstream
from gradlet.ops import Concat, Convert, Layer, Reduce
from gradlet.ops.branches import is_in_branch
from gradlet.ops.compose import move_axis, reshape, to_float
from gradlet.recipe import Recipe
from gradlet.select.channels import channel_axis_of
from gradlet.select.grammar import Selector
from gradlet.select.parameters import find_parameters


@dataclass(frozen=True, eq=False)
class Tap:
    tensor: Tensor
    source: Source | None
    """The op that makes it; None for an input."""
    pooled: tuple[int, ...]
    channel_axis: int

    @property
    def width(self) -> int:
        return self.tensor.shape[self.channel_axis] if self.channel_axis >= 0 else 1

    @property
    def size(self) -> int:
        return math.prod(extent for axis, extent in enumerate(self.tensor.shape) if axis not in self.pooled)


@dataclass(frozen=True, eq=False)
class Taps:
    """Their features are `columns` rows, each with the channels of every tap. Taps that differ in rows make one."""

    taps: tuple[Tap, ...]
    is_raw: bool
    """Whether they are the model's inputs, at most rearranged."""

    @property
    def size(self) -> int:
        return sum(tap.size for tap in self.taps)

    @property
    def columns(self) -> int:
        counts = {tap.size // tap.width for tap in self.taps}
        return counts.pop() if len(counts) == 1 else 1

    @property
    def width(self) -> int:
        return self.size // self.columns

    @property
    def floor(self) -> float:
        """A layer's channels share a unit, so a quiet one is likely quiet by chance. Sensors' units differ."""
        return 0.0 if self.is_raw else 0.1

    @property
    def identity(self) -> bytes:
        """It is part of a checkpoint's, so its definition never changes."""
        places = [[tap.source.index if tap.source else -1, tap.pooled, tap.channel_axis] for tap in self.taps]
        return hashlib.sha256(json.dumps(places).encode()).digest()

    def reading(self, substitutes: Mapping[Tensor, Tensor]) -> "Taps":
        taps = (replace(tap, tensor=substitutes.get(tap.tensor, tap.tensor)) for tap in self.taps)
        return replace(self, taps=tuple(taps))

    def add_features(self, builder: Builder) -> Tensor:
        """As floats, of shape [1, size]."""
        parts = []
        for tap in self.taps:
            x = builder.add(Reduce("mean", tap.pooled, True), tap.tensor) if tap.pooled else tap.tensor
            x = to_float(builder, x)
            if tap.width > 1 and math.prod(x.shape[tap.channel_axis + 1 :]) > 1:
                x = move_axis(builder, x, tap.channel_axis, -1)
            parts.append(reshape(builder, x, (1, self.columns, -1)) if len(self.taps) > 1 else x)
        return reshape(builder, builder.add(Concat(2), *parts) if parts[1:] else parts[0], (1, -1))


def find_taps(model: Model, recipe: Recipe) -> Taps:
    graph, producers = model.graph, model.graph.producers()
    tensors = _named(model, recipe.tap) if recipe.tap else _read_last(model)
    taps = []
    for tensor in tensors:
        source = producers[tensor].source if tensor in producers else None
        where = f"the output of {source}" if source else f"the input {tensor.name!r}"
        if not tensor.is_real:
            raise GradletError(f"tap: {where} holds {tensor.dtype}, not real values; tap another op")
        channel_axis, axes = channel_axis_of(graph, tensor), range(tensor.rank)
        if not all(-tensor.rank <= axis < tensor.rank for axis in recipe.pool or ()):
            raise GradletError(f"pool: {where} has shape {list(tensor.shape)}, so its axes are 0 to {tensor.rank - 1}")
        wanted = set(axes) - {channel_axis} if recipe.pool is None else {axis % tensor.rank for axis in recipe.pool}
        pooled = tuple(axis for axis in axes if axis in wanted and tensor.shape[axis] > 1)
        if channel_axis in pooled:
            channel_axis = max((axis for axis in axes if axis not in pooled and tensor.shape[axis] > 1), default=-1)
        taps.append(Tap(tensor, source, pooled, channel_axis))
    ahead = upstream(graph.nodes, tensors)
    steps = (node.op for node in graph.nodes if not ahead.isdisjoint(node.outputs))
    return Taps(tuple(taps), all(op.moves_data or isinstance(op, Convert) for op in steps))


def output_of(model: Model, op: int) -> Tensor | None:
    """The first, if it has several. None if it is constant, leads to no output or merely hands its input on."""
    producers, varying = model.graph.producers(), downstream(model.graph.nodes, model.graph.inputs)
    made = (tensor for tensor in model.named.values() if tensor in varying and tensor in producers)
    return next((tensor for tensor in made if producers[tensor].source == model.ops[op]), None)


def _named(model: Model, selection: str) -> list[Tensor]:
    tensors = []
    for op in sorted(Selector(model.ops, find_parameters(model.graph)).select_ops(selection, "tap")):
        if op in model.unread:
            raise GradletError(f"tap: {model.ops[op]} cannot be reached, since {model.unread[op]}")
        if not (tensor := output_of(model, op)):
            earlier = next((f", such as {n}" for n in reversed(range(op)) if output_of(model, n)), "")
            raise GradletError(f"tap: {model.ops[op]} computes nothing of its own from the input; tap another{earlier}")
        tensors.append(tensor)
    if not tensors:
        raise GradletError(f"tap: {selection!r} selects no op; `gradlet inspect` lists them")
    return tensors


def _read_last(model: Model) -> list[Tensor]:
    """What the last layer reads, as an op of the file gave it."""
    graph, producers = model.graph, model.graph.producers()
    layers = {use.node for parameter in find_parameters(graph) for use in parameter.uses if use.makes_layer}
    last = next((node for node in reversed(graph.nodes) if node in layers), None)
    if last is None:
        return list(graph.inputs)
    if not isinstance(last.op, Layer) or is_in_branch(graph, last):
        raise GradletError(f"the last layer is {last.source}, so it is not evident what a head should read; add --tap")
    tensor = last.inputs[0]
    while (node := producers.get(tensor)) and node.source == last.source:
        tensor = node.inputs[0]
    return [tensor]
