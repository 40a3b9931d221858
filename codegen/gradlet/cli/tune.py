"""Try methods, taps, selections and rates on simulated users, and write the best as a recipe."""

import argparse
import sys
from pathlib import Path

from gradlet.api import settings_of
from gradlet.artifact.files import write_file
from gradlet.cli.options import add_model_arguments, options_of
from gradlet.cli.table import print_table
from gradlet.errors import GradletError
from gradlet.tune.results import PLOT_MARK, plot, recipe_text, rows_of
from gradlet.tune.search import search
from gradlet.tune.setup import plan_study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--data", type=Path, metavar="FILE", required=True, help="labelled samples, as for train")
    parser.add_argument("--group", metavar="KEY", help="the array or column that says whose each sample is")
    parser.add_argument("--shots", type=int, metavar="N", help="samples a user gives of each class (default: 5)")
    parser.add_argument("-o", "--output", type=Path, metavar="RECIPE", required=True, help="the TOML file to write")


def run(arguments: argparse.Namespace) -> int:
    out, picture = arguments.output, arguments.output.with_name(f"{arguments.output.stem}.svg")
    _check_arguments(arguments, picture)
    recipe, options = settings_of(arguments.recipe, options_of(arguments))
    study, notes = plan_study(arguments.model, recipe, options, arguments.data, arguments.group, arguments.shots)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    print(f"simulating {len(study.episodes)} lessons of {len(study.episodes[0].learned)} samples each", flush=True)
    ranking = search(study)
    rows, score = rows_of(study, ranking.outcomes), "accuracy %" if study.classes else "MAE"
    write_file(out, recipe_text(study, ranking.outcomes[0], out.parent))
    cells = [
        [
            row.number,
            row.description,
            row.score,
            "-" if row.forgetting is None else row.forgetting,
            row.ram,
            row.cycles // 1000,
        ]
        for row in rows
    ]
    print_table(["", "candidate", score, "forgetting", "RAM B", "k cycles"], cells, decimals=1 if study.classes else 4)
    print(f"\nThe best of their kinds among {ranking.tried} that ran; {len(ranking.refusals)} did not fit or compile.")
    print("Cycles are for one lesson on a Cortex-M4, by the kernels' upper bounds; `gradlet profile` measures them.")
    if study.classes and not study.old:
        print("To see forgetting, give samples of the old classes with --factory.")
    if picture.exists() and not (picture.is_file() and PLOT_MARK.encode() in picture.read_bytes()):
        print(f"note: there is no plot, since {picture} exists and tune did not write it", file=sys.stderr)
    else:
        write_file(picture, plot(rows, score))
        print(f"wrote {picture}: the plot")
    print(f"wrote {out}: {rows[0].description}")
    return 0


def _check_arguments(arguments: argparse.Namespace, picture: Path) -> None:
    """A failure at the end would cost the whole run."""
    out = arguments.output
    if arguments.shots is not None and arguments.shots < 1:
        raise GradletError(f"--shots must be 1 or more, not {arguments.shots}")
    if out.is_dir() or not out.parent.is_dir() or out == picture:
        raise GradletError(f"cannot write {out}: name a .toml file in a folder that exists")
    inputs = (Path(path) for path in (arguments.model, arguments.data, arguments.recipe, arguments.factory) if path)
    if out.exists() and any(path.exists() and path.samefile(out) for path in inputs):
        raise GradletError(f"cannot write {out}: it is one of the inputs; choose another name")
