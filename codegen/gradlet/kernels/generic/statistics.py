"""Running statistics, and the solvers that turn them into a head or a threshold."""

from dataclasses import replace

from gradlet import ops
from gradlet.ir import Node, Op, Tensor
from gradlet.kernels.kernel import Kernel, Params, dims, named
from gradlet.targets.cores import InstructionSet

_GROUPS, _THRESHOLD = ("gradlet_groups.h",), ("gradlet_pauses.h", "gradlet_threshold.h")
_LEAST_SQUARES = (*_GROUPS, "gradlet_pauses.h", "gradlet_least_squares.h")
_STATISTICS = "counts origin means scatter"
_CYCLES_PER_TERM = 16
"""Of a plain loop that multiplies and adds, at the most."""
_STEP_CYCLES = 70
_SOLVER_STACK = 320


def _floats(**sizes: int) -> dict[str, Tensor]:
    return {name: Tensor(name, (size,)) for name, size in sizes.items() if size}


def _pausing(kernel: Kernel, isa: InstructionSet, terms: int, words: int) -> Kernel:
    """`terms` is the most that one GRADLET_SPEND asks for, and `words` the most that a chain of calls saves."""
    if not isa.pauses:
        return kernel
    scratch = {**kernel.scratch, "saved": Tensor("saved", (words,), "uint32")}
    return replace(kernel, scratch=scratch, pause_cycles=_STEP_CYCLES + _CYCLES_PER_TERM * terms)


class SizeParams(Params):
    size: int
    capacity: int = 0


def sample_key(node: Node, op: Op, isa: InstructionSet) -> Kernel:
    (x,) = node.inputs
    params, cycles = SizeParams(x.size), 80 + 24 * x.size
    return Kernel("generic/sample_key", {"x": x}, {"y": node.output}, params, 1, cycles, dims(x.size), _GROUPS)


def keep_sample(node: Node, op: Op, isa: InstructionSet) -> Kernel:
    kept, x = node.inputs
    params = SizeParams(x.size, kept.shape[0])
    return Kernel("generic/keep_sample", {"x": x}, {"kept": node.output}, params, shape=dims(x.size), headers=_GROUPS)


def add_to_groups(node: Node, op: ops.AddToGroups, isa: InstructionSet) -> Kernel:
    """The first unit moves the means, and each of the others does a row of the scatter."""
    groups = op.groups
    passes = 3 + 5 * bool(groups.capacity) + (groups.count * (groups.count + 5) if groups.has_modes else 0)
    first = 600 + 40 * groups.count + 90 * groups.capacity + _CYCLES_PER_TERM * passes * groups.size
    if groups.has_modes:
        first += groups.count**2 * (40 + 15 * groups.columns) + 100 * groups.size
    return Kernel(
        "generic/add_to_groups",
        named("x label", node.inputs[len(node.outputs) :]),
        named(f"{_STATISTICS} kept", node.outputs),
        op,
        units=1 + groups.width,
        cycles=first + 30 * groups.columns,
        shape=dims(groups.count, groups.columns, groups.width),
        headers=_GROUPS,
        scratch=_floats(delta=groups.size, weights=2),
        stack=128,
    )


def fit_groups(node: Node, op: ops.FitGroups, isa: InstructionSet) -> Kernel:
    groups = op.groups
    fits = 1 + groups.capacity + 3 * groups.count * groups.has_modes
    results = ("" if groups.has_modes else "weight bias ") + "centre whitening prototypes gains threshold"
    kernel = Kernel(
        "generic/fit_groups",
        named(f"{_STATISTICS} {'kept' if op.share else ''} factory", node.inputs[len(node.outputs) :]),
        named(results, node.outputs),
        op,
        cycles=_CYCLES_PER_TERM * fits * (groups.width**3 // 6 + 2 * groups.count * groups.size * (groups.width + 8)),
        shape=dims(groups.count, groups.columns, groups.width),
        headers=(*_GROUPS, *_THRESHOLD, "gradlet_discriminant.h"),
        scratch=_floats(factor=groups.triangle, vectors=3 * groups.size, scores=groups.capacity),
        stack=_SOLVER_STACK,
        status=op.status,
    )
    longest = 3 * groups.size + 4 * (groups.count if groups.has_modes else 1) + 10
    return _pausing(kernel, isa, max(longest, groups.count, groups.capacity + 20), words=34)


class FactorParams(Params):
    size: int
    length: int
    floor: float = 0.0


def add_to_factor(node: Node, op: Op, isa: InstructionSet) -> Kernel:
    """The first unit moves the means, and each of the others rotates the sample into a row of the factor."""
    x, y = node.inputs[4:]
    length = x.size + y.size
    return Kernel(
        "generic/add_to_factor",
        {"x": x, "target": y},
        named("count origin means factor", node.outputs),
        FactorParams(x.size, length),
        units=1 + x.size,
        cycles=300 + 3 * _CYCLES_PER_TERM * length,
        shape=dims(x.size, y.size),
        headers=_LEAST_SQUARES,
        scratch=_floats(sample=length, weight=1),
    )


def fit_least_squares(node: Node, op: ops.FitLeastSquares, isa: InstructionSet) -> Kernel:
    (values, size), factor = node.output.shape, node.inputs[-1]
    kernel = Kernel(
        "generic/fit_least_squares",
        named("count origin means factor", node.inputs[2:]),
        named("weight bias", node.outputs),
        FactorParams(size, size + values, op.floor),
        cycles=400 + _CYCLES_PER_TERM * size**2 * (size // 3 + 2 * values + 8),
        shape=dims(size, values),
        headers=_LEAST_SQUARES,
        scratch=_floats(copy=factor.size, rest=size + values),
        stack=64,
        status=op.status,
    )
    return _pausing(kernel, isa, 2 * (size + values) + 6, words=7)


class NotesParams(Params):
    rows: int
    op: Op


def note_score(node: Node, op: Op, isa: InstructionSet) -> Kernel:
    rows, reads = node.output.shape[0], named("key score", node.inputs[1:])
    return Kernel("generic/note_score", reads, {"notes": node.output}, NotesParams(rows, op), cycles=80 + 40 * rows)


def set_threshold(node: Node, op: Op, isa: InstructionSet) -> Kernel:
    notes, rows = node.inputs[1], node.inputs[1].shape[0]
    params, scratch = NotesParams(rows, op), _floats(scores=rows)
    writes = {"threshold": node.output}
    kernel = Kernel("generic/set_threshold", {"notes": notes}, writes, params, headers=_THRESHOLD, scratch=scratch)
    return _pausing(replace(kernel, cycles=_CYCLES_PER_TERM * rows * (rows + 8) // 2), isa, 2 * rows, words=5)
