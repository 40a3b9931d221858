"""Randomness as a pure function of seed, step, sample, op and element. runtime_c/gradlet_math.h has the same hash."""

import numpy as np
from numpy.typing import ArrayLike

from gradlet.ir import Array, Backward, Scalar, Tensor, Unary


def mix(key: ArrayLike, counter: ArrayLike) -> Array:
    """32 random bits for each counter: a Weyl sequence through MurmurHash3's finaliser."""
    bits = np.atleast_1d(key).astype(np.uint32) + (np.atleast_1d(counter).astype(np.uint32) + 1) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(bits ^ (bits >> 16))


class RandomKey(Scalar):
    """(seed, step, sample)"""

    def dtype(self, *inputs: Tensor) -> str:
        return "uint32"

    def evaluate(self, *inputs: Array) -> Array:
        seed, step, sample = inputs
        return mix(mix(mix(seed, 0), step), sample)


class RandomDrop(Unary):
    """(x, key): dropout as it runs in training. Its gradient draws the same bits again, so no mask is kept."""

    rate: float
    salt: int

    @property
    def threshold(self) -> int:
        return int(self.rate * 2**32)

    def evaluate(self, *inputs: Array) -> Array:
        x, key = inputs
        kept = mix(mix(key, self.salt), np.arange(x.size)) >= self.threshold
        return np.where(kept.reshape(x.shape), x / (1 - self.rate), 0)

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(self, back.grad, back.inputs[1])
