"""Run a folder on QEMU or on your board: cost per call and per layer, stack and flash."""

import argparse
import json
import shutil
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from gradlet import pipeline
from gradlet.artifact.folder import REPORT, Folder, open_folder
from gradlet.artifact.manifest import Port
from gradlet.artifact.profile import CallCost, LayerCost, Profile
from gradlet.cli.board import add_board_arguments, is_on_board
from gradlet.cli.clock import read_clock
from gradlet.cli.options import add_folder_argument
from gradlet.cli.table import print_table, printable
from gradlet.ir import Array, Phase, Source
from gradlet.reference.runner import Reference
from gradlet.reference.samples import draw_sample
from gradlet.targets.boards import BOARDS, COMPILER
from gradlet.tools.firmware import open_firmware
from gradlet.tools.jobs import job_of
from gradlet.tools.measured import add_profile
from gradlet.tools.profile import Cost, OpPhase, constant_sizes, flash_bytes, measure
from gradlet.tools.samples import read_samples
from gradlet.tools.script import Script, written_ports
from gradlet.tools.timing import TimedScript
from gradlet.tools.verify.subject import work_per_call

_PHASES = tuple(map(str, Phase))
_BESIDES_OPS = "checks, loss, schedule"
_VARIATIONS = 24
_UNITS = {"dwt": ("dwt_cycles", "DWT cycles"), "systick": ("systick_ticks", "SysTick ticks")}
"""Of each counter: in JSON, and in words."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add_board_arguments(parser, ["qemu"])
    parser.add_argument("--data", type=Path, metavar="FILE", help="use its first sample rather than noise")
    parser.add_argument("--clock", metavar="RATE", help="the core's clock, such as 64MHz, to give milliseconds too")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run(arguments: argparse.Namespace) -> int:
    clock = None if arguments.clock is None else read_clock(arguments.clock)
    folder = open_folder(arguments.folder)
    script = TimedScript(folder, open_firmware(folder, arguments.elf)) if is_on_board(arguments) else Script(folder)
    job = job_of(folder)
    design = pipeline.design(job)
    if arguments.data:
        data = read_samples(folder, arguments.data).data
        sample = [array[0] for array in (*data.inputs, *data.targets)]
    else:
        sample = draw_sample(Reference(design), np.random.default_rng(0))
    names = _write_calls(script, sample)
    if isinstance(script, TimedScript):
        script.work_per_call = work_per_call(design)
        counter, whole = script.measure(arguments.remote)
        core, model, by_layer, unit = folder.manifest["target"], None, whole, _UNITS[counter][0]
    else:
        whole, by_layer = measure(script), measure(script, by_layer=True)
        if problem := whole[0].problem or by_layer[0].problem:
            print(f"gradlet: no cycles{' or milliseconds' if clock else ''}: {problem}", file=sys.stderr)
        core, counter = BOARDS[folder.manifest["target"]].core, None
        model = None if problem else core
        unit = "m4_cycles" if model == "cortex-m4" else "instructions"
    calls, layers = ({name: cost for name, cost in zip(names, each, strict=True) if name} for each in (whole, by_layer))
    learning = [layers[name] for name in ("train", "update") if name in layers]
    functions, has_cycles = _functions(folder, calls), bool(model or counter)
    code, tables = flash_bytes(folder, functions) if shutil.which(COMPILER) else (None, None)
    found = Profile(
        core=core,
        cycle_model=model,
        counter=counter,
        clock_hz=clock,
        calls={name: _call(cost, unit, has_cycles, clock) for name, cost in calls.items()},
        layer_unit=unit,
        layers=_layers(learning or [layers["predict"]], job.model.ops, unit, has_cycles, clock),
        functions=functions,
        code_bytes=code,
        table_bytes=tables,
        constant_bytes=sum(constant_sizes(folder).values()),
    )
    if arguments.json:
        print(json.dumps(found, indent=2))
    else:
        _print(found, folder)
    if add_profile(folder, found) and not arguments.json:
        print(f"added these figures to {folder.path / REPORT}")
    return 0


def _functions(folder: Folder, calls: Collection[str]) -> list[str]:
    """Those that the size of the code counts."""
    functions = ["init", "predict"]
    functions += [folder.train_function] * bool(folder.trained_count)
    functions += [name for name in ("observe", "novelty", "stream_predict", "stream_train") if name in calls]
    functions += ["front_end_feed"] * ("front_end" in folder.manifest)
    return functions + ["flush"] * (folder.is_one_pass or folder.observes)


def _write_calls(script: Script, sample: list[Array]) -> list[str | None]:
    """Gives the name of each call that is shown. The others gather statistics for it."""
    folder = script.folder
    size, inputs = folder.recipe["batch_size"], sample[: len(folder.inputs)]
    names: list[str | None] = []

    def add(name: str | None, command: str, arrays: Sequence[Array] = ()) -> None:
        script.add(command, *arrays)
        names.append(name)

    add("init", "init")
    add("predict", "predict", inputs)
    if folder.manifest["losses"]:
        add("evaluate", "evaluate", sample)
    others = list(_variations(folder, sample)) if folder.observes or folder.is_one_pass else []
    if folder.observes:
        for other in others:
            add(None, "observe", other)
        add("observe", "observe", sample)
        add(None if folder.trained_count else "update", "apply")
    if folder.trained_count:
        for other in others if folder.is_one_pass else ():
            add(None, "train", other)
        add("train", "train", [np.stack([array] * size) for array in sample] if folder.takes_batches else sample)
        if folder.is_one_pass or folder.exposes_gradients or (size > 1 and not folder.takes_batches):
            add("update", "apply")
    if "novelty" in folder.recipe:
        add("novelty", "novelty", inputs)
    if "stream" in folder.manifest:
        stream = script.buffer("stream", folder.manifest["stream"]["bytes"])
        script.call("stream_reset", stream)
        names.append(None)
        for function, arrays in (("predict", inputs), *[("train", sample)] * bool(folder.trained_count)):
            written_to = written_ports(folder, function)
            script.call(f"stream_{function}", script.state, stream, script.arena, *arrays, *written_to)
            names.append(f"stream_{function}")
    if "front_end" in folder.manifest:
        settings, entry = folder.recipe["front_end"], folder.manifest["front_end"]
        noise = np.random.default_rng(0).normal(0, 0.1 / settings["scale"], (entry["samples"], settings["channels"]))
        front_end, written = script.buffer("front end", entry["bytes"]), (Port("taken", (), "uint32"), *folder.inputs)
        script.call("front_end_reset", front_end)
        for count in (entry["samples"], entry["hop"]):
            script.call(
                "front_end_feed",
                front_end,
                np.resize(noise, (count, settings["channels"])).astype(settings["sample_type"]),
                count,
                *written,
            )
        names += [None, None, "front end, a hop"]
    return names


def _variations(folder: Folder, sample: list[Array]) -> Iterator[list[Array]]:
    """Its elements in other orders, under each class in turn."""
    rng = np.random.default_rng(0)
    for number in range(_VARIATIONS):
        inputs = [rng.permuted(array.reshape(-1)).reshape(array.shape) for array in sample[: len(folder.inputs)]]
        targets = zip(folder.targets, sample[len(inputs) :], strict=True)
        yield inputs + [
            np.full_like(y, number % port.classes) if y.dtype.kind == "i" and port.classes else y for port, y in targets
        ]


def _milliseconds(cycles: int, clock: int) -> float:
    return 1000 * cycles / clock


def _call(cost: Cost, unit: str, has_cycles: bool, clock: int | None) -> CallCost:
    cycles, is_emulated = cost.cycles.total(), unit in ("m4_cycles", "instructions")
    return {
        "instructions": cost.instructions.total() if is_emulated else None,
        "cycles": cycles if has_cycles else None,
        "m4_cycles": cycles if unit == "m4_cycles" else None,
        "milliseconds": _milliseconds(cycles, clock) if has_cycles and clock else None,
        "stack_bytes": cost.stack_bytes if is_emulated else None,
    }


def _layers(
    costs: list[Cost], ops: tuple[Source, ...], unit: str, has_cycles: bool, clock: int | None
) -> list[LayerCost]:
    instructions: Counter[OpPhase] = Counter()
    cycles: Counter[OpPhase] = Counter()
    for cost in costs:
        instructions.update(cost.instructions)
        cycles.update(cost.cycles)
    rows = []
    for op in sorted({op for op, _ in (*instructions, *cycles)}, key=lambda op: (op < 0, op)):
        row: dict[str, Any] = {"op": op, "kind": ops[op].kind} if op >= 0 else {"op": None, "kind": _BESIDES_OPS}
        row |= {phase: (instructions if unit == "instructions" else cycles)[op, phase] for phase in _PHASES}
        row["cycles"] = {phase: cycles[op, phase] for phase in _PHASES} if has_cycles else None
        row["milliseconds"] = _milliseconds(sum(row["cycles"].values()), clock) if has_cycles and clock else None
        rows.append(cast(LayerCost, row))
    return rows


def _measure_of(found: Profile) -> str:
    if found["counter"]:
        return _UNITS[found["counter"]][1]
    return "modelled cycles" if found["cycle_model"] else "instructions"


def _print_calls(found: Profile) -> None:
    headings = {"instructions": "instructions", "cycles": _measure_of(found)}
    headings |= {"milliseconds": f"ms at {(found['clock_hz'] or 0) / 1e6:g} MHz", "stack_bytes": "stack B"}
    calls: Mapping[str, Mapping[str, Any]] = found["calls"]
    known = [key for key in headings if calls["predict"][key] is not None]
    rows = [[name, *(call[key] for key in known)] for name, call in calls.items()]
    print_table(["call", *(headings[key] for key in known)], rows)


def _print_layers(found: Profile) -> None:
    layers: Sequence[Mapping[str, Any]] = found["layers"]
    amounts = [layer["cycles"] or layer for layer in layers]
    phases = [phase for phase in _PHASES if any(amount[phase] for amount in amounts)]
    total = sum(amount[phase] for amount in amounts for phase in phases) or 1
    has_time, words = found["calls"]["predict"]["milliseconds"] is not None, _measure_of(found)
    print(f"\n{words[0].upper()}{words[1:]} by layer:")
    rows = []
    for layer, amount in zip(layers, amounts, strict=True):
        named = "" if layer["op"] is None else layer["op"], printable(layer["kind"], 30)
        time = [layer["milliseconds"]] if has_time else []
        share = sum(amount[phase] for phase in phases) / total
        rows.append([*named, *(amount[phase] or "" for phase in phases), *time, f"{share:5.1%}"])
    print_table(["op", "kind", *phases, *(["ms"] if has_time else []), "share"], rows)


def _print(found: Profile, folder: Folder) -> None:
    place = "your board" if found["counter"] else f"an emulated {found['core']}"
    print(f"{folder.name} on {place}. Zero gradients are skipped, so costs vary with the data.\n")
    _print_calls(found)
    if folder.is_one_pass:
        print(
            f"train is one sample; update is the flush that solves for the head, here after {_VARIATIONS + 1} samples."
        )
    elif "update" in found["calls"] and folder.trained_count:
        print(f"train is one sample; update comes once in {folder.recipe['batch_size']}.")
    if found["cycle_model"]:
        print("The model has no wait states or cache misses, so expect a board to take longer.")
        if folder.manifest["target"] == "cortex-m85":
            print("These are a cortex-m55's cycles. A cortex-m85 runs the same instructions, and usually needs fewer.")
    if found["counter"] == "systick":
        print(
            "The DWT counts no cycles here. SysTick ticks with the core's clock, or on an emulator with its own time."
        )
    _print_layers(found)
    code = f"code (install {COMPILER} to measure it)"
    if found["code_bytes"] is not None:
        code = f"{found['code_bytes']:,} B of code and {found['table_bytes']:,} B of tables"
        code += f" for {', '.join(found['functions'])}"
    print(f"\nflash  {found['constant_bytes']:,} B of constants, plus {code}")
    if not found["counter"]:
        deepest = max(call["stack_bytes"] or 0 for call in found["calls"].values())
        print(f"stack  {deepest:,} B used; the manifest allows {folder.manifest['memory']['stack_bytes']:,}")
