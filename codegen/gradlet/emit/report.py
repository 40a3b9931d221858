"""report.html: one offline page with the graph, the arena and the cost of each layer."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gradlet.artifact.folder import Folder, write_file
from gradlet.emit.text import render
from gradlet.errors import GradletError
from gradlet.ir import Tensor
from gradlet.link.module import Module
from gradlet.link.summary import summarize
from gradlet.memory.lifetimes import lifetimes
from gradlet.memory.routine import Routine
from gradlet.schedule.calls import Buffer, Call, calls

if TYPE_CHECKING:
    from gradlet.tools.trainer import Epoch, Metrics

REPORT = "report.html"
_CURVES = re.compile(r"(?<=<!-- curves -->).*?(?=<!-- /curves -->)", re.DOTALL)


@dataclass(frozen=True)
class Block:
    """A buffer in the picture of the arena."""

    first: int
    calls: int
    offset: int
    nbytes: int
    kind: str
    label: str


@dataclass(frozen=True)
class Chart:
    title: str
    top: float
    series: dict[str, list[float]]


def render_report(unit: Module) -> bytes:
    shown = "train" if "train" in unit.plan.routines else "predict"
    routine, ops = unit.plan.routines[shown], summarize(unit.design, unit.plan)
    phases = [call.node.phase for call, _ in calls(routine.steps)]
    page = render(
        "report/page.html.j2",
        unit=unit,
        ops=ops,
        rows={op.index: row for row, op in enumerate(op for op in ops if op.outputs)},
        edges=_edges(unit),
        shown=shown,
        blocks=_blocks(routine),
        call_count=len(phases),
        forward_calls=next((position for position, phase in enumerate(phases) if phase != "forward"), None),
    )
    return page.encode(errors="replace")


def add_curves(folder: Folder, history: Sequence[Epoch]) -> Path:
    """They take the place of any earlier run's."""
    path = folder.path / REPORT
    page = path.read_text("utf-8") if path.is_file() else ""
    if not _CURVES.search(page):
        raise GradletError(f"{path} is missing or has been edited; compile the model again")
    runs: dict[str, list[Metrics | None]] = {
        "training": [epoch.train for epoch in history],
        "validation": [epoch.validation for epoch in history],
    }
    charts = []
    for title, key, unit in (("Loss", "loss", 1), ("Accuracy, %", "accuracy", 100)):
        series = {
            name: [getattr(metrics, key) * unit for metrics in run]
            for name, run in runs.items()
            if getattr(run[0], key, None) is not None
        }
        if series:
            charts.append(Chart(title, 100 if unit == 100 else max(max(map(max, series.values())), 1e-9), series))
    curves = render("report/curves.html.j2", charts=charts, epochs=len(history))
    write_file(path, _CURVES.sub(lambda _: curves, page, count=1).encode())
    return path


def _edges(unit: Module) -> list[tuple[int, int]]:
    """Pairs of source ops between which activations flow."""
    makers: dict[Tensor, int | None] = dict.fromkeys(unit.design.job.model.graph.inputs)
    edges: dict[tuple[int, int], None] = {}
    for node in unit.design.job.model.graph.nodes:
        if node.source and (feeders := [makers[tensor] for tensor in node.inputs if tensor in makers]):
            index = node.source.index
            edges.update(dict.fromkeys((feeder, index) for feeder in feeders if feeder is not None and feeder != index))
            makers.update(dict.fromkeys(node.outputs, index))
    return list(edges)


def _blocks(routine: Routine) -> list[Block]:
    users: defaultdict[Buffer, list[Call]] = defaultdict(list)
    for call, _ in calls(routine.steps):
        for view in call.arguments.values():
            users[view.buffer].append(call)
    blocks = []
    for buffer, interval in lifetimes(routine.steps).items():
        first, last = users[buffer][0], users[buffer][-1]
        if any(view.buffer is buffer for view in first.scratch.values()):
            kind = "scratch"
        elif first.node.phase == "forward":
            kind = "activation" if last.node.phase == "forward" else "saved"
        else:
            kind = "recomputed" if first.node.phase == "recompute" else "gradient"
        label = f"{first.node.source or 'loss and optimizer'}: {kind}, {buffer.nbytes:,} B"
        length = interval.last - interval.first + 1
        blocks.append(Block(interval.first, length, routine.offsets[buffer], interval.nbytes, kind, label))
    return blocks
