"""What a kernel is."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gradlet.ir import Frozen, Op, Tensor


class Params(Frozen):
    """What a template is specialised for. Its repr identifies the code."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """One C function. Calls with the same template, params, types and name share it.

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
    params: Params | Op | None = None
    """The template sees its members. The op itself serves where its attributes are all that the template needs."""
    units: int = 1
    cycles: int = 50
    """An upper bound on the modelled Cortex-M4 cycles of any one unit."""
    shape: str = ""
    """For the function's name: the sizes that it is specialised for, and no others."""
    headers: tuple[str, ...] = ()
    """Files of runtime_c/ that it needs, beyond gradlet_port.h and gradlet_math.h."""
    scratch: Mapping[str, Tensor] = field(default_factory=dict)
    in_place: tuple[Tensor, ...] = ()
    """Inputs at whose first byte the first output may start."""
    stack: int = 0
    """Bytes of stack beyond the allowance that every kernel has."""
    status: str | None = None
    """If set, the function returns nonzero to end the call with this status."""
    label: str | None = None
    """For the function's name, in place of the op's."""
    pause_cycles: int = 0
    """If set, its one unit can pause after at most this many, and it takes a `pacer` as gradlet_pauses.h describes."""


def dims(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def named(names: str, tensors: tuple[Tensor, ...]) -> dict[str, Tensor]:
    """The tensors by their names in C. Spare names are for inputs that a node may lack, such as a bias."""
    return dict(zip(names.split(), tensors, strict=False))
