"""A node's epilogue, as kernels see it."""

import math
from typing import Self

from gradlet.ir import Bounds, Node, Tensor
from gradlet.kernels.kernel import Params
from gradlet.ops import StoreRounded


class Rounding(Params):
    """How a real step is stored in a quantised weight. Each run of `run` elements has one of `scales` scales."""

    low: int
    high: int
    zero_point: int
    scales: int
    run: int


class EpilogueParams(Params):
    accumulates: bool = False
    scaled: bool = False
    clamp: Bounds | None = None
    gate: str | None = None
    """The gate's dtype."""
    gate_bounds: Bounds | None = None
    gate_encoding: tuple[float, int] | None = None
    rounding: Rounding | None = None

    @classmethod
    def of(cls, node: Node) -> Self:
        steps, gate, rounding = node.epilogue, node.epilogue.gate, None
        if store := steps.find(StoreRounded):
            quant = store.quant
            run = node.output.size if quant.axis is None else math.prod(node.output.shape[quant.axis + 1 :])
            rounding = Rounding(store.low, store.high, quant.zero_points[0], len(quant.scales), run)
        dtype, encoding = (gate.dtype, gate.encoding) if gate else (None, None)
        return cls(bool(steps.onto), bool(steps.factor), steps.clamp, dtype, steps.gate_bounds, encoding, rounding)


def over_gate(node: Node) -> tuple[Tensor, ...]:
    """For `Kernel.in_place`, where each result reads no more of the gate than its own element."""
    gate = node.epilogue.gate
    return (gate,) if gate and gate.dtype == "float32" and gate not in node.inputs else ()


def has_gate_of_bits(node: Node) -> bool:
    """A quad can use one only if it starts at a multiple of four elements."""
    return bool(node.epilogue.gate and node.epilogue.gate.dtype == "bits")


def store_cycles(node: Node) -> int:
    """A bound on starting one float result, taking it through the epilogue and storing it."""
    steps = node.epilogue
    cycles = 11 if steps.onto else 5
    if steps.gate_bounds:
        cycles += 9 if steps.gate_bounds[0] >= 0 else 15
    return cycles + sum(2 if bound == 0 else 5 for bound in steps.clamp or () if math.isfinite(bound))
