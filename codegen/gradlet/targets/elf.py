"""Reading the sections and symbols of a linked Arm image."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradlet.errors import GradletError

_LINKED_FOR_ARM = struct.pack("<2H", 2, 40)
_LOAD, _SYMBOL_TABLE, _NO_BITS, _FUNCTION, _OBJECT = 1, 2, 8, 2, 1
_WRITABLE, _ALLOCATED = 1, 2


@dataclass(frozen=True)
class Section:
    name: str
    address: int
    load_address: int
    """Where it is flashed. Start-up code may copy it from there."""
    content: bytes
    is_writable: bool


@dataclass(frozen=True)
class Elf:
    sections: Sequence[Section]
    """Those that are flashed."""
    symbols: Mapping[str, range]
    """The addresses of each function and variable."""

    def content_of(self, symbol: str) -> bytes:
        place = self.symbols[symbol]
        starts = ((section.content, place.start - section.address) for section in self.sections)
        return next((content[at : at + len(place)] for content, at in starts if 0 <= at < len(content)), b"")

    def name_of(self, address: int) -> str:
        named = next((name for name, place in self.symbols.items() if address in place or address == place.start), "")
        return f"{address:#010x} ({named})" if named else f"{address:#010x}"


def read_elf(path: Path) -> Elf:
    data = path.read_bytes()
    if not data.startswith(b"\x7fELF"):
        raise GradletError(f"{path} is not an ELF file; give what the linker wrote, not a .bin or .hex")
    if data[4:6] != b"\1\1" or data[16:20] != _LINKED_FOR_ARM:
        raise GradletError(f"{path} is not a linked image for a little-endian 32-bit Arm core")
    try:
        return _parse(data)
    except (struct.error, IndexError, ValueError):
        raise GradletError(f"{path} is damaged or cut short; link it again") from None


def _parse(data: bytes) -> Elf:
    def text(table: int, at: int) -> str:
        start = headers[table][4] + at
        return data[start : data.index(0, start)].decode(errors="replace")

    segments_at, headers_at, segment_count, header_count, names = struct.unpack_from("<28x2I8xH2x2H", data)
    segments = [struct.unpack_from("<5I", data, segments_at + 32 * number) for number in range(segment_count)]
    headers = [struct.unpack_from("<7I", data, headers_at + 40 * number) for number in range(header_count)]
    sections, symbols = [], {}
    for name, kind, flags, address, offset, size, strings in headers:
        content = data[offset : offset + size]
        if kind == _SYMBOL_TABLE:
            for symbol, value, length, info in struct.iter_unpack("<3IB3x", content):
                if info & 15 in (_FUNCTION, _OBJECT):
                    start = value & ~1 if info & 15 == _FUNCTION else value
                    symbols[text(strings, symbol)] = range(start, start + length)
        elif flags & _ALLOCATED and kind != _NO_BITS:
            loads = (
                to + offset - at for use, at, _, to, count in segments if use == _LOAD and 0 <= offset - at < count
            )
            sections.append(Section(text(names, name), address, next(loads, address), content, bool(flags & _WRITABLE)))
    return Elf(sections, symbols)
