"""Which nodes of a graph matter, and in which order they can run."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence

from onnx import NodeProto

from gradlet.formats.onnx.storage import subgraphs
from gradlet.ir import require


def captures(node: NodeProto) -> set[str]:
    """The names that a node's graph attributes take from outside."""
    names: set[str] = set()
    for graph in subgraphs(node):
        inner = {output.name for output in graph.output}.union(*map(reads, graph.node))
        inner.difference_update((entry.name for entry in graph.input), (entry.name for entry in graph.initializer))
        names |= inner.difference(*(each.output for each in graph.node))
    return names


def reads(node: NodeProto) -> set[str]:
    return captures(node).union(node.input) - {""}


def schedule(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[int]:
    """The indices of the nodes that the outputs depend on, in the file's order as far as that is a valid one."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            require(name not in producers, f"two ops compute {name!r}; export the model again")
            producers[name] = index
    waits_for: dict[int, set[int]] = {}
    readers: defaultdict[int, list[int]] = defaultdict(list)
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (index := pending.pop()) not in waits_for:
            waits_for[index] = {producers[name] for name in reads(nodes[index]) if name in producers}
            pending += waits_for[index]
            for earlier in waits_for[index]:
                readers[earlier].append(index)
    ready = sorted(index for index, earlier in waits_for.items() if not earlier)
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            waits_for[reader].remove(order[-1])
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    require(len(order) == len(waits_for), "its ops form a cycle; export the model again")
    return order
