"""An output folder on disk: writing one without losing anything, and opening one."""

import json
import os
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from gradlet.artifact.manifest import FOLDER_FORMAT, Manifest, ParameterEntry, Port
from gradlet.errors import GradletError

MANIFEST = "manifest.json"
REPORT = "report.html"
SOURCE = "source"
RECIPE = f"{SOURCE}/recipe.toml"


@dataclass(frozen=True)
class Folder:
    """Everything here comes from the folder's own files, so a folder from an earlier release works the same."""

    path: Path
    manifest: Manifest
    recipe: Mapping[str, Any]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    targets: tuple[Port, ...]
    parameters: Sequence[ParameterEntry] | None
    """None in a folder of the first release, which did not record what each parameter is."""

    @property
    def name(self) -> str:
        return self.manifest["name"]

    @property
    def model(self) -> Path:
        return self.path / self.manifest["model"]

    @property
    def sources(self) -> list[Path]:
        """The C files that gradlet wrote. The user may keep others beside them."""
        return [self.path / name for name in self.manifest["files"] if name.endswith(".c") and "/" not in name]

    @property
    def weight_count(self) -> int:
        return sum(parameter["size"] for parameter in self.manifest["parameters"])

    @property
    def trained_count(self) -> int:
        return sum(parameter["size"] for parameter in self.manifest["parameters"] if parameter["trained"])

    @property
    def takes_batches(self) -> bool:
        return bool(self.recipe["batch_norm"] == "batch")

    @property
    def train_function(self) -> str:
        return "train_batch" if self.takes_batches else "train"

    @property
    def exposes_gradients(self) -> bool:
        return bool(self.recipe["gradients"] == "exposed" and self.trained_count)


def open_folder(path: Path) -> Folder:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format"] > FOLDER_FORMAT:
            raise GradletError(f"{path} was written by a newer gradlet; upgrade, or compile the model again")
        msgspec.convert(manifest, Manifest)
        inputs, outputs, targets = (tuple(map(Port.of, manifest[key])) for key in ("inputs", "outputs", "targets"))
        parameters = msgspec.convert(manifest["parameters"], list[ParameterEntry]) if "dropout" in manifest else None
        recipe = tomllib.loads((path / RECIPE).read_text("utf-8-sig"))
        folder = Folder(path, manifest, recipe, inputs, outputs, targets, parameters)
        needed = [folder.model, *folder.sources, path / f"{folder.name}.h"]
        _ = folder.takes_batches, folder.exposes_gradients  # A recipe without these keys is damaged.
    except OSError as error:
        raise GradletError(
            f"cannot read {error.filename}: {error.strerror}; give a folder from `gradlet compile`"
        ) from None
    except (ValueError, LookupError, TypeError, msgspec.ValidationError):
        raise GradletError(f"{path / MANIFEST} or the recipe beside it is damaged; compile the model again") from None
    if missing := [file for file in needed if not file.is_file()]:
        raise GradletError(f"{missing[0]} is missing; compile the model again")
    return folder


def write_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """Replaces or removes only what gradlet wrote, and only once every new file is safely on disk."""
    try:
        earlier = _written_earlier(path)
        for name, content in files.items():
            file = path / name
            if file.is_dir() or (name not in earlier and file.exists() and file.read_bytes() != content):
                raise GradletError(f"{file} exists and gradlet did not write it; move it, or choose another folder")
            if blocker := next((parent for parent in file.parents if parent.exists() and not parent.is_dir()), None):
                raise GradletError(f"{blocker} is a file, where a folder is needed; move it, or choose another folder")
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".gradlet-", dir=path) as staging:
            staged = {name: Path(staging, str(number)) for number, name in enumerate(files)}
            for name, file in staged.items():
                file.write_bytes(files[name])
                (path / name).parent.mkdir(parents=True, exist_ok=True)
            for name, file in staged.items():
                file.replace(path / name)
        for name in earlier.difference(files):
            _remove(path, name)
    except OSError as error:
        raise GradletError(f"cannot write {error.filename or path}: {error.strerror}") from None


def write_file(path: Path, content: bytes) -> None:
    """A crash leaves the old file or the new one, whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise GradletError(f"cannot write {path}: {error.strerror}") from None


def _written_earlier(path: Path) -> set[str]:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        names = [PurePosixPath(name) for name in manifest["files"]] if "memory" in manifest else None
    except (OSError, ValueError, LookupError, TypeError):
        return set()
    inside = (name for name in names or () if not name.is_absolute() and ".." not in name.parts)
    return set() if names is None else {MANIFEST, *map(str, inside)}


def _remove(path: Path, name: str) -> None:
    if (path / name).is_file():
        (path / name).unlink()
    for parent in PurePosixPath(name).parents[:-1]:
        if (path / parent).is_dir() and not any((path / parent).iterdir()):
            (path / parent).rmdir()
