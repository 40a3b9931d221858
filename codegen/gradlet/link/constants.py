"""The constants in flash, each named after the first op that reads it. Equal ones are stored once."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from gradlet.ir import Array, Op, Tensor


@dataclass(frozen=True)
class Constant:
    symbol: str
    tensor: Tensor
    values: Array
    """Flat, and with a mask's bits packed in words."""
    is_initial: bool
    """It only holds the first values of a part of the state, and so no step reads it."""


class Names:
    """Hands out C names, and numbers those that are asked for again."""

    def __init__(self, separator: str = "_") -> None:
        self._separator = separator
        self._counts: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return stem if self._counts[stem] == 1 else f"{stem}{self._separator}{self._counts[stem]}"


def snake_name(op: Op) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", type(op).__name__).lower()


class Constants:
    def __init__(self, prefix: str) -> None:
        self._prefix, self._names = prefix, Names()
        self._by_content: dict[tuple[str, bytes], Constant] = {}
        self._by_tensor: dict[Tensor, str] = {}

    @property
    def all(self) -> tuple[Constant, ...]:
        return tuple(self._by_content.values())

    def symbol(self, tensor: Tensor, stem: str, is_initial: bool = False) -> str:
        if tensor not in self._by_tensor:
            assert tensor.data is not None
            values = np.ascontiguousarray(tensor.data).reshape(-1)
            if tensor.dtype == "bits":
                values = np.packbits(np.pad(values, (0, -values.size % 32)), bitorder="little").view("<u4")
            key = tensor.dtype, hashlib.sha256(values.tobytes()).digest()
            if key not in self._by_content:
                symbol = f"{self._prefix}_{self._names.fresh(stem)}"
                self._by_content[key] = Constant(symbol, tensor, values, is_initial)
            self._by_tensor[tensor] = self._by_content[key].symbol
        return self._by_tensor[tensor]
