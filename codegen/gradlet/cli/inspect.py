"""Show each op's shapes, parameters and role in training, and what they cost; or the records in a dump of flash."""

import argparse
import json
from dataclasses import asdict, replace
from typing import Any

from gradlet import pipeline
from gradlet.api import read_job
from gradlet.cli.inspect_dump import as_dump, list_records
from gradlet.cli.options import add_model_arguments, options_of
from gradlet.cli.table import print_table, printable, spell_ram
from gradlet.errors import GradletError
from gradlet.ir import Shape
from gradlet.link.linker import link_core
from gradlet.link.manifest import memory_of, port_of, ports_of
from gradlet.link.summary import OpSummary, repeated_macs, summarize
from gradlet.select.losses import with_assumed_losses
from gradlet.select.notes import notes_on
from gradlet.select.parameters import find_parameters
from gradlet.tools.suggest import suggest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--suggest", action="store_true", help="choose the best selection that fits --ram")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(arguments: argparse.Namespace) -> int:
    if dump := as_dump(arguments.model):
        given = {"recipe": arguments.recipe, "suggest": arguments.suggest or None, **options_of(arguments)}
        if flag := next((key.replace("_", "-") for key, value in given.items() if value is not None), None):
            raise GradletError(
                f"{arguments.model} is a checkpoint or a dump, and --{flag} is for a model; leave it out"
            )
        list_records(dump, arguments.json)
        return 0
    model, recipe = read_job(arguments.model, arguments.recipe, options_of(arguments))
    recipe = with_assumed_losses(model, recipe)
    if recipe.train == "all" and not find_parameters(model.graph):
        recipe = replace(recipe, train="none")
    if arguments.suggest:
        if recipe.ram is None:
            raise GradletError("--suggest needs a limit to fit; add --ram, such as --ram 128KiB")
        recipe = replace(recipe, train=suggest(model, recipe), freeze="none")
    design = pipeline.design(pipeline.select(model, recipe))
    plan = pipeline.place(design)
    ops, (inputs, outputs) = summarize(design, plan, link_core(design, plan)[2].all), ports_of(design.job.model)
    found: dict[str, Any] = {
        "inputs": [port.as_entry() for port in inputs],
        "outputs": [port.as_entry() for port in outputs],
        "carried": [port_of(each.name, each).as_entry() for each in design.job.carried],
        "ops": list(map(asdict, ops)),
        "trained_parameters": sum(slots.variable.tensor.size for slots in design.state.trained),
        "macs": {
            "forward": sum(op.forward_macs for op in ops),
            "backward": sum(op.backward_macs for op in ops),
            "repeated": repeated_macs(design, plan),
        },
        "memory": memory_of(plan),
        "notes": notes_on(design.job),
    }
    if arguments.suggest:
        found["suggested"] = recipe.train
    if arguments.json:
        print(json.dumps(found, indent=2))
        return 0
    _print_ops(ops)
    total = sum(parameter.tensor.size for parameter in design.job.parameters)
    for side in ("inputs", "outputs", "carried"):
        for port in found[side]:
            print(f"{side.removesuffix('s'):8}{printable(port['name'])}: {port['dtype']} {_shapes([port['shape']])}")
    print(f"trains  {found['trained_parameters']:,} of {total:,} parameters")
    print("MACs    " + (", ".join(f"{count:,} {what}" for what, count in found["macs"].items() if count) or "0"))
    print(f"RAM     {spell_ram(found['memory'])} ({recipe.optimizer.kind}, batch {recipe.batch_size})")
    for note in found["notes"]:
        print(f"note    {note}")
    if arguments.suggest:
        print(f"\nPin this selection, so that later releases train the same parameters:\n  --train '{recipe.train}'")
        print("It goes by structure alone. If you have samples, `gradlet tune` tries selections and methods on them.")
    return 0


def _shapes(shapes: list[Shape]) -> str:
    listed = ", ".join("x".join(map(str, shape)) or "scalar" for shape in shapes[:3])
    return f"{listed}, ..." if len(shapes) > 3 else listed


def _print_ops(ops: list[OpSummary]) -> None:
    rows: list[list[str | int]] = []
    for op in ops:
        shapes = f"{_shapes(op.inputs)} -> {_shapes(op.outputs)}" if op.outputs else ""
        parameters = sum(parameter.size for parameter in op.parameters)
        macs = op.forward_macs + op.backward_macs
        costs = [count or "" for count in (parameters, macs, op.state_bytes, op.saved_bytes)]
        rows.append([op.index, printable(op.kind, 30), printable(op.name, 32), shapes, *costs, op.role, op.reason])
    print_table(["op", "kind", "name", "shapes", "parameters", "MACs", "state B", "saved B", "role", "why"], rows)
    for op in ops:
        for note in op.notes:
            print(f"op {op.index}: {note}")
    print()
