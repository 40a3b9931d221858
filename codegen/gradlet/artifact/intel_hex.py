"""Intel HEX, in which debuggers dump flash."""

import bisect
import re
from dataclasses import dataclass

from gradlet.errors import GradletError

_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*:[0-9A-Fa-f]{10}")
_DATA, _END, _SEGMENT, _SEGMENT_ENTRY, _LINEAR, _LINEAR_ENTRY = range(6)
_SIZES = {_END: 0, _SEGMENT: 2, _SEGMENT_ENTRY: 4, _LINEAR: 2, _LINEAR_ENTRY: 4}
_WIDEST_GAP = 16 << 20
"""Dumps may leave out erased bytes. What lies further off is another memory."""


@dataclass(frozen=True)
class Image:
    content: bytes
    starts: tuple[tuple[int, int], ...] = ()
    """The offset and the address of each stretch. Raw bytes have none."""

    def address(self, offset: int) -> int | None:
        if not self.starts:
            return None
        start, address = self.starts[bisect.bisect(self.starts, offset, key=lambda each: each[0]) - 1]
        return address + offset - start


def is_hex(content: bytes) -> bool:
    return bool(_START.match(content))


def decode(text: bytes, most: int) -> Image:
    """Gaps read as 0xFF."""
    content, starts, end = bytearray(), list[tuple[int, int]](), 0
    for address, number, data in sorted(_data_lines(text)):
        if not starts or address - end > _WIDEST_GAP:
            starts.append((len(content), end := address))
        content += b"\xff" * (address - end)
        repeated = max(end - address, 0)
        if repeated and content[-repeated:][: len(data)] != data[:repeated]:
            raise GradletError(f"line {number} gives other bytes for {address:#010x} than another line")
        content += data[repeated:]
        end = max(end, address + len(data))
        if len(content) > most:
            raise GradletError(f"it spans more than {most >> 20} MiB")
    return Image(bytes(content), tuple(starts))


def encode(content: bytes, address: int) -> bytes:
    lines, offset = [], 0
    while offset < len(content):
        high, low = divmod(address + offset, 1 << 16)
        if not offset or not low:
            lines.append(_line(_LINEAR, 0, high.to_bytes(2)))
        lines.append(_line(_DATA, low, content[offset : offset + 16 - low % 16]))
        offset += 16 - low % 16
    return "".join([*lines, _line(_END, 0, b"")]).encode()


def _line(kind: int, address: int, data: bytes) -> str:
    fields = bytes([len(data), *address.to_bytes(2), kind, *data])
    return f":{fields.hex().upper()}{-sum(fields) & 0xFF:02X}\n"


def _data_lines(text: bytes) -> list[tuple[int, int, bytes]]:
    """The address, the line's number and the bytes. Files may be joined, so lines can follow an end."""
    found, base, kind = [], 0, None
    for number, line in enumerate(text.removeprefix(b"\xef\xbb\xbf").rstrip(b"\x1a").splitlines(), 1):
        if not (line := line.strip()):
            continue
        if not re.fullmatch(rb":(?:[0-9A-Fa-f]{2}){5,}", line):
            raise GradletError(f"line {number} is not a colon and pairs of hex digits")
        fields = bytes.fromhex(line[1:].decode())
        kind, data = fields[3], fields[4:-1]
        if fields[0] != len(data) or (kind != _DATA and _SIZES.get(kind) != len(data)):
            raise GradletError(f"line {number} has a wrong length or type")
        if sum(fields) & 0xFF:
            raise GradletError(f"line {number} has a wrong checksum")
        if kind == _DATA:
            found.append((base + int.from_bytes(fields[1:3]), number, data))
        elif kind in (_SEGMENT, _LINEAR, _END):
            base = int.from_bytes(data) << (4 if kind == _SEGMENT else 16)
    if kind != _END:
        raise GradletError("it has no last line, so it is cut short")
    return found
