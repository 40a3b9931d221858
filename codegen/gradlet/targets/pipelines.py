"""Cycles of machine code on Cortex-M7 and M55, from LLVM's scheduling models of their pipelines.

Each block is timed alone, as if it ran in a loop. So stalls between blocks go uncharged, as do wait states and caches.
"""

import os
import re
import subprocess
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradlet.errors import GradletError
from gradlet.targets.toolchain import ToolFailed

_TESTED_VERSION = 19
_REMEDY = f"on Debian or Ubuntu, run: apt-get install llvm-{_TESTED_VERSION}"
_ITERATIONS = 10
_SEPARATOR, _SEPARATOR_TEXT = b"\xff\xde", "udf\t#255"
_ONE_SLOT = "add.w r12, r12, #0"
"""Stands for branches, and for the few instructions that LLVM has no timing for."""
_CONDITION = "eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"
_CONTROL = re.compile(rf"(b({_CONDITION})?|blx?|bx|cbn?z|[dw]ls(tp)?|tb[bh]|vpnot)(\.\w+)?")
_GATHER = re.compile(r"v(?:ldr|str)[bhwd]\.[suf]?(?P<bits>\d+)\s+q\d, \[(?:q\d|\w+, q\d)")
_LOOP_ENDS = ("le\t", "letp\t")
"""The M55 remembers these, and goes round its loops without running them."""


@dataclass(frozen=True)
class Core:
    name: str
    triple: str
    taken_branch: int
    """The cycles that one adds. The M7 is taken to predict them all."""
    typical_code: bytes
    """A multiply-add. An LLVM that cannot time it has no useful model of the core."""


CORES = {
    core.name: core
    for core in (
        Core("cortex-m7", "thumbv7em-none-eabihf", 0, bytes.fromhex("a0ee810a")),
        Core("cortex-m55", "thumbv8.1m.main-none-eabihf", 2, bytes.fromhex("02ef540c")),
    )
}


@dataclass(frozen=True)
class Timing:
    cycles: float
    jump_cycles: int
    """More, each time that the block ends in a jump."""


@dataclass(frozen=True)
class Pipeline:
    core: Core
    analyser: Path
    """An llvm-mca, beside the llvm-mc of its release."""

    def timings(self, blocks: Iterable[bytes]) -> dict[bytes, Timing]:
        distinct = sorted(set(blocks))
        listings = self._disassemble(distinct)
        return {
            code: Timing(
                cycles + sum(map(_gather_cycles, lines)),
                0 if lines[-1].startswith(_LOOP_ENDS) else self.core.taken_branch,
            )
            for code, lines, cycles in zip(distinct, listings, self._schedule(listings), strict=True)
        }

    def check(self) -> None:
        (lines,) = self._disassemble([self.core.typical_code])
        done = self._analyse([lines])
        # It only warns of a core that it does not know.
        if done.returncode or "not a recognized processor" in done.stderr or "Total Cycles" not in done.stdout:
            raise ToolFailed(f"{self.analyser} has no full model of the {self.core.name}")

    def _disassemble(self, blocks: Sequence[bytes]) -> list[list[str]]:
        program = self.analyser.with_name(self.analyser.name.replace("llvm-mca", "llvm-mc"))
        text = "\n".join(" ".join(map(hex, _unpredicated(code) + _SEPARATOR)) for code in blocks)
        done = _run([program, "--disassemble", f"-triple={self.core.triple}", f"-mcpu={self.core.name}"], text)
        listings = [map(str.strip, part.splitlines()) for part in done.stdout.split(_SEPARATOR_TEXT)[:-1]]
        if len(listings) != len(blocks):
            raise _failure(done)
        return [[line for line in lines if line and not line.startswith(".")] or ["nop"] for lines in listings]

    def _schedule(self, listings: Sequence[Sequence[str]]) -> list[float]:
        """llvm-mca stops at each instruction that it cannot time, so this asks again without it."""
        untimed: set[str] = set()

        def timed(line: str) -> str:
            mnemonic = line.split()[0]
            return _ONE_SLOT if mnemonic in untimed or _CONTROL.fullmatch(mnemonic) else line

        totals: list[int] = []
        while len(totals) < len(listings):
            rest = listings[len(totals) :]
            done = self._analyse([[timed(line) for line in lines if not line.startswith(_LOOP_ENDS)] for lines in rest])
            totals += map(int, re.findall(r"Total Cycles:\s+(\d+)", done.stdout))
            if len(totals) < len(listings):
                refused = re.search(r"note: instruction:\s+(\S+)", done.stderr)
                if not refused or refused[1] in untimed:
                    raise _failure(done)
                untimed.add(refused[1])
        return [(total - 1) / _ITERATIONS for total in totals]

    def _analyse(self, listings: Sequence[Sequence[str]]) -> subprocess.CompletedProcess[str]:
        bodies = ("\n".join(lines or ["nop"]) for lines in listings)
        text = "".join(f"@ LLVM-MCA-BEGIN\n{body}\n@ LLVM-MCA-END\n" for body in bodies)
        target = f"-mtriple={self.core.triple}", f"-mcpu={self.core.name}"
        return _run([self.analyser, *target, f"-iterations={_ITERATIONS}", "-all-views=0", "-summary-view"], text)


def find_pipeline(core: Core) -> Pipeline:
    """From the first llvm-mca on PATH that knows the core: the tested release, or else the newest."""
    found = (path for folder in os.get_exec_path() for path in Path(folder).absolute().glob("llvm-mca*"))
    releases = {path: re.fullmatch(r"llvm-mca(?:-(\d+))?(?:\.exe)?", path.name) for path in found}
    versions = {path: int(match[1] or 0) for path, match in releases.items() if match}
    refusals = []
    for analyser in sorted(versions, key=lambda path: (versions[path] != _TESTED_VERSION, -versions[path])):
        pipeline = Pipeline(core, analyser)
        try:
            pipeline.check()
            return pipeline
        except ToolFailed as refusal:
            refusals.append(str(refusal))
    raise GradletError(f"{refusals[0] if refusals else 'llvm-mca is not on PATH'}; {_REMEDY}")


def _unpredicated(code: bytes) -> bytes:
    """QEMU may end a block inside an IT or VPT group, so IT becomes NOP, VPT becomes VCMP and VPST becomes VPNOT."""
    halves, at = array("H", code), 0
    while at < len(halves):
        first = halves[at]
        if first >> 11 < 0b11101:
            halves[at] = 0xBF00 if first >> 8 == 0xBF else first
            at += 1
        elif at + 1 == len(halves):  # half of an instruction, at the end of a page
            halves.pop()
        else:
            if (first & 0xFF81 == 0xFE01 or first & 0xFFB1 == 0xEE31) and halves[at + 1] & 0x0F00 == 0x0F00:
                halves[at], halves[at + 1] = first & ~0x0040, halves[at + 1] & 0x1FFF  # clears the group's mask
            at += 2
    return halves.tobytes()


def _gather_cycles(line: str) -> int:
    """LLVM charges two cycles for any gather or scatter. This makes it half a cycle an element, where that is more."""
    match = _GATHER.match(line)
    return max(0, 128 // int(match["bits"]) // 2 - 2) if match else 0


def _run(command: Sequence[str | Path], text: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise ToolFailed(f"cannot run {command[0]}: {error.strerror}") from None


def _failure(done: subprocess.CompletedProcess[str]) -> ToolFailed:
    first_line = done.stderr.strip().partition("\n")[0]
    return ToolFailed(f"{done.args[0]} failed with status {done.returncode}: {first_line}")
