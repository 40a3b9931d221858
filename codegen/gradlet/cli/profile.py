"""Cross-compile a folder and run it on QEMU: cost per call and per layer, stack and flash."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from gradlet import pipeline
from gradlet.artifact.folder import Folder, open_folder
from gradlet.cli.options import add_folder_argument
from gradlet.cli.table import print_table, printable
from gradlet.data import read_dataset
from gradlet.ir import Array, Phase, Source
from gradlet.reference.runner import Reference
from gradlet.reference.samples import draw_sample
from gradlet.targets.boards import BOARDS
from gradlet.tools.jobs import job_of
from gradlet.tools.profile import Cost, flash_bytes, measure
from gradlet.tools.script import Script

_PHASES = tuple(map(str, Phase))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--data", type=Path, metavar="FILE", help="use its first sample rather than noise")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run(arguments: argparse.Namespace) -> int:
    folder = open_folder(arguments.folder)
    job = job_of(folder)
    if arguments.data:
        data = read_dataset(arguments.data, folder.inputs, folder.targets)
        sample = [array[0] for array in (*data.inputs, *data.targets)]
    else:
        sample = draw_sample(Reference(pipeline.design(job)), np.random.default_rng(0))
    script, names = _script(folder, sample)
    calls, layers = (dict(zip(names, measure(script, by_layer), strict=True)) for by_layer in (False, True))
    has_cycles = bool(calls["predict"].cycles.total())
    if problem := calls["predict"].plugin_problem:
        print(f"gradlet: no cycles and only rough counts, as the plugin did not load: {problem}", file=sys.stderr)
    learning = [layers[name] for name in ("train", "update") if name in layers]
    functions = ["init", "predict"]
    if learning:
        functions.append(folder.train_function)
    code, constants = flash_bytes(folder, functions)
    found = {
        "core": BOARDS[folder.manifest["target"]].core,
        "calls": {
            name: {
                "instructions": cost.instructions.total(),
                "m4_cycles": cost.cycles.total() if has_cycles else None,
                "stack_bytes": cost.stack_bytes,
            }
            for name, cost in calls.items()
        },
        "layer_unit": "m4_cycles" if has_cycles else "instructions",
        "layers": _layers(learning or [layers["predict"]], job.model.ops, has_cycles),
        "code_bytes": code,
        "constant_bytes": constants,
    }
    if arguments.json:
        print(json.dumps(found, indent=2))
    else:
        _print(found, folder, functions)
    return 0


def _script(folder: Folder, sample: list[Array]) -> tuple[Script, list[str]]:
    script, size = Script(folder), folder.recipe["batch_size"]
    commands = {"init": ("init", []), "predict": ("predict", sample[: len(folder.inputs)])}
    if folder.manifest["losses"]:
        commands["evaluate"] = "evaluate", sample
    if folder.trained_count:
        commands["train"] = "train", [np.stack([array] * size) for array in sample] if folder.takes_batches else sample
        if folder.exposes_gradients or (size > 1 and not folder.takes_batches):
            commands["update"] = "apply", []
    for command, arrays in commands.values():
        script.add(command, *arrays)
    return script, list(commands)


def _layers(costs: list[Cost], ops: tuple[Source, ...], has_cycles: bool) -> list[dict[str, Any]]:
    rows: dict[int, dict[str, Any]] = {}
    for cost in costs:
        for (op, phase), amount in (cost.cycles if has_cycles else cost.instructions).items():
            named = {"op": op, "kind": ops[op].kind} if op >= 0 else {"op": None, "kind": "checks, loss, schedule"}
            rows.setdefault(op if op >= 0 else len(ops), named | dict.fromkeys(_PHASES, 0))[phase] += amount
    return [rows[position] for position in sorted(rows)]


def _print(found: dict[str, Any], folder: Folder, functions: list[str]) -> None:
    has_cycles, layers = found["layer_unit"] == "m4_cycles", found["layers"]
    print(f"{folder.name} on an emulated {found['core']}. Zero gradients are skipped, so costs vary with the data.\n")
    keys = {"instructions": "instructions", "m4_cycles": "modelled cycles", "stack_bytes": "stack B"}
    if not has_cycles:
        del keys["m4_cycles"]
    print_table(["call", *keys.values()], [[name, *map(call.get, keys)] for name, call in found["calls"].items()])
    if "update" in found["calls"]:
        print(f"train is one sample; update comes once in {folder.recipe['batch_size']}.")
    if found["core"] != "cortex-m4":
        print("Cycles are modelled only for --target cortex-m4.")
    phases = [phase for phase in _PHASES if any(row[phase] for row in layers)]
    total = sum(row[phase] for row in layers for phase in phases) or 1
    print(f"\n{keys[found['layer_unit']].capitalize()} by layer:")
    rows = []
    for layer in layers:
        op = "" if layer["op"] is None else layer["op"]
        share = sum(layer[phase] for phase in phases) / total
        rows.append([op, printable(layer["kind"], 30), *(layer[phase] or "" for phase in phases), f"{share:5.1%}"])
    print_table(["op", "kind", *phases, "share"], rows)
    sizes = f"{found['code_bytes']:,} B of code and {found['constant_bytes']:,} B of constants"
    print(f"\nflash  {sizes} for {', '.join(functions)}")
    deepest = max(call["stack_bytes"] for call in found["calls"].values())
    print(f"stack  {deepest:,} B used; the manifest allows {folder.manifest['memory']['stack_bytes']:,}")
