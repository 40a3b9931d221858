"""Kernels that move strips of rows. A unit is one row."""

from __future__ import annotations

import math

import numpy as np

from gradlet.ir import Node, Tensor
from gradlet.kernels.kernel import Kernel, kernel_for
from gradlet.ops.rows import Blank, PutRows, SlideRows, TakeRows
from gradlet.targets.cores import Target

_CYCLES_PER_BYTE = 8
_BLANK_ELEMENTS = 256


def _filling(y: Tensor, fill: float) -> dict[str, object]:
    stored = y.encode(np.full((1,) * y.rank, fill)).reshape(1)
    pattern = set(stored.tobytes())
    return {"fill": stored.item(), "fill_byte": pattern.pop() if len(pattern) == 1 else None}


@kernel_for(Blank, quantized=True)
def blank(node: Node, op: Blank, target: Target) -> Kernel:
    y = node.output
    params = {"size": y.size, "chunk": _BLANK_ELEMENTS} | _filling(y, op.fill)
    cycles = 60 + _CYCLES_PER_BYTE * _BLANK_ELEMENTS * (y.nbytes // y.size)
    return Kernel("strips/blank", {}, {"y": y}, params, units=-(-y.size // _BLANK_ELEMENTS), cycles=cycles)


@kernel_for(TakeRows, SlideRows, PutRows, quantized=True)
def move_rows(node: Node, op: TakeRows | SlideRows | PutRows, target: Target) -> Kernel:
    (x, trip), y, axis = node.inputs[-2:], node.output, op.rows.axis
    kind = {TakeRows: "take", SlideRows: "slide", PutRows: "put"}[type(op)]
    blocks, width = math.prod(y.shape[:axis]), math.prod(y.shape[axis + 1 :])
    height = y.shape[axis] if isinstance(op, SlideRows) else op.rows.count
    params = {"kind": kind, "rows": op.rows, "blocks": blocks, "height": height, "width": width}
    if not isinstance(op, PutRows):
        params |= _filling(y, op.fill)
    cycles = 80 + _CYCLES_PER_BYTE * width * (y.nbytes // y.size)
    reads, label = {"x": x, "trip": trip}, f"{kind}_rows"
    return Kernel("strips/rows", reads, {"y": y}, params, units=blocks * height, cycles=cycles, label=label)
