"""Reverse-mode differentiation: one walk that asks each op for the gradient of each input that needs one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from gradlet.ir import Backward, Builder, Epilogue, Graph, Node, NoGradient, Op, Tensor
from gradlet.ops.compose import narrow
from gradlet.ops.conv import Conv, Depthwise
from gradlet.ops.effects import Zeros
from gradlet.ops.elementwise import Clip, Convert, Gate, Mask
from gradlet.ops.linear import Dense
from gradlet.ops.loop import Loop, placeholder
from gradlet.ops.movement import Concat
from gradlet.ops.reduce import sum_to
from gradlet.passes.quantized import with_masks


class Blocked(Exception):
    """A gradient would have to pass through this node, which has none."""

    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass(frozen=True, eq=False)
class Differentiated:
    forward: tuple[Node, ...]
    """The given nodes, with saturation masks, and with loops also keeping what their reversal needs."""
    backward: tuple[Node, ...]
    gradients: Mapping[Tensor, Tensor]


def depending_on(nodes: Iterable[Node], tensors: Iterable[Tensor]) -> set[Tensor]:
    """The tensors into which real values flow from the given ones."""
    found = set(tensors)
    for node in nodes:
        if found.intersection(node.inputs):
            found.update(tensor for tensor in node.outputs if tensor.is_real)
    return found


def accumulate(builder: Builder, onto: Tensor, value: Tensor, factor: Tensor | None = None) -> Tensor:
    """onto + factor * value, in the storage of `onto`."""
    total = placeholder(onto)
    builder.nodes.append(Node(Convert(), (value,), (total,), builder.source, Epilogue(onto, factor), builder.phase))
    return total


def differentiate(
    nodes: Iterable[Node], wanted: Iterable[Tensor], seeds: Iterable[tuple[Tensor, Tensor]]
) -> Differentiated:
    """`seeds` pairs tensors with their gradients. Only what lies between them and `wanted` gets a gradient."""
    forward, wanted = list(nodes), list(wanted)
    forward, masks = with_masks(forward, depending_on(forward, wanted))
    walk = _Walk(forward, depending_on(forward, wanted), masks)
    for tensor, gradient in seeds:
        walk.contribute(tensor, gradient)
    for position in reversed(range(len(forward))):
        node = forward[position]
        if not any(tensor in walk.gradients for tensor in node.outputs):
            continue
        walk.builder.source = node.source
        try:
            if isinstance(node.op, Loop):
                forward[position] = walk.through_loop(node, node.op)
            else:
                walk.through(node)
        except (NoGradient, Blocked):
            raise Blocked(node) from None
    return Differentiated(tuple(forward), tuple(walk.builder.nodes), walk.gradients)


class _Walk:
    def __init__(self, forward: Iterable[Node], active: set[Tensor], masks: Mapping[Tensor, Node]) -> None:
        self.active, self.masks = active, masks
        self.joined = {node.output: node for node in forward if isinstance(node.op, Concat)}
        self.builder = Builder(phase="backward")
        self.gradients: dict[Tensor, Tensor] = {}

    def contribute(self, tensor: Tensor, gradient: Tensor) -> None:
        """The first contribution is the gradient; later ones add to it. So nothing is ever zeroed first."""
        if tensor in self.active:
            earlier = self.gradients.get(tensor)
            self.gradients[tensor] = accumulate(self.builder, earlier, gradient) if earlier else gradient

    def through(self, node: Node) -> None:
        gradient, mask = self.gradients[node.output], self.masks.get(node.output)
        if mask and isinstance(mask.op, Mask):
            gradient = self.builder.add(Gate(mask.op.bounds), gradient, mask.output)
        elif node.epilogue.clamp:
            gradient = self.builder.add(Gate(node.epilogue.clamp), gradient, node.output)
        back = Backward(node.inputs, node.output, gradient, self.builder.add)
        if isinstance(node.op, Clip) and node.output.quant and node.output.quant.axis is None:
            self.contribute(node.inputs[0], gradient)
        elif isinstance(node.op, Conv | Dense | Depthwise) and node.inputs[1].quant:
            self.through_quantized_layer(node.op, back)
        else:
            for index in range(len(node.inputs)):
                self.into(node.op, back, index)

    def into(self, op: Op, back: Backward, index: int) -> None:
        if index < len(back.inputs) and (tensor := back.inputs[index]) in self.active:
            self.contribute(tensor, sum_to(self.builder, op.gradient(back, index), tensor.shape))

    def through_quantized_layer(self, op: Conv | Dense | Depthwise, back: Backward) -> None:
        x, weight = back.inputs[:2]
        joining = self.joined.get(weight)
        self.into(op, back, 2)
        if isinstance(op, Depthwise):
            # The input's gradient comes last, so that it can overwrite the output's.
            self.into(op, back, 1)
            self.into(op, back, 0)
        elif joining and joining.op == Concat(weight.rank - 1) and x.shape[-1] == weight.shape[-1]:
            # A weight trained in slices is joined again rather than kept, and each slice reads only its channels.
            self.into(op, replace(back, inputs=(x, self.builder.add(joining.op, *joining.inputs, like=weight))), 0)
            start = 0
            for piece in joining.inputs:
                channels = narrow(self.builder, x, -1, start, start + piece.shape[-1])
                self.into(op, replace(back, inputs=(channels, piece)), 1)
                start += piece.shape[-1]
        else:
            self.into(op, back, 0)
            self.into(op, back, 1)

    def through_loop(self, node: Node, loop: Loop) -> Node:
        """Emits the reversed loop, which runs each trip again from its saved carries and then differentiates it."""
        body, count, first_fixed = loop.body, loop.carries, loop.carries + loop.scans
        carried = [position for position in range(count) if body.inputs[position].is_real]
        active = [position for position in range(count, len(node.inputs)) if node.inputs[position] in self.active]
        rows, fixed = [p for p in active if p < first_fixed], [p for p in active if p >= first_fixed]
        seeded_rows = [p for p in range(count, len(node.outputs)) if node.outputs[p] in self.gradients]

        incoming = {p: Tensor("gradient", body.outputs[p].shape) for p in carried + seeded_rows}
        seeds = [(body.outputs[position], gradient) for position, gradient in incoming.items()]
        trip = differentiate(body.nodes, [body.inputs[position] for position in carried + active], seeds)
        inner = Builder(node.source, "backward")
        inner.nodes += [*trip.forward, *trip.backward]
        found = {
            p: trip.gradients.get(body.inputs[p]) or inner.add(Zeros(body.inputs[p].shape)) for p in carried + active
        }
        sums = [Tensor("sum", body.inputs[position].shape) for position in fixed]
        new_sums = [accumulate(inner, total, found[p]) for total, p in zip(sums, fixed, strict=True)]
        reversed_body = inner.graph(
            [*(incoming[p] for p in carried), *sums, *(incoming[p] for p in seeded_rows), *body.inputs],
            [*(found[p] for p in carried), *new_sums, *(found[p] for p in rows)],
        ).pruned()

        keeping = replace(loop, body=Graph(body.inputs, (*body.outputs, *body.inputs[:count]), body.nodes))
        saved = keeping.results(*node.inputs)[len(node.outputs) :]
        results = self.builder.add_many(
            Loop(reversed_body, loop.trips, len(carried + fixed), len(seeded_rows) + first_fixed, not loop.reverse),
            *(self.gradients.get(node.outputs[p]) or self.builder.add(Zeros(node.outputs[p].shape)) for p in carried),
            *(self.builder.add(Zeros(total.shape)) for total in sums),
            *(self.gradients[node.outputs[position]] for position in seeded_rows),
            *saved,
            *node.inputs[count:],
        )
        for position, gradient in zip(carried + fixed + rows, results, strict=True):
            self.contribute(node.inputs[position], gradient)
        return replace(node, op=keeping, outputs=(*node.outputs, *saved))
