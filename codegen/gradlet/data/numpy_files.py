"""Find a model's arrays in .npz and .npy files."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gradlet.data.dataset import Ports, reconstructs
from gradlet.data.wording import listing
from gradlet.errors import GradletError
from gradlet.ir import Array

Found = tuple[list[Array], list[Array] | None]

_INPUT_WORDS = ("x", "data", "features", "inputs", "images")
_TARGET_WORDS = ("y", "labels", "label", "targets", "target")
_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z])")
_JOINED = re.compile(r"(?i)^([xy])(train|test|val|valid)$|^(train|test|val|valid)([xy])$")


def read_npz(path: Path, inputs: Ports, targets: Ports) -> Found:
    with path.open("rb") as file, _decoding("an .npz file"), zipfile.ZipFile(file) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}

        def load(key: str) -> Array:
            with _decoding(f"the array '{key}'"), archive.open(members[key]) as member:
                return np.lib.format.read_array(member, allow_pickle=False)

        x_keys, y_keys = _keys(list(members), inputs, targets)
        return [load(key) for key in x_keys], [load(key) for key in y_keys] or None


def read_npz_array(path: Path, key: str) -> Array:
    with _decoding(f"the array '{key}'"), np.load(path) as arrays:
        if key not in arrays:
            raise GradletError(f"it has no array named {key!r} to group by; it holds {listing(arrays)}")
        return np.asarray(arrays[key])


def _keys(keys: list[str], inputs: Ports, targets: Ports) -> tuple[list[str], list[str]]:
    def find(ports: Ports, short: str, free: list[str]) -> list[str]:
        if all(port.name in free for port in ports):
            return [port.name for port in ports]
        return [key for key in (short, short.upper()) if key in free and len(ports) == 1][:1]

    def missing(ports: Ports, short: str) -> GradletError:
        if len(ports) == 1:
            wanted = " or ".join(listing([name]) for name in dict.fromkeys([short, ports[0].name]))
        else:
            wanted = f"each of {listing(dict.fromkeys(port.name for port in ports))}"
        return GradletError(f"it needs an array named {wanted}, but holds {listing(keys)}; name them in numpy.savez")

    x_keys = find(inputs, "x", keys)
    if not x_keys:
        raise missing(inputs, "x")
    y_keys = find(targets, "y", [key for key in keys if key not in x_keys])
    if targets and not y_keys and not reconstructs(inputs, targets):
        raise missing(targets, "y")
    return x_keys, y_keys


def read_npy_pair(path: Path, inputs: Ports, targets: Ports) -> Found:
    """`path` is one file of a pair, or the inputs' and targets' files joined by commas."""
    paths = [path] if path.exists() else [Path(part.strip()) for part in re.split(r"(?i)(?<=\.npy),", str(path))]
    paths[0].stat()
    if len(paths) == 1 and targets:
        paths = _with_partner(paths[0])
    elif len(paths) == 2 and len(inputs) == 1 and not targets:
        paths = paths[:1]
    if len(paths) != len(inputs) + len(targets) and not (len(paths) == 1 and reconstructs(inputs, targets)):
        raise GradletError(
            f"the model needs an array for each of {listing(port.name for port in [*inputs, *targets])}; "
            "name the files in that order, as in X.npy,Y.npy"
        )
    arrays = [_read_npy(part) for part in paths]
    return arrays[: len(inputs)], arrays[len(inputs) :] or None


def _read_npy(path: Path) -> Array:
    with path.open("rb") as file, _decoding(path.name):
        return np.lib.format.read_array(file, allow_pickle=False)


def _with_partner(path: Path) -> list[Path]:
    words = _words(path)
    pairs = []
    for other in sorted(path.parent.iterdir()):
        other_words = _words(other)
        if other.suffix.lower() != ".npy" or len(other_words) != len(words):
            continue
        changes = [change for change in zip(words, other_words, strict=True) if change[0] != change[1]]
        if len(changes) == 1:
            ours, theirs = changes[0]
            if ours in _INPUT_WORDS and theirs in _TARGET_WORDS:
                pairs.append([path, other])
            elif ours in _TARGET_WORDS and theirs in _INPUT_WORDS:
                pairs.append([other, path])
    if len(pairs) > 1:
        others = listing(part.name for pair in pairs for part in pair if part != path)
        raise GradletError(f"its partner could be any of {others}; name both files, as in X.npy,Y.npy")
    return pairs[0] if pairs else [path]


def _words(path: Path) -> list[str]:
    joined = _JOINED.match(path.stem)
    parts = joined.groups() if joined else _WORD.split(path.stem)
    return [part.lower() for part in parts if part]


@contextmanager
def _decoding(what: str) -> Iterator[None]:
    try:
        yield
    except (GradletError, MemoryError):
        raise
    # Damaged bytes surface from zipfile, zlib and NumPy's header parser as many unrelated types.
    except Exception as error:
        if "allow_pickle" in str(error):
            raise GradletError(
                f"{what} holds pickled Python objects, which are never loaded; save it with .astype(float) or "
                ".astype(str)"
            ) from error
        raise GradletError(f"cannot be read as {what} ({error}); save it again with NumPy") from error
