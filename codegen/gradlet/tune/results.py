"""What `tune` shows and writes: a row for each candidate, a plot, and the winner's recipe."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tomli_w

from gradlet.emit.text import render
from gradlet.passes.sampling import values_of
from gradlet.tune.study import Outcome, Study

PLOT_MARK = "<!-- gradlet tune -->"


@dataclass(frozen=True)
class Row:
    number: int
    description: str
    score: float
    """The accuracy in percent, or the mean absolute error."""
    forgetting: float | None
    """Points of accuracy lost on the factory's samples."""
    ram: int
    cycles: int
    is_one_pass: bool


def rows_of(study: Study, outcomes: Sequence[Outcome]) -> list[Row]:
    before, graph = 0.0, study.read({})[0].graph
    if study.old and graph.outputs[0].size <= study.classes:
        outputs = [sample[0] for sample in values_of(graph, graph.outputs[:1], study.old.inputs)]
        before = study.error(np.array(outputs), study.old.targets[0])
    return [
        Row(
            number,
            _described(outcome),
            100 * (1 - outcome.error) if study.classes else outcome.error,
            None if outcome.old_error is None else 100 * (outcome.old_error - before),
            outcome.ram,
            outcome.cycles,
            "method" in outcome.options,
        )
        for number, outcome in enumerate(outcomes, 1)
    ]


def _described(outcome: Outcome) -> str:
    words = []
    for key, value in outcome.options.items():
        if key == "pool":
            value = ",".join(map(str, value)) or "none"
        if key != "cache_features":
            words.append(str(value) if key in ("method", "optimizer") else f"{key.removesuffix('_size')} {value}")
    return ", ".join(words)


def plot(rows: Sequence[Row], score_name: str) -> bytes:
    """The score against each cost, and against forgetting if that is known."""

    def placed(values: Sequence[float], is_logarithmic: bool = False) -> list[float]:
        spread = [math.log(max(value, 1)) if is_logarithmic else value for value in values]
        low, high = min(spread), max(spread)
        return [(value - low) / (high - low) if high > low else 0.5 for value in spread]

    costs: dict[str, list[float]] = {
        "RAM, kB": [row.ram / 1e3 for row in rows],
        "M cycles": [row.cycles / 1e6 for row in rows],
    }
    panels = [(name, values, placed([1e3 * value for value in values], True)) for name, values in costs.items()]
    if forgetting := [row.forgetting for row in rows if row.forgetting is not None]:
        panels.append(("forgetting, points", forgetting, placed(forgetting)))
    heights = placed([row.score for row in rows])
    return render(
        "report/tune.svg.j2", rows=rows, panels=panels, heights=heights, score=score_name, mark=PLOT_MARK
    ).encode()


def recipe_text(study: Study, winner: Outcome, folder: Path) -> bytes:
    """Whole, so that no later default changes it. Its paths count from `folder`."""
    recipe = study.read(winner.options)[1]
    table = recipe.as_table()
    unused = (
        ("optimizer", "batch_size", "gradients", "batch_norm", "freeze", "tie", "untie") if recipe.is_one_pass else ()
    )
    for key in (*unused, *(key for key in ("name", "target") if not study.settles(key))):
        del table[key]
    if recipe.factory:
        table["factory"] = _relative(recipe.factory, folder)
    if recipe.replay and recipe.replay.seeds:
        table["replay"]["seeds"] = _relative(recipe.replay.seeds, folder)
    if "loss" in table:
        table["loss"] = [{key: value for key, value in loss.items() if value is not None} for loss in table["loss"]]
    heading = f"# Chosen by `gradlet tune`, for lessons of {len(study.episodes[0].learned)} samples.\n"
    return (heading + tomli_w.dumps(table)).encode(errors="replace")


def _relative(path: str, folder: Path) -> str:
    try:
        return Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()
    except ValueError:  # They are on different drives.
        return Path(path).resolve().as_posix()
