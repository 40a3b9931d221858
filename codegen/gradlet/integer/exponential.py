"""The exponential and the reciprocal in fixed point. Results have `bits` bits of fraction: 31, or 15 in an LSTM."""

import math

import numpy as np

from gradlet.integer.fixed_point import high_product, nearest, rounded_shift
from gradlet.ir import Array


def _fixed(real: float, bits: int) -> Array:
    return rounded_shift(nearest(real * 2**31), 31 - bits)


def decay(size: Array, fraction_bits: int, bits: int = 31) -> Array:
    """exp(-size). A series about -1/8 covers the last quarter; each higher bit then multiplies by a constant."""

    def product(a: Array, b: Array) -> Array:
        return high_product(a, b, bits)

    one, quarter = (1 << bits) - 1, 1 << fraction_bits - 2
    within = (-size & quarter - 1) - quarter
    x = (within << bits - fraction_bits) + (1 << bits - 3)
    square = product(x, x)
    cube, fourth = product(square, x), product(square, square)
    series = x + rounded_shift(product(rounded_shift(fourth, 2) + cube, _fixed(1 / 3, bits)) + square, 1)
    middle = _fixed(math.exp(-1 / 8), bits)
    result, quarters = np.minimum(middle + product(middle, series), one), (within + size) // quarter
    for bit in range(7):
        result = np.where(quarters >> bit & 1, product(result, _fixed(math.exp(-(2**bit) / 4), bits)), result)
    return np.where(size == 0, one, np.where(quarters >> 7, 0, result))


def half_reciprocal(value: Array, bits: int = 31) -> Array:
    """0.5 / value for a value in [1, 2), by three rounds of Newton's method."""
    half = value >> 1
    estimate = _fixed(48 / 17 / 4, bits) + high_product(half, _fixed(-32 / 17 / 4, bits), bits)
    for _ in range(3):
        estimate = estimate + 4 * high_product(estimate, (1 << bits - 2) - high_product(half, estimate, bits), bits)
    return np.asarray(estimate)


def reciprocal(value: Array, bits: int = 31) -> Array:
    return np.asarray(np.minimum(2 * half_reciprocal(value, bits), (1 << bits) - 1))
