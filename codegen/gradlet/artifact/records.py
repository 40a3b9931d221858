"""Finding records in a file or a dump of flash, whatever its geometry. runtime_c/gradlet_records.h is the C twin."""

import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gradlet.ir import rounded_up

MAGIC = b"GRDL"
FORMAT = 1
_HEADER = struct.Struct("<4s7I16sI")
HEADER_BYTES = _HEADER.size + 4
_SECTION = struct.Struct("<4sI")


@dataclass(frozen=True)
class Record:
    format: int
    sequence: int
    identity: bytes
    body: bytes | None
    """The sections. None where the header is sound and the rest is damaged or missing."""
    behind: bytes | memoryview = b""
    """What follows it in the file or dump."""
    offset: int = 0
    length: int = 0
    index: int = 0
    """How many records lie before it in its erase unit."""
    lowest: int = 0
    """The offset of its lowest byte, which is not the header's if it wraps."""
    damage: str | None = None

    def sections(self) -> Mapping[bytes, bytes]:
        found, position, body = {}, 0, self.body or b""
        while position + _SECTION.size <= len(body):
            tag, size = _SECTION.unpack_from(body, position)
            found[tag] = body[position + _SECTION.size :][:size]
            position += section_bytes(size)
        return found

    def packed(self) -> bytes:
        """Alone and unpadded, as a file holds it."""
        assert self.body is not None
        size = len(self.body)
        extents = (HEADER_BYTES + size, HEADER_BYTES, size, HEADER_BYTES + size, 0)
        header = _HEADER.pack(MAGIC, self.format, self.sequence, *extents, self.identity, zlib.crc32(self.body))
        return header + struct.pack("<I", zlib.crc32(header)) + self.body


def section_bytes(size: int) -> int:
    return _SECTION.size + rounded_up(size, 4)


def find_records(dump: bytes) -> Iterator[Record]:
    """Newest first. The dump may hold more than the region, on either side."""
    headers = [(offset, _HEADER.unpack_from(dump, offset)) for offset in _starts(dump) if _is_sound(dump, offset)]
    for offset, fields in sorted(headers, key=lambda found: _rank(found[1]), reverse=True):
        _, version, sequence, length, body, size, head, back, identity, crc = fields
        content = b""
        if HEADER_BYTES <= body <= length - size and head <= length <= head + back and back <= offset:
            content = dump[offset : offset + head] + dump[offset - back : offset - back + length - head]
        sections, padding = content[body : body + size], content[HEADER_BYTES:body] + content[body + size :]
        damage = None
        if not content or len(content) != length:
            damage = "cut short"
        elif zlib.crc32(sections) != crc or any(padding):
            damage = "wrong checksum"
        index = _rank(fields)[1]
        place = memoryview(dump)[offset + head :], offset, length, index, offset - back + index
        yield Record(version, sequence, identity, None if damage else sections, *place, damage)


def broken_headers(dump: bytes) -> list[int]:
    """Firmware holds the magic word too, but not with a format behind it."""
    start = MAGIC + struct.pack("<I", FORMAT)
    return [offset for offset in _starts(dump) if dump.startswith(start, offset) and not _is_sound(dump, offset)]


def _starts(dump: bytes) -> Iterator[int]:
    return (match.start() for match in re.finditer(MAGIC, dump))


def _is_sound(dump: bytes, offset: int) -> bool:
    header = dump[offset : offset + HEADER_BYTES]
    return len(header) == HEADER_BYTES and header[-4:] == struct.pack("<I", zlib.crc32(header[:-4]))


def _rank(fields: tuple[Any, ...]) -> tuple[int, int]:
    """The number of its erase unit's first record, and how many lie before it there."""
    _, _, sequence, length, _, _, head, back, _, _ = fields
    index = back if head == length else 0
    return sequence - index, index
