"""Finding a folder's harness in the user's ELF file, and that file on the board."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path

from gradlet.artifact.folder import Folder
from gradlet.emit.harness import PROTOCOL, harness_file
from gradlet.errors import GradletError
from gradlet.targets.elf import Elf, read_elf
from gradlet.targets.gdb import Gdb, Refused

_DESCRIPTION, _ENDING = struct.Struct("<7I"), "_harness_description"
"""As in templates/harness/board.c.j2."""
_PIECE = 16384


@dataclass(frozen=True)
class Firmware:
    path: Path
    elf: Elf
    op_count: int
    is_traced: bool
    description: int
    mailbox: int
    halt: int
    """These three are addresses."""


def open_firmware(folder: Folder, path: Path) -> Firmware:
    name, source = folder.name, folder.path / harness_file(folder.name)
    stamp = source.is_file() and re.search(r"\{0x(\w{8})u, 0x(\w{8})u\}", source.read_text("utf-8", errors="replace"))
    if not stamp:
        raise GradletError(f"{folder.path} has no harness for a board, {harness_file(name)}; compile the model again")
    elf, remedy = read_elf(path), f"build it with {source}, and call {name}_harness"
    if not elf.symbols:
        raise GradletError(f"{path} has no symbols; give the file from before it was stripped")
    if name + _ENDING not in elf.symbols:
        others = [symbol.removesuffix(_ENDING) for symbol in elf.symbols if symbol.endswith(_ENDING)]
        found = f"the harness of another model, {others[0]}" if others else "no harness, or never calls it"
        raise GradletError(f"{path} has {found}; {remedy}")
    description = elf.content_of(name + _ENDING).ljust(_DESCRIPTION.size, b"\0")
    protocol, *stamped, op_count, is_traced, mailbox, halt = _DESCRIPTION.unpack_from(description)
    if stamped != [int(word, 16) for word in stamp.groups()]:
        raise GradletError(
            f"{path} was built from another compile of {name} than {folder.path}: "
            "the model, the recipe or gradlet's release differs; build it again"
        )
    if protocol != PROTOCOL:
        raise GradletError(f"another release of gradlet wrote {source}; compile the model again")
    return Firmware(path, elf, op_count, bool(is_traced), elf.symbols[name + _ENDING].start, mailbox, halt & ~1)


def require_flashed(firmware: Firmware, name: str, gdb: Gdb) -> None:
    """Compares the sections that hold the model or the harness. A signing tool may have patched the others.

    GDB's compare-sections would be quicker, but OpenOCD runs code in the firmware's RAM for that.
    """
    ours = [place.start for symbol, place in firmware.elf.symbols.items() if symbol.startswith(f"{name}_")]
    for section in firmware.elf.sections:
        if not section.is_writable and any(0 <= start - section.address < len(section.content) for start in ours):
            for at in range(0, len(section.content), _PIECE):
                piece = section.content[at : at + _PIECE]
                try:
                    problem = "" if gdb.read(section.load_address + at, len(piece)) == piece else "differs"
                except Refused:
                    problem = "cannot be read"
                if problem:
                    raise GradletError(
                        f"{firmware.path} is not what the board holds: its section {section.name} {problem} there; "
                        "flash it, and reset the board"
                    )
