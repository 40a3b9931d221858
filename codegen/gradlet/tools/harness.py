"""Driving the harness in the user's firmware. runtime_c/harness/gradlet_link.h is the other end."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import NamedTuple

from tqdm import tqdm

from gradlet.artifact.folder import Folder
from gradlet.errors import GradletError
from gradlet.targets.gdb import Gdb, Refused, connected
from gradlet.tools.firmware import Firmware, require_flashed
from gradlet.tools.overlays import Overlays, lay_out
from gradlet.tools.players import Crashed, Player
from gradlet.tools.script import Command, Script, Step

BOOT_SECONDS = 15.0
CALL_SECONDS, _SECONDS_PER_WORK = 20.0, 2e-5
"""The latter allows for floats in software at 8 MHz."""
_Turn = IntEnum("_Turn", "STARTED NEEDS_MORE HAS_MORE HAS_FAILED GO_ON START_OVER")
_CFSR = 0xE000ED28
_CAUSES = {
    0x00000101: "a jump to an address that holds no code",
    0x00000602: "an access to an address that is protected or has no memory",
    0x00101010: "a stack overflow",
    0x00010000: "an undefined instruction, or a trap",
    0x00020000: "a jump to an address that is not Thumb code",
    0x00080000: "a floating-point or Helium instruction, with that unit off or absent",
    0x01000000: "an unaligned access",
    0x02000000: "a division by zero",
}
"""By their bits in CFSR."""


class _Mailbox(NamedTuple):
    turn: int
    box_size: int
    sent: int
    given: int
    function: int
    calls: int
    fault_handler: int
    memory: int
    memory_size: int
    description: int


@contextmanager
def gdb_player(folder: Folder, firmware: Firmware, remote: str, traces: bool) -> Iterator[Player]:
    with connected(remote) as gdb, tqdm(desc="link", unit="B", unit_scale=True, leave=False, disable=None) as bar:
        try:
            require_flashed(firmware, folder.name, gdb)
            yield _Harness(folder, firmware, gdb, traces, bar.update).play
        except Refused as refusal:
            raise GradletError(f"the GDB server at {remote} cannot do its part: {refusal}") from None


class _Harness:
    def __init__(
        self, folder: Folder, firmware: Firmware, gdb: Gdb, traces: bool, count: Callable[[int], object]
    ) -> None:
        self._name, self._firmware, self._gdb, self._traces, self._count = folder.name, firmware, gdb, traces, count
        gdb.break_at(firmware.halt)
        gdb.resume()
        address = gdb.wait(BOOT_SECONDS)
        if address != firmware.halt:
            how = f"it {'is still running' if address is None else 'has stopped'}"
            raise GradletError(
                f"the firmware does not reach {self._name}_harness: {how} at "
                f"{firmware.elf.name_of(gdb.interrupt() if address is None else address)}; "
                "reset the board, and see that its start-up gets to that call"
            )
        self._mailbox = self._read_mailbox()
        if self._mailbox.description != firmware.description:
            raise GradletError("the board was not reset after it was flashed; reset it")
        self._fault_handler = self._mailbox.fault_handler & ~1
        with suppress(Refused):  # A fault then passes for a hang.
            gdb.break_at(self._fault_handler)

    def play(self, script: Script) -> None:
        layout = lay_out(script, self._mailbox.memory_size)
        self._script, self._box_size, self._first_call = script, layout.box_size, self._mailbox.calls
        self._run(_Turn.START_OVER, 0)
        if self._traces:
            self._transact(Step(Command.TRACE).packed)
        if script.receive(Overlays(script, layout, self._transact).play()):
            raise Crashed(f"{self._place()}: the harness's answer is cut short")

    def _transact(self, request: bytes) -> bytes:
        answer = bytearray()
        for at in range(0, len(request), self._box_size):
            piece = request[at : at + self._box_size]
            self._gdb.write(self._mailbox.memory, piece)
            self._count(len(piece))
            answer += self._run(_Turn.GO_ON, len(piece))
            while self._mailbox.turn == _Turn.HAS_MORE:
                answer += self._run(_Turn.GO_ON, len(piece))
        return bytes(answer)

    def _run(self, turn: int, sent: int) -> bytes:
        """Lets the board run until it next needs the PC, and gives what is in its outbox then."""
        self._gdb.write(self._firmware.mailbox, struct.pack("<3I", turn, self._box_size, sent))
        before = self._mailbox
        self._run_to_halt()
        now = self._mailbox
        if now.turn == _Turn.STARTED:
            raise GradletError("the board was reset during the run, perhaps by a watchdog; turn that off for this")
        is_sound = now.turn in (_Turn.NEEDS_MORE, _Turn.HAS_MORE, _Turn.HAS_FAILED) and now.given <= self._box_size
        if not is_sound or (now.memory, now.description) != (before.memory, before.description):
            raise Crashed(f"{self._place()}: something overwrote the harness's variables; reset the board")
        given = self._gdb.read(now.memory + self._box_size, now.given)
        self._count(len(given))
        if now.turn == _Turn.HAS_FAILED:
            raise Crashed(f"{self._place()}: {given.decode(errors='replace')}")
        return given

    def _run_to_halt(self) -> None:
        """A run may take any time, as long as it gets from call to call."""
        patience = CALL_SECONDS + self._script.work_per_call * _SECONDS_PER_WORK
        while True:
            calls = self._mailbox.calls
            self._gdb.resume()
            stopped = self._gdb.wait(patience)
            address = self._gdb.interrupt() if stopped is None else stopped
            self._mailbox = self._read_mailbox()
            if address == self._firmware.halt:
                return
            if address == self._fault_handler:
                problem = f"processor fault: {self._cause()}"
            elif stopped is not None:
                problem = f"the core stopped at {self._firmware.elf.name_of(address)}"
            elif calls == self._mailbox.calls:
                problem = f"it still runs after {patience:.0f} s, at {self._firmware.elf.name_of(address)}"
            else:
                continue
            raise Crashed(f"{self._place()}: {problem}; reset the board before the next run")

    def _read_mailbox(self) -> _Mailbox:
        return _Mailbox(*struct.unpack("<10I", self._gdb.read(self._firmware.mailbox, 40)))

    def _cause(self) -> str:
        try:
            status = int.from_bytes(self._gdb.read(_CFSR, 4), "little")
        except Refused:  # A Cortex-M0+ has no such register.
            status = 0
        return next((cause for bits, cause in _CAUSES.items() if status & bits), "a HardFault")

    def _place(self) -> str:
        functions, mailbox = self._script.functions, self._mailbox
        is_known = mailbox.calls != self._first_call and mailbox.function < len(functions)
        return f"in {self._name}_{functions[mailbox.function]}" if is_known else "between calls"
