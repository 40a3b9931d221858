"""Cross-compiling for QEMU's boards, and running on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gradlet.targets.toolchain import require_tool, run_tool, runtime_file

COMPILER, EMULATOR = "arm-none-eabi-gcc", "qemu-system-arm"
REMEDY = "on Debian or Ubuntu, run: apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"


@dataclass(frozen=True)
class Board:
    core: str
    machine: str
    ram: int
    """Where its 16 MiB of RAM start."""
    fpu_flags: tuple[str, ...]
    vectors: int = 0

    @property
    def flags(self) -> list[str]:
        return [f"-mcpu={self.core}", "-mthumb", *self.fpu_flags]


_SOFT, _HARD = "-mfloat-abi=soft", "-mfloat-abi=hard"
BOARDS = {
    board.core: board
    for board in (
        Board("cortex-m0plus", "mps2-an385", 0x21000000, (_SOFT,)),
        Board("cortex-m3", "mps2-an385", 0x21000000, (_SOFT,)),
        Board("cortex-m4", "mps2-an386", 0x21000000, (_HARD, "-mfpu=fpv4-sp-d16")),
        Board("cortex-m7", "mps2-an500", 0x60000000, (_HARD, "-mfpu=fpv5-sp-d16")),
        Board("cortex-m33", "mps2-an505", 0x80000000, (_HARD, "-mfpu=fpv5-sp-d16"), vectors=0x10000000),
        Board("cortex-m55", "mps3-an547", 0x60000000, (_HARD,)),
    )
}
# QEMU has no Cortex-M85, which runs the M55's instructions.
BOARDS |= {"cortex-m85": BOARDS["cortex-m55"], "portable": BOARDS["cortex-m4"]}


def cross_compile(board: Board, arguments: Sequence[str | Path], scratch: Path) -> Path:
    """Links sources that have a `main` with start-up code and a C library whose I/O goes to the PC."""
    require_tool(COMPILER, REMEDY)
    for name in ("start.c", "board.ld"):
        (scratch / name).write_bytes(runtime_file(f"harness/{name}"))
    image = scratch / "image.elf"
    layout = f"-Wl,--defsym=RAM_START={board.ram},--defsym=VECTORS={board.vectors},--gc-sections"
    linking: list[str | Path] = [
        layout,
        "-T",
        scratch / "board.ld",
        "-nostartfiles",
        "--specs=rdimon.specs",
        "-o",
        image,
    ]
    run_tool(
        [COMPILER, *board.flags, "-ffunction-sections", "-fdata-sections", scratch / "start.c", *arguments, *linking]
    )
    return image


def emulate(board: Board, image: Path, options: Sequence[str] = (), timeout: float = 3600) -> str:
    """Runs in the image's folder, and returns what the program printed."""
    require_tool(EMULATOR, REMEDY)
    quiet = ["-nographic", "-monitor", "none", "-serial", "none", "-nic", "none"]
    command = [EMULATOR, "-M", board.machine, *quiet, "-semihosting", *options, "-kernel", image.name]
    return run_tool(command, image.parent, timeout)
