"""Turns a run of layers into a loop that takes a few rows through all of them on each trip.

Every trip does the same, so the code does not grow with their number. A layer that reads several rows keeps the last
few in a window, so no row is computed twice; the only waste is the rows above and below the image while the loop
fills and drains. Those are replaced by the padding's value before a layer reads them.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet.ir import Builder, Graph, Node, Op, Reach, Tensor, constant, placeholder
from gradlet.ops import Blank, Count, PutRows, RowLoop, Rows, SlideRows, TakeRows, with_rows
from gradlet.ops.compose import narrow


@dataclass(frozen=True)
class Stage:
    node: Node
    axis: int
    rows: range
    """What it computes on the trip on which the run's last layer computes its first rows."""
    reaches: Sequence[Reach | None]


def row_loop(stages: Sequence[Stage], results: Collection[Tensor], lead: int, trips: int) -> list[Node]:
    """`results` are the tensors needed after the loop. `lead` trips come before the one that the stages describe."""
    loop = _LoopBuilder(stages[0].node, lead)
    strips: dict[Tensor, tuple[Tensor, Rows]] = {}
    layers = {}
    for stage in stages:
        node, count = stage.node, len(stage.rows)
        loop.inner.source = node.source
        inputs = []
        for x, reach in zip(node.inputs, stage.reaches, strict=True):
            if not reach:
                inputs.append(loop.fixed(x))
                continue
            wanted = loop.rows(x, reach.axis, reach.rows(stage.rows), count * reach.stride)
            if x in strips:
                inputs.append(loop.recent(*strips[x], wanted, reach.fill))
            else:
                inputs.append(loop.inner.add(TakeRows(wanted, reach.fill or 0.0), loop.fixed(x), loop.trip))
        part = on_strips(node, stage.axis, count, inputs)
        loop.inner.nodes.append(part)
        layers[part.output] = node
        rows = loop.rows(node.output, stage.axis, stage.rows, count)
        strips[node.output] = part.output, rows
        if node.output in results:
            loop.carry(node.output, 0.0, PutRows(rows), part.output)
    return loop.finish(trips, layers)


class _LoopBuilder:
    def __init__(self, first: Node, lead: int) -> None:
        self.first, self.lead = first, lead
        self.inner = Builder(first.source, first.phase)
        self.trip = Tensor("trip", (1,), "uint32")
        self.blanks: list[Node] = []
        self.carries: list[tuple[Tensor, Tensor, Tensor]] = []
        """Each as a trip finds it, as a trip leaves it, and after the loop."""
        self.outer: dict[Tensor, Tensor] = {}

    def rows(self, tensor: Tensor, axis: int, rows: range, step: int) -> Rows:
        return Rows(axis, rows.start - self.lead * step, step, len(rows), tensor.shape[axis])

    def fixed(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.data is not None else self.outer.setdefault(tensor, placeholder(tensor))

    def carry(self, final: Tensor, fill: float, op: Op, strip: Tensor) -> Tensor:
        self.blanks.append(Node(Blank(final.shape, fill), (), (placeholder(final),), self.first.source))
        before = placeholder(final)
        (after,) = self.inner.add_many(op, before, strip, self.trip)
        self.carries.append((before, after, final))
        return after

    def recent(self, strip: Tensor, made: Rows, wanted: Rows, fill: float | None) -> Tensor:
        """The wanted rows, from the newest strip if it has them all, else from a window that the strip slides into."""
        top = min(made.start, wanted.start)
        if top < made.start or fill is not None:
            window = strip_of(strip, made.axis, made.start + made.count - top)
            strip = self.carry(window, fill or 0.0, SlideRows(made, fill or 0.0), strip)
        return narrow(self.inner, strip, made.axis, wanted.start - top, wanted.start - top + wanted.count)

    def finish(self, trips: int, layers: dict[Tensor, Node]) -> list[Node]:
        (next_trip,) = self.inner.add_many(Count(1), self.trip)
        befores, afters, finals = zip(*self.carries, strict=True)
        body = Graph((self.trip, *befores, *self.outer.values()), (next_trip, *afters), tuple(self.inner.nodes))
        inputs = (constant(np.zeros(1, np.uint32), "trip"), *(blank.output for blank in self.blanks), *self.outer)
        op = RowLoop(body, trips, 1 + len(finals), 0, layers=layers)
        return [*self.blanks, Node(op, inputs, (placeholder(self.trip), *finals), self.first.source)]


def reaches(node: Node, axis: int) -> Sequence[Reach | None] | None:
    """One for each input, None for those that are read whole. None if the node cannot run on strips of that axis."""
    if len(node.outputs) != 1 or node.epilogue.tensors:
        return None
    pairs = list(itertools.zip_longest(node.inputs, node.op.reach(node, axis)))
    cut = [x for x, reach in pairs if reach]
    if not cut or any(not x.is_real or x.is_per_channel for x in (*cut, node.output)):
        return None
    return [reach and _without_idle_fill(reach, x, node.output.shape[axis]) for x, reach in pairs]


def _without_idle_fill(reach: Reach, x: Tensor, output_rows: int) -> Reach:
    rows = reach.rows(range(output_rows))
    return reach if rows.start < 0 or rows.stop > x.shape[reach.axis] else replace(reach, fill=None)


def strip_of(tensor: Tensor, axis: int, count: int) -> Tensor:
    return Tensor(tensor.name, with_rows(tensor.shape, axis, count), tensor.dtype, tensor.quant)


def on_strips(node: Node, axis: int, count: int, inputs: Sequence[Tensor]) -> Node:
    """The node that gives `count` rows, from inputs that hold just the rows that those reach."""
    output = strip_of(node.output, axis, count)
    return replace(node, op=node.op.on_strip(axis, output.shape), inputs=tuple(inputs), outputs=(output,))
