"""Functions of one quantised operand. Their kernel is a table of what these give."""

from dataclasses import replace

import numpy as np

from gradlet.integer.fixed_point import Multiplier, high_product, nearest, rounded_shift
from gradlet.integer.forms import Result, is_bytes, same_encoding, scale, stored_bounds, zero
from gradlet.ir import Array, Node, Tensor
from gradlet.ops import Clip, Convert, Map

_SHORT_MAX = (1 << 15) - 1


def lone_operand(node: Node) -> Tensor | None:
    """The one input that an element-wise node from bytes to bytes depends on, if the rest are single constants."""
    if not isinstance(node.op, Map | Clip | Convert) or node.epilogue.tensors or not is_bytes(node.output):
        return None
    varying = [x for x in node.inputs if x.data is None or x.size > 1]
    return varying[0] if len(set(varying)) == 1 and is_bytes(varying[0]) else None


def unary(node: Node, x: Tensor, reads: list[Array]) -> Array:
    op, y, result = node.op, node.output, Result.of(node)
    steps = reads[node.inputs.index(x)].astype(np.int64) - zero(x)
    ratio = np.float32(scale(x)) / np.float32(scale(y))
    if isinstance(op, Convert):
        return result(Multiplier.of(scale(x) / scale(y))(steps))
    if isinstance(op, Clip):
        low, high = stored_bounds(y, op.bounds)
        clipped = replace(result, low=low, high=high)(Multiplier.of(ratio)(steps))
        return np.asarray(np.clip(clipped, result.low, result.high))
    assert isinstance(op, Map)
    if op.function == "abs":
        return result(np.abs(steps) if same_encoding(x, y) else Multiplier.of(ratio)(np.abs(steps)))
    if op.function == "hard_swish":
        return result(_hard_swish(steps, np.float32(scale(x)), np.float32(scale(y))))
    real = [tensor.decode(array).astype(np.float32) for tensor, array in zip(node.inputs, reads, strict=True)]
    if op.function == "prelu" and x is node.inputs[0] and real[1].size == 1:
        sloped = Multiplier.of(np.float32(scale(x)) * real[1] / np.float32(scale(y)))
        return result(np.where(steps >= 0, Multiplier.of(ratio)(steps), sloped(steps)))
    values = op.evaluate(*(each.astype(np.float64) for each in real)).astype(np.float32)
    return result(np.clip(nearest(np.nan_to_num(values * (1 / np.float32(scale(y))), nan=-np.inf)), -512, 512))


def _hard_swish(steps: Array, x_scale: np.float32, y_scale: np.float32) -> Array:
    """x times a ramp from 0 to 1, both in 16 bits."""

    def short(real: np.float32) -> tuple[int, int]:
        fraction, exponent = Multiplier.of(real).pair
        return min(fraction + (1 << 15) >> 16, _SHORT_MAX), exponent

    def raised(values: Array, bits: int) -> Array:
        return np.asarray(np.clip(values << bits, -_SHORT_MAX - 1, _SHORT_MAX))

    fine, fine_scale = steps << 7, x_scale / np.float32(128)
    (to_y, y_exponent), (to_ramp, exponent) = short(fine_scale / y_scale), short(fine_scale / np.float32(3 / 32768))
    ramp = high_product(raised(fine, max(exponent - 1, 0)), to_ramp, 15)
    ramp = raised(ramp, 1) if exponent > 0 else rounded_shift(ramp, -exponent)
    product = ((ramp + (1 << 15)) >> 1) * high_product(fine, to_y, 15)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return rounded_shift(raised(truncated, max(y_exponent, 0)), max(-y_exponent, 0))
