"""Gives each tensor of a lowered graph a buffer, sharing one wherever a value is dead by then."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gradlet.ir import ALIGNMENT, Graph, Loop, Node, Phase, Tensor, ViewRoots, placeholder, view_offset
from gradlet.kernels.generic.movement import copy_kernel
from gradlet.kernels.kernel import Kernel
from gradlet.kernels.legalize import Lowered
from gradlet.ops import Convert, overwritten_rows
from gradlet.schedule.calls import Buffer, Call, Repeat, Statement, View


def assign_buffers(lowered: Lowered, state: Iterable[Tensor]) -> tuple[Statement, ...]:
    """The graph's other inputs are the caller's buffers. A node that is listed again is computed again."""
    persistent = set(state)
    views = {t: _whole(Buffer("state" if t in persistent else "caller", t)) for t in lowered.graph.inputs}
    return _Scope(lowered.graph, lowered.kernels, views, owned=(), depth=0).lower()


def _whole(buffer: Buffer) -> View:
    return View(buffer, buffer.tensor.dtype, buffer.nbytes, buffer.tensor)


def _fresh(tensor: Tensor) -> View:
    return _whole(Buffer("arena", tensor))


def _first_occupant(graph: Graph, tensor: Tensor) -> Tensor:
    """Of the storage that a tensor gets from the nodes that add onto it."""
    for node in reversed(graph.nodes):
        if node.epilogue.onto and node.output is tensor:
            tensor = node.epilogue.onto
    return tensor


class _Scope:
    """The main graph, or the body of a loop. It may reuse only the buffers that it owns."""

    def __init__(
        self,
        graph: Graph,
        kernels: Mapping[Node, Kernel],
        views: dict[Tensor, View],
        owned: Iterable[Buffer],
        depth: int,
    ) -> None:
        self.graph, self.kernels, self.views, self.depth = graph, kernels, views, depth
        self.owned = set(owned)
        self.rows: dict[Tensor, View] = {}
        """In a loop's body: the row of its stack, for each tensor that a kernel may write straight to there."""
        self.carries: dict[Tensor, View] = {}
        """Likewise the storage of a carry, for the tensor that becomes its next value."""
        self.steps: list[Statement] = []
        self.position = 0
        self.root = ViewRoots(graph.nodes).root
        self.last_reads: set[tuple[Tensor, int]] = set()
        needed = set(map(self.root, graph.outputs))
        for position, node in reversed(list(enumerate(graph.nodes))):
            needed.difference_update(node.outputs)
            dying = set(map(self.root, node.reads)) - needed
            self.last_reads.update((root, position) for root in dying)
            needed |= dying

    def view(self, tensor: Tensor) -> View:
        return self.views[tensor] if tensor.data is None else _whole(Buffer("flash", tensor))

    def lower(self) -> tuple[Statement, ...]:
        done: set[Node] = set()
        for position, listed in enumerate(self.graph.nodes):
            self.position = position
            node = replace(listed, phase=Phase.RECOMPUTE) if listed in done else listed
            done.add(listed)
            if isinstance(node.op, Loop):
                self.loop(node, node.op)
            elif (offset := view_offset(node)) is not None:
                base = self.view(node.inputs[0])
                self.views[node.output] = replace(base, offset=base.offset + offset, nbytes=node.output.nbytes)
            else:
                self.call(node, self.kernels[listed])
        return tuple(self.steps)

    def allocate(self, tensor: Tensor) -> View:
        view = _fresh(tensor)
        self.owned.add(view.buffer)
        return view

    def is_free_after(self, tensor: Tensor, others: Iterable[Tensor]) -> bool:
        """Whether this node is the last to need a whole buffer, and does not also read it as one of `others`."""
        view, root = self.view(tensor), self.root(tensor)
        is_whole = view.buffer in self.owned and view.nbytes == view.buffer.nbytes
        return is_whole and (root, self.position) in self.last_reads and root not in map(self.root, others)

    def is_vacant(self, buffer: Buffer) -> bool:
        """Whether nothing in a buffer is read from this node on."""
        needed = {*self.graph.outputs, *(x for node in self.graph.nodes[self.position :] for x in node.reads)}
        return not any(self.views[x].buffer is buffer for x in needed if x in self.views)

    def writable(self, node: Node, tensor: Tensor) -> View:
        """The tensor's own storage if the node may destroy it, else a copy."""
        view, others = self.view(tensor), list(node.reads)
        others.remove(tensor)
        if self.is_free_after(tensor, others):
            return view
        copy = self.allocate(placeholder(tensor))
        self.copy(node, view, copy)
        return copy

    def copy(self, node: Node, source: View, destination: View) -> None:
        x, y = (Tensor("bytes", (source.nbytes,), "uint8") for _ in range(2))
        moving = Node(Convert(), (x,), (y,), node.source, phase=node.phase)
        self.steps.append(Call(moving, copy_kernel(x, y, source.nbytes), {"x": source}, {"y": destination}, {}))

    def call(self, node: Node, kernel: Kernel) -> None:
        reads = {**kernel.reads, **node.epilogue.operands}
        taken = [self.taken(node, x, y) for x, y in zip(node.overwritten, node.outputs, strict=False)]
        storage = taken or self.reusable(node, kernel, reads.values())
        for index, tensor in enumerate(node.outputs):
            if index >= len(taken) and tensor in self.rows:
                self.views[tensor] = self.rows[tensor]
            elif index < len(storage):
                value = None if storage[index].strides else tensor
                self.views[tensor] = replace(storage[index], dtype=tensor.dtype, value=value)
            elif tensor in self.carries and self.is_vacant(self.carries[tensor].buffer):
                self.views[tensor] = replace(self.carries[tensor], value=tensor)
            else:
                self.views[tensor] = self.allocate(tensor)
        read = {name: self.view(tensor) for name, tensor in reads.items()}
        written = {name: self.views[tensor] for name, tensor in kernel.writes.items()}
        scratch = {name: _fresh(tensor) for name, tensor in kernel.scratch.items()}
        self.steps.append(Call(node, kernel, read, written, scratch, tuple(taken)))

    def taken(self, node: Node, tensor: Tensor, output: Tensor) -> View:
        """The storage in which an output replaces the tensor that it overwrites."""
        view = self.view(tensor)
        is_update = self.depth == 0 and view.buffer.space in ("state", "caller")
        return view if is_update or view == self.rows.get(output) else self.writable(node, tensor)

    def reusable(self, node: Node, kernel: Kernel, reads: Iterable[Tensor]) -> list[View]:
        others = [tensor for tensor in reads if tensor not in kernel.in_place]
        for tensor in kernel.in_place:
            if tensor.data is None and tensor.nbytes == node.output.nbytes and self.is_free_after(tensor, others):
                return [self.view(tensor)]
        return []

    def loop(self, node: Node, loop: Loop) -> None:
        body = loop.body
        carries = [replace(self.writable(node, tensor), value=None) for tensor in node.inputs[: loop.carries]]
        outer = carries + [self.view(tensor) for tensor in node.inputs[loop.carries :]]
        hosts = overwritten_rows(loop)
        for host in hosts.values():
            outer[host] = replace(self.writable(node, node.inputs[host]), value=None)
        stacks = [
            outer[hosts[position]] if position in hosts else self.allocate(node.outputs[position])
            for position in range(loop.carries, len(node.outputs))
        ]
        views = {
            tensor: self.row(view, tensor) if loop.is_scanned(position) else view
            for position, (tensor, view) in enumerate(zip(body.inputs, outer, strict=True))
        }
        inner = _Scope(body, self.kernels, views, (view.buffer for view in carries), self.depth + 1)
        # Kernels may read whole words, so a row that starts inside one is moved first.
        for tensor in body.inputs[loop.carries : loop.carries + loop.scans]:
            if tensor.nbytes % ALIGNMENT:
                row, views[tensor] = views[tensor], inner.allocate(tensor)
                inner.copy(node, row, views[tensor])
        stacked = body.outputs[loop.carries :]
        rows = [(tensor, self.row(stack, tensor)) for tensor, stack in zip(stacked, stacks, strict=True)]
        inner.rows = {y: row for y, row in rows if y not in body.outputs[: loop.carries] and not y.nbytes % ALIGNMENT}
        inner.carries = {_first_occupant(body, y): carry for y, carry in zip(body.outputs, carries, strict=False)}
        inner.lower()
        for tensor, row in rows:
            if inner.view(tensor) != row:
                inner.copy(node, inner.view(tensor), row)
        inner.carry_over(node, carries)
        self.steps.append(Repeat(node, loop.trips, loop.reverse, self.depth, tuple(inner.steps)))
        self.views.update(zip(node.outputs, carries + stacks, strict=True))

    def row(self, stack: View, row: Tensor) -> View:
        return replace(stack, nbytes=row.nbytes, strides=(*stack.strides, (self.depth, row.nbytes)))

    def carry_over(self, node: Node, carries: list[View]) -> None:
        """Moves a trip's results to where the next trip expects them, through a copy where they would collide."""
        moves, carried = [], {carry.buffer for carry in carries}
        for tensor, carry in zip(self.graph.outputs, carries, strict=False):
            result = self.view(tensor)
            if result.buffer is carry.buffer:
                continue
            if result.buffer in carried:
                colliding, result = result, _fresh(placeholder(tensor))
                self.copy(node, colliding, result)
            moves.append((result, carry))
        for result, carry in moves:
            self.copy(node, result, carry)
