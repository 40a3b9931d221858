"""What each node asks of the arena: a model of lowering that is quick enough to search with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gradlet.ir import ALIGNMENT, Loop, Node, Tensor, ViewRoots, rounded_up, view_offset
from gradlet.kernels.kernel import Kernel
from gradlet.kernels.legalize import Lowered
from gradlet.ops import overwritten_rows

CALL_CYCLES = 100
_CYCLES_PER_MAC, _CYCLES_PER_RESULT = 3, 10


def aligned(nbytes: int) -> int:
    return rounded_up(nbytes, ALIGNMENT)


def scratch_bytes(kernel: Kernel) -> int:
    return sum(aligned(tensor.nbytes) for tensor in kernel.scratch.values())


def work(kernel: Kernel) -> int:
    return CALL_CYCLES + kernel.units * kernel.cycles


def _likely_cycles(node: Node, kernel: Kernel) -> int:
    """A kernel's own figure is a bound, and a loose one for layers whose units differ at the borders."""
    macs = node.op.macs(node)
    return CALL_CYCLES + _CYCLES_PER_MAC * macs + _CYCLES_PER_RESULT * node.output.size if macs else work(kernel)


@dataclass(frozen=True, slots=True)
class Footprint:
    reads: tuple[Tensor, ...]
    """In the arena, as are the writes. A view stands for the tensor that it is a view of."""
    writes: tuple[Tensor, ...]
    outside: tuple[Tensor, ...]
    """What it reads of the state and the caller's buffers."""
    hosts: tuple[tuple[Tensor, ...], ...] = ()
    """For each of the first outputs, the reads that it can overwrite if nothing needs them later."""
    scratch: int = 0
    cycles: int = 0


class Footprints:
    """Searches order and repeat `nodes`, which leaves out the views; `with_views` puts those back."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self.views: dict[Tensor, Node] = {}
        self.sizes: dict[Tensor, int] = {}
        self.of: dict[Node, Footprint] = {}
        self.nodes: list[Node] = []
        self.root = ViewRoots(lowered.graph.nodes).root
        for node in lowered.graph.nodes:
            if view_offset(node) is None:
                self.nodes.append(node)
                self.of[node] = self._measure(node)
            else:
                self.views[node.output] = node
                root = self.root(node.output)
                self.of[node] = Footprint((root,) if root in self.sizes else (), (), ())

    def writes_outside(self, node: Node) -> bool:
        return len(self.of[node].writes) < len(node.outputs) and node.output not in self.views

    def least_bytes(self, node: Node) -> int:
        """What the node needs even if nothing else is kept."""
        return self.live_bytes([node])[0]

    def live_bytes(self, nodes: Sequence[Node]) -> list[int]:
        """How much of the arena is in use while each node runs."""
        return self.usage(nodes)[1]

    def usage(self, nodes: Sequence[Node]) -> tuple[list[int], list[int]]:
        """The bytes in use before each node, and while it runs."""
        sizes, needed, total = self.sizes, set[Tensor](), 0
        before, during = [], []
        for node in reversed(nodes):
            footprint = self.of[node]
            extra = footprint.scratch
            for tensor in footprint.writes:
                extra += sizes[tensor]
                if tensor in needed:
                    needed.remove(tensor)
                    total -= sizes[tensor]
            for hosts in footprint.hosts:
                if not needed.issuperset(hosts):
                    extra -= sizes[hosts[0]]
            for tensor in footprint.reads:
                if tensor not in needed:
                    needed.add(tensor)
                    total += sizes[tensor]
            before.append(total)
            during.append(total + extra)
        return before[::-1], during[::-1]

    def with_views(self, nodes: Iterable[Node]) -> list[Node]:
        """Each view is taken just ahead of its first reader, and again once its tensor has been recomputed."""
        listed: list[Node] = []
        taken: dict[Tensor, set[Tensor]] = {}
        for node in nodes:
            for tensor in node.reads:
                known, position = taken.setdefault(self.root(tensor), set()), len(listed)
                while tensor in self.views and tensor not in known:
                    known.add(tensor)
                    listed.insert(position, self.views[tensor])
                    tensor = self.views[tensor].inputs[0]
            listed.append(node)
            for tensor in node.outputs:
                taken.pop(tensor, None)
        return listed

    def _measure(self, node: Node) -> Footprint:
        hosts: list[tuple[Tensor, ...]]
        if isinstance(node.op, Loop):
            body = Footprints(Lowered(node.op.body, self.lowered.kernels, self.lowered.fallbacks))
            scratch = max(body.live_bytes(body.nodes), default=0)
            cycles = node.op.trips * sum(body.of[inner].cycles for inner in body.nodes)
            reused = (*range(node.op.carries), *overwritten_rows(node.op).values())
            hosts, writes = [(node.inputs[position],) for position in reused], node.outputs
        else:
            kernel, taken = self.lowered.kernels[node], node.overwritten
            scratch, cycles = scratch_bytes(kernel), _likely_cycles(node, kernel)
            hosts = [(tensor,) for tensor in taken]
            hosts = hosts or [tuple(tensor for tensor in kernel.in_place if tensor.nbytes == node.output.nbytes)]
            updated = [y for x, y in zip(taken, node.outputs, strict=False) if self._is_outside(self.root(x))]
            writes = tuple(tensor for tensor in node.outputs if tensor not in updated)
        self.sizes.update((tensor, aligned(tensor.nbytes)) for tensor in writes)
        roots = dict.fromkeys(map(self.root, node.reads))
        whole = (
            tuple(root for x in group if (root := self.root(x)) in self.sizes and root.nbytes == x.nbytes)
            for group in hosts
        )
        reads = tuple(root for root in roots if root in self.sizes)
        outside = tuple(filter(self._is_outside, roots))
        return Footprint(reads, writes, outside, tuple(filter(None, whole)), scratch, cycles)

    def _is_outside(self, root: Tensor) -> bool:
        return root.data is None and root not in self.sizes
