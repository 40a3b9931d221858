"""The commonest element-wise ops on floats, a quad at a time."""

from gradlet.ir import Node, Op
from gradlet.kernels.epilogue import EpilogueParams, has_gate_of_bits, over_gate, store_cycles
from gradlet.kernels.kernel import Kernel, Params, named
from gradlet.kernels.nest import Nest, broadcasting
from gradlet.kernels.units import ceil_div
from gradlet.ops import Clip, Gate, Map
from gradlet.targets.cores import LANES, QUAD_HEADERS, InstructionSet

_SHORTEST_RUN = 8


class LanewiseParams(Params):
    function: str | None
    own: EpilogueParams | None
    """A clip or a gate is a copy with this epilogue."""
    repeated: list[str]
    """The operands that have one value for a whole run."""
    runs: Nest | None
    width: int | None
    """Of a run. It is left out where it is not needed, so that tensors of different sizes share the kernel."""


def lanewise(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    y = node.output
    function = op.function if isinstance(op, Map) else None
    operands, reads, own = named("a b", node.inputs), {}, None
    if isinstance(op, Clip):
        own = EpilogueParams(clamp=op.bounds)
    if isinstance(op, Gate):
        reads["gate"] = operands.pop("b")
        own = EpilogueParams(gate=reads["gate"].dtype, gate_bounds=op.bounds)
    is_float = all(tensor.dtype == "float32" for tensor in (*operands.values(), y))
    if not is_float or function not in (None, "add", "sub", "mul") or (own and node.epilogue) or not isa.float_lanes:
        return None

    loops = broadcasting(operands, y)
    width, has_runs = loops.extents[-1], len(loops.extents) > 1
    if width < _SHORTEST_RUN or (has_runs and width % LANES and has_gate_of_bits(node)):
        return None
    runs = Nest(loops.extents[:-1], {name: steps[:-1] for name, steps in loops.strides.items()}) if has_runs else None
    repeated = [name for name in operands if not loops.strides[name][-1]]
    quads = ceil_div(width, LANES)
    cycles = LANES * (store_cycles(node) + (14 if own else 2 * len(operands))) + 8
    return Kernel(
        "f32/lanewise",
        operands | reads,
        {"y": y},
        LanewiseParams(function, own, repeated, runs, width if has_runs or width % LANES else None),
        units=y.size // width if has_runs else quads,
        cycles=quads * cycles + 20 * len(loops.extents) if has_runs else cycles,
        headers=QUAD_HEADERS,
        in_place=(*(x for x in node.inputs if x.size == y.size and x.dtype == y.dtype), *over_gate(node)),
        label=function or ("add" if node.epilogue.onto else None),
    )
