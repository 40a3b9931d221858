"""The int64 biases of 16x8 layers. They are read as int32, in coarser steps for a channel that does not fit."""

from dataclasses import replace

import numpy as np

from gradlet.formats.changes import Rewrite
from gradlet.formats.tflite.file import Table
from gradlet.integer.fixed_point import bit_length
from gradlet.ir import Array, Quantization, Tensor, require

_INT32 = 2
_KEPT_BITS = 29
"""Of a bias that does not fit, which leaves it room to grow."""


def has_short_sums(options: Table) -> bool:
    """Whether a 16x8 layer says that its bias and its sums are int32."""
    return bool(getattr(options, "quantizedBiasType", None) == _INT32)


def _shifts(stored: Array) -> Array:
    bits = bit_length(stored)
    return np.where(bits > 31, bits - _KEPT_BITS, 0)


def in_32_bits(bias: Tensor) -> Tensor:
    assert bias.quant and bias.data is not None
    shifts = _shifts(bias.data)
    require(shifts.max(initial=0) < 32, "its bias is absurdly large")
    quant = bias.quant
    if shifts.any():
        require(bias.rank == 1, "its bias does not fit its weight")
        scales = np.multiply(quant.scales, 2.0**shifts)
        quant = Quantization(tuple(scales.tolist()), (0,) * bias.size, 0 if bias.size > 1 else None)
    return replace(bias, dtype="int32", quant=quant, data=(bias.data + (1 << shifts >> 1) >> shifts).astype(np.int32))


def in_64_bits(rewrite: Rewrite, stored: Tensor) -> Rewrite:
    """Trained values, as the file keeps them."""
    assert stored.data is not None
    return replace(rewrite, values=rewrite.values.astype(np.int64) << _shifts(stored.data))
