"""Write the C for a model."""

import argparse
from pathlib import Path

from gradlet.api import compile_module
from gradlet.cli.options import add_model_arguments, options_of
from gradlet.cli.table import printable, spell_ram
from gradlet.select.grammar import spell_ops
from gradlet.tools.upgrade import forecast, read_firmware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True, help="the folder to write")
    parser.add_argument(
        "--upgrade-from", type=Path, metavar="OLD_DIR", help="say what of that firmware's learning this one will load"
    )


def run(arguments: argparse.Namespace) -> int:
    old = read_firmware(arguments.upgrade_from) if arguments.upgrade_from else None
    module = compile_module(arguments.model, arguments.output, arguments.recipe, options_of(arguments))
    recipe, manifest = module.recipe, module.manifest
    print(f"wrote {arguments.output}: {module.name}.h, for {recipe.target}")
    if module.trained_count:
        ops = spell_ops(op.index for op in module.report.ops if any(each.trained for each in op.parameters))
        print(f"trains {module.trained_count:,} parameters in ops {ops}: {recipe.summary}")
    else:
        print("trains nothing")
    print(f"RAM    {spell_ram(module.memory)}")
    yours = {
        "features": manifest.get("features"),
        "replay": manifest.get("replay"),
        "stream": manifest.get("stream"),
        "front_end": manifest.get("front_end"),
    }
    sizes = [f"{module.name}_{key} {entry['bytes']:,} B" for key, entry in yours.items() if entry]
    if published := manifest.get("published"):
        sizes.append(f"{module.name}_published {published['bytes']:,} B")
        sizes.append(f"{module.name}_predict_arena {published['arena_bytes']:,} B")
    if head_arena_bytes := "features" in manifest and manifest["features"].get("head_arena_bytes"):
        sizes.append(f"{module.name}_head_arena {head_arena_bytes:,} B")
    if sizes:
        print(f"       and, for each that you declare: {', '.join(sizes)}")
    print(f"flash  {module.constant_bytes:,} B of constants, plus code (see `gradlet profile`)")
    for note in module.report.notes:
        print(f"note   {note}")
    if old:
        print(f"from   {arguments.upgrade_from}:")
        for subject, fate in forecast(old, module):
            print(f"       {subject:<18} {printable(fate, 400)}")
    return 0
