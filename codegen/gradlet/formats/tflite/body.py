"""Writes the frozen layers of a TFLite or Circle file as a file of their own."""

from gradlet.formats.changes import Body, Written
from gradlet.formats.tflite import metadata, model_metadata
from gradlet.formats.tflite.editor import Editor
from gradlet.formats.tflite.file import table
from gradlet.formats.tflite.head import NodeWriter
from gradlet.formats.tflite.signatures import open_signature

_OF_THE_WHOLE_MODEL = (metadata.NAME.encode(), model_metadata.NAME.encode())


def write_tflite_body(content: bytes, signature: str | None, body: Body) -> Written:
    editor = Editor(open_signature(content, signature)[0])
    tree, writer = editor.tree, NodeWriter.on(editor, body.anchors[0].tensor)
    graph = tree.subgraphs[0]
    for anchor in body.anchors:
        writer.locate(anchor)
    for node in body.nodes:
        writer.write(node)
    outputs = {name.encode(): writer.index_of[tensor] for name, tensor in body.outputs.items()}
    for (name, index), tensor in zip(outputs.items(), body.outputs.values(), strict=True):
        outputs[name] = writer.reshape(index, tensor.shape, tensor) if index in graph.inputs else index
        graph.tensors[outputs[name]].name = name
    graph.outputs = list(outputs.values())
    tree.signatureDefs = [each for each in tree.signatureDefs or [] if each.subgraphIndex == 0] or None
    for each in tree.signatureDefs or []:
        each.outputs = [table("TensorMap", name=name, tensorIndex=index) for name, index in outputs.items()]
    tree.metadata = [entry for entry in tree.metadata or [] if entry.name not in _OF_THE_WHOLE_MODEL]
    editor.is_restructured = True
    notes = editor.prune()
    return Written(editor.packed(), tuple(notes))
