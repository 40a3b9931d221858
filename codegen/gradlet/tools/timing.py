"""What a folder's C costs on the user's board, as runtime_c/harness/gradlet_timing.h counts it."""

from collections import Counter

from gradlet.artifact.folder import Folder
from gradlet.artifact.manifest import Port
from gradlet.errors import GradletError
from gradlet.ir import Phase
from gradlet.tools.firmware import Firmware
from gradlet.tools.harness import gdb_player
from gradlet.tools.profile import Cost
from gradlet.tools.script import Argument, Command, Reply, Script

_COUNTERS = (None, "dwt", "systick")
_WENT_ROUND = 2**63


class TimedScript(Script):
    """It reads the time of each op and phase after every call."""

    def __init__(self, folder: Folder, firmware: Firmware) -> None:
        super().__init__(folder)
        kernels = (folder.path / f"{folder.name}_kernels.h").read_bytes()
        if firmware.is_traced and b"GRADLET_TRACE" in kernels:
            raise GradletError(
                f"some kernels of {folder.name} are slower with tracing, which only verify needs; "
                f"to profile, build {firmware.path} with -D{folder.name.upper()}_NO_TRACING"
            )
        self._firmware = firmware
        self._port = Port("ticks", (firmware.op_count + 1, len(Phase)), "uint64")
        self._table = self.buffer("ticks", 8 * self._port.size)
        self._send(Command.TIME, self._table.number)
        self._counter = self._reply(Port("counter", (), "uint32"))
        self._tables: list[Reply] = []

    def call(self, function: str, *arguments: Argument, resumes: bool = False) -> Reply:
        self.fill(self._table, 0)
        reply = super().call(function, *arguments, resumes=resumes)
        self._tables.append(self.read(self._table, self._port))
        return reply

    def measure(self, remote: str) -> tuple[str, list[Cost]]:
        """The counter that the board has, and a cost for each call."""
        with gdb_player(self.folder, self._firmware, remote, traces=False) as play:
            play(self)
        if not (counter := _COUNTERS[int(self._counter.arrays[0])]):
            raise GradletError("nothing can be timed, since neither the DWT's cycle counter nor SysTick runs")
        return counter, [_cost(table, call) for table, call in zip(self._tables, self.replies, strict=True)]


def _cost(table: Reply, call: Reply) -> Cost:
    ticks = {
        (op, str(phase)): count
        for op, row in enumerate(table.arrays[0].tolist(), -1)
        for phase, count in zip(Phase, row, strict=True)
        if count
    }
    for (op, _), count in ticks.items():
        if count >= _WENT_ROUND:
            raise GradletError(
                f"{f'op {op} of ' * (op >= 0)}{call.function} takes more than the {2**24:,} ticks that SysTick "
                "can count, and the board's DWT counts no cycles; time it with a layer hook and a timer of your own"
            )
    return Cost(cycles=Counter(ticks))
