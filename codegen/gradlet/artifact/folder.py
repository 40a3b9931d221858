"""An output folder on disk: writing one without losing anything, and opening one."""

import json
import shutil
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from gradlet.artifact.files import locked
from gradlet.artifact.manifest import FOLDER_FORMAT, Manifest, ParameterEntry, Port
from gradlet.errors import GradletError

MANIFEST = "manifest.json"
REPORT = "report.html"
SOURCE = "source"
RECIPE = f"{SOURCE}/recipe.toml"
_STAGING = ".gradlet-staging"
_JOURNAL = ".gradlet-unfinished"
"""Lists gradlet's files while the folder has no manifest, so that a compile which is cut short can be repeated."""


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
    stamp: tuple[int, int] | None

    @property
    def name(self) -> str:
        return self.manifest["name"]

    @property
    def model(self) -> Path:
        return self.path / self.manifest["model"]

    @property
    def factory(self) -> Path | None:
        return self.path / SOURCE / self.recipe["factory"] if "factory" in self.recipe else None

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
    def is_one_pass(self) -> bool:
        return self.recipe.get("method") == "one_pass"

    @property
    def epochs(self) -> int:
        return int(self.recipe.get("epochs", 10))

    @property
    def observes(self) -> bool:
        return "calibrate" in self.recipe or "novelty" in self.recipe

    @property
    def train_function(self) -> str:
        return "train_batch" if self.takes_batches else "train"

    @property
    def exposes_gradients(self) -> bool:
        return bool(self.recipe["gradients"] == "exposed" and self.trained_count)

    def require_unchanged(self) -> None:
        """Another compile's C would overrun the buffers that this manifest gives the sizes of."""
        if _stamp(self.path) != self.stamp:
            raise GradletError(f"{self.path} was compiled again while it was being read; try again")


def open_folder(path: Path) -> Folder:
    """Waits for a compile that is writing it."""
    try:
        return _read_folder(path)
    except GradletError:
        with locked(path / MANIFEST, wait=True) if (path / _JOURNAL).is_file() else nullcontext():
            return _read_folder(path)


def _read_folder(path: Path) -> Folder:
    stamp = _stamp(path)
    if stamp is None and (path / _JOURNAL).is_file():
        raise GradletError(f"{path} is half written, since a compile was cut short; compile the model again")
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format"] > FOLDER_FORMAT:
            raise GradletError(f"{path} was written by a newer gradlet; upgrade, or compile the model again")
        msgspec.convert(manifest, Manifest)
        inputs, outputs, targets = (tuple(map(Port.of, manifest[key])) for key in ("inputs", "outputs", "targets"))
        parameters = msgspec.convert(manifest["parameters"], list[ParameterEntry]) if "dropout" in manifest else None
        recipe = tomllib.loads((path / RECIPE).read_text("utf-8-sig"))
        folder = Folder(path, manifest, recipe, inputs, outputs, targets, parameters, stamp)
        needed = [folder.model, *folder.sources, path / f"{folder.name}.h", *filter(None, [folder.factory])]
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


def _stamp(path: Path) -> tuple[int, int] | None:
    """Tells one compile's manifest from the next."""
    try:
        status = (path / MANIFEST).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def write_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """Replaces or removes only what gradlet wrote, and only once every new file is on disk."""
    try:
        parents = (parent for name in files for parent in (path / name).parents)
        if blocker := next((parent for parent in parents if parent.exists() and not parent.is_dir()), None):
            raise GradletError(f"{blocker} is a file, where a folder is needed; move it, or choose another folder")
        path.mkdir(parents=True, exist_ok=True)
        with locked(path / MANIFEST, wait=True):
            earlier = _written_earlier(path)
            for name, content in files.items():
                file = path / name
                if file.is_dir() or (name not in earlier and file.exists() and file.read_bytes() != content):
                    raise GradletError(f"{file} exists and gradlet did not write it; move it, or choose another folder")
            try:
                _replace_files(path, files, earlier)
            finally:
                shutil.rmtree(path / _STAGING, ignore_errors=True)
    except OSError as error:
        raise GradletError(f"cannot write {error.filename or path}: {error.strerror}") from None


def _replace_files(path: Path, files: Mapping[str, bytes], earlier: set[str]) -> None:
    """The manifest and the C go first and come back last, so that no tool or build takes a mixture for whole."""
    staging = path / _STAGING
    staging.mkdir(exist_ok=True)
    staged = {name: staging / str(number) for number, name in enumerate(files)}
    for name, file in staged.items():
        file.write_bytes(files[name])
        (path / name).parent.mkdir(parents=True, exist_ok=True)
    (staging / _JOURNAL).write_text(json.dumps(sorted(earlier.union(files))))
    (staging / _JOURNAL).replace(path / _JOURNAL)

    code = [name for name in earlier.union(files) if name.endswith(".c") and "/" not in name]
    for name in (MANIFEST, *code):
        _remove(path, name)
    for name in files.keys() - {MANIFEST, *code}:
        staged[name].replace(path / name)
    for name in earlier.difference(files):
        _remove(path, name)
    for name in (*(files.keys() & code), MANIFEST):
        staged[name].replace(path / name)
    (path / _JOURNAL).unlink()


def _written_earlier(path: Path) -> set[str]:
    try:
        if (path / _JOURNAL).is_file():
            listed = json.loads((path / _JOURNAL).read_bytes())
        else:
            manifest = json.loads((path / MANIFEST).read_bytes())
            listed = [MANIFEST, *manifest["files"]] if "memory" in manifest else []
        names = [PurePosixPath(name) for name in listed]
    except (OSError, ValueError, LookupError, TypeError):
        return set()
    return {str(name) for name in names if not name.is_absolute() and ".." not in name.parts}


def _remove(path: Path, name: str) -> None:
    if (path / name).is_file():
        (path / name).unlink()
    for parent in PurePosixPath(name).parents[:-1]:
        if (path / parent).is_dir() and not any((path / parent).iterdir()):
            (path / parent).rmdir()
