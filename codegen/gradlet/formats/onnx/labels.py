"""Class names: among an ONNX file's metadata properties, which have no standard key for them, or in a classifier."""

import ast
from collections.abc import Sequence

from onnx import GraphProto, ModelProto, TensorProto

from gradlet.formats.changes import Head, Labels
from gradlet.formats.onnx import storage

_KEYS = ("names", "class_names", "classes", "labels")
"""Those in common use. The first is written, as Ultralytics does: `{0: 'jump', 1: 'rest'}`."""
_LONGEST = 1 << 20


def read_labels(model: ModelProto) -> list[str]:
    found = {entry.key: entry.value for entry in model.metadata_props}
    in_properties = (labels for key in _KEYS if (labels := _parsed(found.get(key, ""))))
    return next(in_properties, None) or [label for label in class_labels(model) if isinstance(label, str)]


def label_tables(graph: GraphProto) -> list[TensorProto]:
    """The constants in which a classifier looks up the label for an index."""
    extractors = [node for node in graph.node if node.op_type == "ArrayFeatureExtractor" and len(node.input) == 2]
    constants = {proto.name: proto for proto in graph.initializer}
    tables = (constants.get(node.input[0]) for node in extractors if node.input[1] not in constants)
    return [table for table in tables if table and len(table.dims) == 1 and table.data_type not in storage.REAL_TYPES]


def class_labels(model: ModelProto) -> list[str | int]:
    """What a scikit-learn classifier gives for each class."""
    for table in label_tables(model.graph):
        return [*map(_text, table.string_data)] or storage.stored_array(table).tolist()
    for node in model.graph.node:
        for each in node.attribute if node.op_type == "LinearClassifier" else ():
            if each.name.startswith("classlabels_") and (labels := [*map(_text, each.strings), *each.ints]):
                return labels
    return []


def _text(label: bytes) -> str:
    return label.decode(errors="replace")


def _rename_classes(model: ModelProto, names: Sequence[str]) -> None:
    """Wherever a classifier has its labels as text."""
    attributes = (each for node in model.graph.node for each in node.attribute if each.name == "classlabels_strings")
    for texts in (*(each.strings for each in attributes), *(each.string_data for each in label_tables(model.graph))):
        if len(texts) == len(names):
            texts[:] = [name.encode() for name in names]


def write_labels(model: ModelProto, labels: Labels | None, head: Head | None) -> list[str]:
    """Returns notes."""
    if not labels and not head:
        return []
    notes = [f"its property {key!r} described other classes, and is {_fate(labels)}" for key in drop_labels(model)]
    if labels:
        _rename_classes(model, labels.names)
        taken = {entry.key for entry in model.metadata_props}
        key = next((key for key in _KEYS if key not in taken), None)
        if key is None:
            return [*notes, f"the class names are left out, since its properties {', '.join(_KEYS)} are all in use"]
        model.metadata_props.add(key=key, value=repr(dict(enumerate(labels.names))))
        notes.append(f"the class names are in its metadata property {key!r}")
    return notes


def drop_labels(model: ModelProto) -> list[str]:
    """Returns the keys of the properties that held them."""
    stale = [entry for entry in model.metadata_props if entry.key in _KEYS and _parsed(entry.value)]
    for entry in stale:
        model.metadata_props.remove(entry)
    return [entry.key for entry in stale]


def _fate(labels: Labels | None) -> str:
    return "replaced" if labels else "dropped"


def _parsed(text: str) -> list[str]:
    """A list of names, or a mapping from class numbers, in Python's or JSON's spelling."""
    try:
        value = ast.literal_eval(text) if len(text) <= _LONGEST else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return []
    if isinstance(value, dict):
        value = [value.get(number, value.get(str(number))) for number in range(len(value))]
    return value if isinstance(value, list) and all(isinstance(name, str) for name in value) else []
