"""What a model's checkpoints hold, and what tells them from another model's. docs/checkpoint-format.md is the spec.

Every byte that this file derives is part of format 1, and so can never change. Its tables may grow at their ends.
"""

from __future__ import annotations

import hashlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet.artifact.manifest import ParameterEntry
from gradlet.artifact.records import section_bytes

MODEL, WEIGHTS, OPTIMIZER = b"MODL", b"WGHT", b"OPTM"
_ROLES = ("weight", "bias", "mean", "variance")
_TYPES = ("float32", "int8", "uint8", "int32", "int16", "uint16")
_OPTIMIZERS = (None, "sgd", "adam", "adamw", "lamb")
_HAS_ORDINAL, _IS_SLICE, _IS_FRESH, _IS_TIED = 0x10, 0x20, 0x40, 0x80
_WIDE = 0xFF
"""Starts a key whose role or type outgrows its two bits. As flags it would be a running variance of integers."""
_KEY_BUDGET = 704
"""Keeps a record within 1 KiB of the state's size, however many tensors there are."""


@dataclass(frozen=True)
class Key:
    """A tensor, in the source file's terms."""

    op: int
    role: str
    ordinal: int
    cut: tuple[int, int, int] | None
    """A slice's axis, start and stop."""
    dtype: str
    size: int
    is_fresh: bool
    is_tied: bool

    @staticmethod
    def of(entry: ParameterEntry) -> Key:
        part = entry["slice"]
        cut = (part["axis"], part["indices"][0], part["indices"][1]) if part else None
        place = entry["op"], entry["role"], entry["ordinal"], cut
        return Key(*place, entry["dtype"], entry["size"], entry["fresh"], entry["tied"])

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def flags(self) -> int:
        """Without those that say which numbers follow."""
        return replace(self, ordinal=0, cut=None).packed()[0]

    def packed(self) -> bytes:
        role, dtype = _ROLES.index(self.role), _TYPES.index(self.dtype)
        marks = {_HAS_ORDINAL: self.ordinal, _IS_SLICE: self.cut, _IS_FRESH: self.is_fresh, _IS_TIED: self.is_tied}
        flags = sum(bit for bit, is_set in marks.items() if is_set)
        start = [flags | role | dtype << 2] if max(role, dtype) < 4 else [_WIDE, role, dtype, flags]
        numbers = (self.op, self.size, *filter(None, [self.ordinal]), *(self.cut or ()))
        return bytes(start) + b"".join(map(_varint, numbers))


@dataclass(frozen=True)
class CheckpointLayout:
    fingerprint: bytes
    keys: tuple[Key, ...]
    optimizers: tuple[tuple[str | None, int], ...]
    """For each tensor, its optimizer's kind and how many moments that keeps."""
    taps: bytes = b""
    """What a fresh head reads, unless that is what the file's last layer read."""
    statistics: tuple[tuple[str, int], ...] = ()
    """The name and the words of each, in the order in which they follow the moments."""

    @property
    def identity(self) -> bytes:
        return hashlib.sha256(self.fingerprint + b"".join(key.packed() for key in self.keys) + self.taps).digest()[:16]

    @property
    def optimizer_identity(self) -> bytes:
        codes = bytes(_OPTIMIZERS.index(kind) | moments << 4 for kind, moments in self.optimizers)
        statistics = "".join(f"{name}={words};" for name, words in self.statistics)
        return hashlib.sha256(codes + statistics.encode()).digest()[:8]

    @property
    def statistics_words(self) -> int:
        return sum(words for _, words in self.statistics)

    @property
    def description(self) -> bytes:
        packed = [key.packed() for key in self.keys]
        listed = sum(end <= _KEY_BUDGET for end in itertools.accumulate(map(len, packed)))
        return self.fingerprint + struct.pack("<I", len(packed)) + b"".join(packed[:listed])

    @property
    def weights_bytes(self) -> int:
        return sum(key.nbytes for key in self.keys)

    @property
    def optimizer_bytes(self) -> int:
        moments = sum(key.size * count for key, (_, count) in zip(self.keys, self.optimizers, strict=True))
        return len(self.optimizer_identity) + 4 * (3 + moments + self.statistics_words)

    def sections_bytes(self, with_optimizer: bool) -> int:
        sizes = [len(self.description), self.weights_bytes]
        return sum(map(section_bytes, [*sizes, self.optimizer_bytes] if with_optimizer else sizes))


@dataclass(frozen=True)
class Description:
    """What a record says of its model. `keys` holds the first of `count` tensors, or all."""

    fingerprint: bytes
    count: int
    keys: Sequence[Key]


def read_description(section: bytes) -> Description:
    rest, keys = iter(section[36:]), []
    for flags in rest:
        role, dtype = flags & 3, flags >> 2 & 3
        if flags == _WIDE:
            role, dtype, flags = (next(rest, 0) for _ in range(3))
        op, size = _read_varint(rest), _read_varint(rest)
        ordinal = _read_varint(rest) if flags & _HAS_ORDINAL else 0
        cut = (_read_varint(rest), _read_varint(rest), _read_varint(rest)) if flags & _IS_SLICE else None
        # A later release's record may use codes that this one does not know.
        role_name = _ROLES[role] if role < len(_ROLES) else f"role {role}"
        type_name = _TYPES[dtype] if dtype < len(_TYPES) else f"type {dtype}"
        keys.append(Key(op, role_name, ordinal, cut, type_name, size, bool(flags & _IS_FRESH), bool(flags & _IS_TIED)))
    return Description(section[:32], int.from_bytes(section[32:36], "little"), keys)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _read_varint(rest: Iterator[int]) -> int:
    number = 0
    for shift in range(0, 35, 7):
        byte = next(rest, 0)
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return number
