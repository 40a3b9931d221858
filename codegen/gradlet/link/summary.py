"""Per op of the source file: its role in training, the reason, and the cost. For `inspect` and the report."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gradlet.ir import Node, Shape, Source, Tensor, downstream, upstream
from gradlet.link.constants import Constant
from gradlet.memory.plan import Plan
from gradlet.ops import Layer
from gradlet.passes.constant_channels import drop_constant_channels
from gradlet.schedule.calls import Buffer, calls
from gradlet.select.parameters import Parameter
from gradlet.train.programs import Design

TRAINED, PASSES, FROZEN = "trained", "passes gradient", "frozen"


@dataclass(frozen=True)
class ParameterSummary:
    name: str
    role: str
    shape: Shape
    dtype: str
    size: int
    trained: int
    """How many of its elements learn."""
    sharing: str | None


@dataclass(frozen=True)
class OpSummary:
    index: int
    kind: str
    name: str
    inputs: list[Shape]
    outputs: list[Shape]
    parameters: list[ParameterSummary]
    role: str
    reason: str
    notes: list[str]
    state_bytes: int
    """Its trained parameters, with their optimizer state and accumulators."""
    saved_bytes: int
    """What its backward step needs from the forward pass. A buffer that several need counts for the first."""
    flash_bytes: int
    """Its constants in the C. One that several read counts for the first."""
    forward_macs: int
    backward_macs: int


def summarize(design: Design, plan: Plan, constants: Sequence[Constant]) -> list[OpSummary]:
    return list(map(_Summarizer(design, plan, constants).op, design.job.model.ops))


def repeated_macs(design: Design, plan: Plan) -> int:
    """What `--ram` adds to a training step, or with nothing trained to a prediction."""
    name = "train" if "train" in design.programs else "predict"
    planned = sum(call.node.op.macs(call.node) * times for call, times in calls(plan.routines[name].steps))
    needed = drop_constant_channels(design.programs[name].graph, design.state.tensors())
    return max(planned - sum(node.op.macs(node) for node in needed.nodes), 0)


class _Summarizer:
    def __init__(self, design: Design, plan: Plan, constants: Sequence[Constant]) -> None:
        job = self.job = design.job
        graph = job.model.graph
        self.varying = downstream(graph.nodes, graph.inputs)
        self.nodes: defaultdict[int, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.source and self.varying.intersection(node.inputs):
                self.nodes[node.source.index].append(node)
        self.parameters: defaultdict[int, list[Parameter]] = defaultdict(list)
        for parameter in job.parameters:
            for index in parameter.ops:
                self.parameters[index].append(parameter)

        self.trained: Counter[Parameter] = Counter()
        self.state_bytes: Counter[int] = Counter()
        for slots in design.state.slots:
            self.state_bytes[slots.variable.parameter.op] += sum(tensor.nbytes for tensor in slots.tensors)
            self.trained[slots.variable.parameter] += slots.variable.tensor.size if slots.variable.is_learned else 0
        if added := job.edited.head or job.edited.calibration:
            self.state_bytes[added.index] += sum(tensor.nbytes for tensor in design.state.statistics.values())
        sources = (use.constant for parameter in +self.trained for use in parameter.uses)
        self.downstream = downstream(graph.nodes, sources, real_only=True)
        self.upstream = upstream(graph.nodes, (term.argument for term in job.terms), real_only=True)
        self.undone = upstream(graph.nodes, (term.subject for term in job.terms), real_only=True) - self.upstream
        self.fallbacks = plan.routines["predict"].fallbacks
        self.forward_macs, self.backward_macs = (Counter[int]() for _ in range(2))
        for node in design.programs["predict"].graph.nodes:
            self.forward_macs[_index(node)] += node.op.macs(node)
        for node in design.programs["train"].graph.nodes if "train" in design.programs else ():
            if not node.is_forward:
                self.backward_macs[_index(node)] += node.op.macs(node)
        self.saved_bytes = _saved_bytes(plan)
        self.flash_bytes: Counter[int] = Counter()
        for constant in constants:
            if named := re.match(rf"{design.recipe.name}_op([0-9]+)_", constant.symbol):
                self.flash_bytes[int(named[1])] += constant.values.nbytes

    def op(self, source: Source) -> OpSummary:
        nodes, parameters = self.nodes[source.index], self.parameters[source.index]
        made = {tensor for node in nodes for tensor in node.outputs}
        read = dict.fromkeys(tensor for node in nodes for tensor in node.inputs)
        inputs = [tensor for tensor in read if tensor in self.varying and tensor not in made]
        outputs = [tensor for node in nodes for tensor in node.outputs if tensor not in read]
        return OpSummary(
            source.index,
            source.kind,
            source.name,
            [tensor.shape for tensor in inputs],
            [tensor.shape for tensor in outputs],
            list(map(self.parameter, parameters)),
            *self.role(parameters, inputs, outputs),
            self.notes(source, nodes, parameters),
            self.state_bytes[source.index],
            self.saved_bytes[source.index],
            self.flash_bytes[source.index],
            self.forward_macs[source.index],
            self.backward_macs[source.index],
        )

    def parameter(self, p: Parameter) -> ParameterSummary:
        return ParameterSummary(
            p.name, p.role, p.tensor.shape, p.tensor.dtype, p.tensor.size, self.trained[p], p.sharing
        )

    def role(self, parameters: list[Parameter], inputs: list[Tensor], outputs: list[Tensor]) -> tuple[str, str]:
        if learning := [parameter for parameter in parameters if self.trained[parameter]]:
            if self.job.recipe.is_one_pass:
                return TRAINED, "solved in one pass"
            if self.job.classifier and self.job.classifier.layer is learning[0].uses[0].node:
                return TRAINED, "the fresh classifier"
            parts = (p.role if self.trained[p] == p.tensor.size else f"part of its {p.role}" for p in learning)
            return TRAINED, f"selected: {', '.join(dict.fromkeys(parts))}"
        if not outputs and self.job.edited.head:
            return FROZEN, "dropped, or folded away"
        if not outputs:
            return FROZEN, "folded away when compiling"
        if not self.downstream.intersection(inputs):
            return FROZEN, "nothing ahead of it is trained"
        if self.upstream.intersection(outputs):
            return PASSES, "between a trained op and the loss"
        if self.undone.intersection(outputs):
            return PASSES, "its gradient is part of the loss's"
        return FROZEN, "it leads to no loss"

    def notes(self, source: Source, nodes: list[Node], parameters: list[Parameter]) -> list[str]:
        notes = []
        for parameter in parameters:
            if parameter.sharing == "tied":
                notes.append(f"its {parameter.role} is tied across ops {', '.join(map(str, parameter.ops))}")
            elif parameter.sharing == "split":
                notes.append(f"its {parameter.role} was split from a constant that the converter had merged")
        layers = {parameter.layer for parameter in parameters}
        is_layer = len(layers) == 1 and any(isinstance(node.op, Layer) and node.op.takes_bias for node in nodes)
        if is_layer and not any(p.role == "bias" and p.layer in layers for p in self.job.parameters):
            notes.append("it has no bias")
        if source.index in self.fallbacks:
            notes.append("no integer kernel: it runs in float")
        return list(dict.fromkeys(notes))


def _index(node: Node) -> int:
    return node.source.index if node.source else -1


def _saved_bytes(plan: Plan) -> Counter[int]:
    saved: Counter[int] = Counter()
    from_forward: set[Buffer] = set()
    for call, _ in calls(plan.routines["train"].steps) if "train" in plan.routines else ():
        written = {view.buffer for view in call.writes.values() if view.buffer.space == "arena"}
        if call.node.is_forward:
            from_forward |= written
            continue
        for buffer in from_forward.intersection(view.buffer for view in call.reads.values()):
            saved[_index(call.node)] += buffer.nbytes
            from_forward.remove(buffer)
        from_forward -= written
    return saved
