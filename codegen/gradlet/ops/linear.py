"""Dense layers and matrix products."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from gradlet.ir import Array, Backward, Node, Op, Reach, Shape, Tensor, require
from gradlet.ops.elementwise import broadcast_shape
from gradlet.ops.layer import Layer, LayerGrad, WeightGrad, check_layer


class Dense(Layer):
    """(x [..., K], weight [N, K][, bias [N]])"""

    mixes_all_channels = True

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

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        return [Reach(axis)] if axis < node.output.rank - 1 else []


class DenseRow(Dense):
    """A dense layer on some rows of a sequence. Its sums keep one order, even on a single row."""


class DenseInputGrad(LayerGrad):
    """(dy [..., N], weight [N, K])"""

    def shape(self, *inputs: Tensor) -> Shape:
        return (*inputs[0].shape[:-1], inputs[1].shape[1])

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0] @ inputs[1])

    def macs(self, node: Node) -> int:
        return node.output.size * node.inputs[1].shape[0]


class DenseWeightGrad(WeightGrad):
    """(x [..., K], dy [..., N])"""

    reverse: bool = False
    """The rows are summed last to first, as a reversed loop would."""

    def shape(self, *inputs: Tensor) -> Shape:
        return inputs[1].shape[-1], inputs[0].shape[-1]

    def evaluate(self, *inputs: Array) -> Array:
        x, dy = (array.reshape(-1, array.shape[-1]) for array in inputs)
        return np.asarray(dy.T @ x)

    def macs(self, node: Node) -> int:
        return node.inputs[0].size * node.output.shape[0]


class DenseBiasGrad(Op):
    """(dy [trips, ...]): the sum that a loop would make of the rows. Elsewhere a bias's gradient is a Reduce."""

    to: Shape
    reverse: bool

    def shape(self, *inputs: Tensor) -> Shape:
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0].sum(0)).reshape(self.to)


class MatMul(Op):
    """(a [..., M, K], b [..., K, N]), either stored transposed. Leading axes broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False
    is_layer = True
    parameter_roles: ClassVar = {0: "weight", 1: "weight"}

    def shape(self, *inputs: Tensor) -> Shape:
        a, b = inputs
        require(min(a.rank, b.rank) >= 2 and a.is_real and b.is_real, "both operands must be matrices of real values")
        rows, depth = reversed(a.shape[-2:]) if self.transpose_a else a.shape[-2:]
        other_depth, columns = reversed(b.shape[-2:]) if self.transpose_b else b.shape[-2:]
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
