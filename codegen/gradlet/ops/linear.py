"""Dense layers and matrix products."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from gradlet.ir import Array, Backward, Node, Op, Shape, Tensor, require
from gradlet.ops.elementwise import broadcast_shape


def check_layer(inputs: tuple[Tensor, ...], channels: int) -> None:
    """Checks what all layers of the form (x, weight[, bias]) have in common."""
    require(
        all(x.is_real and x.size for x in inputs), "its input and weights must be float or quantised, and not empty"
    )
    for bias in inputs[2:]:
        require(bias.shape == (channels,), f"a bias of shape {list(bias.shape)} does not fit {channels} channels")


@dataclass(frozen=True)
class LayerGrad(Op):
    """A gradient of a layer's input or weight, which it gets from that of the layer's output, dy."""

    density: float = field(default=1.0, kw_only=True)
    """The share of dy that is expected not to be zero. It guides the choice of a kernel, and changes no result."""
    dy_index: ClassVar[int] = 0


@dataclass(frozen=True)
class Dense(Op):
    """(x [..., K], weight [N, K][, bias [N]])"""

    def shape(self, *inputs: Tensor) -> Shape:
        x, weight = inputs[:2]
        fits = weight.rank == 2 and x.shape[-1:] == weight.shape[1:]
        require(fits, f"a weight of shape {list(weight.shape)} does not fit an input of {list(x.shape)}")
        check_layer(inputs, weight.shape[0])
        return (*x.shape[:-1], weight.shape[0])

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(sum(inputs[2:], inputs[0] @ inputs[1].T))

    def gradient(self, back: Backward, index: int) -> Tensor:
        x, weight = back.inputs[:2]
        if index == 0:
            return back.emit(DenseInputGrad(), back.grad, weight)
        return back.emit(DenseWeightGrad(), x, back.grad) if index == 1 else back.grad

    def macs(self, node: Node) -> int:
        return node.output.size * node.inputs[1].shape[1]


@dataclass(frozen=True)
class DenseInputGrad(LayerGrad):
    """(dy [..., N], weight [N, K])"""

    def shape(self, *inputs: Tensor) -> Shape:
        return (*inputs[0].shape[:-1], inputs[1].shape[1])

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0] @ inputs[1])

    def macs(self, node: Node) -> int:
        return node.output.size * node.inputs[1].shape[0]


@dataclass(frozen=True)
class DenseWeightGrad(LayerGrad):
    """(x [..., K], dy [..., N])"""

    dy_index = 1

    def shape(self, *inputs: Tensor) -> Shape:
        return inputs[1].shape[-1], inputs[0].shape[-1]

    def evaluate(self, *inputs: Array) -> Array:
        x, dy = (array.reshape(-1, array.shape[-1]) for array in inputs)
        return np.asarray(dy.T @ x)

    def macs(self, node: Node) -> int:
        return node.inputs[0].size * node.output.shape[0]


@dataclass(frozen=True)
class MatMul(Op):
    """(a [..., M, K], b [..., K, N]), either stored transposed. Leading axes broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False

    def shape(self, *inputs: Tensor) -> Shape:
        a, b = inputs
        require(min(a.rank, b.rank) >= 2 and a.is_real and b.is_real, "both operands must be matrices of real values")
        rows, depth = a.shape[-2:][:: -1 if self.transpose_a else 1]
        other_depth, columns = b.shape[-2:][:: -1 if self.transpose_b else 1]
        require(depth == other_depth, f"cannot multiply {list(a.shape)} by {list(b.shape)}")
        return (*broadcast_shape(a.shape[:-2], b.shape[:-2]), rows, columns)

    def evaluate(self, *inputs: Array) -> Array:
        a, b = inputs
        return np.asarray((a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b))

    def gradient(self, back: Backward, index: int) -> Tensor:
        (a, b), dy = back.inputs, back.grad
        if index == 0 and self.transpose_a:
            return back.emit(MatMul(self.transpose_b, True), b, dy)
        if index == 0:
            return back.emit(MatMul(False, not self.transpose_b), dy, b)
        if self.transpose_b:
            return back.emit(MatMul(True, self.transpose_a), dy, a)
        return back.emit(MatMul(not self.transpose_a, False), a, dy)

    def macs(self, node: Node) -> int:
        return node.output.size * node.inputs[0].shape[-2 if self.transpose_a else -1]
