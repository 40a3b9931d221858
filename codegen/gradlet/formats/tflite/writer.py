"""Writes trained weights back into a TFLite or Circle file."""

from gradlet.formats.changes import Changes, Written
from gradlet.formats.tflite import metadata
from gradlet.formats.tflite.bias import write_bias
from gradlet.formats.tflite.editor import Editor
from gradlet.formats.tflite.head import write_head, write_prelude
from gradlet.formats.tflite.labels import with_files_zipped, write_labels
from gradlet.formats.tflite.signatures import open_signature
from gradlet.formats.tflite.subgraph import Document
from gradlet.formats.tflite.twins import find_twins
from gradlet.formats.tflite.weights import write_weights


def write_tflite(content: bytes, signature: str | None, changes: Changes) -> Written:
    source, editor = Document(open_signature(content, signature)[0]), Editor(open_signature(content, signature)[0])
    main, head = editor.tree.subgraphs[0], changes.head
    operators = list(main.operators)
    twins, on_signatures = find_twins(source, changes)
    on_weights = list(write_weights(editor, source, [*changes.rewrites, *twins]))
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
            if entry.name == metadata.NAME.encode() and not source.file.main:
                before = bytes(source.file.buffer(entry.buffer))
                entry.buffer = editor.add_buffer(metadata.with_trained_ops_moved(before, new_index))
    return Written(with_files_zipped(editor.packed(), files), (*notes, *on_weights, *on_signatures))
