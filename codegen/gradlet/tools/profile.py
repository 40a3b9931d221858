"""What a folder's C costs on an emulated core: instructions, modelled cycles, stack and flash."""

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from gradlet.artifact.folder import Folder
from gradlet.errors import GradletError
from gradlet.targets.boards import BOARDS, COMPILER, EMULATOR, REMEDY
from gradlet.targets.elf import read_elf
from gradlet.targets.pipelines import CORES, find_pipeline
from gradlet.targets.toolchain import ToolFailed, host_compiler, require_tool, run_tool, runtime_file
from gradlet.tools.players import build_player, play_on, player_source
from gradlet.tools.script import Script

PLUGIN_OPTIONS = ("-plugin", "./plugin.so,out=counts")
_WITH_CODE = ("-plugin", "./plugin.so,out=counts,code=on")
_PLUGIN_APIS = (1, 3, 2)
"""QEMU 9.0 refuses 1 and 3. Later ones accept 2 but call it as 3, so 2 comes last."""
OpPhase = tuple[int, str]
"""A source op, or -1 for checks, losses and the optimizer's shared work; and a phase."""


@dataclass
class Cost:
    """Of one API call. Cycles are those of the core on the folder's emulated board."""

    instructions: Counter[OpPhase] = field(default_factory=Counter)
    cycles: Counter[OpPhase] = field(default_factory=Counter)
    stack_bytes: int = 0
    problem: str | None = None
    """Why there are no cycles, and what else is missing for the same reason."""


class _Block(NamedTuple):
    """Straight-line code, and what the plugin counted for it in one region."""

    instructions: int
    cycles: float
    runs: int
    jumps: int
    code: bytes


def measure(script: Script, by_layer: bool = False, use_plugin: bool = True) -> list[Cost]:
    """A cost for each of the script's commands. Marking the layers adds a few instructions to each."""
    with player_source(script.folder) as source:
        scratch = source.parent
        for name in ("probe.c", "probe.h"):
            (scratch / name).write_bytes(runtime_file(f"harness/{name}"))
        problem = _plugin_problem(scratch) if use_plugin else "the plugin was not asked for"
        has_plugin = not problem
        defines = [flag for flag, is_set in (("-DPROBE_LAYERS", by_layer), ("-DPROBE_TICKS", not has_plugin)) if is_set]
        image = build_player(script.folder, source, [*defines, "-include", scratch / "probe.h", scratch / "probe.c"])
        printed = play_on(image, script, _WITH_CODE if has_plugin else ["-icount", "shift=0"])
        regions = _regions((scratch / "counts").read_text()) if has_plugin else []
    if problem:
        problem = f"the plugin did not load, so the counts are rough too: {problem}"
    else:
        try:
            regions = _timed(regions, BOARDS[script.folder.manifest["target"]].core)
        except GradletError as error:
            problem = str(error)
    return [replace(cost, problem=problem) for cost in _costs(printed, regions, has_cycles=not problem)]


def constant_sizes(folder: Folder) -> dict[str, int]:
    """In bytes, by symbol. Their sum is what every report calls the constants."""
    header = (folder.path / f"{folder.name}_constants.h").read_text("utf-8", errors="replace")
    arrays = re.findall(r"^static const (?:float|u?int(\d+)_t)\s+(\w+)\[(\d+)\]", header, re.MULTILINE)
    return {symbol: int(bits or 32) // 8 * int(count) for bits, symbol, count in arrays}


def flash_bytes(folder: Folder, functions: Sequence[str]) -> tuple[int, int]:
    """Of an image which calls only these functions: its code, and the tables and padding beside the constants."""
    board, kept = BOARDS[folder.manifest["target"]], [f"{folder.name}_{function}" for function in functions]
    with tempfile.TemporaryDirectory(prefix="gradlet-") as scratch:
        image = Path(scratch, "size.elf")
        linking = ["-nostartfiles", f"-Wl,--gc-sections,-e,{kept[0]}", *(f"-Wl,-u,{name}" for name in kept)]
        flags = [*board.flags, *folder.manifest["cflags"], "-ffunction-sections", "-fdata-sections", *linking]
        run_tool([COMPILER, *flags, "-iquote", folder.path, *(path.absolute() for path in folder.sources), "-o", image])
        elf = read_elf(image)
    sizes = {section.name: len(section.content) for section in elf.sections}
    constants = sum(size for symbol, size in constant_sizes(folder).items() if symbol in elf.symbols)
    return sizes.get(".text", 0), sizes.get(".rodata", 0) - constants


def build_plugin(scratch: Path) -> None:
    """QEMU then takes PLUGIN_OPTIONS in that folder, and leaves the file `counts` there."""
    source, plugin = scratch / "plugin.c", scratch / "plugin.so"
    source.write_bytes(runtime_file("harness/cycle_plugin.c"))
    # The plugin calls functions of QEMU's, which Apple's linker must be told not to look for.
    linking = ["-shared", "-fPIC", *(["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else [])]
    compiler, refusals = host_compiler(), []
    require_tool(EMULATOR, REMEDY)
    for api in _PLUGIN_APIS:
        run_tool([*compiler, "-O2", f"-DAPI_VERSION={api}", *linking, source, "-o", plugin])
        # Plugins load before QEMU reads the monitor's "quit", so this fails exactly where they cannot.
        trial = ["-M", "none", "-nographic", "-serial", "none", "-monitor", "stdio", *PLUGIN_OPTIONS]
        try:
            run_tool([EMULATOR, *trial], scratch, timeout=30, typed="quit\n")
            return
        except ToolFailed as refusal:
            refusals.append(refusal)
    raise ToolFailed(f"use QEMU 7 to 10, built with --enable-plugins; {refusals[0]}")


def _plugin_problem(scratch: Path) -> str | None:
    try:
        build_plugin(scratch)
    except GradletError as error:
        return str(error)
    return None


def _regions(counts: str) -> list[list[_Block]]:
    return [
        [
            _Block(int(instructions), int(cycles), int(runs), int(jumps), bytes.fromhex(code))
            for function, instructions, cycles, runs, jumps, code in map(str.split, region.splitlines())
            if not function.startswith("gradlet_probe")
        ]
        for region in counts.split("--\n")
    ]


def _timed(regions: list[list[_Block]], core: str) -> list[list[_Block]]:
    """With that core's cycles. The plugin gives the Cortex-M4's."""
    if core == "cortex-m4":
        return regions
    if core not in CORES:
        raise GradletError(f"there is no model of the {core}, only of the cortex-m4, m7 and m55")
    timings = find_pipeline(CORES[core]).timings(block.code for region in regions for block in region)

    def timed(block: _Block) -> _Block:
        timing = timings[block.code]
        return block._replace(cycles=block.runs * timing.cycles + block.jumps * timing.jump_cycles)

    return [list(map(timed, region)) for region in regions]


def _costs(printed: str, regions: list[list[_Block]], has_cycles: bool) -> list[Cost]:
    remaining = iter(regions)
    costs, per_tick = [Cost()], 0.0
    for tag, *words in map(str.split, filter(str.strip, printed.splitlines())):
        if tag == "@calibration":
            per_tick = int(words[0]) / int(words[1])
        elif tag == "@end":
            costs[-1].stack_bytes = int(words[0])
            costs.append(Cost())
        elif tag == "@region":
            layer, blocks = (int(words[0]), words[1]), next(remaining, [])
            ticked = round(int(words[2]) * per_tick)
            costs[-1].instructions[layer] += ticked + sum(block.instructions for block in blocks)
            if has_cycles:
                costs[-1].cycles[layer] += round(sum(block.cycles for block in blocks))
    return costs[:-1]
