"""Cross-compile a folder and run it on QEMU: cost per call and per layer, stack and flash."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from gradlet import pipeline
from gradlet.artifact.folder import Folder, open_folder
from gradlet.artifact.manifest import Port
from gradlet.artifact.profile import CallCost, LayerCost, Profile
from gradlet.cli.clock import read_clock
from gradlet.cli.options import add_folder_argument
from gradlet.cli.table import print_table, printable
from gradlet.ir import Array, Phase, Source
from gradlet.reference.runner import Reference
from gradlet.reference.samples import draw_sample
from gradlet.targets.boards import BOARDS
from gradlet.tools.jobs import job_of
from gradlet.tools.profile import Cost, OpPhase, constant_sizes, flash_bytes, measure
from gradlet.tools.samples import read_samples
from gradlet.tools.script import Script, written_ports

_PHASES = tuple(map(str, Phase))
_BESIDES_OPS = "checks, loss, schedule"
_VARIATIONS = 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--data", type=Path, metavar="FILE", help="use its first sample rather than noise")
    parser.add_argument("--clock", metavar="RATE", help="the core's clock, such as 64MHz, to give milliseconds too")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run(arguments: argparse.Namespace) -> int:
    clock = None if arguments.clock is None else read_clock(arguments.clock)
    folder = open_folder(arguments.folder)
    job = job_of(folder)
    if arguments.data:
        data = read_samples(folder, arguments.data).data
        sample = [array[0] for array in (*data.inputs, *data.targets)]
    else:
        sample = draw_sample(Reference(pipeline.design(job)), np.random.default_rng(0))
    script, names = _script(folder, sample)
    calls, layers = (
        {name: cost for name, cost in zip(names, measure(script, by_layer), strict=True) if name}
        for by_layer in (False, True)
    )
    problem = calls["predict"].problem or layers["predict"].problem
    if problem:
        print(f"gradlet: no cycles{' or milliseconds' if clock else ''}: {problem}", file=sys.stderr)
    learning = [layers[name] for name in ("train", "update") if name in layers]
    functions = _functions(folder, calls)
    code, tables = flash_bytes(folder, functions)
    core = BOARDS[folder.manifest["target"]].core
    model = None if problem else core
    found = Profile(
        core=core,
        cycle_model=model,
        counter=None,
        clock_hz=clock,
        calls={name: _call(cost, model, clock) for name, cost in calls.items()},
        layer_unit="m4_cycles" if model == "cortex-m4" else "instructions",
        layers=_layers(learning or [layers["predict"]], job.model.ops, model, clock),
        functions=functions,
        code_bytes=code,
        table_bytes=tables,
        constant_bytes=sum(constant_sizes(folder).values()),
    )
    if arguments.json:
        print(json.dumps(found, indent=2))
    else:
        _print(found, folder)
    return 0


def _functions(folder: Folder, calls: Collection[str]) -> list[str]:
    """Those that the size of the code counts."""
    functions = ["init", "predict"]
    functions += [folder.train_function] * bool(folder.trained_count)
    functions += [name for name in ("observe", "novelty", "stream_predict", "stream_train") if name in calls]
    functions += ["front_end_feed"] * ("front_end" in folder.manifest)
    return functions + ["flush"] * (folder.is_one_pass or folder.observes)


def _script(folder: Folder, sample: list[Array]) -> tuple[Script, list[str | None]]:
    """With the name of each call that is shown. The others gather statistics for it."""
    script, size, inputs = Script(folder), folder.recipe["batch_size"], sample[: len(folder.inputs)]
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
    return script, names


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


def _call(cost: Cost, model: str | None, clock: int | None) -> CallCost:
    cycles = cost.cycles.total()
    return {
        "instructions": cost.instructions.total(),
        "cycles": cycles if model else None,
        "m4_cycles": cycles if model == "cortex-m4" else None,
        "milliseconds": _milliseconds(cycles, clock) if model and clock else None,
        "stack_bytes": cost.stack_bytes,
    }


def _layers(costs: list[Cost], ops: tuple[Source, ...], model: str | None, clock: int | None) -> list[LayerCost]:
    instructions: Counter[OpPhase] = Counter()
    cycles: Counter[OpPhase] = Counter()
    for cost in costs:
        instructions.update(cost.instructions)
        cycles.update(cost.cycles)
    rows = []
    for op in sorted({op for op, _ in instructions}, key=lambda op: (op < 0, op)):
        row: dict[str, Any] = {"op": op, "kind": ops[op].kind} if op >= 0 else {"op": None, "kind": _BESIDES_OPS}
        row |= {phase: (cycles if model == "cortex-m4" else instructions)[op, phase] for phase in _PHASES}
        row["cycles"] = {phase: cycles[op, phase] for phase in _PHASES} if model else None
        row["milliseconds"] = _milliseconds(sum(row["cycles"].values()), clock) if model and clock else None
        rows.append(cast(LayerCost, row))
    return rows


def _print_calls(found: Mapping[str, Any]) -> None:
    headings = {"instructions": "instructions"}
    if found["cycle_model"]:
        headings["cycles"] = "modelled cycles"
        if clock := found["clock_hz"]:
            headings["milliseconds"] = f"ms at {clock / 1e6:g} MHz"
    headings["stack_bytes"] = "stack B"
    rows = [[name, *map(call.get, headings)] for name, call in found["calls"].items()]
    print_table(["call", *headings.values()], rows)


def _print_layers(found: Mapping[str, Any]) -> None:
    layers = found["layers"]
    amounts = [layer["cycles"] or layer for layer in layers]
    phases = [phase for phase in _PHASES if any(amount[phase] for amount in amounts)]
    total = sum(amount[phase] for amount in amounts for phase in phases) or 1
    has_time = bool(found["cycle_model"] and found["clock_hz"])
    print(f"\n{'Modelled cycles' if found['cycle_model'] else 'Instructions'} by layer:")
    rows = []
    for layer, amount in zip(layers, amounts, strict=True):
        named = "" if layer["op"] is None else layer["op"], printable(layer["kind"], 30)
        time = [layer["milliseconds"]] if has_time else []
        share = sum(amount[phase] for phase in phases) / total
        rows.append([*named, *(amount[phase] or "" for phase in phases), *time, f"{share:5.1%}"])
    print_table(["op", "kind", *phases, *(["ms"] if has_time else []), "share"], rows)


def _print(found: Mapping[str, Any], folder: Folder) -> None:
    print(f"{folder.name} on an emulated {found['core']}. Zero gradients are skipped, so costs vary with the data.\n")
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
    _print_layers(found)
    code = f"{found['code_bytes']:,} B of code and {found['table_bytes']:,} B of tables"
    print(f"\nflash  {found['constant_bytes']:,} B of constants, plus {code} for {', '.join(found['functions'])}")
    deepest = max(call["stack_bytes"] for call in found["calls"].values())
    print(f"stack  {deepest:,} B used; the manifest allows {folder.manifest['memory']['stack_bytes']:,}")
