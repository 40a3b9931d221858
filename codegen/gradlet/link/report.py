"""What report.html shows: the graph, the arena, and the cost of each op."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gradlet.ir import Graph, Phase, Tensor
from gradlet.link.summary import OpSummary, summarize
from gradlet.memory.lifetimes import lifetimes
from gradlet.memory.plan import Plan
from gradlet.memory.routine import Routine
from gradlet.schedule.calls import Buffer, Call, calls
from gradlet.select.notes import notes_on
from gradlet.train.programs import Design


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


def report_of(design: Design, plan: Plan) -> Report:
    shown = "train" if "train" in plan.routines else "predict"
    nodes = [call.node for call, _ in calls(plan.routines[shown].steps)]
    turn = next((position for position, node in enumerate(nodes) if not node.is_forward), None)
    edges, blocks = _edges(design.job.model.graph), _blocks(plan.routines[shown])
    lower_bound = plan.routines[shown].lower_bound_bytes
    return Report(summarize(design, plan), edges, shown, lower_bound, blocks, len(nodes), turn, notes_on(design.job))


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
