"""The commonest element-wise ops on floats, a quad at a time."""

from gradlet.ir import Node, Op
from gradlet.kernels.epilogue import EpilogueParams, has_gate_of_bits, over_gate, store_cycles
from gradlet.kernels.index import Value, variable
from gradlet.kernels.kernel import Kernel, Params, dims, named
from gradlet.kernels.nest import Nest, broadcasting, nest, ranged, strides_in
from gradlet.kernels.units import ceil_div
from gradlet.ops import Clip, Gate, Map, Pad
from gradlet.targets.cores import LANES, QUAD_HEADERS, SMOOTH_HEADERS, InstructionSet

_SHORTEST_RUN = 8
_PLAIN_CYCLES = {"copy": 0, "add": 1, "sub": 1, "mul": 1, "neg": 1, "square": 1}
_PLAIN_CYCLES |= {"squared_difference": 3, "square_grad": 2, "difference_grad": 3, "sigmoid_grad": 4, "tanh_grad": 4}
_SMOOTH_CYCLES = {
    function: cycles
    for cycles, functions in {
        22: "hard_swish hard_swish_grad",
        60: "exp erf_grad",
        72: "sigmoid tanh softplus_grad",
        152: "erf gelu gelu_grad gelu_tanh",
        180: "gelu_tanh_grad",
    }.items()
    for function in functions.split()
}
LANE_CYCLES = _PLAIN_CYCLES | _SMOOTH_CYCLES
"""For one lane of each function in f32/functions.j2."""
_UNROLLED_FROM = 512
"""Elements. For fewer, the loop's own time is not worth more code."""


class LanewiseParams(Params):
    function: str
    own: EpilogueParams | None
    """A clip or a gate is a copy with this epilogue."""
    walked: list[str]
    repeated: list[str]
    """The operands that have one value for a whole run."""
    runs: Nest | None
    width: int | None
    """Of a run. It is left out where it is not needed, so that tensors of different sizes share the kernel."""
    unroll: int
    y_start: int = 0

    def start(self, operand: str) -> Value:
        """Of the run."""
        origin = self.y_start if operand == "y" else 0
        return self.runs.locate(operand, variable("run")) + origin if self.runs else origin


def _runs(loops: Nest) -> Nest:
    """All the loops but the innermost."""
    return nest(loops.extents[:-1], {name: steps[:-1] for name, steps in loops.strides.items()})


def _unroll(function: str, size: int) -> int:
    return 2 if function in _PLAIN_CYCLES and size >= _UNROLLED_FROM else 1


def lanewise(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    y = node.output
    function = op.function if isinstance(op, Map) else "copy"
    operands, reads, own = named("a b c", node.inputs), {}, None
    if isinstance(op, Clip):
        own = EpilogueParams(clamp=op.bounds)
    if isinstance(op, Gate):
        reads["gate"] = operands.pop("b")
        own = EpilogueParams(gate=reads["gate"].dtype, gate_bounds=op.bounds)
    is_float = all(tensor.dtype == "float32" for tensor in (*operands.values(), y))
    if not is_float or function not in LANE_CYCLES or (own and node.epilogue) or not isa.float_lanes:
        return None

    loops = broadcasting(operands, y)
    width, has_runs = loops.extents[-1], len(loops.extents) > 1
    if width < _SHORTEST_RUN or (has_runs and width % LANES and has_gate_of_bits(node)):
        return None
    params = LanewiseParams(
        function,
        own,
        walked=[name for name in operands if loops.strides[name][-1]],
        repeated=[name for name in operands if not loops.strides[name][-1]],
        runs=_runs(loops) if has_runs else None,
        width=width if has_runs or width % LANES else None,
        unroll=_unroll(function, y.size),
    )
    quads = ceil_div(width, LANES)
    cycles = LANES * (store_cycles(node) + LANE_CYCLES[function] + (14 if own else len(operands))) + 12
    return Kernel(
        "f32/lanewise",
        operands | reads,
        {"y": y},
        params,
        units=y.size // width if has_runs else quads,
        cycles=quads * cycles + 20 * len(loops.extents) if has_runs else cycles,
        headers=SMOOTH_HEADERS if function in _SMOOTH_CYCLES else QUAD_HEADERS,
        in_place=(*(x for x in node.inputs if x.size == y.size and x.dtype == y.dtype), *over_gate(node)),
        label=function if isinstance(op, Map) else "add" if node.epilogue.onto else None,
    )


def pad_onto(node: Node, op: Pad, isa: InstructionSet) -> Kernel | None:
    """The gradient of a slice, added onto that of the whole. The zeros around it need no work."""
    (x,), y = node.inputs, node.output
    if not node.epilogue.onto or op.value or x.dtype != "float32":
        return None
    start, strides = ranged(y.shape, op.ranges)
    loops = nest(x.shape, {"a": strides_in(x.shape), "y": strides})
    width = loops.extents[-1]
    if width < _SHORTEST_RUN or loops.strides["y"][-1] != 1 or len(loops.extents) == 1:
        return None
    params = LanewiseParams("copy", None, ["a"], [], _runs(loops), width, _unroll("copy", x.size), start)
    cycles = (width + LANES) * store_cycles(node) + 20 * len(loops.extents)
    return Kernel("f32/lanewise", {"a": x}, {"y": y}, params, x.size // width, cycles, dims(*y.shape), QUAD_HEADERS)
