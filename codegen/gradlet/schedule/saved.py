"""Doing without the masks and copies that save RAM for the backward pass, where there is room for what they replace."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradlet.ir import Node, Tensor
from gradlet.kernels.kernel import Kernel
from gradlet.kernels.legalize import Lowered
from gradlet.kernels.registry import find_kernel
from gradlet.schedule.footprints import Footprints, scratch_bytes, work
from gradlet.targets.cores import Target


def without_idle_stand_ins(
    footprints: Footprints, nodes: Sequence[Node], stand_ins: Mapping[Tensor, Tensor], ceiling: int, target: Target
) -> Lowered | None:
    """Masks and copies cost cycles, so those go whose tensor can stay under the ceiling. None if all are needed.

    `nodes` lists the views too, and no node twice.
    """
    kernels, listed = dict(footprints.lowered.kernels), list(nodes)
    live = np.array(footprints.live_bytes(nodes))
    readers: defaultdict[Tensor, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        for tensor in footprints.of[node].reads:
            readers[tensor].append(index)
    idle = set()
    for index, maker in reversed(list(enumerate(nodes))):
        if len(maker.outputs) != 1 or maker.output not in stand_ins or maker.inputs != (stand_ins[maker.output],):
            continue
        small, tensor = maker.output, maker.inputs[0]
        root, users = footprints.root(tensor), readers[small]
        changed = {at: listed[at].reading({small: tensor}) for at in users}
        found = {at: find_kernel(node, target) for at, node in changed.items()}
        offers = {at: new for at, new in found.items() if new and _is_alike(new, kernels.get(listed[at]))}
        if not users or len(offers) < len(users):
            continue
        last, extended = max(readers[root]), live[index : users[-1] + 1] - footprints.sizes[small]
        is_overwritten = any(root in hosts for hosts in footprints.of[nodes[last]].hosts)
        extended[(last if is_overwritten else last + 1) - index :] += footprints.sizes[root]
        final = users[-1]
        hosts_output = not footprints.of[nodes[final]].hosts and root in map(footprints.root, offers[final].in_place)
        if hosts_output and last < final and root.nbytes == changed[final].output.nbytes:
            extended[-1] -= footprints.sizes[root]
        gain = work(kernels[maker]) + sum(work(kernels[listed[at]]) - work(new) for at, new in offers.items())
        if gain > 0 and extended.max() <= ceiling:
            live[index : users[-1] + 1] = extended
            readers[root] += users
            idle.add(maker)
            for at, node in changed.items():
                listed[at], kernels[node] = node, offers[at]
    graph = replace(footprints.lowered.graph, nodes=tuple(node for node in listed if node not in idle))
    return replace(footprints.lowered, graph=graph, kernels=kernels) if idle else None


def _is_alike(new: Kernel, old: Kernel | None) -> bool:
    """Whether the two give the same bits in no more room."""
    return bool(old and new.template == old.template and scratch_bytes(new) <= scratch_bytes(old))
