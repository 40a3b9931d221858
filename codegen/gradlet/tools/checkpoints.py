"""Checkpoint files on the PC. The generated C writes and reads them, over a region of memory."""

from pathlib import Path
from typing import Any

import cffi
import numpy as np

from gradlet.artifact.files import locked
from gradlet.artifact.names import Names
from gradlet.artifact.records import find_records
from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.tools.checkpoint_files import read_checkpoint, require_checkpoints, stored_names, unusable, write_record
from gradlet.tools.legacy import read_compatible
from gradlet.tools.library import Library, Status

_FLASH = """
typedef struct {
    void *context;
    int (*read)(void *, uint32_t, void *, uint32_t);
    int (*program)(void *, uint32_t, void *, uint32_t);
    int (*erase)(void *, uint32_t);
    uint32_t size, erase_size, program_size;
} gradlet_flash;
"""


def save(library: Library, path: Path, names: Names, weights_only: bool) -> None:
    """A crash leaves the old file or the new one. It can be flashed to the start of any erased region."""
    require_checkpoints(library.folder)
    size = library.folder.manifest["checkpoint"]["weights_bytes" if weights_only else "bytes"]
    region = bytearray(2 * size)
    status = call_on_region(library, "save_weights" if weights_only else "save", region, size)
    if status == Status.DIVERGED:
        raise GradletError(f"training has diverged, so {path} is left as it was; lower the learning rate")
    if status != Status.OK:
        raise GradletError(f"cannot save {path}: the C returned {status.name}; compile the model again")
    with locked(path):
        write_record(path, next(find_records(bytes(region))), names.packed())


def load(library: Library, path: Path, compatible: bool = False) -> tuple[bool, Names]:
    """From a checkpoint or a dump of flash. A failure changes nothing.

    Returns whether more than the weights were loaded, and the names.
    """
    folder = library.folder
    record, function = read_compatible(path, folder) if compatible else (read_checkpoint(path, folder)[0], "load")
    names = stored_names(record, path)
    region, before = bytearray(record.packed()), library.state.copy()
    try:
        status = call_on_region(library, function, region, len(region))
        is_loaded = status in (Status.OK, Status.WEIGHTS_ONLY)
        if not is_loaded or not np.isfinite(library.read_vector("get_weights", folder.weight_count)).all():
            raise unusable(path)
    except BaseException:
        library.state[:] = before
        raise
    return status == Status.OK, names


def call_on_region(library: Library, function: str, region: bytearray, erase_size: int, *between: Array) -> Status:
    """`between` holds the arguments that come after the arena and ahead of the flash."""
    ffi = cffi.FFI()
    ffi.cdef(_FLASH)
    start: Any = ffi.from_buffer(region)
    raised: list[BaseException] = []

    def read(_: object, offset: int, data: Any, size: int) -> int:
        ffi.memmove(data, start + offset, size)
        return 0

    def program(_: object, offset: int, data: Any, size: int) -> int:
        ffi.memmove(start + offset, data, size)
        return 0

    def callback(arguments: str, action: Any) -> Any:
        # cffi would print and swallow an exception, even Ctrl-C.
        return ffi.callback(f"int(void *, {arguments})", action, 1, lambda _, error, __: raised.append(error))

    moves = [callback("uint32_t, void *, uint32_t", action) for action in (read, program)]
    erase = callback("uint32_t", lambda *_: 0)
    flash = ffi.new("gradlet_flash *", [ffi.NULL, *moves, erase, len(region), erase_size, 1])
    port = np.frombuffer(ffi.buffer(flash)[:], np.uint8).copy()
    status = library.call(function, library.state, library.arena, *between, port)
    if raised:
        raise raised[0]
    return Status(status)
