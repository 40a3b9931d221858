"""Reverse-mode differentiation: one walk that asks each op for the gradient of each input that needs one."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from gradlet.ir import AddOnto, Backward, Builder, Epilogue, Graph, Loop, Node, NoGradient, Phase, Tensor, placeholder
from gradlet.ir.analyses import downstream
from gradlet.ops import Convert, Gate, Zeros, sum_to
from gradlet.passes.quantized import add_masks, finish_backward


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


def accumulate(builder: Builder, onto: Tensor, value: Tensor, factor: Tensor | None = None) -> Tensor:
    """onto + factor * value, in the storage of `onto`."""
    total = placeholder(onto)
    builder.nodes.append(
        Node(Convert(), (value,), (total,), builder.source, Epilogue([AddOnto(onto, factor)]), builder.phase)
    )
    return total


def differentiate(
    nodes: Sequence[Node],
    wanted: Iterable[Tensor],
    known: Iterable[tuple[Tensor, Tensor]],
    scores: Container[Tensor] = (),
) -> Differentiated:
    """`known` pairs tensors with their gradients. Only what lies between them and `wanted` gets a gradient.

    `scores` are the tensors that a loss reads, whose saturation does not stop every gradient.
    """
    wanted = list(wanted)
    masked = add_masks(nodes, downstream(nodes, wanted, real_only=True), scores)
    walk = _Walk(downstream(masked.surrogate, wanted, real_only=True), scores)
    for tensor, gradient in known:
        walk.contribute(tensor, gradient)
    for node in reversed(masked.surrogate):
        if any(tensor in walk.gradients for tensor in node.outputs):
            walk.through(node)
    forward = (walk.saving_loops.get(node, node) for node in masked.nodes)
    return Differentiated(tuple(forward), tuple(finish_backward(walk.builder.nodes, masked)), walk.gradients)


class _Walk:
    def __init__(self, active: set[Tensor], scores: Container[Tensor]) -> None:
        self.active, self.scores = active, scores
        self.builder = Builder(phase=Phase.BACKWARD)
        self.gradients: dict[Tensor, Tensor] = {}
        self.saving_loops: dict[Node, Node] = {}
        """For each loop, the one that runs in its place and also keeps each trip's carries."""

    def contribute(self, tensor: Tensor, gradient: Tensor) -> None:
        """The first contribution is the gradient; later ones add to it. So nothing is ever zeroed first."""
        if tensor in self.active:
            earlier = self.gradients.get(tensor)
            self.gradients[tensor] = accumulate(self.builder, earlier, gradient) if earlier else gradient

    def through(self, node: Node) -> None:
        self.builder.source = node.source
        try:
            if isinstance(node.op, Loop):
                self.saving_loops[node] = self.through_loop(node, node.op)
            else:
                self.through_op(node)
        except (NoGradient, Blocked):
            raise Blocked(node) from None

    def through_op(self, node: Node) -> None:
        gradient = self.gradients[node.output]
        if node.epilogue.clamp:
            gradient = self.builder.add(Gate(node.epilogue.clamp), gradient, node.output)
        back = Backward(node.inputs, node.output, gradient, self.builder.add)
        for index in node.op.gradient_order(node):
            if (x := node.inputs[index]) in self.active:
                self.contribute(x, sum_to(self.builder, node.op.gradient(back, index), x.shape))

    def through_loop(self, node: Node, loop: Loop) -> Node:
        """Emits the reversed loop, which runs each trip again from its saved carries and then differentiates it."""
        body, count, first_fixed = loop.body, loop.carries, loop.carries + loop.scans
        carried = [position for position in range(count) if body.inputs[position].is_real]
        active = [position for position in range(count, len(node.inputs)) if node.inputs[position] in self.active]
        rows, fixed = [p for p in active if p < first_fixed], [p for p in active if p >= first_fixed]
        stacked = [p for p in range(count, len(node.outputs)) if node.outputs[p] in self.gradients]

        incoming = {p: Tensor("gradient", body.outputs[p].shape) for p in carried + stacked}
        known = [(body.outputs[position], gradient) for position, gradient in incoming.items()]
        trip = differentiate(body.nodes, [body.inputs[position] for position in carried + active], known, self.scores)
        inner = Builder(node.source, Phase.BACKWARD)
        inner.nodes += [*trip.forward, *trip.backward]
        found = {
            p: trip.gradients.get(body.inputs[p]) or inner.add(Zeros(body.inputs[p].shape)) for p in carried + active
        }
        sums = [Tensor("sum", body.inputs[position].shape) for position in fixed]
        new_sums = [accumulate(inner, total, found[p]) for total, p in zip(sums, fixed, strict=True)]
        reversed_body = inner.graph(
            [*(incoming[p] for p in carried), *sums, *(incoming[p] for p in stacked), *body.inputs],
            [*(found[p] for p in carried), *new_sums, *(found[p] for p in rows)],
        ).pruned()

        keeping = replace(loop, body=Graph(body.inputs, (*body.outputs, *body.inputs[:count]), body.nodes))
        saved = keeping.results(*node.inputs)[len(node.outputs) :]
        results = self.builder.add_many(
            Loop(reversed_body, loop.trips, len(carried + fixed), len(stacked) + first_fixed, not loop.reverse),
            *(self.gradients.get(node.outputs[p]) or self.builder.add(Zeros(node.outputs[p].shape)) for p in carried),
            *(self.builder.add(Zeros(total.shape)) for total in sums),
            *(self.gradients[node.outputs[position]] for position in stacked),
            *saved,
            *node.inputs[count:],
        )
        for position, gradient in zip(carried + fixed + rows, results, strict=True):
            self.contribute(node.inputs[position], gradient)
        return replace(node, op=keeping, outputs=(*node.outputs, *saved))
