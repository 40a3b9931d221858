"""The C names of a model's kernels and constants. Equal ones are emitted once."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradlet.emit.text import c_type, indented, render
from gradlet.ir import Array, Bounds, Tensor
from gradlet.schedule.calls import Call
from gradlet.targets.cores import Target


@dataclass(frozen=True)
class Finish:
    """An epilogue, as kernel templates see it."""

    accumulates: bool
    scaled: bool
    clamp: Bounds | None
    gate: str | None
    """The gate's dtype."""
    gate_encoding: tuple[float, int] | None
    gate_bounds: Bounds | None


@dataclass(frozen=True)
class Constant:
    symbol: str
    name: str
    dtype: str
    values: Array


@dataclass(frozen=True)
class Pointer:
    name: str
    type: str
    is_const: bool


def _pointee(dtype: str) -> str:
    return "gradlet_long" if dtype == "int64" else c_type(dtype)


class Symbols:
    def __init__(self, prefix: str, target: Target) -> None:
        self.prefix, self.target = prefix, target
        self.definitions: list[str] = []
        self.headers: dict[str, None] = {}
        self._kernels: dict[str, str] = {}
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

    def kernel(self, call: Call) -> str:
        kernel, epilogue, is_ranged = call.kernel, call.node.epilogue, call.kernel.units > 1
        gate = epilogue.gate
        encoding = gate.encoding if gate else None
        finish = Finish(
            bool(epilogue.onto),
            bool(epilogue.factor),
            epilogue.clamp,
            gate.dtype if gate else None,
            encoding,
            epilogue.gate_bounds,
        )
        pointers = [Pointer(name, _pointee(view.dtype), name in call.reads) for name, view in call.arguments.items()]
        key = repr((kernel.template, kernel.params, pointers, finish, is_ranged, bool(kernel.in_place)))
        if key not in self._kernels:
            name = self._kernels[key] = self._fresh(kernel.label or kernel.template.replace("/", "_"))
            values: dict[str, Any] = {
                "kernel": name,
                "signature": render(
                    "kernels/signature.j2", name=name, kernel=kernel, pointers=pointers, is_ranged=is_ranged
                ).strip(),
                "first": "first" if is_ranged else "0",
                "last": "last" if is_ranged else "1",
                "types": {pointer.name: pointer.type for pointer in pointers},
                "epilogue": finish,
                "target": self.target,
            }
            self.definitions.append(indented(render(f"kernels/{kernel.template}.c.j2", **values, **kernel.params)))
            self.headers.update(dict.fromkeys(kernel.headers))
        return self._kernels[key]

    def _fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{self.prefix}_{stem}_{self._counts[stem]}"
