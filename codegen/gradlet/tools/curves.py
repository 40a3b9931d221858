"""Adding the curves of a training run to a folder's report.html."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gradlet.artifact.files import write_file
from gradlet.artifact.folder import REPORT, Folder
from gradlet.emit.text import render
from gradlet.errors import GradletError
from gradlet.tools.trainer import Epoch, Metrics

_CURVES = re.compile(r"(?<=<!-- curves -->).*?(?=<!-- /curves -->)", re.DOTALL)


@dataclass(frozen=True)
class Chart:
    title: str
    top: float
    series: dict[str, list[float]]


def read_report(folder: Folder) -> str:
    """The page, which must have its place for the curves."""
    path = folder.path / REPORT
    page = path.read_text("utf-8") if path.is_file() else ""
    if not _CURVES.search(page):
        raise GradletError(f"{path} is missing or has been edited; compile the model again")
    return page


def add_curves(folder: Folder, history: Sequence[Epoch]) -> Path:
    """They take the place of any earlier run's."""
    path, page = folder.path / REPORT, read_report(folder)
    runs: dict[str, list[Metrics | None]] = {
        "training": [epoch.train for epoch in history],
        "validation": [epoch.validation for epoch in history],
    }
    charts = []
    for title, key, scale in (("Loss", "loss", 1), ("Accuracy, %", "accuracy", 100)):
        series = {
            name: [getattr(metrics, key) * scale for metrics in run]
            for name, run in runs.items()
            if getattr(run[0], key, None) is not None
        }
        if series:
            charts.append(Chart(title, 100 if scale == 100 else max(max(map(max, series.values())), 1e-9), series))
    curves = render("report/curves.html.j2", charts=charts, epochs=len(history))
    write_file(path, _CURVES.sub(lambda _: curves, page, count=1).encode())
    return path
