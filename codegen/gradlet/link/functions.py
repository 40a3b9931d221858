"""The C functions behind a model's calls, and their names. Calls that need the same code share one."""

import re
from dataclasses import dataclass

from gradlet.kernels.epilogue import EpilogueParams
from gradlet.kernels.kernel import Kernel
from gradlet.link.constants import Names, snake_name
from gradlet.schedule.calls import Call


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
    epilogue: EpilogueParams


class Functions:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._known: dict[str, Function] = {}
        self._names = Names(separator="_v")

    @property
    def all(self) -> tuple[Function, ...]:
        return tuple(self._known.values())

    def name_of(self, call: Call) -> str:
        kernel = call.kernel
        stem = _stem(call)
        epilogue = EpilogueParams.of(call.node)
        pointers = tuple(Pointer(name, view.dtype, name in call.reads) for name, view in call.arguments.items())
        # The stem is in the key, so that a name is true of every caller.
        key = repr((stem, kernel.template, kernel.params, pointers, epilogue, kernel.units > 1, bool(kernel.in_place)))
        if key not in self._known:
            self._known[key] = Function(f"{self._prefix}_{self._names.fresh(stem)}", kernel, pointers, epilogue)
        return self._known[key].name


def _stem(call: Call) -> str:
    """TYPE_OP[_SHAPE]. The type is that of the first quantised tensor, or else of the first of all."""
    tensors = (*call.node.inputs, *call.node.outputs)
    dtype = next((x for x in tensors if x.quant), tensors[0]).dtype
    op = re.sub(r"(_input)?_grad$", "_dx", snake_name(call.node.op).replace("_weight_grad", "_dw"))
    short_type = re.sub(r"[a-z]+(?=\d)", dtype[0], dtype)
    return "_".join(filter(None, (short_type, call.kernel.label or op, call.kernel.shape)))
