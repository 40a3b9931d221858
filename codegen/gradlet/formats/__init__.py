"""Model files in, trained weights back out."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from gradlet.errors import GradletError
from gradlet.ir import Model, Shape, limits

_FLATBUFFER_IDENTIFIERS = (b"TFL3", b"CIR0")


def read_model(path: Path, input_shapes: Mapping[str, Shape] | None = None) -> Model:
    """Reads a TFLite, Circle or ONNX file. A dynamic batch dimension is read as 1."""
    content = read_content(path)
    try:
        # Each reader's library is slow to import, so only the one that is needed is loaded.
        if is_flatbuffer(content):
            from gradlet.formats.tflite.reader import read_tflite

            return read_tflite(content, input_shapes or {})
        if path.suffix.lower() in (".tflite", ".circle"):
            raise GradletError("it has no TFL3 or CIR0 identifier, so it is damaged or not a model; export it again")
        from gradlet.formats.onnx.reader import read_onnx

        return read_onnx(content, path.parent, input_shapes or {})
    except GradletError as error:
        raise GradletError(f"{path}: {error}") from None


def is_flatbuffer(content: bytes) -> bool:
    return content[4:8] in _FLATBUFFER_IDENTIFIERS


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
