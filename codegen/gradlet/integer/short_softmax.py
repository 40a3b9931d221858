"""Softmax with 16 bits in or out."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gradlet.integer.curves import SHORT_MAX, Decay, Interpolation
from gradlet.integer.exponential import reciprocal
from gradlet.integer.fixed_point import Multiplier, WideMultiplier, bit_length, high_product
from gradlet.integer.forms import Result, arithmetic, is_operand, is_short, scale, zero
from gradlet.ir import Arithmetic, Array, Node
from gradlet.ops import Softmax

_SPAN = 2 * SHORT_MAX + 1


@cache
def tables() -> tuple[Interpolation, Interpolation]:
    """In Q15: the exponential from -10 to 0, and 1 / (1 + x) from 0 to 1."""
    gain = np.array(2**15, float)
    return (
        Interpolation.of(np.exp, np.array(-10.0), np.array(0.0), gain),
        Interpolation.of(lambda x: 1 / (1 + x), np.array(0.0), np.array(1.0), gain),
    )


@dataclass(frozen=True, eq=False)
class TabledSoftmax:
    """LiteRT's."""

    multiplier: Multiplier
    """From input steps to those of the exponential's table."""
    result: Result

    def __call__(self, x: Array) -> Array:
        exponential, inverse = tables()
        places = self.multiplier(x - x.max(-1, keepdims=True)) + SHORT_MAX
        terms = exponential(np.clip(places, -SHORT_MAX - 1, SHORT_MAX))
        total = terms.sum(-1, keepdims=True)
        shift = bit_length(total) - 1
        excess = ((total << 30 - shift) + (1 << 13) >> 14) - (3 << 15)
        return self.result(terms * inverse(np.minimum(excess, SHORT_MAX)) + (1 << shift - 1) >> shift)


@dataclass(frozen=True, eq=False)
class TrueSoftmax:
    """To a small part of a step."""

    decay: Decay
    multiplier: WideMultiplier
    result: Result

    def __call__(self, x: Array) -> Array:
        terms = self.decay(x.max(-1, keepdims=True) - x)
        total = terms.sum(-1, keepdims=True) + 1
        dropped = bit_length(total >> 32)
        shares = high_product(terms, reciprocal(total >> dropped))
        return self.result(replace(self.multiplier, shift=self.multiplier.shift + dropped)(shares))


def short_softmax_form(node: Node) -> TabledSoftmax | TrueSoftmax | None:
    if node.op != Softmax() or node.epilogue.tensors:
        return None
    (x,), y = node.inputs, node.output
    if not (is_operand(x) and is_operand(y) and (is_short(x) or is_short(y))) or y.shape[-1] > SHORT_MAX:
        return None
    is_tabled = arithmetic(y) is not Arithmetic.USUAL and x.dtype == y.dtype and not zero(y) and scale(x) < 1
    if is_tabled and math.isclose(scale(y), 2**-15, rel_tol=1e-3):
        return TabledSoftmax(Multiplier.of(scale(x) / (10 / _SPAN)), Result.of(node))
    falling = Decay.of(scale(x), y)
    return TrueSoftmax(falling, WideMultiplier.of(2.0**-31 / scale(y)), Result.of(node)) if falling else None
