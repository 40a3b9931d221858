"""The C functions behind a model's calls. Calls that need the same code share one."""

from collections import Counter
from dataclasses import dataclass

from gradlet.ir import Bounds
from gradlet.kernels.kernel import Kernel
from gradlet.schedule.calls import Call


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
class Pointer:
    name: str
    dtype: str
    is_const: bool


@dataclass(frozen=True)
class Function:
    name: str
    kernel: Kernel
    pointers: tuple[Pointer, ...]
    epilogue: Finish


class Functions:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._known: dict[str, Function] = {}
        self._counts: Counter[str] = Counter()

    @property
    def all(self) -> tuple[Function, ...]:
        return tuple(self._known.values())

    def name_of(self, call: Call) -> str:
        kernel, epilogue = call.kernel, call.node.epilogue
        gate = epilogue.gate
        finish = Finish(
            bool(epilogue.onto),
            bool(epilogue.factor),
            epilogue.clamp,
            gate.dtype if gate else None,
            gate.encoding if gate else None,
            epilogue.gate_bounds,
        )
        pointers = tuple(Pointer(name, view.dtype, name in call.reads) for name, view in call.arguments.items())
        key = repr((kernel.template, kernel.params, pointers, finish, kernel.units > 1, bool(kernel.in_place)))
        if key not in self._known:
            stem = kernel.label or kernel.template.replace("/", "_")
            self._counts[stem] += 1
            self._known[key] = Function(f"{self._prefix}_{stem}_{self._counts[stem]}", kernel, pointers, finish)
        return self._known[key].name
