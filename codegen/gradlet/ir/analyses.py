"""Questions about a graph that several stages ask."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gradlet.ir.graph import Loop, Node
from gradlet.ir.tensor import Tensor

ALIGNMENT = 4
"""Every buffer starts at a word, since kernels may read whole words."""


def downstream(nodes: Iterable[Node], tensors: Iterable[Tensor], real_only: bool = False) -> set[Tensor]:
    """These tensors and all that depend on them; with `real_only`, along paths that a gradient can take."""
    found = set(tensors)
    for node in nodes:
        if not found.isdisjoint(node.reads):
            found.update(y for y in node.outputs if y.is_real or not real_only)
    return found


def upstream(nodes: Sequence[Node], tensors: Iterable[Tensor], real_only: bool = False) -> set[Tensor]:
    """These tensors and all that they depend on."""
    found = set(tensors)
    for node in reversed(nodes):
        if not found.isdisjoint(node.outputs):
            found.update(x for x in node.reads if x.is_real or not real_only)
    return found


def constants(nodes: Iterable[Node]) -> set[Tensor]:
    """The constants that the nodes read, and what they compute from those alone."""
    found: set[Tensor] = set()
    for node in nodes:
        found.update(x for x in node.reads if x.data is not None)
        if found.issuperset(node.reads):
            found.update(node.outputs)
    return found


def inlined(node: Node, inputs: tuple[Tensor, ...]) -> Iterator[tuple[Node, tuple[Tensor, ...]]]:
    """A node, or for a loop the nodes inside it, each with its inputs as the main graph knows them."""
    if not isinstance(node.op, Loop):
        yield node, inputs
        return
    first_fixed = node.op.carries + node.op.scans
    outer = dict(zip(node.op.body.inputs[first_fixed:], inputs[first_fixed:], strict=True))
    for inner in node.op.body.nodes:
        yield from inlined(inner, tuple(outer.get(tensor, tensor) for tensor in inner.inputs))


def view_offset(node: Node) -> int | None:
    """If the output needs no storage of its own, the byte of its input at which it starts."""
    start = None if node.epilogue or not node.op.moves_data else node.op.view_offset(node.inputs[0])
    if not start:
        return start
    offset = start * np.dtype(node.output.dtype).itemsize
    return None if offset % ALIGNMENT else offset


class ViewRoots(dict[Tensor, Tensor]):
    """For each view, the tensor whose storage it lies in. Any other tensor is its own root."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if view_offset(node) is not None:
                self[node.output] = self.root(node.inputs[0])

    def root(self, tensor: Tensor) -> Tensor:
        return self.get(tensor, tensor)
