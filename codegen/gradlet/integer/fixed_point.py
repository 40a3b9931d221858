"""Fixed-point multiplication in NumPy, on int64 arrays that hold int32 values. runtime_c/gradlet_int8.h has the C."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gradlet.ir import Array


def wrapped(values: ArrayLike) -> Array:
    """What a 32-bit accumulator would hold."""
    return np.asarray(values).astype(np.int64).astype(np.int32).astype(np.int64)


def high_product(a: ArrayLike, b: ArrayLike, bits: int = 31) -> Array:
    """a * b / 2^bits, with halves rounded up."""
    return np.asarray((np.multiply(a, b, dtype=np.int64) + (1 << bits - 1)) >> bits)


def rounded_shift(values: Array, shift: ArrayLike) -> Array:
    """values / 2^shift, with halves rounded away from zero."""
    places = np.asarray(shift, np.int64)
    return np.asarray(np.sign(values) * ((np.abs(values) + (1 << places >> 1)) >> places))


def bit_length(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1], np.int64)


def nearest(real: ArrayLike) -> Array:
    """Halves go away from zero."""
    held = np.clip(np.asarray(real, np.float64), -(2.0**40), 2.0**40)
    return np.asarray(np.trunc(held + np.copysign(0.5, held)).astype(np.int64))


@dataclass(frozen=True, eq=False)
class Multiplier:
    """fraction / 2^31 * 2^exponent, applied with two roundings. Either one number, or one per channel."""

    fraction: Array
    exponent: Array

    @staticmethod
    def of(real: ArrayLike) -> Multiplier:
        mantissa, exponent = np.frexp(np.nan_to_num(np.asarray(real, np.float64)))
        fraction = nearest(mantissa * 2.0**31)
        carry = (fraction == 1 << 31).astype(np.int64)
        fraction, exponent = fraction >> carry, exponent + carry
        is_kept = exponent >= -31
        return Multiplier(fraction * is_kept, np.minimum(exponent * is_kept, 30))

    @staticmethod
    def shifting(places: int) -> Multiplier:
        """For products of two int16, which its fraction leaves as they are. So it rounds once."""
        return Multiplier(np.array((1 << 31) - 1), np.array(-places))

    def divided_by(self, count: int) -> Multiplier:
        shift = min(count.bit_length() - 1, 31 + int(self.exponent))
        return Multiplier((self.fraction << shift) // count, self.exponent - shift)

    @property
    def pair(self) -> tuple[int, int]:
        return int(self.fraction), int(self.exponent)

    def __call__(self, values: Array) -> Array:
        raised = wrapped(values << np.maximum(self.exponent, 0))
        return rounded_shift(high_product(raised, self.fraction), np.maximum(-self.exponent, 0))


def _long_parts(real: ArrayLike, least: float) -> tuple[Array, Array, Array]:
    # A product that double precision would round up to a half must reach it here too.
    raised = np.nextafter(np.clip(np.nan_to_num(np.asarray(real, np.float64)), least, 2.0**16), np.inf)
    mantissa, exponent = np.frexp(raised)
    fraction = (mantissa * 2.0**62).astype(np.int64)
    return fraction >> 32, fraction & 0xFFFFFFFF, 30 - exponent.astype(np.int64)


@dataclass(frozen=True, eq=False)
class LongMultiplier:
    """(high + low / 2^32) / 2^shift, applied with one rounding. It stands in for a product in double precision."""

    high: Array
    low: Array
    shift: Array

    @staticmethod
    def of(real: ArrayLike) -> LongMultiplier:
        return LongMultiplier(*_long_parts(real, 2.0**-33))

    def __call__(self, values: Array) -> Array:
        size = np.abs(values)
        product = size * self.high + (size * self.low >> 32)
        return np.asarray(np.sign(values) * np.minimum((product >> self.shift - 1) + 1 >> 1, 1 << 16))


class WideMultiplier(LongMultiplier):
    """The same for sums of 64 bits, of which the highest 31 count."""

    @staticmethod
    def of(real: ArrayLike) -> WideMultiplier:
        return WideMultiplier(*_long_parts(real, 2.0**-62))

    @property
    def words(self) -> tuple[int, int, int]:
        return int(self.high), int(self.low), int(self.shift)

    def __call__(self, values: Array) -> Array:
        dropped = bit_length(np.abs(values) >> 31)
        size, shift = np.abs(values) >> dropped, np.clip(self.shift - 1 - dropped, 0, 63)
        product = size * self.high + (size * self.low >> 32)
        return np.asarray(np.sign(values) * (np.minimum(product >> shift, 1 << 18) + 1 >> 1))


@dataclass(frozen=True, eq=False)
class ShortMultiplier:
    """factor / 2^shift with a factor of 15 bits, which is how LiteRT rescales sums of 64 bits."""

    factor: Array
    shift: Array

    @staticmethod
    def of(real: ArrayLike) -> ShortMultiplier:
        full = Multiplier.of(real)
        return ShortMultiplier(np.minimum(full.fraction + (1 << 15) >> 16, 0x7FFF), np.maximum(15 - full.exponent, 1))

    def __call__(self, values: Array) -> Array:
        return wrapped(values * self.factor + (1 << self.shift - 1) >> self.shift)
