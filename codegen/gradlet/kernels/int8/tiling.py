"""What the tiled int8 layers share.

They read weights in the IR's layout, so trained ones are as fast as frozen ones and the backward pass shares one copy
in flash. Image sizes, padding and zero points come at run time, so strips of a layer, and like layers, share code.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gradlet.integer.fixed_point import Multiplier
from gradlet.integer.forms import LayerForm, Result, layer_form
from gradlet.ir import Node, Shape, Tensor, constant
from gradlet.kernels.int8.plain import HEADERS, scale_tables
from gradlet.ops.window import Window
from gradlet.targets.cores import Target

_UNIT_CYCLES = 16_000
MOST_VECTOR_SUMS = 64


@dataclass(frozen=True)
class Rescaling:
    """How a kernel turns sums into stored values."""

    stride: int | None
    """Words of `scales` per channel, where the layer rounds once."""
    is_quick: bool
    is_signed: bool
    shrinks: bool
    """Every multiplier is small enough for the shorter form of its rescaling."""
    saturates: bool
    """The output's type alone bounds it."""

    @property
    def cycles(self) -> int:
        return (6 if self.is_quick else 36) + (0 if self.saturates else 10)


def tuned_headers(target: Target) -> tuple[str, ...]:
    return (*HEADERS, "gradlet_int8_dsp.h", *(["gradlet_int8_helium.h"] if target.helium else []))


def quick_pairs(multiplier: Multiplier) -> Tensor | None:
    """What gradlet_rescale_quickly takes, if it applies."""
    is_used = multiplier.fraction > 0
    if (is_used & (multiplier.exponent > -2)).any():
        return None
    pairs = np.stack([2 * multiplier.fraction - (1 << 32), is_used << 32 + multiplier.exponent], -1)
    return constant(pairs.astype(np.int32), "scales")


def saturates(y: Tensor, result: Result) -> bool:
    limits = np.iinfo(y.dtype)
    return limits.min < 0 and (result.low, result.high) == (limits.min, limits.max)


def rescaling_of(node: Node, form: LayerForm, may_be_quick: bool) -> tuple[Rescaling, dict[str, Tensor]]:
    (tables, stride), multiplier, result = scale_tables(form), form.multiplier, form.result
    pairs, shrinks = None, False
    if isinstance(multiplier, Multiplier):
        pairs = quick_pairs(multiplier) if may_be_quick else None
        shrinks = not pairs and bool(((multiplier.exponent < 0) | (multiplier.fraction == 0)).all())
    else:
        shrinks = bool((multiplier.shift > 32).all())
    is_signed = bool(pairs) and result.low < result.zero
    rescaling = Rescaling(stride, bool(pairs), is_signed, shrinks, saturates(node.output, result))
    return rescaling, {"scales": pairs} if pairs else tables


def tunable_form(node: Node) -> LayerForm | None:
    form = layer_form(node)
    is_signed = node.inputs[0].dtype == node.inputs[1].dtype == "int8"
    return form if form and is_signed and not form.weight_zeros.any() else None


def size_table(form: LayerForm, window: Window, x: Shape, y: Shape, delay: int = 0) -> Tensor:
    """In the order of gradlet_int8.h."""
    result, (top, _), (left, _) = form.result, *window.padding
    entries = [
        form.x_zero,
        result.zero,
        result.low,
        result.high,
        y[0] * y[1] * y[2],
        *x[1:3],
        *y[1:3],
        top,
        left,
        delay,
    ]
    return constant(np.array(entries, np.int32), "sizes and zero points")


def blocks(outputs: int, tile: int, tile_cycles: int, most: int | None = None) -> dict[str, Any]:
    """Divides the output channels evenly, in whole tiles, into blocks that are short enough to be units."""
    tiles = -(-outputs // tile)
    limit = max(min(_UNIT_CYCLES // tile_cycles, (most or outputs + tile) // tile), 1)
    per_block = -(-tiles // -(-tiles // limit))
    return {"outputs": outputs, "tile": tile, "block": per_block * tile, "blocks": -(-tiles // per_block)}


def bias_of(form: LayerForm) -> Tensor:
    return form.bias or constant(np.zeros(form.weight_zeros.shape, np.int32), "no bias")


def geometry(window: Window, x: Shape) -> dict[str, Any]:
    shape = {"size": window.size, "stride": window.stride, "dilation": window.dilation}
    return shape | {"inputs": x[3], "is_batched": x[0] > 1}


def on_target(cycles: int, target: Target) -> int:
    """Without the DSP extension, products are taken one at a time."""
    return cycles if target.dsp else 3 * cycles
