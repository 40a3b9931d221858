"""The names of classes and of columns, as a checkpoint file holds them. docs/checkpoint-format.md is the spec.

They follow the record, where a device never looks. Inside it they would outgrow a region of the smallest size.
"""

import json
import struct
import zlib
from typing import NamedTuple

import msgspec

_TAGS = (b"NAME", b"COLS")
_HEADER = struct.Struct("<4s2I")


class Names(NamedTuple):
    classes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    """Those that fed the inputs, in the order of their elements."""

    def packed(self) -> bytes:
        texts = {tag: json.dumps(names).encode() for tag, names in zip(_TAGS, self, strict=True) if names}
        return b"".join(_HEADER.pack(tag, len(text), zlib.crc32(text)) + text for tag, text in texts.items())


def unpacked_names(behind: bytes | memoryview) -> Names | None:
    """From the bytes behind a record. None if they start as names do, but are damaged or cut short."""
    lists = dict.fromkeys(_TAGS, Names().classes)
    for tag in _TAGS:
        if not (behind and tag.startswith(behind[:4])):
            continue
        try:
            _, size, crc = _HEADER.unpack_from(behind)
            text, behind = behind[_HEADER.size :][:size], behind[_HEADER.size + size :]
            lists[tag] = msgspec.json.decode(text, type=tuple[str, ...])
        except (struct.error, msgspec.DecodeError):
            return None
        if zlib.crc32(text) != crc:
            return None
    return Names(*lists.values())
