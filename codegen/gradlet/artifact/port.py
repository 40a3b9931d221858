"""The tensors that a caller hands to a compiled model, or gets back."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Port:
    """An entry of the manifest's inputs, outputs or targets."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None = None
    zero_point: int | None = None
    classes: int | None = None
    """For a label: how many classes there are."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)
