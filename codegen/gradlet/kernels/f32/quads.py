"""What the kernels built on runtime_c/gradlet_quad.h have in common."""

from __future__ import annotations

import math

from gradlet.ir import Node, Tensor

LANES = 4
QUAD_HEADERS = ("gradlet_quad.h", "gradlet_quad_scalar.h", "gradlet_quad_helium.h")


def reach(helium: bool) -> int:
    """The largest offset, in floats, that a load instruction holds."""
    return 127 if helium else 255


def over_gate(node: Node) -> tuple[Tensor, ...]:
    """For `Kernel.in_place`, where each result reads no more of the gate than its own element."""
    gate = node.epilogue.gate
    return (gate,) if gate and gate.dtype == "float32" and gate not in node.inputs else ()


def has_gate_of_bits(node: Node) -> bool:
    """A quad can use one only if it starts at a multiple of four elements."""
    return bool(node.epilogue.gate and node.epilogue.gate.dtype == "bits")


def finish_cycles(node: Node) -> int:
    """A bound on starting, finishing and storing one result."""
    epilogue = node.epilogue
    clamps = sum(2 if bound == 0 else 5 for bound in epilogue.clamp or () if math.isfinite(bound))
    gate = 0 if not epilogue.gate_bounds else 9 if epilogue.gate_bounds[0] >= 0 else 15
    return 5 + 6 * bool(epilogue.onto) + clamps + gate
