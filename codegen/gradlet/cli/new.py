"""Write a fresh dense network, for a job that has no model."""

import argparse
import itertools
import re
from pathlib import Path

from gradlet.artifact.files import write_file
from gradlet.errors import GradletError
from gradlet.select.head import glorot

_MOST_WEIGHTS, _MOST_LAYERS = 1 << 24, 64
_WIDTHS = r"[1-9][0-9]{0,6}(?:-[1-9][0-9]{0,6})*"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("widths", metavar="WIDTHS", help="the input's and each layer's, such as 48-24-4-24-48")
    parser.add_argument("-o", "--output", type=Path, metavar="MODEL.onnx", required=True, help="the file to write")
    parser.add_argument("--seed", type=int, metavar="N", default=0, help="for the first weights (default: 0)")


def run(arguments: argparse.Namespace) -> int:
    out = arguments.output
    if not re.fullmatch(_WIDTHS, arguments.widths):
        raise GradletError(f"the widths must be numbers of 1 or more such as 48-24-4, not {arguments.widths!r}")
    if not 0 <= arguments.seed < 2**32:
        raise GradletError(f"--seed must be from 0 to {2**32 - 1}, not {arguments.seed}")
    if out.suffix.lower() != ".onnx":
        raise GradletError(f"cannot write {out}: a new model is an ONNX file; end its name in .onnx")
    content = _network(arguments.widths, arguments.seed)
    if out.is_file() and not _is_untouched(out.read_bytes()):
        raise GradletError(f"{out} exists and is not a fresh network; move it, or choose another name")
    write_file(out, content)
    widths = arguments.widths.split("-")
    layers = f"{len(widths) - 1} dense layer{'s' * bool(widths[2:])}" if widths[1:] else "no layer"
    print(f"wrote {out}: {widths[0]} inputs and {layers}")
    return 0


def _network(text: str, seed: int) -> bytes:
    from gradlet.formats.onnx.dense import dense_network  # The onnx package is slow to import.

    widths = [int(width) for width in text.split("-")]
    shapes = [(after, before) for before, after in itertools.pairwise(widths)]
    if len(shapes) > _MOST_LAYERS or sum(rows * columns for rows, columns in shapes) > _MOST_WEIGHTS:
        raise GradletError(
            f"that is over {_MOST_LAYERS} layers or {_MOST_WEIGHTS:,} weights; no microcontroller holds it"
        )
    weights = [glorot(shape, seed, number) for number, shape in enumerate(shapes)]
    return dense_network(widths[0], weights, f"gradlet new {text} --seed {seed};")


def _is_untouched(content: bytes) -> bool:
    """Whether this command could write it again, so that nothing is lost with it."""
    made = re.search(rf"gradlet new ({_WIDTHS}) --seed ([0-9]{{1,10}});".encode(), content)
    return not content or (made is not None and content == _network(made[1].decode(), int(made[2])))
