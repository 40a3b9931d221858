"""Putting new values in the place of a file's constants."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from gradlet.formats.changes import Rewrite, cannot_separate
from gradlet.formats.tflite import sparse
from gradlet.formats.tflite.editor import Editor, type_code
from gradlet.formats.tflite.file import text
from gradlet.formats.tflite.long_biases import in_64_bits
from gradlet.formats.tflite.subgraph import ABSENT, Document, Subgraph
from gradlet.ir import Site

_MAX_DEPTH = 16


def write_weights(editor: Editor, source: Document, rewrites: Sequence[Rewrite]) -> Iterator[str]:
    """Yields notes."""
    widened = densified = 0
    claimed: set[object] = set()
    keys = Counter(rewrite.key for rewrite in rewrites)
    for rewrite in rewrites:
        number, index, *assignment = map(int, rewrite.key.split(":"))
        graph, stored = source.subgraph(number), editor.tree.subgraphs[number].tensors[index]
        if stored.type == type_code("int64"):
            rewrite = in_64_bits(rewrite, graph.constant(index))
        keeps_type = stored.type == type_code(rewrite.values.dtype.name)
        # A variable's new first value reaches every signature that reads it.
        is_variable = assignment and keys[rewrite.key] == 1 and _holds(source, assignment, rewrite)
        sites = frozenset([(assignment[0], assignment[1], 1)]) if is_variable else rewrite.sites
        values = rewrite.values if keeps_type and sites.issuperset(uses(graph, index, sites)) else None
        if values is not None and stored.sparsity:
            values = sparse.compressed(stored.sparsity, graph.declared(index), values)
        places = sites if values is None else {(number, index)}
        if claimed.intersection(places):
            raise cannot_separate(rewrite)
        claimed.update(places)
        if values is None:
            _rewire(editor, rewrite, sites, copy.copy(stored.quantization) if keeps_type else None)
        else:
            editor.store(stored, values)
        widened += not keeps_type
        densified += values is None and stored.sparsity is not None
    for rewrite in rewrites:
        if rewrite.values.dtype == np.float32:
            for site in sorted(rewrite.sites):
                _widen_neighbours(editor, source, site)
    if widened:
        yield f"{widened} trained tensors that were float16 or dynamic-range are float32, so no learning is lost"
    if densified:
        yield f"{densified} trained tensors that were sparse are dense; keep_zeros keeps a layout in float32 or int8"


def uses(
    graph: Subgraph, tensor: int, known: frozenset[Site] = frozenset(), passed: int | None = None, depth: int = 0
) -> Iterator[Site]:
    """Where a constant is read, behind the ops that only unpack it or hand it to a subgraph. An output is op -1.

    A loop's body hands it on unchanged at position `passed`.
    """
    graph.document.spend(1 + len(graph.readers[tensor]))
    yield from ((graph.index, -1, p) for p, output in enumerate(graph.outputs) if output == tensor and p != passed)
    for reader in dict.fromkeys(graph.readers[tensor]):
        for slot in (slot for slot, read in enumerate(reader.inputs) if read == tensor):
            site = graph.index, reader.index, slot
            onward = [] if site in known or depth > _MAX_DEPTH else graph.handed_on(reader, slot)
            for inner, alias, position in onward:
                yield from uses(inner, alias, known, position, depth + 1)
            if not onward:
                yield site


def _holds(source: Document, assignment: Sequence[int], rewrite: Rewrite) -> bool:
    """Whether the variable has the values' type."""
    graph = source.subgraph(assignment[0])
    return bool(graph.declared(graph.operators[assignment[1]].inputs[1]).dtype == rewrite.values.dtype.name)


def _rewire(editor: Editor, rewrite: Rewrite, sites: frozenset[Site], quantization: object) -> None:
    made: dict[int, int] = {}
    for number, operator, slot in sorted(sites):
        graph = editor.tree.subgraphs[number]
        if number not in made:
            made[number] = editor.add_constant(graph, rewrite.name, rewrite.values)
            graph.tensors[-1].quantization = quantization
        graph.operators[operator].inputs[slot] = made[number]


def _widen_neighbours(editor: Editor, source: Document, site: Site) -> None:
    """A dynamic-range op with several weights, such as an LSTM, needs them all in one type."""
    number, index, slot = site
    before, after = source.subgraph(number), editor.tree.subgraphs[number]
    old_inputs, inputs = before.operators[index].inputs, after.operators[index].inputs
    if not before.declared(old_inputs[slot]).quant:
        return
    for other, tensor in enumerate(old_inputs):
        is_stored = tensor != ABSENT and tensor not in before.producers and tensor not in before.inputs
        if is_stored and inputs[other] == tensor and before.declared(tensor).quant:
            values = np.asarray(before.constant(tensor, as_float=True).data)
            inputs[other] = editor.add_constant(after, text(after.tensors[tensor].name), values)
