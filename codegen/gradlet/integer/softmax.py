"""Softmax in fixed point: a table of exponentials, and a reciprocal by Newton's method."""

from dataclasses import dataclass

import numpy as np

from gradlet.integer.exponential import decay, reciprocal
from gradlet.integer.fixed_point import Multiplier, bit_length, high_product, rounded_shift
from gradlet.integer.forms import Result, on_bytes, scale
from gradlet.ir import Array, Node
from gradlet.ops import Softmax

_SUM_BITS = 12
"""Whole bits in a row's sum of exponentials."""
_FRACTION_BITS = 26
"""Of the differences whose exponentials are taken."""


@dataclass(frozen=True, eq=False)
class SoftmaxForm:
    exponentials: Array
    """In Q31, by how many steps an element lies below its row's largest. The last entry serves all beyond it."""
    multiplier: Multiplier
    """From probabilities to output steps. Its fraction is applied only if it is no power of two."""
    result: Result

    @property
    def rescaling(self) -> tuple[int, int]:
        """A Q31 factor or 0 for none, and the bits to drop from a probability in Q31."""
        fraction, exponent = self.multiplier.pair
        return (0, 32 - exponent) if fraction == 1 << 30 else (fraction, 31 - exponent)

    def __call__(self, x: Array) -> Array:
        terms = self.exponentials[np.minimum(x.max(-1, keepdims=True) - x, len(self.exponentials) - 1)]
        total = rounded_shift(terms, _SUM_BITS).sum(-1, keepdims=True)
        length = bit_length(total)
        shares = high_product(reciprocal(total << 32 - length), terms)
        factor, dropped = self.rescaling
        shift = np.minimum(length - (32 - _SUM_BITS) + dropped, 32)
        return self.result(rounded_shift(high_product(shares, factor) if factor else shares, shift))


def softmax_form(node: Node) -> SoftmaxForm | None:
    if node.op != Softmax() or not on_bytes(node) or node.output.shape[-1] >= 1 << _SUM_BITS:
        return None
    if not 2.0**-16 < scale(node.output) <= 1:
        return None
    to_fixed = Multiplier.of(min(scale(node.inputs[0]) * 2**_FRACTION_BITS, (1 << 30) - 1))
    reach = min((31 << _FRACTION_BITS) >> max(int(to_fixed.exponent), 0), 255)
    falling = decay(-to_fixed(-np.arange(reach + 1)), _FRACTION_BITS)
    exponentials = np.append(np.trim_zeros(falling, "b"), 0)[:256]
    return SoftmaxForm(exponentials, Multiplier.of(1 / scale(node.output)), Result.of(node))
