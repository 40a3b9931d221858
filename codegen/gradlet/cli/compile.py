"""Write the C for a model."""

from __future__ import annotations

import argparse
from pathlib import Path

from gradlet.api import compile_module
from gradlet.artifact.folder import open_folder
from gradlet.cli.options import add_model_arguments, options_of
from gradlet.select.grammar import spell_ops


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True, help="the folder to write")


def run(arguments: argparse.Namespace) -> int:
    unit = compile_module(arguments.model, arguments.output, arguments.recipe, options_of(arguments))
    plan, recipe, trained = unit.plan, unit.recipe, unit.state.trained
    print(f"wrote {arguments.output}: {unit.name}.h, for {recipe.target}")
    if trained:
        ops = spell_ops(op for slots in trained for op in slots.variable.parameter.ops)
        method = f"{' + '.join(str(loss.kind) for loss in recipe.loss)}, {recipe.optimizer.kind}"
        print(f"trains {unit.trained_count:,} parameters in ops {ops}: {method}, batch {recipe.batch_size}")
    else:
        print("trains nothing")
    parts = f"state {plan.state_bytes:,}, arena {plan.arena_bytes:,}, stack {plan.stack_bytes:,}"
    print(f"RAM    {plan.ram_bytes:,} B: {parts}")
    manifest = open_folder(arguments.output).manifest
    if yours := [
        f"{unit.name}_{key} {manifest[key]['bytes']:,} B" for key in ("features", "replay") if key in manifest
    ]:
        print(f"       and, for each that you declare: {', '.join(yours)}")
    print(f"flash  {unit.symbols.constant_bytes:,} B of constants, plus code (see `gradlet profile`)")
    return 0
