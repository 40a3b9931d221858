"""`batch_norm = "batch"`: the one mode in which the samples of a batch meet.

The graph of one sample is cut at its BatchNorms. Each stretch between them becomes a loop over the samples, so the
code does not grow with the batch, and no op needs to know about a batch axis.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from gradlet.ir import Builder, Graph, Node, Source, Tensor
from gradlet.ops import BatchNorm, Broadcast, MovingAverage, Reduce
from gradlet.ops.compose import apply
from gradlet.ops.loop import scan


@dataclass(frozen=True, eq=False)
class Statistic:
    """A batch's mean or variance, and how it enters a running average."""

    average: Tensor
    value: Tensor
    update: MovingAverage
    source: Source | None
    is_variance: bool = False


def over_batch(graph: Graph, stacked: Mapping[Tensor, Tensor], size: int) -> tuple[Graph, list[Statistic]]:
    """`stacked` gives the whole batch's tensor for each input that differs by sample. All outputs are stacked."""
    depths = dict.fromkeys(stacked, 0)
    stretches: defaultdict[int, list[Node]] = defaultdict(list)
    norms: defaultdict[int, list[Node]] = defaultdict(list)
    builder = Builder()
    for node in graph.nodes:
        reached = [depths[tensor] for tensor in node.reads if tensor in depths]
        if not reached:
            builder.nodes.append(node)
            continue
        is_norm = isinstance(node.op, BatchNorm)
        (norms if is_norm else stretches)[max(reached)].append(node)
        depths.update(dict.fromkeys(node.outputs, max(reached) + 1 if is_norm else max(reached)))

    whole, consumers = dict(stacked), graph.consumers()
    statistics: list[Statistic] = []
    for depth in range(max(depths.values()) + 1):
        inside = set(stretches[depth])
        leaving = [
            tensor
            for node in stretches[depth]
            for tensor in node.outputs
            if tensor in graph.outputs or not inside.issuperset(consumers[tensor])
        ]
        if leaving:
            whole.update(zip(leaving, _per_sample(builder, stretches[depth], leaving, whole, size), strict=True))
        for node in norms[depth]:
            whole[node.output] = _normalise(builder, node, whole[node.inputs[0]], statistics)
    outputs = [whole.get(tensor) or builder.add(Broadcast((size, *tensor.shape)), tensor) for tensor in graph.outputs]
    return builder.graph([stacked.get(tensor, tensor) for tensor in graph.inputs], outputs), statistics


def _per_sample(
    builder: Builder, nodes: list[Node], leaving: list[Tensor], whole: Mapping[Tensor, Tensor], size: int
) -> list[Tensor]:
    entering = list(dict.fromkeys(tensor for node in nodes for tensor in node.reads if tensor in whole))

    def step(inner: Builder, _: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        substitutes = dict(zip(entering, rows, strict=True))
        inner.nodes += [node.reading(substitutes) for node in nodes]
        return [], leaving

    builder.source = nodes[0].source
    return scan(builder, step, [], [whole[tensor] for tensor in entering], size)[1]


def _normalise(builder: Builder, node: Node, x: Tensor, statistics: list[Statistic]) -> Tensor:
    assert isinstance(node.op, BatchNorm)
    builder.source, keep = node.source, node.op.momentum
    _, scale, bias, running_mean, running_variance = node.inputs
    average = Reduce("mean", tuple(range(x.rank - 1)))
    mean = builder.add(average, x)
    centred = apply(builder, "sub", x, mean)
    variance = builder.add(average, apply(builder, "square", centred))
    count = x.size // mean.size
    # As in PyTorch, the running average takes the unbiased variance.
    statistics.append(Statistic(running_mean, mean, MovingAverage(keep, 1 - keep), node.source))
    unbiased = MovingAverage(keep, (1 - keep) * count / max(count - 1, 1))
    statistics.append(Statistic(running_variance, variance, unbiased, node.source, is_variance=True))
    factor = apply(builder, "mul", scale, apply(builder, "rsqrt", apply(builder, "add", variance, node.op.epsilon)))
    return apply(builder, "add", apply(builder, "mul", centred, factor), bias)
