"""What a kernel is, and the registry through which a node finds one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gradlet.ir import AddOnto, Clamp, Epilogue, GateBy, Node, Op, Tensor
from gradlet.ir.epilogue import Step
from gradlet.targets.cores import Target


@dataclass(frozen=True, eq=False)
class Kernel:
    """One C function, specialised by `params`. Calls with the same template, params and types share it.

    The function takes the pointers of `reads`, the epilogue's operands, `writes` and `scratch`. With more
    than one unit it also takes `first` and `last`, and does units [first, last). Running all units in ascending
    order must give the same bits however they are divided among calls; scratch keeps its contents between those.

    A forward kernel sums each element in an order that depends neither on the number of rows or pixels nor on the
    padding, so that a strip of an image gives the same bits as the whole. Variants that differ have other templates.
    """

    template: str
    """templates/kernels/TEMPLATE.c.j2"""
    reads: Mapping[str, Tensor]
    """Inputs that an output overwrites are not listed: the kernel finds them in that output. May add constants."""
    writes: Mapping[str, Tensor]
    params: Mapping[str, Any] = field(default_factory=dict)
    """Plain values, whose repr identifies them."""
    scratch: Mapping[str, Tensor] = field(default_factory=dict)
    in_place: tuple[Tensor, ...] = ()
    """Inputs at whose first byte the first output may start."""
    units: int = 1
    cycles: int = 50
    """An upper bound on the modelled Cortex-M4 cycles of any one unit."""
    stack: int = 0
    """Bytes of stack beyond the allowance that every kernel has."""
    status: str | None = None
    """If set, the function returns nonzero to end the call with this status."""
    label: str | None = None
    """For the function's name, in place of the template's."""
    headers: tuple[str, ...] = ()
    """Files of runtime_c/ that it needs, beyond gradlet_port.h and gradlet_math.h."""


USUAL_STEPS = (AddOnto, Clamp, GateBy)
AnyOp = TypeVar("AnyOp", bound=Op)
Chooser = Callable[[Node, AnyOp, Target], Kernel | None]


@dataclass(frozen=True)
class _Entry:
    chooser: Chooser[Any]
    priority: int
    epilogue: Sequence[type[Step]]
    quantized: bool


_REGISTRY: defaultdict[type[Op], list[_Entry]] = defaultdict(list)


def kernel_for(
    *op_types: type[Op], priority: int = 0, epilogue: Sequence[type[Step]] = (), quantized: bool = False
) -> Callable[[Chooser[AnyOp]], Chooser[AnyOp]]:
    """Registers a function that offers a kernel for a node, or declines with None. Higher priorities are asked first.

    It is asked only about nodes whose epilogue has some of the steps listed, in that order; and about nodes with
    quantised tensors only if it says so.
    """

    def register(chooser: Chooser[AnyOp]) -> Chooser[AnyOp]:
        for op_type in op_types:
            _REGISTRY[op_type].append(_Entry(chooser, priority, epilogue, quantized))
            _REGISTRY[op_type].sort(key=lambda entry: -entry.priority)
        return chooser

    return register


def is_quantized(node: Node) -> bool:
    return any(tensor.quant for tensor in (*node.reads, *node.outputs))


def _has_only(epilogue: Epilogue, kinds: Sequence[type[Step]]) -> bool:
    found = [type(step) for step in epilogue]
    return found == [kind for kind in kinds if kind in found]


def find_kernel(node: Node, target: Target) -> Kernel | None:
    for entry in _REGISTRY[type(node.op)]:
        is_eligible = _has_only(node.epilogue, entry.epilogue) and (entry.quantized or not is_quantized(node))
        if is_eligible and (kernel := entry.chooser(node, node.op, target)):
            return kernel
    return None
