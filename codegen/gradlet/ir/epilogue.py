"""Work that is fused behind an op: steps that its first result goes through, in order, on its way to memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, TypeVar

import numpy as np

from gradlet.ir.frozen import Frozen
from gradlet.ir.tensor import Array, Bounds, Tensor


class Step(Frozen):
    has_effect: ClassVar[bool] = False

    @property
    def tensors(self) -> dict[str, Tensor]:
        """What it reads, by field."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def apply(self, value: Array, real: Mapping[Tensor, Array], old: Array | None) -> Array:
        """`real` has the values of its tensors, and `old` those that the output overwrites."""
        return value

    def side_outputs(self, value: Array) -> tuple[Array, ...]:
        """They follow the op's own results among the node's outputs."""
        return ()


class AddOnto(Step):
    """onto + factor * value, in the storage of `onto`. `factor` has one element."""

    onto: Tensor
    factor: Tensor | None = None

    def apply(self, value: Array, real: Mapping[Tensor, Array], old: Array | None) -> Array:
        if self.factor:
            value = value * real[self.factor].reshape(())
        return np.asarray(value + real[self.onto].reshape(value.shape))


class Clamp(Step):
    bounds: Bounds

    def apply(self, value: Array, real: Mapping[Tensor, Array], old: Array | None) -> Array:
        return np.asarray(np.clip(value, *self.bounds))


class GateBy(Step):
    """Zeroes the elements where `gate` is not strictly inside the bounds, or where its bit is clear."""

    gate: Tensor
    bounds: Bounds

    def apply(self, value: Array, real: Mapping[Tensor, Array], old: Array | None) -> Array:
        return np.where(inside(real[self.gate], self.bounds).reshape(value.shape), value, 0)


class SaveMask(Step):
    """A side output of one bit per element: whether the value so far is strictly inside the bounds."""

    bounds: Bounds

    def side_outputs(self, value: Array) -> tuple[Array, ...]:
        return (inside(value, self.bounds),)


AnyStep = TypeVar("AnyStep", bound=Step)


class Epilogue(tuple[Step, ...]):
    """It holds each kind of step at most once."""

    def then(self, step: Step) -> Epilogue:
        return Epilogue((*self, step))

    def find(self, kind: type[AnyStep]) -> AnyStep | None:
        return next((step for step in self if isinstance(step, kind)), None)

    def reading(self, substitutes: Mapping[Tensor, Tensor]) -> Epilogue:
        return Epilogue(
            replace(step, **{name: substitutes.get(x, x) for name, x in step.tensors.items()}) for step in self
        )

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(tensor for step in self for tensor in step.tensors.values())

    @property
    def operands(self) -> dict[str, Tensor]:
        """The tensors that a kernel is passed, by name. It finds `onto` in its output."""
        return {name: x for step in self for name, x in step.tensors.items() if name != "onto"}

    @property
    def onto(self) -> Tensor | None:
        return step.onto if (step := self.find(AddOnto)) else None

    @property
    def factor(self) -> Tensor | None:
        return step.factor if (step := self.find(AddOnto)) else None

    @property
    def clamp(self) -> Bounds | None:
        return step.bounds if (step := self.find(Clamp)) else None

    @property
    def gate(self) -> Tensor | None:
        return step.gate if (step := self.find(GateBy)) else None

    @property
    def gate_bounds(self) -> Bounds | None:
        return step.bounds if (step := self.find(GateBy)) else None


def inside(values: Array, bounds: Bounds) -> Array:
    """Which values lie strictly inside the bounds. A mask is its own answer."""
    if values.dtype == bool:
        return values
    # Compared as float32, so that a value clamped to a bound is on it in either precision.
    with np.errstate(over="ignore"):
        narrow, (low, high) = values.astype(np.float32), np.asarray(bounds, np.float32)
    return np.asarray((low < narrow) & (narrow < high))
