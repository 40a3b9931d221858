"""What every op can be asked. Passes go by these traits, so that a new op needs no edit to them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from gradlet.errors import GradletError
from gradlet.ir.frozen import Frozen
from gradlet.ir.tensor import Array, Order, Shape, Tensor

if TYPE_CHECKING:
    from gradlet.ir.graph import Node


class InvalidGraph(GradletError):
    """An op was given shapes, types or attributes that its definition does not allow."""


class NoGradient(Exception):
    """The backward walk reached an op that has no useful derivative."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidGraph(message)


@dataclass(frozen=True)
class Backward:
    """What a gradient rule may use. Only the tensors that it passes to `emit` are kept for the backward pass."""

    inputs: tuple[Tensor, ...]
    output: Tensor
    grad: Tensor
    emit: Callable[..., Tensor]


@dataclass(frozen=True)
class Reach:
    """Output row r reads `span` rows of an input's `axis`, from r * stride - before."""

    axis: int
    span: int = 1
    stride: int = 1
    before: int = 0
    fill: float | None = None
    """What rows outside the input count as, if it may read there."""

    def rows(self, outputs: range) -> range:
        first, last = (row * self.stride - self.before for row in (outputs.start, outputs.stop - 1))
        return range(first, last + self.span)


class Op(Frozen):
    """An operation with its attributes. It is defined on real values, however its tensors encode them."""

    moves_data: ClassVar[bool] = False
    """The output holds elements of the first input, and so keeps its type and quantisation."""
    is_pointwise: ClassVar[bool] = False
    """Each output element depends only on the same element of each input."""
    broadcasts: ClassVar[bool] = False
    is_reorderable: ClassVar[bool] = False
    """It can work on transposed inputs, as `reordered` says."""
    is_layer: ClassVar[bool] = False
    """With a weight, it counts for `last:N`."""
    parameter_roles: ClassVar[Mapping[int, str]] = {}
    """By input: whether a constant of the file is a "weight" or a "bias" there."""
    has_effect: ClassVar[bool] = False
    """The node matters even though nothing reads its outputs."""

    @property
    def overwrites(self) -> tuple[int, ...]:
        """Output k takes over the storage of input `overwrites[k]`, whose readers must all come earlier."""
        return ()

    @property
    def takes_clamp(self) -> bool:
        """A clamp may be fused behind it. So its gradient rule must not read its output, which that changes."""
        return False

    def shape(self, *inputs: Tensor) -> Shape:
        """The output's shape. Raises InvalidGraph for inputs that do not fit."""
        raise NotImplementedError

    def dtype(self, *inputs: Tensor) -> str:
        return inputs[0].dtype if self.moves_data else "float32"

    def results(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Fresh output tensors. Ops with several outputs, or none, override this instead of `shape`."""
        return (Tensor(type(self).__name__.lower(), self.shape(*inputs), self.dtype(*inputs)),)

    def evaluate(self, *inputs: Array) -> Array | tuple[Array, ...]:
        """The NumPy reference, in the precision of its inputs."""
        raise NotImplementedError

    def gradient(self, back: Backward, index: int) -> Tensor:
        """The gradient of input `index`, built from ordinary nodes. The walk sums it over broadcast axes."""
        raise NoGradient

    def gradient_order(self, node: Node) -> Sequence[int]:
        """The inputs, in the order in which their gradients are computed."""
        return range(len(node.inputs))

    def macs(self, node: Node) -> int:
        return 0

    def view_offset(self, x: Tensor) -> int | None:
        """If the output is just a run of the input's elements, where that run starts."""
        return None

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        """For row tiling along an axis of the output: the rows that it reads of the first inputs. None is all."""
        if not self.is_pointwise:
            return ()
        axes = [axis - node.output.rank + x.rank for x in node.inputs]
        return [Reach(own) if own >= 0 and x.shape[own] > 1 else None for own, x in zip(axes, node.inputs, strict=True)]

    def on_strip(self, axis: int, output: Shape) -> Op:
        """The op that gives a strip of this shape, from inputs that hold just the rows that it reaches."""
        return self

    def reordered(self, node: Node, order: Order) -> tuple[Op, Order]:
        """The op that does the same on inputs transposed by `order`, and how its output is then transposed."""
        return self, order


class Scalar(Op):
    """An op that gives one number."""

    def shape(self, *inputs: Tensor) -> Shape:
        return (1,)


class Unary(Op):
    """An op whose output has the shape of its first input."""

    def shape(self, *inputs: Tensor) -> Shape:
        return inputs[0].shape
