"""GDB as the way to a board: its memory, breakpoints and running, through GDB's machine interface."""

import os
import queue
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gradlet.errors import GradletError

REPLY_SECONDS, _START_SECONDS = 15.0, 45.0
_SLOWEST_LINK = 2000
"""In bytes a second."""
_PROGRAMS = ("gdb-multiarch", "arm-none-eabi-gdb")
_SETTINGS = (
    "mi-async on",
    "architecture arm",
    "osabi none",
    "tcp auto-retry off",
    "remotetimeout 5",
    "mem inaccessible-by-default off",
    "breakpoint always-inserted on",
)


class LinkLost(GradletError):
    """GDB, its server or the probe has gone or fallen silent."""


class Refused(GradletError):
    """GDB answered a command with an error."""


class Gdb:
    """It is given no ELF file, so that every byte comes from the board."""

    def __init__(self, process: subprocess.Popen[str], scratch: Path, remote: str) -> None:
        self.remote = remote
        self._process, self._transfer = process, scratch / "transfer"
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._stopped_at: int | None = None
        self._breakpoints: list[str] = []
        self._is_lost = False
        threading.Thread(target=self._listen, daemon=True).start()

    def connect(self) -> None:
        for setting in _SETTINGS:
            try:
                self._command(f"-gdb-set {setting}", _START_SECONDS)
            except (Refused, LinkLost):
                raise GradletError(
                    f"this GDB cannot debug Arm boards, since `set {setting}` fails; use {' or '.join(_PROGRAMS)}"
                ) from None
        try:
            self._command(f"-target-select remote tcp:{self.remote}")
            if self.wait(REPLY_SECONDS) is None:
                raise Refused("the core did not halt")
        except (Refused, LinkLost) as error:
            self._is_lost = True
            reason = str(error).removeprefix(f"tcp:{self.remote}: ") if isinstance(error, Refused) else "it is silent"
            raise LinkLost(
                f"no GDB server answers at {self.remote}: {reason.rstrip('.')}; "
                "start OpenOCD, pyOCD or J-Link's server, and close any other debugger"
            ) from None

    def read(self, address: int, size: int) -> bytes:
        if not size:
            return b""
        self._console(f"dump binary memory {self._transfer.name} {address:#x} {address + size:#x}", size)
        return self._transfer.read_bytes()

    def write(self, address: int, content: bytes) -> None:
        self._transfer.write_bytes(content)
        self._console(f"restore {self._transfer.name} binary {address:#x}", len(content))

    def break_at(self, address: int) -> None:
        """The comparators of a Cortex-M0+, M3 or M4 do not reach RAM, where GDB can patch the code instead."""
        try:
            self._insert(f"-h *{address:#x}")
        except Refused:
            self._insert(f"*{address:#x}")

    def resume(self) -> None:
        self._stopped_at = None
        self._command("-exec-continue")

    def wait(self, seconds: float) -> int | None:
        """Where the core has stopped, or None if it still runs."""
        deadline = time.monotonic() + seconds
        while self._stopped_at is None and (line := self._next_line(deadline)) is not None:
            if line.startswith("^error"):
                raise self._lost(_message(line))
        return self._stopped_at

    def interrupt(self) -> int:
        with suppress(Refused):  # It may just have stopped by itself.
            self._command("-exec-interrupt")
        if (address := self.wait(REPLY_SECONDS)) is None:
            raise self._lost("the core cannot be halted")
        return address

    def detach(self) -> None:
        if not self._is_lost:
            if self._stopped_at is None:
                self.interrupt()
            self._command("-break-delete")
            self._command("-target-detach")

    def _insert(self, breakpoint: str) -> None:
        try:
            self._command(f"-break-insert {breakpoint}")
        except Refused:
            # GDB may keep one that the server refused, and would then not let the core run.
            self._command("-break-delete")
            for earlier in self._breakpoints:
                self._command(f"-break-insert {earlier}")
            raise
        self._breakpoints.append(breakpoint)

    def _console(self, command: str, size: int = 0) -> None:
        self._command(f'-interpreter-exec console "{command}"', size / _SLOWEST_LINK)

    def _command(self, command: str, more_seconds: float = 0) -> None:
        assert self._process.stdin
        with suppress(OSError):  # GDB has ended, as its output will show.
            print(command, file=self._process.stdin, flush=True)
        deadline = time.monotonic() + REPLY_SECONDS + more_seconds
        while (line := self._next_line(deadline)) is not None:
            if line.startswith("^error"):
                raise Refused(_message(line))
            if line.startswith("^"):
                return
        raise self._lost("it has fallen silent")

    def _next_line(self, deadline: float) -> str | None:
        try:
            line = self._lines.get(timeout=max(deadline - time.monotonic(), 0))
        except queue.Empty:
            return None
        if line is None:
            raise self._lost("GDB has ended")
        if line.startswith("=thread-group-exited"):
            raise self._lost("the server closed the connection")
        if stop := re.match(r'\*stopped.*?addr="(0x\w+)"', line):
            self._stopped_at = int(stop[1], 16)
        return line

    def _lost(self, reason: str) -> LinkLost:
        self._is_lost = True
        return LinkLost(f"the link to {self.remote} dropped: {reason.rstrip('.')}; check the server, probe and power")

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(None)


@contextmanager
def connected(remote: str) -> Iterator[Gdb]:
    """With the core halted. `remote` is HOST:PORT."""
    address = re.fullmatch(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", remote, re.ASCII)
    if not address or not 0 < int(address[1]) < 2**16:
        raise GradletError(f"--remote must be HOST:PORT, such as localhost:3333, not {remote!r}")
    command, pipe = [_program(), "-nx", "-q", "--interpreter=mi"], subprocess.PIPE
    with tempfile.TemporaryDirectory(prefix="gradlet-", ignore_cleanup_errors=True) as scratch:
        # In a session of its own, so that Ctrl-C leaves it alive to detach.
        process = subprocess.Popen(
            command,
            cwd=scratch,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        gdb = Gdb(process, Path(scratch), remote)
        try:
            gdb.connect()
            try:
                yield gdb
            finally:
                with suppress(GradletError):
                    gdb.detach()
        finally:
            process.kill()
            process.wait()
            with suppress(OSError):
                assert process.stdin
                process.stdin.close()


def _program() -> str:
    names = [os.environ["GDB"]] if os.environ.get("GDB") else _PROGRAMS
    if found := next(filter(None, map(shutil.which, names)), None):
        return str(Path(found).absolute())
    raise GradletError(f"cannot find {' or '.join(names)}; install gdb-multiarch, or set GDB to the path of your GDB")


def _message(line: str) -> str:
    found = re.search(r'msg="((?:[^"\\]|\\.)*)"', line)
    return " ".join((found[1] if found else line).replace("\\n", " ").replace("\\", "").split())
