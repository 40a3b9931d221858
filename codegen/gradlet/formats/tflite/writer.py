"""Writes trained weights back into a TFLite or Circle file."""

import copy

import numpy as np

from gradlet.formats.changes import Changes, Rewrite, Written, cannot_separate
from gradlet.formats.tflite import metadata
from gradlet.formats.tflite.bias import write_bias
from gradlet.formats.tflite.editor import Editor, type_code
from gradlet.formats.tflite.file import Table, parse, text
from gradlet.formats.tflite.head import write_head, write_prelude
from gradlet.formats.tflite.labels import with_files_zipped, write_labels
from gradlet.formats.tflite.subgraph import ABSENT, Document
from gradlet.ir import Site


def write_tflite(content: bytes, changes: Changes) -> Written:
    rewrites, head = changes.rewrites, changes.head
    source, editor = Document(parse(content)), Editor(parse(content))
    main = editor.tree.subgraphs[0]
    operators = list(main.operators)
    widened = 0
    claimed: set[object] = set()
    for rewrite in rewrites:
        graph, index = map(int, rewrite.key.split(":"))
        stored = editor.tree.subgraphs[graph].tensors[index]
        keeps_type = stored.type == type_code(rewrite.values.dtype.name)
        is_in_place = keeps_type and _feeds_only(source, graph, index, rewrite.sites)
        places = {rewrite.key} if is_in_place else rewrite.sites
        if claimed.intersection(places):
            raise cannot_separate(rewrite)
        claimed.update(places)
        if is_in_place:
            editor.store(stored, rewrite.values)
        else:
            _rewire(editor, rewrite, stored, keeps_type)
        if not keeps_type:
            widened += 1
    for rewrite in rewrites:
        if rewrite.values.dtype == np.float32:
            for site in sorted(rewrite.sites):
                _widen_neighbours(editor, source, site)
    if head:
        layer = write_head(editor, head)
        if head.replaces:
            operators[head.replaces.index] = layer
    for prelude in changes.preludes:
        write_prelude(editor, prelude)
    for bias in changes.biases:
        write_bias(editor, operators[bias.layer.index], bias)
    files, notes = write_labels(editor, source.file, changes.labels, head if head and head.is_fresh else None)
    if editor.is_restructured:
        notes += editor.prune()
        remaining = {id(operator): index for index, operator in enumerate(main.operators)}
        new_index = {old: remaining.get(id(operator)) for old, operator in enumerate(operators)}
        for entry in editor.tree.metadata or []:
            if entry.name == metadata.NAME.encode():
                before = bytes(source.file.buffer(entry.buffer))
                entry.buffer = editor.add_buffer(metadata.with_trained_ops_moved(before, new_index))
    if widened:
        notes.append(
            f"{widened} trained tensors that were float16 or dynamic-range are float32, so no learning is lost"
        )
    if others := [repr(text(each.signatureKey)) for each in editor.tree.signatureDefs or [] if each.subgraphIndex]:
        notes.append(
            f"only the first subgraph was trained, so these signatures keep the old weights: {', '.join(others)}"
        )
    return Written(with_files_zipped(editor.packed(), files), tuple(notes))


def _feeds_only(source: Document, number: int, tensor: int, sites: frozenset[Site], passed: int | None = None) -> bool:
    """Whether all that reads a tensor is among the sites. A loop hands it on unchanged, at position `passed`."""
    graph = source.subgraph(number)
    if any(output == tensor and position != passed for position, output in enumerate(graph.outputs)):
        return False
    for reader in graph.readers[tensor]:
        for slot, read in enumerate(reader.inputs):
            if read != tensor or (number, reader.index, slot) in sites:
                continue
            if reader.kind != "WHILE":
                return False
            cond, body = map(source.subgraph, (reader.options.condSubgraphIndex, reader.options.bodySubgraphIndex))
            onward = [(cond.index, cond.inputs[slot], None), (body.index, body.inputs[slot], slot)]
            onward.append((number, reader.outputs[slot], None))
            if body.inputs[slot] != body.outputs[slot]:
                return False
            if not all(_feeds_only(source, inner, alias, sites, position) for inner, alias, position in onward):
                return False
    return True


def _rewire(editor: Editor, rewrite: Rewrite, stored: Table, keeps_type: bool) -> None:
    made: dict[int, int] = {}
    for number, operator, slot in sorted(rewrite.sites):
        graph = editor.tree.subgraphs[number]
        if number not in made:
            made[number] = editor.add_constant(graph, rewrite.name, rewrite.values)
            graph.tensors[-1].quantization = copy.copy(stored.quantization) if keeps_type else None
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
