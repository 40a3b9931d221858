"""Model files in, trained weights back out."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gradlet.errors import GradletError
from gradlet.formats.carry import Carry, with_carry
from gradlet.formats.changes import Body, Changes, Written
from gradlet.formats.refusals import tap_advice
from gradlet.ir import Model, ReadOptions, limits

_FLATBUFFER_SUFFIXES = {b"TFL3": ".tflite", b"CIR0": ".circle"}


def read_model(path: Path, options: ReadOptions | None = None, carry: Carry = None) -> Model:
    """Reads a TFLite, Circle or ONNX file. A dynamic batch dimension is read as 1."""
    content = read_content(path)
    try:
        if path.suffix.lower() in _FLATBUFFER_SUFFIXES.values() and not _is_flatbuffer(content):
            raise GradletError("it has no TFL3 or CIR0 identifier, so it is damaged or not a model; export it again")
        return with_carry(_read_or_advise(content, path.parent, options or ReadOptions()), carry)
    except GradletError as error:
        raise GradletError(f"{path}: {error}") from None


def read_labels(content: bytes, output: int, signature: str | None = None) -> list[str]:
    """The names that a model file has for the classes of an output, if any."""
    if _is_flatbuffer(content):
        from gradlet.formats.tflite import labels, signatures

        found = labels.read_labels(signatures.open_signature(content, signature)[0], output)
    else:
        from gradlet.formats.onnx import labels as properties
        from gradlet.formats.onnx import storage

        found = properties.read_labels(storage.parse(content))
    return [" ".join(label.split()) for label in found]


def signatures_of(content: bytes) -> dict[str, bytes]:
    """The fingerprint of each, that of the first subgraph first. Empty unless the file offers a choice."""
    if not _is_flatbuffer(content):
        return {}
    from gradlet.formats.tflite import file, signatures

    choices = signatures.signatures(parsed := file.parse(content))
    ordered = sorted(choices, key=choices.__getitem__) if len(choices) > 1 else []
    return {name: signatures.fingerprint(parsed, choices[name]) for name in ordered}


def write_model(source: Model, folder: Path, changes: Changes) -> tuple[Written, Model]:
    """The source's file with these changes, and the model that it then holds. `folder` has its companions."""
    if _is_flatbuffer(source.content):
        from gradlet.formats.tflite.writer import write_tflite

        written = write_tflite(source.content, source.options.signature, changes)
    else:
        from gradlet.formats.onnx.writer import write_onnx

        written = write_onnx(source.content, folder, changes)
    return written, _read(written.content, folder, source.options)


def write_body(source: Model, folder: Path, body: Body) -> tuple[Written, Model]:
    """As `write_model`, for the source's file cut down to these outputs."""
    if _is_flatbuffer(source.content):
        from gradlet.formats.tflite.body import write_tflite_body

        written = write_tflite_body(source.content, source.options.signature, body)
    else:
        from gradlet.formats.onnx.body import write_onnx_body

        written = write_onnx_body(source.content, folder, body)
    return written, _read(written.content, folder, source.options)


def _read_or_advise(content: bytes, folder: Path, options: ReadOptions) -> Model:
    try:
        return _read(content, folder, options)
    except GradletError as error:
        advice = ""
        if not options.skips_unsupported:
            with suppress(GradletError):
                advice = tap_advice(_read(content, folder, replace(options, skips_unsupported=True)))
        raise GradletError(f"{error}{advice}") from None


def _read(content: bytes, folder: Path, options: ReadOptions) -> Model:
    # Each format's library is slow to import, so only the one that is needed is loaded.
    if _is_flatbuffer(content):
        from gradlet.formats.tflite.reader import read_tflite

        return replace(read_tflite(content, options), content=content, suffix=_FLATBUFFER_SUFFIXES[content[4:8]])
    from gradlet.formats.onnx.reader import read_onnx

    return replace(read_onnx(content, folder, options), content=content, suffix=".onnx")


def _is_flatbuffer(content: bytes) -> bool:
    return content[4:8] in _FLATBUFFER_SUFFIXES


def read_content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limits.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise GradletError(f"cannot read {path}: {error.strerror}; give a .tflite, .circle or .onnx file") from None
    if len(content) > limits.MAX_FILE_BYTES:
        raise GradletError(f"{path} is larger than the limit of {limits.MAX_FILE_BYTES >> 20} MiB")
    if not content:
        raise GradletError(f"{path} is empty; export or download the model again")
    if content.startswith(b"version https://git-lfs"):
        raise GradletError(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`")
    return content
