"""The bytes of one sample's features, and of a replay memory. runtime_c/gradlet_replay.h is the C twin."""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradlet.artifact.records import section_bytes
from gradlet.ir import Array, Source, Tensor, rounded_up

REPLAY, MEANING = b"RPLY", b"INPT"
"""The sections of a saved replay memory."""
_RANGE_BYTES = 8
"""Ahead of a tensor's 8-bit codes: its least value and its step."""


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
    """Equal where features mean the same: it covers the constants, the frozen ops and the cut."""
    former_identity: bytes
    """What the first release called them. It left out the ops and their scales, and is accepted but never written."""

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    @property
    def is_padded(self) -> bool:
        return any(part.nbytes > part.tensor.nbytes for part in self.parts)


def is_rescalable(tensor: Tensor) -> bool:
    return bool(tensor.quant) and not tensor.is_per_channel and tensor.dtype in ("int8", "uint8", "int16")


def digest(earlier: bytes, facts: Sequence[object]) -> bytes:
    return hashlib.sha256(earlier + json.dumps(facts).encode()).digest()[:16]


@dataclass(frozen=True)
class Field:
    """A part of the features, as a replay memory holds it."""

    tensor: Tensor
    is_quantized: bool
    offset: int

    @property
    def nbytes(self) -> int:
        return _RANGE_BYTES + self.tensor.size if self.is_quantized else self.tensor.nbytes

    def packed(self, values: Array) -> bytes:
        flat = values.reshape(-1).astype(np.dtype(self.tensor.dtype).newbyteorder("<"))
        if not self.is_quantized:
            return flat.tobytes()
        least, share = flat.min(), np.float32(1) / np.float32(255)
        step = max(flat.max() * share - least * share, np.float32(1e-30))
        codes = np.floor((flat - least) / step + 0.5).clip(0, 255).astype(np.uint8)
        return struct.pack("<2f", least, step) + bytes(codes)

    def unpacked(self, sample: bytes) -> Array:
        tensor = self.tensor
        if not self.is_quantized:
            return np.frombuffer(sample, tensor.dtype, tensor.size, self.offset).reshape(tensor.shape)
        least, step = np.frombuffer(sample, "<f4", 2, self.offset)
        codes = np.frombuffer(sample, np.uint8, tensor.size, self.offset + _RANGE_BYTES)
        return np.asarray(least + step * codes.astype(np.float32)).reshape(tensor.shape)


@dataclass(frozen=True)
class ReplayLayout:
    features: FeatureLayout
    fields: tuple[Field, ...]
    classes: int
    capacity: int
    spare_classes: int = 0
    notes: tuple[int, ...] = ()
    """Only where it keeps raw inputs: digests of the classes' names and of the front end, or 0 for unknown."""

    @staticmethod
    def of(features: FeatureLayout, classes: int, capacity: int, bits: int) -> ReplayLayout:
        fields, offset = [], 0
        for tensor in (part.tensor for part in features.parts):
            is_quantized = bits == 8 and tensor.dtype == "float32" and _RANGE_BYTES + tensor.size < tensor.nbytes
            fields.append(Field(tensor, is_quantized, offset))
            offset += fields[-1].nbytes
        return ReplayLayout(features, tuple(fields), classes, capacity)

    @property
    def is_raw(self) -> bool:
        return bool(self.notes)

    @property
    def scaled_fields(self) -> list[Field]:
        """The raw inputs that a load converts from the saved scale and zero point."""
        return [field for field in self.fields if self.is_raw and is_rescalable(field.tensor)]

    @property
    def meaning(self) -> list[int]:
        """The words of the section that follows raw samples."""
        encodings = (struct.pack("<fi", *field.tensor.encoding or ()) for field in self.scaled_fields)
        return [*self.notes, *np.frombuffer(b"".join(encodings), "<u4").tolist()]

    @property
    def sample_bytes(self) -> int:
        return rounded_up(sum(field.nbytes for field in self.fields), 4)

    @property
    def words(self) -> int:
        """The counts and the samples, padded for the features that follow them in the struct."""
        return rounded_up(self._content_bytes, 8) // 4

    @property
    def nbytes(self) -> int:
        return 4 * self.words + self.features.nbytes

    @property
    def sections_bytes(self) -> int:
        return section_bytes(self._content_bytes) + self.is_raw * section_bytes(4 * len(self.meaning))

    @property
    def identities(self) -> list[bytes]:
        """Its own and the former, and then the same for each smaller number of spare classes.

        The capacity is left out, so that firmware can change it and keep its samples. So are raw inputs' spares.
        """
        counts = [0] if self.is_raw else range(self.classes, self.classes - self.spare_classes - 1, -1)
        bases, narrowed = (self.features.identity, self.features.former_identity), [f.is_quantized for f in self.fields]
        return [digest(base, [count, narrowed]) for count in counts for base in bases]

    @property
    def _content_bytes(self) -> int:
        return 8 * self.classes + self.capacity * self.sample_bytes

    def packed(self, parts: Sequence[Array]) -> bytes:
        return b"".join(map(Field.packed, self.fields, parts)).ljust(self.sample_bytes, b"\0")

    def unpacked(self, sample: bytes) -> list[Array]:
        return [field.unpacked(sample) for field in self.fields]
