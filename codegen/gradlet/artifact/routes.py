"""What a firmware takes from an earlier one's checkpoint. runtime_c/gradlet_compatible.h is the C twin."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag

import numpy as np

from gradlet.artifact.checkpoint import CheckpointLayout, Description, Key
from gradlet.ir import Array, Shape

_STAGES = {"mean": 0, "variance": 0, "weight": 1, "bias": 2}


class Kind(IntEnum):
    COPY = 0
    ROWS = 1
    """Of a fresh head, which may have had fewer classes."""
    WEIGHT = 2
    """This and the next two fold the file's own classifier into one with spare classes."""
    BIAS = 3
    GAIN = 4


class Mark(IntFlag):
    NONE = 0
    NEEDED = 1
    """Nothing else means the same without it."""
    UNTIED = 2
    """It was tied, and no longer is."""
    DOUBTFUL = 4
    """Its ordinal depends on what is tied."""


@dataclass(frozen=True, eq=False)
class Fold:
    """How a tensor of the file, less its zero point, enters each class's row of a classifier with spare classes."""

    factors: Array
    offsets: Array
    """What a bias replaces, or the part of the bias that a gain leaves alone."""
    zero_point: int
    positions: Array | None = None
    """Of a weight: where each element goes."""


@dataclass(frozen=True, eq=False)
class Route:
    """From a tensor, or any slice of it, to one of the state's."""

    key: Key
    """Its cut is the part that the state holds."""
    shape: Shape
    """Of the whole tensor."""
    tensor: int
    kind: Kind = Kind.COPY
    marks: Mark = Mark.NONE
    share: int = 1
    uses: int = 1
    """It serves `share` of the tensor's `uses`."""
    fold: Fold | None = None

    @property
    def flags(self) -> int:
        """Its key's role, and whether that is fresh or tied."""
        return replace(self.key, dtype="float32").flags

    def fits(self, key: Key) -> bool:
        size = math.prod(self.shape)
        if place_of(key) != place_of(self.key):
            return False
        if self.kind is Kind.ROWS:
            return not key.cut and key.size <= size and key.size % math.prod(self.shape[1:]) == 0
        if not key.cut:
            return key.size == size
        axis, start, stop = key.cut
        return (
            axis < len(self.shape) and stop <= self.shape[axis] and key.size * self.shape[axis] == size * (stop - start)
        )

    def indices(self, key: Key) -> Array:
        """For each of the key's elements, its index in the part that the state holds, or -1."""
        whole = np.full(self.shape, -1)
        held = whole[_part(self.key)]
        held[...] = np.arange(held.size).reshape(held.shape)
        return np.asarray(whole[_part(key)].reshape(-1)[: key.size])


@dataclass(frozen=True)
class Legacy:
    """What becomes of one checkpoint."""

    taken: tuple[int, ...] = ()
    """For each of its tensors, how many elements live on."""
    loss: Key | None = None
    """The first tensor that the firmware no longer holds whole. Those behind it are left out."""
    refusal: str | None = None


@dataclass(frozen=True, eq=False)
class Heir:
    """A firmware, as it looks at earlier checkpoints."""

    layout: CheckpointLayout
    routes: tuple[Route, ...]
    classes: int
    """Of a fresh head, without the spare ones."""
    fresh_rows: int
    """The same, or 0 unless the head starts from nothing."""
    statistics: tuple[tuple[int, int], ...] = ()
    """Of a one-pass head: the words of each, and how many of them each class has."""

    def optimizer_identity(self, classes: int) -> bytes:
        """Of the same one-pass head with that many classes."""
        pairs = zip(self.layout.statistics, self.statistics, strict=True)
        sizes = tuple((name, words - (self.classes - classes) * each) for (name, words), (_, each) in pairs)
        return replace(self.layout, statistics=sizes).optimizer_identity

    def routes_for(self, key: Key) -> list[Route]:
        return [route for route in self.routes if route.fits(key)]

    def legacy(self, identity: bytes, old: Description, optimizer: bytes) -> Legacy:
        """Of another firmware's record, by its identity, its description and its optimizer's identity."""
        keys, packed = old.keys, b"".join(key.packed() for key in old.keys)
        if old.fingerprint != self.layout.fingerprint:
            return Legacy(refusal="it was learned on another model file, whose constants differ")
        if old.count > len(keys):
            return Legacy(refusal=f"its record names only {len(keys)} of its {old.count} tensors")
        if hashlib.sha256(old.fingerprint + packed + self.layout.taps).digest()[:16] != identity:
            return Legacy(refusal="its head reads another tap, or pools other axes")
        served = {key: self._served(key) for key in keys}
        acting = [key for key in keys if not is_aside(key)]
        loss = min((key for key in acting if not self._is_held(key, served[key])), key=_rank, default=None)
        taken = {key: int(np.count_nonzero(served[key])) * (not loss or _rank(key) <= _rank(loss)) for key in keys}
        refusal = self._refusal(keys, optimizer, loss)
        if not refusal and not any(taken[key] for key in acting):
            refusal = _no_longer(loss) if loss else "it holds no weights"
        return Legacy(refusal=refusal) if refusal else Legacy(tuple(taken.values()), loss)

    def _served(self, key: Key) -> Array:
        shares = ((route.indices(key) >= 0) * route.share for route in self.routes_for(key))
        return np.asarray(sum(shares, np.zeros(key.size, int)))

    def _is_held(self, key: Key, served: Array) -> bool:
        return bool(served.all() and served.min() >= self.routes_for(key)[0].uses)

    def _refusal(self, keys: Sequence[Key], optimizer: bytes, loss: Key | None) -> str | None:
        used = [(key, route) for key in keys for route in self.routes_for(key)]
        head = [(key, route) for key, route in used if route.kind is Kind.ROWS]
        counts = {key.size // math.prod(route.shape[1:]) for key, route in head}
        rows, marks = max(counts, default=0), {mark for _, route in used for mark in route.marks}
        if self.statistics:
            if rows >= self.classes or optimizer[:4] != self.optimizer_identity(rows)[:4]:
                return "a one-pass head needs the statistics of the same head with fewer classes"
        elif not (rows > self.classes if any(key.ordinal for key, _ in head) else rows == self.fresh_rows):
            return "its head has other classes, or more spare ones"
        if len(counts) > 1:
            return "its head has other classes, or more spare ones"
        if sum(Mark.NEEDED in route.marks for _, route in used) < self.needed:
            return "it was learned without the same standardising"
        # The file has nothing in a fresh tensor's place, and a tied one also acts behind its rank.
        if loss and any(key.is_tied or (key.is_fresh and not is_aside(key)) for key in keys):
            return _no_longer(loss)
        if Mark.DOUBTFUL in marks and (loss or Mark.UNTIED in marks):
            return "its tensors cannot be told apart where one op has both shared and other ones"
        return None

    @property
    def needed(self) -> int:
        return sum(Mark.NEEDED in route.marks for route in self.routes)


def place_of(key: Key) -> tuple[int, int, str, str, bool, bool]:
    """What a route is looked up by."""
    return key.op, key.ordinal, key.role, key.dtype, key.is_fresh, key.is_tied


def is_aside(key: Key) -> bool:
    """A threshold, or a count of samples: no prediction reads it."""
    return key.is_fresh and key.role == "variance"


def spell(key: Key) -> str:
    cut = " [{1}:{2}] of axis {0}".format(*key.cut) if key.cut else ""
    return f"op {key.op}'s {'fresh ' * key.is_fresh}{'tied ' * key.is_tied}{key.role}{cut}"


def _no_longer(loss: Key) -> str:
    return f"all of it rests on {spell(loss)}, which this firmware does not train in the same form"


def _part(key: Key) -> tuple[slice, ...]:
    return (*[slice(None)] * key.cut[0], slice(*key.cut[1:])) if key.cut else (slice(None),)


def _rank(key: Key) -> float:
    """The order in which tensors act. What the recipe added ranks last."""
    return math.inf if key.is_fresh else 3 * key.op + _STAGES.get(key.role, 0)
