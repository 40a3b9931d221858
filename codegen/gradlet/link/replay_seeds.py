"""Samples from the PC that a replay memory has from the start, in flash."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gradlet.artifact.archives import npz_bytes
from gradlet.artifact.samples import ReplayLayout
from gradlet.data import Dataset, read_dataset
from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.link.manifest import ports_of
from gradlet.link.replay_layout import names_in_file
from gradlet.ops import mix
from gradlet.reference.runner import Reference
from gradlet.train.programs import Design


@dataclass(frozen=True, eq=False)
class ReplaySeeds:
    starts: Array
    """Where each class starts among them, and then their count."""
    packed: Array
    file: bytes
    """The chosen samples as an .npz, from which the same seeds come again."""

    @property
    def count(self) -> int:
        return int(self.starts[-1])


def make_seeds(design: Design, layout: ReplayLayout) -> ReplaySeeds | None:
    """NumPy runs the frozen layers, so that compiling still needs no C compiler."""
    replay = design.recipe.replay
    if not replay or not replay.seeds:
        return None
    inputs, _ = ports_of(design.job.model)
    (term,) = (term for term in design.job.terms if term.target)
    target, live = term.target, layout.classes - (design.recipe.spare_classes or 0)
    assert target
    known = names_in_file(design.job)
    try:
        data = read_dataset(Path(replay.seeds), inputs, [target], known)
    except GradletError as error:
        raise GradletError(f"replay.seeds: {error}") from None
    if data.class_names and not known and len(data.class_names) < live:
        raise GradletError(
            f"replay.seeds: {replay.seeds} names {len(data.class_names)} of the {live} classes, so their numbers are "
            "unknown; give samples of every class, or class numbers"
        )
    labels = data.targets[0].reshape(-1)
    if not np.isin(labels, range(layout.classes)).all():
        raise GradletError(f"replay.seeds: {replay.seeds} has targets other than 0 and 1; give class labels")
    chosen = [_drawn(np.flatnonzero(labels == c), replay.seeds_per_class, design) for c in range(layout.classes)]
    rows, reference = np.concatenate(chosen), Reference(design)
    packed = b"".join(layout.packed(_parts(reference, data, row, layout.is_raw)) for row in rows)
    arrays = zip((*inputs, target), (*data.inputs, *data.targets), strict=True)
    named = {port.name: array[rows] for port, array in arrays}
    file = npz_bytes(dict(zip("xy", named.values(), strict=True)) if len(inputs) == 1 else named)
    return ReplaySeeds(np.cumsum([0, *map(len, chosen)]).astype(np.uint32), np.frombuffer(packed, np.uint8), file)


def _drawn(rows: Array, count: int, design: Design) -> Array:
    """By our own hash, so that no NumPy release changes the choice. They stay in the file's order."""
    return np.sort(rows[np.argsort(mix(design.recipe.seed, rows), kind="stable")[:count]])


def _parts(reference: Reference, data: Dataset, row: int, is_raw: bool) -> list[Array]:
    inputs = [array[row] for array in data.inputs]
    try:
        parts = reference.run("extract", inputs)
    except IndexError:
        raise GradletError(f"replay.seeds: sample {row} holds an index outside its table; correct or drop it") from None
    if not all((np.abs(part.astype(np.float64)) < 1e38).all() for part in parts):
        raise GradletError(f"replay.seeds: sample {row} gives features that are not finite; scale it, or drop it")
    return inputs if is_raw else parts
