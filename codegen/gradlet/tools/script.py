"""A list of API calls, written down so that the same one can be played on the PC, on QEMU and on a board.

runtime_c/harness/gradlet_commands.h plays it.
"""

import struct
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from gradlet.artifact.folder import Folder
from gradlet.artifact.manifest import Port
from gradlet.ir import Array
from gradlet.tools.library import Status
from gradlet.tools.prototypes import public_functions

ERASE_SIZE, PROGRAM_SIZE = 256, 8
"""Of the player's flash."""
Command = IntEnum(
    "Command", "ALLOCATE FILL COPY WRITE READ DIGEST CALL CALL_WHILE_AGAIN READ_TRACES TRACE TIME", start=0
)
Kind = IntEnum("Kind", "WORD BUFFER FLASH", start=0)


@dataclass(frozen=True)
class Step:
    command: int
    words: Sequence[int] = ()
    content: bytes = b""

    @property
    def packed(self) -> bytes:
        words = [word & 0xFFFFFFFF for word in (self.command, *self.words)]
        return struct.pack(f"<{len(words)}I", *words) + self.content


@dataclass(frozen=True)
class Buffer:
    """Memory in the player, which lasts for the script. It starts with all bits set, as NaN and erased flash have."""

    number: int
    nbytes: int


@dataclass(frozen=True)
class Flash:
    """A buffer, passed as a `gradlet_flash`."""

    region: Buffer


Argument = Buffer | Flash | Port | Array | int | float | None
"""An array is passed in a buffer of its own. So is a port, which the call fills and the reply then holds."""


@dataclass(eq=False)
class Reply:
    """Filled in when the script has been played."""

    function: str = ""
    result: int = 0
    calls: int = 0
    arrays: list[Array] = field(default_factory=list)

    @property
    def status(self) -> Status:
        return Status(self.result)

    @property
    def real(self) -> float:
        """The result of a function that returns a float."""
        return float(np.int32(self.result).view(np.float32))


def _nbytes(port: Port) -> int:
    return port.size * np.dtype(port.dtype).itemsize


class Script:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.functions = list(public_functions(folder))
        self.replies: list[Reply] = []
        """One for each call."""
        self.work_per_call = 1e9
        """Multiply-adds and the like, at the most. A player that takes far longer than they need has hung."""
        self.steps: list[Step] = []
        self._awaited: list[tuple[Reply, Port | None]] = []
        self._buffers: dict[Hashable, Buffer] = {}
        memory = folder.manifest["memory"]
        self.state, self.arena = (
            self.buffer("state", memory["state_bytes"]),
            self.buffer("arena", memory["arena_bytes"]),
        )

    def add(self, function: str, *arrays: Array) -> Reply:
        """A call of init, a program such as predict or apply, or `weights` to get them all, on the script's state."""
        folder, state = self.folder, self.state
        if function == "init":
            return self.call("init", state)
        if function == "weights":
            return self.call("get_weights", state, 0, folder.weight_count, vector_port(folder.weight_count))
        names = {"train": folder.train_function, "apply": "apply_gradients" if folder.exposes_gradients else "flush"}
        written = [] if function in ("apply", "observe") else written_ports(folder, function)
        return self.call(names.get(function, function), state, self.arena, *arrays, *written)

    def call(self, function: str, *arguments: Argument, resumes: bool = False) -> Reply:
        """The arena is full of NaN first, so that a read of what the call never wrote shows.

        A call that `resumes` keeps the arena instead, and is made again for as long as it returns AGAIN.
        """
        if self.arena in (each for each in arguments if isinstance(each, Buffer)) and not resumes:
            self.fill(self.arena)
        passed = [self._passed(position, argument) for position, argument in enumerate(arguments)]
        command = Command.CALL_WHILE_AGAIN if resumes else Command.CALL
        self._send(command, self.functions.index(function), len(passed), *(word for pair in passed for word in pair))
        reply = Reply(function)
        self.replies.append(reply)
        self._awaited.append((reply, None))
        for argument, (_, number) in zip(arguments, passed, strict=True):
            if isinstance(argument, Port):
                self._send(Command.READ, number)
                self._awaited.append((reply, argument))
        return reply

    def buffer(self, name: Hashable, nbytes: int) -> Buffer:
        """The same name and size give the same buffer."""
        if (name, nbytes) not in self._buffers:
            self._buffers[name, nbytes] = Buffer(len(self._buffers), nbytes)
            self._send(Command.ALLOCATE, nbytes)
        return self._buffers[name, nbytes]

    def holding(self, name: Hashable, given: Array | Port) -> Buffer:
        """A buffer that holds an array, or has NaN where a port's values will go."""
        if isinstance(given, Port):
            self.fill(buffer := self.buffer(name, _nbytes(given)))
        else:
            self.write(buffer := self.buffer(name, given.nbytes), given.tobytes())
        return buffer

    def fill(self, buffer: Buffer, byte: int = 0xFF) -> None:
        self._send(Command.FILL, buffer.number, byte)

    def copy(self, source: Buffer, destination: Buffer) -> None:
        self._send(Command.COPY, destination.number, source.number)

    def write(self, buffer: Buffer, content: bytes, offset: int = 0) -> None:
        self._send(Command.WRITE, buffer.number, offset, len(content), content=bytes(content))

    def read(self, buffer: Buffer, port: Port | None = None) -> Reply:
        """As bytes, without a port."""
        self._send(Command.READ, buffer.number)
        return self._reply(port or Port("bytes", (buffer.nbytes,), "uint8"))

    def digest(self, buffer: Buffer) -> Reply:
        self._send(Command.DIGEST, buffer.number)
        return self._reply(Port("digest", (), "uint32"))

    def traces(self) -> Reply:
        """What a build with GRADLET_TRACING has shown since the last time: a value and its kind for each weight."""
        self._send(Command.READ_TRACES)
        count = self.folder.weight_count
        return self._reply(vector_port(count), Port("kinds", (count,), "uint8"))

    def as_file(self) -> bytes:
        return b"".join(step.packed for step in self.steps)

    def receive(self, answer: bytes) -> Reply | None:
        """Where the answer is cut short, gives the reply at which that happened."""
        offset = 0
        for reply, _ in self._awaited:
            reply.arrays = []
        for reply, port in self._awaited:
            end = offset + (_nbytes(port) if port else 8)
            if end > len(answer):
                return reply
            if port:
                reply.arrays.append(np.frombuffer(answer, port.dtype, port.size, offset).reshape(port.shape))
            else:
                reply.result, reply.calls = struct.unpack_from("<iI", answer, offset)
            offset = end
        return None

    def _send(self, command: int, *words: int, content: bytes = b"") -> None:
        self.steps.append(Step(command, words, content))

    def _reply(self, *ports: Port) -> Reply:
        reply = Reply()
        self._awaited += [(reply, port) for port in ports]
        return reply

    def _passed(self, position: int, argument: Argument) -> tuple[int, int]:
        if isinstance(argument, Port | np.ndarray):
            argument = self.holding(position, argument)
        if isinstance(argument, Buffer):
            return Kind.BUFFER, argument.number
        if isinstance(argument, Flash):
            return Kind.FLASH, argument.region.number
        return Kind.WORD, int(np.float32(argument).view(np.uint32)) if isinstance(argument, float) else argument or 0


def vector_port(count: int) -> Port:
    return Port("values", (count,), "float32")


def written_ports(folder: Folder, program: str) -> Sequence[Port]:
    """What predict, evaluate or train fills: the outputs, and but for predict the losses."""
    if program == "novelty":
        return [Port("score", (1,), "float32")]
    lead = (folder.recipe["batch_size"],) if program == "train" and folder.takes_batches else ()
    outputs = [Port(port.name, (*lead, *port.shape), port.dtype) for port in folder.outputs]
    return outputs if program == "predict" else [*outputs, Port("losses", (len(folder.manifest["losses"]),), "float32")]
