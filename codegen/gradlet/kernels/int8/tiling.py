"""What the tiled int8 layers share.

They read weights in the IR's layout, so trained ones are as fast as frozen ones and the backward pass shares one copy
in flash. Image sizes, padding and zero points come at run time, so strips of a layer, and like layers, share code.
"""

import numpy as np

from gradlet.integer.fixed_point import Multiplier
from gradlet.integer.forms import LayerForm, Result, layer_form
from gradlet.ir import Node, Tensor, constant
from gradlet.kernels.geometry import Geometry
from gradlet.kernels.int8.plain import scale_tables
from gradlet.kernels.kernel import Params
from gradlet.kernels.units import Cut
from gradlet.targets.cores import InstructionSet

_UNIT_CYCLES = 16_000
_MOST_VECTOR_SUMS = 64


class Rescaling(Params):
    """How a kernel turns sums into stored values."""

    stride: int | None
    """Words of `scales` per channel, where the layer rounds once."""
    is_quick: bool
    is_signed: bool
    """Negative results can be told apart. Behind a ReLU they cannot."""
    shrinks: bool
    """Every multiplier is small enough for the shorter form of its rescaling."""
    saturates: bool
    """The output's type alone bounds it."""

    @property
    def cycles(self) -> int:
        return (6 if self.is_quick else 36) + (0 if self.saturates else 10)


class TiledParams(Params):
    layer: Geometry
    rescaling: Rescaling
    blocks: Cut
    """Of the output channels. A unit is a block of them, for one to three pixels."""
    tile: int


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


def _for_vectors(scales: Tensor) -> Tensor:
    """Helium loads four rows of four words at once. A row's last word is its right shift, negated."""
    assert scales.data is not None
    shifts = (32 - np.maximum(scales.data[:, 2:].astype(np.int64), 33)).astype(np.uint32)
    return constant(np.pad(np.hstack([scales.data, shifts]), ((0, 3), (0, 0)), "edge"), scales.name)


def rescaling_of(
    node: Node, form: LayerForm, isa: InstructionSet, on_vectors: bool = False
) -> tuple[Rescaling, dict[str, Tensor]]:
    (tables, stride), multiplier, result = scale_tables(form), form.multiplier, form.result
    pairs, shrinks = None, False
    if isinstance(multiplier, Multiplier):
        pairs = quick_pairs(multiplier) if isa.has_dsp and not on_vectors else None
        shrinks = not pairs and bool(((multiplier.exponent < 0) | (multiplier.fraction == 0)).all())
    else:
        shrinks = bool((multiplier.shift > 32).all())
        if on_vectors:
            tables, stride = {"scales": _for_vectors(tables["scales"])}, stride and 4
    is_signed = (on_vectors or bool(pairs)) and result.low < result.zero
    rescaling = Rescaling(stride, bool(pairs), is_signed, shrinks, saturates(node.output, result))
    return rescaling, {"scales": pairs} if pairs else tables


def tunable_form(node: Node) -> LayerForm | None:
    form = layer_form(node)
    is_signed = node.inputs[0].dtype == node.inputs[1].dtype == "int8"
    return form if form and is_signed and not form.weight_zeros.any() else None


def size_table(form: LayerForm, layer: Geometry, delay: int = 0) -> Tensor:
    """In the order of gradlet_int8.h."""
    result, (down, along) = form.result, layer.axes
    sizes = layer.places, down.pixels, along.pixels, down.places, along.places, down.padding, along.padding, delay
    entries = np.array([form.x_zero, result.zero, result.low, result.high, *sizes], np.int32)
    return constant(entries, "sizes and zero points")


def channel_blocks(layer: Geometry, tile: int, tile_cycles: int, on_vectors: bool = False) -> Cut:
    """Whole tiles, and few enough to be a unit. With vectors, a block's sums wait in scratch."""
    most = _UNIT_CYCLES // tile_cycles
    return Cut.even(layer.result[3], min(most, _MOST_VECTOR_SUMS // tile) if on_vectors else most, tile)


def bias_of(form: LayerForm) -> Tensor:
    return form.bias or constant(np.zeros(form.weight_zeros.shape, np.int32), "no bias")
