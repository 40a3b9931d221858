"""What report.html shows: the graph, the arena, and the cost of each op."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradlet.artifact.manifest import Manifest
from gradlet.artifact.regions import smallest_region
from gradlet.ir import Graph, Phase, Tensor
from gradlet.link.constants import Constant
from gradlet.link.summary import OpSummary, summarize
from gradlet.memory.lifetimes import lifetimes
from gradlet.memory.plan import Plan
from gradlet.memory.routine import Routine
from gradlet.schedule.calls import Buffer, Call, calls
from gradlet.select.notes import notes_on
from gradlet.train.programs import Design

_GEOMETRIES = ((2048, 8), (4096, 4), (4096, 256), (131072, 32))
"""Erase and program units, as on an STM32L4, an nRF52, an RP2040 and an STM32H7."""


@dataclass(frozen=True)
class Block:
    """A buffer in the picture of the arena."""

    first: int
    calls: int
    offset: int
    nbytes: int
    kind: str
    label: str


@dataclass(frozen=True)
class Report:
    ops: Sequence[OpSummary]
    edges: Sequence[tuple[int, int]]
    shown: str
    """The routine whose arena is drawn."""
    lower_bound_bytes: int
    blocks: Sequence[Block]
    call_count: int
    forward_calls: int | None
    notes: Sequence[str]
    """Why the job may learn less than its user expects."""
    cycle_bounds: Mapping[str, int]
    records: Mapping[str, Sequence[int]]
    """The size of each kind of record, and then of its smallest region on each of the geometries."""
    geometries: Sequence[tuple[int, int]] = _GEOMETRIES


def report_of(design: Design, plan: Plan, constants: Sequence[Constant], manifest: Manifest) -> Report:
    shown = "train" if "train" in plan.routines else "predict"
    nodes = [call.node for call, _ in calls(plan.routines[shown].steps)]
    turn = next((position for position, node in enumerate(nodes) if not node.is_forward), None)
    edges, blocks = _edges(design.job.model.graph), _blocks(plan.routines[shown])
    lower_bound = plan.routines[shown].lower_bound_bytes
    ops, notes, costs = summarize(design, plan, constants), notes_on(design.job), (_bounds(plan), _records(manifest))
    return Report(ops, edges, shown, lower_bound, blocks, len(nodes), turn, notes, *costs)


def _bounds(plan: Plan) -> dict[str, int]:
    """By what each kernel declares, as for time slices."""
    names = {"predict": "predict", "train": "train", "apply": "update", "solve": "update"}
    return {
        name: sum(call.kernel.units * call.kernel.cycles * times for call, times in calls(plan.routines[program].steps))
        for program, name in names.items()
        if program in plan.routines
    }


def _records(manifest: Manifest) -> dict[str, list[int]]:
    sizes = {}
    if checkpoint := manifest.get("checkpoint"):
        sizes = {"checkpoint": checkpoint["bytes"], "weights alone": checkpoint["weights_bytes"]}
    if replay := manifest.get("replay"):
        sizes["replay memory"] = replay["record_bytes"]
    return {name: [size, *(smallest_region(size, *each) for each in _GEOMETRIES)] for name, size in sizes.items()}


def _edges(graph: Graph) -> list[tuple[int, int]]:
    """Pairs of source ops between which activations flow."""
    makers: dict[Tensor, int | None] = dict.fromkeys(graph.inputs)
    edges: dict[tuple[int, int], None] = {}
    for node in graph.nodes:
        if node.source and (feeders := [makers[tensor] for tensor in node.inputs if tensor in makers]):
            index = node.source.index
            edges.update(dict.fromkeys((feeder, index) for feeder in feeders if feeder is not None and feeder != index))
            makers.update(dict.fromkeys(node.outputs, index))
    return list(edges)


def _blocks(routine: Routine) -> list[Block]:
    users: defaultdict[Buffer, list[Call]] = defaultdict(list)
    for call, _ in calls(routine.steps):
        for view in call.arguments.values():
            users[view.buffer].append(call)
    blocks = []
    for buffer, interval in lifetimes(routine.steps).items():
        first, last = users[buffer][0], users[buffer][-1]
        if any(view.buffer is buffer for view in first.scratch.values()):
            kind = "scratch"
        elif first.node.is_forward:
            kind = "activation" if last.node.is_forward else "saved"
        else:
            kind = "recomputed" if first.node.phase is Phase.RECOMPUTE else "gradient"
        label = f"{first.node.source or 'loss and optimizer'}: {kind}, {buffer.nbytes:,} B"
        length = interval.last - interval.first + 1
        blocks.append(Block(interval.first, length, routine.offsets[buffer], interval.nbytes, kind, label))
    return blocks
