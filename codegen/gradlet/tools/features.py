"""Cached features on the PC: an array with one opaque element for each sample."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradlet.artifact.folder import Folder
from gradlet.artifact.manifest import Port, identities
from gradlet.data import Dataset, make_dataset
from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.tools.library import Library, succeed

_FIELD = "gradlet features "
"""The one field's name ends in the features' identity, so that another model's are refused even from a file."""


def require_setting(folder: Folder, is_there: object, setting: str) -> None:
    if not is_there:
        raise GradletError(f"{folder.path} was compiled without that; compile it with {setting} in its recipe")


def are_features(x: Any) -> bool:
    names = x.dtype.names if isinstance(x, np.ndarray | np.void) else None
    return bool(names and names[0].startswith(_FIELD))


def _dtypes(folder: Folder) -> list[np.dtype[np.void]]:
    """Those that it takes. It gives the first."""
    require_setting(folder, "features" in folder.manifest, "cache_features = true")
    entry = folder.manifest["features"]
    return [np.dtype([(_FIELD + each, np.uint32, (entry["bytes"] // 4,))], align=True) for each in identities(entry)]


def dataset_of(
    folder: Folder, x: Any, y: Any, targets: Sequence[Port], class_names: Sequence[str] = (), may_add: bool = False
) -> Dataset:
    """From inputs, or from features, which are then its one input."""
    if isinstance(x, Dataset):
        return x
    if not are_features(x):
        return make_dataset(x, y, folder.inputs, targets, class_names, may_add)
    if x.dtype not in _dtypes(folder):
        raise GradletError(f"these features come from another model or selection than {folder.path}; extract again")
    features = np.require(np.reshape(x, -1), requirements=["C", "A"]).view(_dtypes(folder)[0])
    ports = [Port("features", (1,), "int8")]
    stand_in = make_dataset(np.zeros(len(features), np.int8), y, ports, targets, class_names, may_add)
    return Dataset((features,), stand_in.targets, stand_in.class_names)


def extract(library: Library, data: Dataset) -> Array:
    if are_features(data.inputs[0]):
        return data.inputs[0]
    features = np.zeros(len(data), _dtypes(library.folder)[0])
    for index in range(len(data)):
        rows = (array[index : index + 1] for array in (*data.inputs, features))
        succeed(library.call("extract", library.state, library.arena, *rows), index)
    return features


def class_number(label: object, classes: int) -> int:
    if isinstance(label, bool) or not isinstance(label, numbers.Integral) or not 0 <= int(label) < classes:
        raise GradletError(f"label must be a class number from 0 to {classes - 1}, not {label!r}")
    return int(label)
