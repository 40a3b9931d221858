"""A loop taken apart, so that a pass can add and remove what it scans and stacks without counting positions."""

from dataclasses import dataclass, replace

from gradlet.ir import Graph, Loop, Node, Tensor


@dataclass(frozen=True)
class Carry:
    initial: Tensor
    before: Tensor
    after: Tensor
    """`before` and `after` are the body's."""
    final: Tensor


class OpenLoop:
    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, Loop)
        self.node, self.loop = node, node.op
        body, count, first_fixed = node.op.body, node.op.carries, node.op.carries + node.op.scans
        self.nodes = list(body.nodes)
        self.carries = list(map(Carry, node.inputs[:count], body.inputs, body.outputs, node.outputs))
        self.scanned = dict(zip(body.inputs[count:first_fixed], node.inputs[count:first_fixed], strict=True))
        self.fixed = dict(zip(body.inputs[first_fixed:], node.inputs[first_fixed:], strict=True))
        """These two give the outer tensor for each of the body's."""
        self.stacked = dict(zip(node.outputs[count:], body.outputs[count:], strict=True))
        """The body's tensor for each outer one, since a row may be stacked twice."""

    @property
    def body(self) -> Graph:
        inputs = (*(carry.before for carry in self.carries), *self.scanned, *self.fixed)
        return Graph(inputs, (*(carry.after for carry in self.carries), *self.stacked.values()), tuple(self.nodes))

    def whole(self, row: Tensor) -> Tensor:
        """The outer tensor that has this one of the body for every trip. The loop stacks it up if there is none."""
        found = self.scanned.get(row) or next((stack for stack, each in self.stacked.items() if each is row), None)
        if not found:
            found = self.new_stack(row)
            self.stacked[found] = row
        return found

    def new_stack(self, row: Tensor) -> Tensor:
        return Tensor(row.name, (self.loop.trips, *row.shape))

    def outer(self, tensor: Tensor) -> Tensor | None:
        """What the graph outside calls a value that is the same on every trip. None for any other."""
        return tensor if tensor.data is not None else self.fixed.get(tensor)

    def sum_into(self, carry: Carry) -> Node | None:
        """If the body does nothing with a carry but add onto it, the node that does so."""
        body = self.body
        readers = [node for node in self.nodes if carry.before in node.reads or carry.after in node.reads]
        if len(readers) != 1 or carry.before in body.outputs or body.outputs.count(carry.after) > 1:
            return None
        (node,) = readers
        is_sum = node.epilogue.onto is carry.before and carry.before not in node.inputs
        return node if is_sum and node.outputs == (carry.after,) else None

    def closed(self) -> Node:
        """Without the nodes and inputs that nothing needs."""
        body = self.body.pruned()
        read = {*body.consumers(), *body.outputs}
        scanned = {row: stack for row, stack in self.scanned.items() if row in read}
        inputs = {carry.before: carry.initial for carry in self.carries} | scanned
        inputs |= {inner: outer for inner, outer in self.fixed.items() if inner in read}
        loop = replace(
            self.loop, body=replace(body, inputs=tuple(inputs)), carries=len(self.carries), scans=len(scanned)
        )
        outputs = (*(carry.final for carry in self.carries), *self.stacked)
        return replace(self.node, op=loop, inputs=tuple(inputs.values()), outputs=outputs)


def is_recurrence(node: Node) -> bool:
    """Whether it is an innermost loop on floats whose trips depend on each other, as those over a batch do not."""
    if not isinstance(node.op, Loop):
        return False
    nodes = node.op.body.nodes
    tensors = (*node.inputs, *node.op.body.inputs, *(x for inner in nodes for x in (*inner.reads, *inner.outputs)))
    if any(isinstance(inner.op, Loop) for inner in nodes) or any(tensor.quant for tensor in tensors):
        return False
    loop = OpenLoop(node)
    return not all(map(loop.sum_into, loop.carries))
