"""Values: their shape, their encoding and, for constants, where the source file keeps them."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Order = tuple[int, ...]
"""Of a transpose: the input axis that each output axis is."""
Bounds = tuple[float, float]
Site = tuple[int, int, int]
"""One use of a constant in the source file: subgraph, op, input slot."""


class Arithmetic(Enum):
    """Whose roundings give a tensor its integers. With more than 8 bits, runtimes differ by many steps."""

    USUAL = auto()
    """LiteRT's for bytes. Otherwise the nearest to the real result, as in ONNX."""
    LITERT = auto()
    """Also its 16-bit kernels, with sums of 64 bits."""
    LITERT_32 = auto()
    """Its 16-bit convolution with sums of 32 bits."""
    LSTM = auto()
    """The inside of its integer LSTM."""


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), with one pair in all or one per index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    arithmetic: Arithmetic = field(default=Arithmetic.USUAL, compare=False, repr=False)

    def broadcast(self, rank: int) -> tuple[Array, Array]:
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.reshape(self.scales, shape), np.reshape(self.zero_points, shape)


@dataclass(frozen=True)
class Origin:
    """Readers make one tensor per use of a constant. Uses of the same stored tensor share `key`."""

    key: str
    site: Site
    is_fresh: bool = False
    """The recipe made this constant, and the file does not have it."""
    is_measured: bool = False
    """The device works it out from statistics, so it is no parameter for a selection."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value, compared by identity. `dtype` is a NumPy name, or "bits" for a mask of one bit per element."""

    name: str
    shape: Shape
    dtype: str = "float32"
    quant: Quantization | None = None
    data: Array | None = field(default=None, repr=False)
    origin: Origin | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if self.dtype == "bits":
            return (self.size + 31) // 32 * 4
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_real(self) -> bool:
        """Whether it stands for real numbers, and so can have a gradient."""
        return self.dtype == "float32" or self.quant is not None

    @property
    def is_per_channel(self) -> bool:
        return self.quant is not None and self.quant.axis is not None

    @property
    def encoding(self) -> tuple[float, int] | None:
        """The scale and zero point, of a tensor that has one of each."""
        return (self.quant.scales[0], self.quant.zero_points[0]) if self.quant else None

    def decode(self, stored: Array) -> Array:
        """The real values behind stored ones."""
        if self.quant is None:
            return stored
        scale, zero_point = self.quant.broadcast(self.rank)
        return np.asarray((stored.astype(np.float64) - zero_point) * scale)

    def encode(self, real: Array) -> Array:
        """The stored values nearest to real ones, with halves rounded away from zero as TFLite does."""
        if self.quant is None:
            return np.asarray(real).astype(bool if self.dtype == "bits" else self.dtype)
        scale, zero_point = self.quant.broadcast(self.rank)
        steps, limits = real / scale, np.iinfo(self.dtype)
        rounded = np.trunc(steps + np.copysign(0.5, steps)) + zero_point
        return np.asarray(np.clip(rounded, limits.min, limits.max)).astype(self.dtype)


def constant(values: ArrayLike, name: str = "constant") -> Tensor:
    """A constant of the compiler's own, which is never a parameter. Floats become float32."""
    data = np.asarray(values)
    if data.dtype.kind == "f":
        data = data.astype(np.float32)
    return Tensor(name, data.shape, data.dtype.name, data=data)


def placeholder(like: Tensor) -> Tensor:
    return replace(like, data=None, origin=None)


def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
