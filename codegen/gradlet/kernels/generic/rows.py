"""Kernels that move strips of rows. A unit is one row."""

import math

import numpy as np

from gradlet.ir import Node, Tensor
from gradlet.kernels.kernel import Kernel, Params, dims
from gradlet.kernels.units import Cut
from gradlet.ops import Blank, PutRows, Rows, SlideRows, TakeRows
from gradlet.targets.cores import InstructionSet

_CYCLES_PER_BYTE = 8
Fill = tuple[float, int | None]
"""A stored value, and the byte that memset makes it from, if there is one."""


def _fill(y: Tensor, value: float) -> Fill:
    stored = y.encode(np.full((1,) * y.rank, value)).reshape(1)
    pattern = set(stored.tobytes())
    return stored.item(), pattern.pop() if len(pattern) == 1 else None


class BlankParams(Params):
    chunks: Cut
    fill: Fill


def blank(node: Node, op: Blank, isa: InstructionSet) -> Kernel:
    y, chunks = node.output, Cut(node.output.size, 256)
    params = BlankParams(chunks, _fill(y, op.fill))
    cycles = 60 + _CYCLES_PER_BYTE * chunks.each * (y.nbytes // y.size)
    return Kernel("generic/blank", {}, {"y": y}, params, chunks.units, cycles, dims(y.size))


class RowsParams(Params):
    """The strip, or the sliding window, is blocks x height x width."""

    kind: str
    rows: Rows
    blocks: int
    height: int
    width: int
    fill: Fill | None


def move_rows(node: Node, op: TakeRows | SlideRows | PutRows, isa: InstructionSet) -> Kernel:
    (x, trip), y, axis = node.inputs[-2:], node.output, op.rows.axis
    kind = {TakeRows: "take", SlideRows: "slide", PutRows: "put"}[type(op)]
    blocks = math.prod(y.shape[:axis])
    width = math.prod(y.shape[axis + 1 :])
    height = y.shape[axis] if isinstance(op, SlideRows) else op.rows.count
    params = RowsParams(kind, op.rows, blocks, height, width, None if isinstance(op, PutRows) else _fill(y, op.fill))
    reads = {"x": x, "trip": trip}
    cycles = 80 + _CYCLES_PER_BYTE * width * (y.nbytes // y.size)
    return Kernel("generic/rows", reads, {"y": y}, params, blocks * height, cycles, dims(height, width))
