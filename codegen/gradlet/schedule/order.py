"""The order of a routine's nodes, chosen for the peak."""

import heapq
from collections import defaultdict

from gradlet.ir import Node, Tensor
from gradlet.ops import can_refuse
from gradlet.schedule.footprints import Footprints


def order_for_peak(footprints: Footprints) -> list[Node]:
    """Layer order, unless it lowers the peak to free memory early, or also to take it late."""
    followers = _followers(footprints)
    orders = [footprints.nodes, *(_freeing_first(footprints, followers, is_lazy) for is_lazy in (False, True))]
    return min(orders, key=lambda nodes: max(footprints.live_bytes(nodes), default=0))


def _followers(footprints: Footprints) -> list[set[int]]:
    """For each node, those that must come later. Nothing moves ahead of a check, and no effect behind one."""
    followers: list[set[int]] = [set() for _ in footprints.nodes]
    producers: dict[Tensor, int] = {}
    readers: defaultdict[Tensor, list[int]] = defaultdict(list)
    last_check: list[int] = []
    effects: list[int] = []
    for index, node in enumerate(footprints.nodes):
        reads = (*footprints.of[node].reads, *footprints.of[node].outside)
        earlier = [*last_check, *(producers[tensor] for tensor in reads if tensor in producers)]
        earlier += [reader for tensor in node.overwritten for reader in readers[footprints.root(tensor)]]
        if can_refuse(node):
            earlier, effects, last_check = earlier + effects, [], [index]
        elif node.has_effect or footprints.writes_outside(node):
            effects.append(index)
        for other in earlier:
            followers[other].add(index)
        for tensor in reads:
            readers[tensor].append(index)
        producers.update(dict.fromkeys(node.outputs, index))
    return followers


def _freeing_first(footprints: Footprints, followers: list[set[int]], is_lazy: bool) -> list[Node]:
    """Runs whatever frees as much as it takes, else the earliest node. If lazy, nodes that free nothing wait."""
    nodes, sizes = footprints.nodes, footprints.sizes
    prints = [footprints.of[node] for node in nodes]
    waits_for = [0] * len(nodes)
    readers: defaultdict[Tensor, set[int]] = defaultdict(set)
    for index, footprint in enumerate(prints):
        for follower in followers[index]:
            waits_for[follower] += 1
        for tensor in footprint.reads:
            readers[tensor].add(index)
    ready: list[tuple[float, int]] = []

    def offer(index: int) -> None:
        footprint = prints[index]
        freed = sum(sizes[tensor] for tensor in footprint.reads if len(readers[tensor]) == 1)
        if sum(sizes[tensor] for tensor in footprint.writes) <= freed:
            heapq.heappush(ready, (-1, index))
        elif is_lazy and not footprint.reads:
            heapq.heappush(ready, (min(followers[index], default=index) - 0.5, index))
        else:
            heapq.heappush(ready, (index, index))

    for index in range(len(nodes)):
        if not waits_for[index]:
            offer(index)
    done: dict[int, Node] = {}
    while ready:
        _, index = heapq.heappop(ready)
        if index in done:
            continue
        done[index] = nodes[index]
        changed = set(followers[index])
        for tensor in prints[index].reads:
            readers[tensor].remove(index)
            if len(readers[tensor]) == 1:
                changed |= readers[tensor]
        for follower in followers[index]:
            waits_for[follower] -= 1
        for other in changed:
            if not waits_for[other]:
                offer(other)
    return list(done.values())
