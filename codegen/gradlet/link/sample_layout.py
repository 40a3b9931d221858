"""The bytes of one sample's features, and of a replay memory. runtime_c/gradlet_replay.h is the C twin."""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradlet.artifact.records import section_bytes
from gradlet.errors import GradletError
from gradlet.ir import Array, Source, Tensor
from gradlet.train.design import Design
from gradlet.train.features import cut_at_features

_RANGE_BYTES = 8
"""Ahead of a tensor's 8-bit codes: its least value and its step."""
_MOST_BYTES = 1 << 30


def _rounded_up(nbytes: int, unit: int) -> int:
    return -(-nbytes // unit) * unit


@dataclass(frozen=True)
class Part:
    tensor: Tensor
    source: Source | None
    """The op that makes it; None for an input."""
    nbytes: int

    @property
    def padded_size(self) -> int:
        return self.nbytes // np.dtype(self.tensor.dtype).itemsize


@dataclass(frozen=True)
class FeatureLayout:
    parts: tuple[Part, ...]
    identity: bytes
    """Equal where features mean the same: it covers the source file and the cut, and not how the rest learns."""

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    @property
    def is_padded(self) -> bool:
        return any(part.nbytes > part.tensor.nbytes for part in self.parts)


def feature_layout(design: Design) -> FeatureLayout:
    """Every part is padded to the widest type, so that the struct is the same under every ABI."""
    model, tensors = design.job.model, design.programs["extract"].arguments.outputs
    prefix = cut_at_features(design.network, len(model.graph.inputs)).prefix
    producers, unit = prefix.producers(), max(4, *(np.dtype(tensor.dtype).itemsize for tensor in tensors))
    parts, places = [], []
    for tensor, made in zip(tensors, prefix.outputs, strict=True):
        source = producers[made].source if made in producers else None
        parts.append(Part(tensor, source, _rounded_up(tensor.nbytes, unit)))
        place = -1 - prefix.inputs.index(made) if made in prefix.inputs else source and source.index
        places.append([place, tensor.dtype, *map(int, tensor.shape)])
    return FeatureLayout(tuple(parts), _digest(model.fingerprint, places))


def _digest(earlier: bytes, facts: Sequence[object]) -> bytes:
    return hashlib.sha256(earlier + json.dumps(facts).encode()).digest()[:16]


@dataclass(frozen=True)
class Field:
    """A part of the features, as a replay memory holds it."""

    tensor: Tensor
    is_squeezed: bool
    offset: int

    @property
    def nbytes(self) -> int:
        return _RANGE_BYTES + self.tensor.size if self.is_squeezed else self.tensor.nbytes

    def packed(self, values: Array) -> bytes:
        flat = values.reshape(-1).astype(np.dtype(self.tensor.dtype).newbyteorder("<"))
        if not self.is_squeezed:
            return flat.tobytes()
        least, share = flat.min(), np.float32(1) / np.float32(255)
        step = max(flat.max() * share - least * share, np.float32(1e-30))
        codes = np.floor((flat - least) / step + 0.5).clip(0, 255).astype(np.uint8)
        return struct.pack("<2f", least, step) + bytes(codes)


@dataclass(frozen=True)
class ReplayLayout:
    features: FeatureLayout
    fields: tuple[Field, ...]
    classes: int
    capacity: int

    @property
    def sample_bytes(self) -> int:
        return _rounded_up(sum(field.nbytes for field in self.fields), 4)

    @property
    def words(self) -> int:
        """The counts and the samples, padded for the features that follow them in the struct."""
        return _rounded_up(self._content_bytes, 8) // 4

    @property
    def nbytes(self) -> int:
        return 4 * self.words + self.features.nbytes

    @property
    def sections_bytes(self) -> int:
        return section_bytes(self._content_bytes)

    @property
    def identity(self) -> bytes:
        """The capacity is left out, so that firmware can change it and keep its samples."""
        return _digest(self.features.identity, [self.classes, [field.is_squeezed for field in self.fields]])

    @property
    def _content_bytes(self) -> int:
        return 8 * self.classes + self.capacity * self.sample_bytes

    def packed(self, parts: Sequence[Array]) -> bytes:
        return b"".join(map(Field.packed, self.fields, parts)).ljust(self.sample_bytes, b"\0")


def replay_layout(design: Design) -> ReplayLayout:
    replay, features = design.recipe.replay, feature_layout(design)
    assert replay
    fields, offset = [], 0
    for tensor in (part.tensor for part in features.parts):
        is_squeezed = replay.bits == 8 and tensor.dtype == "float32" and _RANGE_BYTES + tensor.size < tensor.nbytes
        fields.append(Field(tensor, is_squeezed, offset))
        offset += fields[-1].nbytes
    layout = ReplayLayout(features, tuple(fields), replay_classes(design), replay.capacity)
    if layout.nbytes > _MOST_BYTES:
        raise GradletError(f"replay.capacity: the memory would take {layout.nbytes:,} B; lower it, or train less")
    return layout


def replay_classes(design: Design) -> int:
    targets = [(term.spec.kind, term.target) for term in design.job.terms if term.target]
    match targets:
        case [("cross_entropy" | "binary_cross_entropy", target)] if target.size == 1:
            return target.classes or 2
    raise GradletError(
        "replay needs one class label for each sample: a single cross_entropy, or binary_cross_entropy on one score; "
        "for other losses, use cache_features and keep the samples yourself"
    )
