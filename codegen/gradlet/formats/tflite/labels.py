"""Label files, and the others that a TFLite or Circle file has zipped behind it."""

import io
import itertools
import zipfile
from collections.abc import Mapping

from gradlet.errors import GradletError
from gradlet.formats.changes import Head, Labels
from gradlet.formats.tflite.editor import Editor
from gradlet.formats.tflite.file import File, table, text
from gradlet.formats.tflite.model_metadata import (
    AXIS_LABELS,
    CALIBRATION,
    NAME,
    VALUE_LABELS,
    AssociatedFile,
    ModelMetadata,
)
from gradlet.ir import limits, require

_LABELS = (AXIS_LABELS, VALUE_LABELS)


def read_labels(file: File, output: int) -> list[str]:
    """The first label file of that output; later ones are translations. Empty if there is none to be read."""
    if file.main:
        return []
    try:
        listed = ModelMetadata(file.metadata(NAME) or b"").output_files[output]
        names = [each.name for each in listed if each.kind in _LABELS]
        return _unzipped(file.content)[names[0]].decode("utf-8-sig", "replace").splitlines()
    except (GradletError, LookupError):
        return []


def write_labels(
    editor: Editor, source: File, labels: Labels | None, head: Head | None
) -> tuple[dict[str, bytes], list[str]]:
    """Brings the metadata in line with the classes. Returns the files to zip behind the model, and notes."""
    try:
        if source.main:
            notes = ["the class names are left out, since a file's metadata describe only its first signature"]
            return _unzipped(source.content), notes if labels else []
        return _relabel(editor, source.metadata(NAME), _unzipped(source.content), labels, head)
    except GradletError as error:
        _set_metadata(editor, None)
        files, notes = ({}, []) if source.main else _relabel(editor, None, {}, labels, head)
        return files, [f"{error}, so its metadata and the files behind it are dropped", *notes]


def with_files_zipped(model: bytes, files: Mapping[str, bytes]) -> bytes:
    """Uncompressed, since TFLite's libraries use the files where they lie."""
    stream = io.BytesIO(model)
    if files:
        stream.seek(0, io.SEEK_END)
        with zipfile.ZipFile(stream, "w") as archive:
            for name, content in files.items():
                archive.writestr(zipfile.ZipInfo(name), content)
    return stream.getvalue()


def _relabel(
    editor: Editor, content: bytes | None, files: dict[str, bytes], labels: Labels | None, head: Head | None
) -> tuple[dict[str, bytes], list[str]]:
    if not labels and not (head and content):
        return files, []
    graph = editor.tree.subgraphs[0]
    ports = ([text(graph.tensors[index].name) for index in side] for side in (graph.inputs, graph.outputs))
    metadata = ModelMetadata(content) if content else ModelMetadata.blank(*ports)
    require(len(metadata.output_files) == len(graph.outputs), f"its {NAME} describe other outputs than it has")

    renewed = list(head.outputs) if head else []
    stale_kinds: dict[int, tuple[int, ...]] = {labels.output: _LABELS} if labels else {}
    stale_kinds |= dict.fromkeys(renewed, (*_LABELS, CALIBRATION))
    kept = [
        [file for file in listed if file.kind not in stale_kinds.get(output, ())]
        for output, listed in enumerate(metadata.output_files)
    ]
    before = {file.name for file in itertools.chain(*metadata.output_files)}
    after = {file.name for file in itertools.chain(metadata.other_files, *kept)}
    dropped = sorted(before - after)
    files = {name: data for name, data in files.items() if name not in dropped}
    notes = [f"its {name!r} described other classes, and is dropped" for name in dropped]
    if renewed and content:
        notes.append("its metadata keep no statistics, threshold or calibration for the new classifier")
    if labels:
        choices = itertools.chain(["labels.txt"], (f"labels_{number}.txt" for number in itertools.count(1)))
        name = next(each for each in choices if each not in files and each not in after)
        files[name] = "".join(f"{label}\n" for label in labels.names).encode(errors="replace")
        kept[labels.output].insert(0, AssociatedFile(name, VALUE_LABELS if labels.is_binary else AXIS_LABELS))
        notes.append(f"the class names are in {name!r}, zipped behind the model and listed in its metadata")
    _set_metadata(editor, metadata.with_files({output: kept[output] for output in stale_kinds}, renewed))
    return files, notes


def _set_metadata(editor: Editor, content: bytes | None) -> None:
    entries = [entry for entry in editor.tree.metadata or [] if entry.name != NAME.encode()]
    if content:
        entries.append(table("Metadata", name=NAME.encode(), buffer=editor.add_buffer(content)))
    editor.tree.metadata = entries or None


def _unzipped(content: bytes) -> dict[str, bytes]:
    try:
        if not zipfile.is_zipfile(io.BytesIO(content)):
            return {}
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) <= limits.MAX_FILE_BYTES:
                return {name: archive.read(name) for name in archive.namelist()}
    except Exception:  # zipfile and its decompressors raise many kinds on damaged bytes.
        raise GradletError("the zip behind it is damaged") from None
    raise GradletError(f"the zip behind it holds over {limits.MAX_FILE_BYTES >> 20} MiB")
