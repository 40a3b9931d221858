"""Training quantised tensors: narrowing a layer's output, and updates that round stochastically."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gradlet.ir import Array, Backward, Bounds, Node, Op, Quantization, Tensor
from gradlet.ops.effects import InPlace
from gradlet.ops.elementwise import Unary
from gradlet.ops.optimizers import Update
from gradlet.ops.random import mix


def is_byte_weight(weight: Tensor, depthwise: bool) -> bool:
    """Whether it is quantised to 8 bits, with one zero point, and one scale in all or one per output channel."""
    quant, has_bytes = weight.quant, weight.dtype in ("int8", "uint8")
    return bool(
        quant and has_bytes and quant.axis in (None, 3 if depthwise else 0) and len(set(quant.zero_points)) == 1
    )


@dataclass(frozen=True)
class Narrow(Unary):
    """Clamps a layer's int16 output to bytes of the same scale and zero point."""

    bounds: Bounds

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(np.clip(inputs[0], *self.bounds))

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.grad


@dataclass(frozen=True)
class Rounding:
    """How a real value becomes a stored one: floor(value + u), in steps, with u uniform in [0, 1)."""

    quant: Quantization
    low: int
    high: int
    """No update takes a stored value beyond these, or further beyond them than the file had it."""
    stream: int
    """Tells this tensor's random numbers from those of others."""

    def dithered(self, real: Array, key: Array) -> Array:
        scale, zero_point = self.quant.broadcast(real.ndim)
        noise = mix(mix(key, self.stream), np.arange(real.size)).reshape(real.shape) / 2**32
        return np.asarray(real / scale + zero_point + noise)

    def limited(self, stored: Array, old: Array) -> Array:
        """`old` holds the real values before the update."""
        scale, zero_point = self.quant.broadcast(old.ndim)
        before = np.rint(old / scale) + zero_point
        return np.asarray(np.clip(stored, np.minimum(before, self.low), np.maximum(before, self.high)))

    def rounded(self, real: Array, old: Array, key: Array) -> Array:
        scale, zero_point = self.quant.broadcast(real.ndim)
        return np.asarray((self.limited(np.floor(self.dithered(real, key)), old) - zero_point) * scale)


@dataclass(frozen=True)
class RoundedUpdate(InPlace):
    """(the inputs of `update`, key): the same on a quantised weight. A step that is not finite ends the call."""

    update: Update
    rounding: Rounding

    @property
    def overwrites(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.update.overwrites

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        weight, *others = self.update.evaluate(*inputs[:-1])
        return self.rounding.rounded(weight, inputs[0], inputs[-1]), *others


@dataclass(frozen=True)
class RoundedDescent(InPlace):
    """(weight, x, dy, coefficients, key): plain SGD along `slope`(x, dy), which is never stored."""

    slope: Op
    rounding: Rounding
    offset: int
    """Of the weight in the flat vector: the kernel shows `verify` each element of the gradient itself."""

    def evaluate(self, *inputs: Array) -> Array:
        weight, x, dy, coefficients, key = inputs
        return self.rounding.rounded(weight + coefficients[0] * np.asarray(self.slope.evaluate(x, dy)), weight, key)

    def macs(self, node: Node) -> int:
        return self.slope.macs(Node(self.slope, node.inputs[1:3], node.outputs))
