"""Write what a checkpoint, or a dump of flash, has learned into a model file of the source's format."""

import argparse
from pathlib import Path

from gradlet.artifact.folder import open_folder
from gradlet.cli.options import add_folder_argument
from gradlet.tools.export import Movement, export
from gradlet.tools.frozen import export_frozen

_WIDEST_NAME = 56


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--checkpoint", type=Path, metavar="FILE", help="a checkpoint, or a dump of flash")
    what.add_argument("--frozen", action="store_true", help="write only the frozen layers, which give the features")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")


def run(arguments: argparse.Namespace) -> int:
    if arguments.frozen:
        return _run_frozen(arguments)
    exported = export(open_folder(arguments.folder), arguments.checkpoint, arguments.output)
    rows = [("tensor", "shape", "largest change", "relative change"), *map(_row, exported.movements)]
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for name, shape, largest, relative in rows:
        print(f"{name:{widths[0]}}  {shape:{widths[1]}}  {largest:>{widths[2]}}  {relative:>{widths[3]}}")
    for note in exported.notes:
        print(f"note: {note}")
    origin = "a checkpoint of weights alone" if exported.step is None else f"the checkpoint at step {exported.step}"
    print(f"wrote {arguments.output} ({exported.nbytes:,} B) from {origin}")
    return 0


def _run_frozen(arguments: argparse.Namespace) -> int:
    frozen = export_frozen(open_folder(arguments.folder), arguments.output)
    for number, tensor in enumerate(frozen.features):
        encoding = ", scale {:.9g}, zero point {}".format(*tensor.encoding) if tensor.encoding else ""
        print(f"output {number} is parts.{tensor.name} of the features: {tensor.size:,} of {tensor.dtype}{encoding}")
    for note in frozen.notes:
        print(f"note: {note}")
    print(f"wrote {arguments.output} ({frozen.nbytes:,} B), the frozen layers")
    return 0


def _row(movement: Movement) -> tuple[str, str, str, str]:
    name = "".join(letter if letter.isprintable() else "?" for letter in movement.name)
    return (
        name if len(name) <= _WIDEST_NAME else f"{name[:20]}...{name[23 - _WIDEST_NAME :]}",
        "x".join(map(str, movement.shape)) or "1",
        "new" if movement.largest is None else f"{movement.largest:.3g}",
        "-" if movement.relative is None else f"{movement.relative:.2%}",
    )
