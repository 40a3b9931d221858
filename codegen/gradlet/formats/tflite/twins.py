"""The copies of trained constants that a file's other signatures hold. Only their values show what they are."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from gradlet.errors import GradletError
from gradlet.formats.changes import Changes, Rewrite
from gradlet.formats.tflite.signatures import reached_from, signatures
from gradlet.formats.tflite.subgraph import Document, Subgraph
from gradlet.formats.tflite.weights import uses
from gradlet.ir import Array, Site, Tensor


def find_twins(source: Document, changes: Changes) -> tuple[list[Rewrite], list[str]]:
    """The rewrites that the other signatures need, and notes on them."""
    tree = source.file.tree
    others = {name: reached_from(tree, index) for name, index in signatures(source.file).items() if index}
    if not others:
        return [], []
    own = reached_from(tree, 0)
    foreign = [source.subgraph(index) for index in sorted(set().union(*others.values()) - set(own))]
    twins = _Finder(source, foreign, changes.rewrites).twins()
    changed = {int(each.key.split(":")[0]) for each in (*changes.rewrites, *twins)}
    sharing = [name for name, graphs in others.items() if changed.intersection(graphs)]
    notes = []
    if sharing:
        notes.append(f"the signatures {_listed(sharing)} have the new values of the weights that they share")
    if apart := [name for name in others if name not in sharing]:
        notes.append(f"the signatures {_listed(apart)} store none of the trained weights, and stay as they were")
    if changes.head or changes.biases or changes.preludes:
        notes.append(f"the head, biases or calibration that the recipe added are not in {_listed(list(others))}")
    return twins, notes


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))


def _constants(graph: Subgraph, tensors: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    for index in tensors:
        if index >= 0 and index not in graph.producers and index not in graph.inputs:
            # Another signature may hold types that are never read here, such as strings.
            with suppress(GradletError):
                tensor = graph.constant(index)
                if (tensor.is_real or tensor.dtype == "int64") and tensor.size:
                    yield index, tensor


def _is_uniform(tensor: Tensor) -> bool:
    return bool(np.min(_real(tensor)) == np.max(_real(tensor)))


def _real(tensor: Tensor) -> Array:
    return tensor.decode(np.asarray(tensor.data))


class _Finder:
    def __init__(self, source: Document, foreign: Sequence[Subgraph], rewrites: Sequence[Rewrite]) -> None:
        self.source, self.rewrites = source, rewrites
        self.by_values: defaultdict[bytes, list[tuple[Subgraph, int]]] = defaultdict(list)
        for graph in foreign:
            for index, tensor in _constants(graph, range(len(graph.tensors))):
                self.by_values[_real(tensor).tobytes()].append((graph, index))

    def twins(self) -> list[Rewrite]:
        found, taken, keys = [], set[Site](), Counter(rewrite.key for rewrite in self.rewrites)
        for rewrite in self.rewrites:
            number, index = map(int, rewrite.key.split(":")[:2])
            old = self.source.subgraph(number).constant(index)
            # A converter merges equal constants, so zeros are a layer's own only beside the rest of that layer.
            is_distinct = keys[rewrite.key] == 1 and not _is_uniform(old)
            own = {self._neighbours(site) for site in rewrite.sites} - {None}
            for graph, twin, values in self._equals(old, rewrite.values):
                reads = (site for site in uses(graph, twin) if site[1] >= 0 and site not in taken)
                if sites := frozenset(site for site in reads if is_distinct or self._neighbours(site) in own):
                    taken |= sites
                    found.append(Rewrite(graph.name(twin), f"{graph.index}:{twin}", sites, values))
        return found

    def _equals(self, old: Tensor, new: Array) -> Iterator[tuple[Subgraph, int, Array]]:
        """A matrix may be transposed there, as a backward pass has it."""
        for before, after in [(_real(old), new), *[(_real(old).T, new.T)] * (old.rank == 2)]:
            for graph, index in self.by_values[before.tobytes()]:
                twin = graph.constant(index)
                if twin.dtype == old.dtype and (new.dtype == np.float32 or _scales(twin) == _scales(old)):
                    yield graph, index, after.reshape(twin.shape)

    def _neighbours(self, site: Site) -> tuple[object, ...] | None:
        """What tells an op from others: its distinct constants."""
        graph = self.source.subgraph(site[0])
        operator = graph.operators[site[1]]
        stored = [graph.unpacked_from(tensor) for slot, tensor in enumerate(operator.inputs) if slot != site[2]]
        distinct = [_real(each).tobytes() for _, each in _constants(graph, stored) if not _is_uniform(each)]
        return (operator.kind, site[2], *distinct) if distinct else None


def _scales(tensor: Tensor) -> object:
    return tensor.quant and (tensor.quant.scales, tensor.quant.zero_points)
