"""The C names of a model's kernels and constants. Equal ones are emitted once."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from gradlet.ir import Array, Tensor
from gradlet.targets.cores import Target


@dataclass(frozen=True)
class Constant:
    symbol: str
    name: str
    dtype: str
    values: Array


class Symbols:
    def __init__(self, prefix: str, target: Target) -> None:
        self.prefix, self.target = prefix, target
        self._constants: dict[tuple[str, bytes], Constant] = {}
        self._known: dict[Tensor, str] = {}
        self._counts: Counter[str] = Counter()

    @property
    def constants(self) -> list[Constant]:
        return list(self._constants.values())

    @property
    def constant_bytes(self) -> int:
        return sum(constant.values.nbytes for constant in self.constants)

    def constant(self, tensor: Tensor) -> str:
        if tensor not in self._known:
            assert tensor.data is not None
            values = np.ascontiguousarray(tensor.data).reshape(-1)
            if tensor.dtype == "bits":
                values = np.packbits(np.pad(values, (0, -values.size % 32)), bitorder="little").view("<u4")
            key = tensor.dtype, hashlib.sha256(values.tobytes()).digest()
            if key not in self._constants:
                self._constants[key] = Constant(self._fresh("constant"), tensor.name, tensor.dtype, values)
            self._known[tensor] = self._constants[key].symbol
        return self._known[tensor]

    def _fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{self.prefix}_{stem}_{self._counts[stem]}"
