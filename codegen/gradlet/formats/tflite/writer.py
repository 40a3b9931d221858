"""Writes trained weights back into a TFLite or Circle file."""

from __future__ import annotations

import copy
import struct
from collections.abc import Mapping, Sequence

import numpy as np
from flatbuffers import encode, number_types, packer
from flatbuffers.table import Table as RawTable

from gradlet.formats.changes import Head, Rewrite, Written, cannot_separate
from gradlet.formats.tflite import metadata
from gradlet.formats.tflite.editor import Editor, type_code
from gradlet.formats.tflite.file import Table, parse, text
from gradlet.formats.tflite.head import write_head
from gradlet.formats.tflite.subgraph import ABSENT, Document
from gradlet.ir import Site

_TRAINED_OPS = 24
"""Where the training metadata's vtable keeps the list of trained ops."""


def write_tflite(content: bytes, rewrites: Sequence[Rewrite], head: Head | None) -> Written:
    source, editor = Document(parse(content)), Editor(parse(content))
    main = editor.tree.subgraphs[0]
    operators, widened = list(main.operators), 0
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
            widened += not keeps_type
    for rewrite in rewrites:
        _widen_neighbours(editor, source, rewrite)
    if head:
        operators[head.replaces.index] = write_head(editor, head)
    if editor.is_restructured:
        editor.prune()
        places_now = {id(operator): index for index, operator in enumerate(main.operators)}
        _renumber_trained_ops(editor, {old: places_now.get(id(operator)) for old, operator in enumerate(operators)})
    notes = [f"{widened} trained tensors that were float16 or dynamic-range are float32, so no learning is lost"]
    return Written(editor.packed(), tuple(notes if widened else ()))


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


def _widen_neighbours(editor: Editor, source: Document, rewrite: Rewrite) -> None:
    """A dynamic-range op with several weights, such as an LSTM, needs them all in one type."""
    for number, index, slot in sorted(rewrite.sites) if rewrite.values.dtype == np.float32 else ():
        before, graph = source.subgraph(number), editor.tree.subgraphs[number]
        original, inputs = before.operators[index].inputs, graph.operators[index].inputs
        for other, tensor in enumerate(original) if before.declared(original[slot]).quant else ():
            is_stored = tensor != ABSENT and tensor not in before.producers and tensor not in before.inputs
            if is_stored and inputs[other] == tensor and before.declared(tensor).quant:
                values = before.constant(tensor, as_float=True).data
                assert values is not None
                inputs[other] = editor.add_constant(graph, text(graph.tensors[tensor].name), values)


def _renumber_trained_ops(editor: Editor, places: Mapping[int, int | None]) -> None:
    """The new list goes behind the metadata, whose other fields stay as they are, known to us or not."""
    for entry in editor.tree.metadata or []:
        if entry.name != metadata.NAME.encode():
            continue
        content = bytearray(editor.file.buffer(entry.buffer))
        root = RawTable(content, encode.Get(packer.uoffset, content, 0))
        if offset := root.Offset(_TRAINED_OPS):
            before = root.GetVectorAsNumpy(number_types.Int32Flags, offset).tolist()
            after = [places[op] for op in before if places[op] is not None]
            content += bytes(-len(content) % 4)
            struct.pack_into("<I", content, root.Pos + offset, len(content) - root.Pos - offset)
            entry.buffer = editor.add_buffer(bytes(content) + struct.pack(f"<I{len(after)}i", len(after), *after))
