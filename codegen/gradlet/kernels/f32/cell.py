"""A cell: many element-wise formulas on a quad at a time, with nothing stored in between."""

from gradlet.ir import Bounds, Node
from gradlet.kernels.epilogue import store_cycles
from gradlet.kernels.kernel import Kernel, Params
from gradlet.kernels.units import ceil_div
from gradlet.ops import Cell, Formula, Map
from gradlet.targets.cores import LANES, SMOOTH_HEADERS, InstructionSet

_CYCLES = {"load": 10, "splat": 8, "store": 14, "clip": 90, "gate": 110, "sigmoid": 290, "tanh": 300}
_CYCLES |= {"sigmoid_grad": 20, "tanh_grad": 20}
_USUAL_CYCLES = 8
"""Bounds for one quad, with room for spilling."""
_USUAL_POINTERS, _STACK_PER_POINTER = 5, 24

_SHORTEST_DESCENT = 8
"""A shorter sum of pads is added to its weights by a plain kernel, which rounds differently on Helium."""


class Line(Params):
    """One statement. A load defines `value` from `pointer`, a store writes it there, and a formula computes it."""

    action: str
    value: int
    pointer: str = ""
    offset: int = 0
    operands: tuple[int, ...] = ()
    bounds: Bounds | None = None


class CellParams(Params):
    width: int | None
    """It is left out where it is not needed, so that cells of different sizes share the kernel."""
    lines: tuple[Line, ...]
    inlines: bool
    """Whether activations are written out, which lets their constants stay in registers."""


class _Listing:
    """Loads each input as late as it can, and stores each value as early, since a target has few registers."""

    def __init__(self, node: Node, op: Cell) -> None:
        self.node, self.op = node, op
        self.lines: list[Line] = []
        self.defined: set[int] = set()
        self.used = {number for numbers in (*op.stored, *(each.operands for each in op.formulas)) for number in numbers}
        count = len(node.inputs)
        for value in (*range(count, count + len(op.formulas)), *range(count)):
            self.define(value)

    def define(self, value: int) -> None:
        op, inputs = self.op, self.node.inputs
        if value in self.defined or value not in self.used:
            return
        self.defined.add(value)
        if value >= len(inputs):
            self.compute(value, op.formulas[value - len(inputs)])
        else:
            pointer = f"y{op.hosts.index(value)}" if value in op.hosts else f"x{value}"
            self.lines.append(Line("load" if inputs[value].size == op.width else "splat", value, pointer))
        for output, parts in enumerate(op.stored):
            for part in (part for part, number in enumerate(parts) if number == value):
                if output < len(op.hosts):
                    self.define(op.hosts[output])
                self.lines.append(Line("store", value, f"y{output}", part * op.width))

    def compute(self, value: int, formula: Formula) -> None:
        op, operands = formula.op, formula.operands
        for operand in operands:
            self.define(operand)
        if isinstance(op, Map):
            self.lines.append(Line(op.function, value, operands=operands))
        else:
            self.lines.append(Line(type(op).__name__.lower(), value, operands=operands, bounds=op.bounds))


def cell(node: Node, op: Cell, isa: InstructionSet) -> Kernel | None:
    if node.epilogue and node.output.size < _SHORTEST_DESCENT:
        return None
    lines = tuple(_Listing(node, op).lines)
    reads = {f"x{number}": x for number, x in enumerate(node.inputs) if number not in op.hosts}
    writes = {f"y{number}": y for number, y in enumerate(node.outputs)}
    storing = LANES * store_cycles(node) * len(op.stored[0]) if node.epilogue else 0
    further = max(len(reads) + len(node.epilogue.operands) + len(writes) - _USUAL_POINTERS, 0)
    # One result is stored only once all that it depends on has been loaded.
    is_simple = len(node.outputs) == 1 and not node.overwritten
    return Kernel(
        "f32/cell",
        reads,
        writes,
        CellParams(op.width if op.width % LANES else None, lines, inlines=bool(isa.float_lanes)),
        units=ceil_div(op.width, LANES),
        cycles=10 + storing + 12 * further + sum(_CYCLES.get(line.action, _USUAL_CYCLES) for line in lines),
        headers=SMOOTH_HEADERS,
        in_place=tuple(x for x in reversed(node.inputs) if is_simple and x.size == node.output.size),
        stack=_STACK_PER_POINTER * further,
        label=None if op.formulas else "join",
    )
