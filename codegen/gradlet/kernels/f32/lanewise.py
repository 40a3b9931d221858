"""The commonest element-wise ops on floats, a quad at a time."""

from __future__ import annotations

from gradlet.ir import Node, Op
from gradlet.kernels.f32.quads import LANES, QUAD_HEADERS, finish_cycles, has_gate_of_bits, over_gate
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.kernels.nest import Nest, nest, strides_in
from gradlet.ops.elementwise import Clip, Convert, Gate, Map
from gradlet.ops.reduce import Broadcast
from gradlet.targets.cores import Target

_SHORTEST_RUN = 8


@kernel_for(Map, Clip, Gate, Convert, Broadcast, priority=1, epilogue=USUAL_STEPS)
def lanewise(node: Node, op: Op, target: Target) -> Kernel | None:
    y, function = node.output, op.function if isinstance(op, Map) else None
    operands, reads, own = dict(zip("ab", node.inputs, strict=False)), {}, None
    if isinstance(op, Clip):
        own = {"scaled": False, "accumulates": False, "clamp": op.bounds, "gate": None}
    if isinstance(op, Gate):
        reads["gate"] = gate = operands.pop("b")
        own = {"scaled": False, "accumulates": False, "clamp": None, "gate": gate.dtype, "gate_bounds": op.bounds}
    is_float = all(tensor.dtype == "float32" for tensor in (*operands.values(), y))
    if not is_float or function not in (None, "add", "sub", "mul") or (own and node.epilogue) or not target.fpu:
        return None

    loops = nest(y.shape, {name: strides_in(x.shape, y.shape) for name, x in {**operands, "y": y}.items()})
    width, has_runs = loops.extents[-1], len(loops.extents) > 1
    if width < _SHORTEST_RUN or (has_runs and width % LANES and has_gate_of_bits(node)):
        return None
    runs = Nest(loops.extents[:-1], {name: steps[:-1] for name, steps in loops.strides.items()}) if has_runs else None
    params = {
        "function": function,
        "own": own,
        "runs": runs,
        "moves": {name: bool(loops.strides[name][-1]) for name in operands},
        "tail": width % LANES,
        # Left out where it is not needed, so that tensors of different sizes share the kernel.
        "width": width if has_runs or width % LANES else None,
    }
    quads, cycles = -(-width // LANES), LANES * (finish_cycles(node) + (14 if own else 2 * len(operands))) + 8
    return Kernel(
        "f32/lanewise",
        operands | reads,
        {"y": y},
        params,
        in_place=(*(x for x in node.inputs if x.size == y.size and x.dtype == y.dtype), *over_gate(node)),
        units=y.size // width if has_runs else quads,
        cycles=quads * cycles + 20 * len(loops.extents) if has_runs else cycles,
        label=function or ("add" if node.epilogue.onto else type(op).__name__.lower()),
        headers=QUAD_HEADERS,
    )
