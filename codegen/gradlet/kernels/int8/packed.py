"""Gradients in 16 bits, with a scale for each channel. runtime_c/gradlet_packed.h has their layout."""

import math
from dataclasses import dataclass
from typing import Self

from gradlet.ir import Array, Tensor, rounded_up
from gradlet.kernels.kernel import Params


class Layout(Params):
    """A tensor as rows of channels."""

    rows: int
    channels: int

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        return cls(math.prod(tensor.shape[:-1]), tensor.shape[-1])

    @property
    def pitch(self) -> int:
        return rounded_up(self.channels, 4)

    @property
    def quads(self) -> int:
        return self.pitch // 4

    @property
    def size(self) -> int:
        return self.rows * self.pitch


@dataclass(frozen=True, eq=False)
class Packed(Tensor):
    """Only lowering makes these. To NumPy they hold real values."""

    dtype: str = "int16"
    room: int = 0
    """The bytes of the floats that it is to overwrite, if any."""

    @property
    def nbytes(self) -> int:
        layout = Layout.of(self)
        return max(2 * layout.size + 4 * layout.pitch, self.room)

    @property
    def is_real(self) -> bool:
        return True

    def encode(self, real: Array) -> Array:
        return real
