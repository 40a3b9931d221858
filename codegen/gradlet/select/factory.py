"""`factory`: the statistics of labelled samples from before shipping. NumPy takes them, so no C compiler is needed."""

import hashlib
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gradlet.artifact.archives import npz_bytes
from gradlet.artifact.manifest import Port
from gradlet.data import Dataset, read_dataset
from gradlet.data.labels import default_names
from gradlet.errors import GradletError
from gradlet.formats import read_labels
from gradlet.ir import Array, Builder, Model
from gradlet.ops import Discriminant, Groups, Summary
from gradlet.passes.sampling import values_of
from gradlet.recipe import Recipe
from gradlet.select.channels import channel_axis_of
from gradlet.select.taps import Taps

_SIGNATURE, _NAMES = "gradlet_statistics", "class_names"


@dataclass(frozen=True, eq=False)
class Factory:
    packed: Array
    fit: Discriminant
    moments: dict[int, Array]
    """For each real input, the means and the variances of its channels."""
    file: bytes
    """All of this as an .npz, which can stand in for the samples."""


def read_factory(model: Model, recipe: Recipe, taps: Taps, groups: Groups) -> Factory:
    assert recipe.factory
    path, facts = Path(recipe.factory), model.fingerprint + b"".join(model.op_digests) + taps.identity
    signature = f"{hashlib.sha256(facts).hexdigest()}/{groups.count}/{groups.size}"
    try:
        arrays = _stored(path) or _measured(model, recipe, taps, groups) | {_SIGNATURE: np.array(signature)}
        if str(arrays[_SIGNATURE]) != signature:
            raise GradletError(f"{path} holds statistics for another model, tap or class count; give the samples")
    except GradletError as error:
        raise GradletError(f"factory: {error}") from None
    fit = Discriminant.of(Summary.unpacked(groups, arrays["classes"]))
    if not fit or len(fit.present) < 2:
        raise GradletError(f"factory: {path} needs samples of two or more classes, whose features differ")
    moments = {int(key[6:]): array for key, array in arrays.items() if key.startswith("input_")}
    return Factory(arrays["classes"], fit, moments, npz_bytes(arrays))


def factory_names(path: Path) -> tuple[str, ...]:
    """Of the classes, from a file that a compile wrote."""
    return tuple((_stored(path) or {}).get(_NAMES, np.array([])).tolist())


def _stored(path: Path) -> dict[str, Array] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            if f"{_SIGNATURE}.npy" not in archive.namelist():
                return None
        with np.load(path) as arrays:
            return dict(arrays)
    except (OSError, ValueError, zipfile.BadZipFile):
        return None  # The reader of samples has the message.


def _measured(model: Model, recipe: Recipe, taps: Taps, groups: Groups) -> dict[str, Array]:
    graph = model.graph
    inputs = [Port(x.name, x.shape, x.dtype, *(x.encoding or ())) for x in graph.inputs]
    known = default_names(
        () if recipe.classes else read_labels(model.content, 0, model.options.signature), groups.count
    )
    data = read_dataset(Path(str(recipe.factory)), inputs, [Port("label", (1,), "int32", classes=groups.count)], known)
    if data.class_names and not (known or recipe.classes) and len(data.class_names) < groups.count:
        raise GradletError(
            f"{recipe.factory} names {len(data.class_names)} of the {groups.count} classes, so their numbers are "
            "unknown; give samples of every class, or class numbers"
        )
    summary = Summary.of(groups, _features(model, taps, data), data.targets[0].reshape(-1))
    arrays = {"classes": summary.packed().astype(np.float32), _NAMES: np.array(data.class_names or (), str)}
    for position, (x, samples) in enumerate(zip(graph.inputs, data.inputs, strict=True)):
        if x.is_real:
            real = np.moveaxis(x.decode(samples).astype(float), 1 + channel_axis_of(graph, x), -1)
            rows = real.reshape(-1, real.shape[-1] if x.rank else 1)
            arrays[f"input_{position}"] = np.array([rows.mean(0), rows.var(0)], np.float32)
    return arrays


def _features(model: Model, taps: Taps, data: Dataset) -> Array:
    builder = Builder()
    builder.nodes += model.graph.nodes
    output = taps.add_features(builder)
    graph = replace(model.graph, nodes=tuple(builder.nodes))
    rows = [sample[0] for sample in values_of(graph, [output], data.inputs)]
    for number, row in enumerate(rows):
        if not (np.abs(row) < 2.0**40).all():
            raise GradletError(f"sample {number} gives features that are not finite, or huge; scale it, or drop it")
    return np.concatenate(rows)
