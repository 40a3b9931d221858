"""A list of API calls, written down so that the same one can be played on the PC and on QEMU."""

import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gradlet.artifact.folder import Folder
from gradlet.artifact.manifest import Port
from gradlet.emit.text import render
from gradlet.ir import Array, rounded_up
from gradlet.tools.library import Status, build

COMMANDS = ("init", "scale_rate", "predict", "evaluate", "train", "apply", "weights", "traces")
TRACE_KINDS = ("nothing", "gradient", "sum", "weights")


@dataclass
class Reply:
    """Filled in when the script has been played."""

    ports: Sequence[Port]
    status: Status = Status.OK
    arrays: Sequence[Array] = ()

    @property
    def nbytes(self) -> int:
        return 8 + sum(map(_nbytes, self.ports))


def _nbytes(port: Port) -> int:
    return rounded_up(port.size * np.dtype(port.dtype).itemsize, 8)


class Script:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.requests: list[bytes] = []
        self.replies: list[Reply] = []

    def as_file(self) -> bytes:
        """As runtime_c/harness/play_files.c reads it."""
        pairs = zip(self.requests, self.replies, strict=True)
        return b"".join(struct.pack("<II", len(request), reply.nbytes) + request for request, reply in pairs)

    def add(self, command: str, *arrays: Array) -> Reply:
        """`apply` is flush or apply_gradients. `traces` gives what the last training call traced, and its kinds."""
        parts = (np.array([COMMANDS.index(command)], np.uint32), *arrays)
        self.requests.append(b"".join(part.tobytes().ljust(rounded_up(part.nbytes, 8), b"\0") for part in parts))
        self.replies.append(Reply(_ports(self.folder, command)[1]))
        return self.replies[-1]

    def receive(self, answer: bytes) -> None:
        offset = 0
        for reply in self.replies:
            reply.status, offset, arrays = Status(answer[offset]), offset + 8, []
            for port in reply.ports:
                arrays.append(np.frombuffer(answer, port.dtype, port.size, offset).reshape(port.shape))
                offset += _nbytes(port)
            reply.arrays = arrays


def _ports(folder: Folder, command: str) -> tuple[Sequence[Port], Sequence[Port]]:
    """What a command takes, and what it gives."""
    lead = (folder.recipe["batch_size"],) if command == "train" and folder.takes_batches else ()
    inputs, targets, outputs = (
        [Port(port.name, (*lead, *port.shape), port.dtype) for port in ports]
        for ports in (folder.inputs, folder.targets, folder.outputs)
    )
    vector = Port("values", (folder.weight_count,), "float32")
    scored = inputs + targets, [*outputs, Port("losses", (len(folder.manifest["losses"]),), "float32")]
    return {
        "scale_rate": ([Port("factor", (1,), "float32")], []),
        "predict": (inputs, outputs),
        "evaluate": scored,
        "train": scored,
        "weights": ([], [vector]),
        "traces": ([], [vector, Port("kinds", vector.shape, "uint8")]),
    }.get(command, ([], []))


@contextmanager
def player_source(folder: Folder) -> Iterator[Path]:
    """A C file that defines `gradlet_play`, alone in a scratch folder."""
    sizes = {command: [[_nbytes(port) for port in ports] for ports in _ports(folder, command)] for command in COMMANDS}
    with tempfile.TemporaryDirectory(prefix="gradlet-") as scratch:
        source = Path(scratch, "player.c")
        source.write_text(render("harness/player.c.j2", folder=folder, sizes=sizes))
        yield source


Player = Callable[[Script], None]


@contextmanager
def host_player(folder: Folder, flags: Sequence[str] = ()) -> Iterator[Player]:
    with player_source(folder) as source:
        ffi, library = build(folder, [*flags, source])
    ffi.cdef("void gradlet_play(const void *request, uint32_t size, void *answer);")

    def play(script: Script) -> None:
        request = np.frombuffer(b"".join(script.requests), np.uint8).copy()
        answer = bytearray(sum(reply.nbytes for reply in script.replies))
        library.gradlet_play(ffi.from_buffer(request), len(request), ffi.from_buffer(answer))  # type: ignore[call-overload]
        script.receive(bytes(answer))

    yield play
