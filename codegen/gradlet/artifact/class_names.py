"""Class names as a checkpoint file holds them. docs/checkpoint-format.md is the spec.

They follow the record, where a device never looks. Inside it they would outgrow a region of the smallest size.
"""

import json
import struct
import zlib
from collections.abc import Sequence

import msgspec

_TAG = b"NAME"
_HEADER = struct.Struct("<4s2I")


def packed_names(names: Sequence[str]) -> bytes:
    text = json.dumps(list(names)).encode()
    return _HEADER.pack(_TAG, len(text), zlib.crc32(text)) + text if names else b""


def unpacked_names(behind: bytes | memoryview) -> tuple[str, ...] | None:
    """From the bytes behind a record. None if they start as names do, but are damaged or cut short."""
    if not behind or not _TAG.startswith(behind[:4]):
        return ()
    try:
        _, size, crc = _HEADER.unpack_from(behind)
        text = behind[_HEADER.size :][:size]
        return tuple(msgspec.json.decode(text, type=list[str])) if zlib.crc32(text) == crc else None
    except (struct.error, msgspec.DecodeError):
        return None
