"""Class names among an ONNX file's metadata properties. The standard has no key for them."""

import ast

from onnx import ModelProto

from gradlet.formats.changes import Head, Labels

_KEYS = ("names", "class_names", "classes", "labels")
"""Those in common use. The first is written, as Ultralytics does: `{0: 'jump', 1: 'rest'}`."""
_LONGEST = 1 << 20


def read_labels(model: ModelProto) -> list[str]:
    found = {entry.key: entry.value for entry in model.metadata_props}
    return next((labels for key in _KEYS if (labels := _parsed(found.get(key, "")))), [])


def write_labels(model: ModelProto, labels: Labels | None, head: Head | None) -> list[str]:
    """Returns notes."""
    if not labels and not head:
        return []
    stale = [entry for entry in model.metadata_props if entry.key in _KEYS and _parsed(entry.value)]
    notes = [f"its property {entry.key!r} described other classes, and is {_fate(labels)}" for entry in stale]
    for entry in stale:
        model.metadata_props.remove(entry)
    if labels:
        taken = {entry.key for entry in model.metadata_props}
        key = next((key for key in _KEYS if key not in taken), None)
        if key is None:
            return [*notes, f"the class names are left out, since its properties {', '.join(_KEYS)} are all in use"]
        model.metadata_props.add(key=key, value=repr(dict(enumerate(labels.names))))
        notes.append(f"the class names are in its metadata property {key!r}")
    return notes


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
