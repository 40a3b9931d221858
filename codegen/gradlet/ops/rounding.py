"""Updating a quantised weight: the step of an epilogue that stores a real value by rounding it stochastically."""

import math
from collections.abc import Mapping

import numpy as np

from gradlet.ir import Array, Quantization, Shape, Step, Tensor
from gradlet.ops.random import mix


def is_byte_weight(weight: Tensor, depthwise: bool) -> bool:
    """Whether it is quantised to 8 bits, with one zero point, and one scale in all or one per output channel."""
    quant, has_bytes = weight.quant, weight.dtype in ("int8", "uint8")
    return bool(
        quant and has_bytes and quant.axis in (None, 3 if depthwise else 0) and len(set(quant.zero_points)) == 1
    )


class StoreRounded(Step):
    """Stores floor(value + u), in steps of `quant`, with u uniform in [0, 1). One that is not finite ends the call."""

    key: Tensor
    quant: Quantization
    low: int
    high: int
    """No update takes a stored value beyond these, or further beyond them than the file had it."""
    salt: int
    """Tells this tensor's random numbers from those of others."""
    offset: int = 0
    """Of the weight in the flat vector, for a kernel that must itself show `verify` each element of the gradient."""
    has_effect = True

    def dither(self, key: Array, shape: Shape) -> Array:
        """Each element's u."""
        return np.asarray(mix(mix(key, self.salt), np.arange(math.prod(shape))).reshape(shape) / 2**32)

    def apply(self, value: Array, real: Mapping[Tensor, Array], old: Array | None) -> Array:
        assert old is not None
        scale, zero_point = self.quant.broadcast(value.ndim)
        noise = self.dither(real[self.key], value.shape)
        stored, before = np.floor(value / scale + zero_point + noise), np.rint(old / scale) + zero_point
        limited = np.clip(stored, np.minimum(before, self.low), np.maximum(before, self.high))
        return np.asarray((limited - zero_point) * scale)
