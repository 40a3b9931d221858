"""Running a program as float32 code may run it: with each op's result rounded, and optionally a little noise.

Right C differs from NumPy by rounding. Mostly that stays tiny, but it can tip a ReLU or a quantising tie the other way,
and it is all that remains where terms cancel. Runs with noise of that size show where, without knowing any op.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gradlet import ops
from gradlet.integer import exact
from gradlet.ir import Array, Node, Tensor
from gradlet.ir.execute import on_real_values
from gradlet.ops import LOSSES, Guard, LayerGrad, Loss, LossGrad, Map, Softmax, StoreRounded

ULP = 2.0**-23
"""A float32's last bit, as a share of its value, at the most."""
_NARROWED = 2.0**-14
"""Half a step of a packed gradient, as a share of the largest, at the most."""
_SATURATING = (Map("sigmoid"), Map("tanh"), Map("erf"))
"""The C approximates these, and may stay a bit short of 1."""
_BOOKKEEPING = (ops.SampleKey, ops.KeepSample, ops.AddToGroups, ops.FitGroups, ops.NoteScore, ops.SetThreshold)
"""Their floats hold keys and counts too, which no rounding touches."""
Watcher = Callable[[Node, list[Array], tuple[Array, ...]], None]
"""Sees each node with the stored values that it read and gave."""


class Refused(Exception):
    """A check ended the program."""

    def __init__(self, status: str) -> None:
        self.status = status


@dataclass(frozen=True)
class Unrounded:
    """A quantised weight's update just before it was rounded, in real values and the stored layout."""

    rounding: StoreRounded
    new: Array
    key: Array


class Float32:
    """The arithmetic for one `Reference.run`. `noise` is in units of the rounding that each op is likely to add."""

    def __init__(self, noise: float = 0.0, seed: int = 0, watch: Watcher | None = None) -> None:
        self.noise, self.watch = noise, watch
        self.unrounded: dict[Tensor, Unrounded] = {}
        self._rng = np.random.default_rng(seed)

    def __call__(self, node: Node, reads: list[Array]) -> tuple[Array, ...]:
        if isinstance(node.op, Guard) and node.op.refuses(*reads):
            raise Refused(node.op.status)
        if self.noise and node.op.is_layer:
            reads = list(map(self._with_unsure_bias, node.reads, reads))
        results = exact(node, reads) or on_real_values(
            node, reads, np.float64, lambda *x: self._evaluate(node, reads, x)
        )
        if self.watch:
            self.watch(node, reads, results)
        return results

    def _evaluate(self, node: Node, reads: list[Array], inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        results = _as_tuple(node.op.evaluate(*inputs))
        if self.noise and results and not (node.op.moves_data or isinstance(node.op, _BOOKKEEPING)):
            results = self._with_noise(node, inputs, results)
        if rounding := node.epilogue.find(StoreRounded):
            key = reads[node.reads.index(rounding.key)]
            self.unrounded[node.inputs[0]] = Unrounded(rounding, results[0], key)
        pairs = zip(node.outputs, results, strict=False)
        return tuple(np.asarray(y, np.float32).astype(float) if t.dtype == "float32" else y for t, y in pairs)

    def _with_noise(self, node: Node, inputs: tuple[Array, ...], results: tuple[Array, ...]) -> tuple[Array, ...]:
        """A result that a float32 holds exactly, such as a clamp's bound or the larger of two, stays as it is."""
        terms = max(node.op.macs(node), *(x.size for x in node.inputs), 1) / max(node.output.size, 1)
        size, in_place = ULP * (1 + math.sqrt(terms) / 2), node.op.overwrites
        # Noise on a weight or a moment itself would hide a wrong update.
        shaken = [self._shaken(x, 0 if index in in_place else size) for index, x in enumerate(inputs)]
        if isinstance(node.op, LayerGrad) and narrows(node):
            dy = shaken[node.op.dy_index]
            dy += (dy != 0) * self._drawn(dy, _NARROWED * np.abs(dy).max())
        others = (self._shaken(y, 0 if in_place else size) for y in _as_tuple(node.op.evaluate(*shaken)))
        if isinstance(node.op, Loss | LossGrad) and LOSSES[node.op.kind].activation:
            # Inside these, a probability near 1 is only as good as its last bit.
            (other,), weight = others, inputs[2].item() if isinstance(node.op, LossGrad) else 1
            return (other + self._drawn(other, ULP * weight),)
        # Where a sum cancels, what is left may fit a float32 by chance.
        may_be_exact = not (node.op.macs(node) or isinstance(node.op, Softmax) or node.op in _SATURATING)
        return tuple(
            np.where((y.astype(np.float32) == y) & may_be_exact, y, other) if y.dtype.kind == "f" else y
            for y, other in zip(results, others, strict=True)
        )

    def _drawn(self, like: Array, size: float) -> Array:
        return self.noise * size * self._rng.uniform(-1, 1, like.shape)

    def _shaken(self, x: Array, size: float) -> Array:
        if x.dtype.kind != "f":
            return x
        return np.asarray(x * (1 + self._drawn(x, size)), np.float32)

    def _with_unsure_bias(self, tensor: Tensor, stored: Array) -> Array:
        """Weights are read from the C as floats, which cannot tell large integers apart."""
        if not (tensor.dtype == "int32" and tensor.quant and tensor.data is None):
            return stored
        return np.asarray(stored + np.rint(stored * self._drawn(stored, ULP)), np.int64)


def narrows(node: Node) -> bool:
    """Whether its kernel may round a gradient to 16 bits, with one scale for many elements."""
    return isinstance(node.op, LayerGrad) and any(x.quant for x in node.inputs)


def noisy_pairs() -> Iterator[tuple[Float32, Float32]]:
    """Ever more noise. The two of a pair have opposite signs, so that one pushes a value over a kink that is near."""
    for seed, noise in enumerate((1, 1, 2, 2, 4, 4, 8, 8)):
        yield Float32(noise, seed), Float32(-noise, seed)


def _as_tuple(results: Array | tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(map(np.asarray, results)) if isinstance(results, tuple) else (np.asarray(results),)
