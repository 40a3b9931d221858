"""The network of a model that keeps state: from a fresh stream, on a stream, and over the stream's last calls."""

from collections.abc import Sequence
from dataclasses import replace

from gradlet.ir import Builder, Graph, Tensor, downstream
from gradlet.ops import Convert
from gradlet.ops.compose import apply, reshape, to_float
from gradlet.ops.loop import scan
from gradlet.passes.rewrite import copied
from gradlet.select.job import Job
from gradlet.train.forward import Arguments, for_prediction


def from_fresh_stream(network: Graph, job: Job) -> Graph:
    """Without the carried inputs and outputs."""
    start, count = len(job.model.graph.inputs), len(job.carried)
    inputs = (*network.inputs[:start], *network.inputs[start + count :])
    fresh = network.reading(dict(zip(network.inputs[start:], job.carried, strict=False)))
    return Graph(inputs, fresh.outputs[:-count], fresh.nodes).pruned()


def on_stream(network: Graph, job: Job, full: Arguments) -> tuple[Graph, Arguments]:
    """What is carried follows the model's own inputs and outputs, in the caller's buffers."""
    start, count, own = len(full.inputs), len(job.carried), len(full.outputs)
    before, after = ([_like(f"{stem}_{n}", each) for n, each in enumerate(job.carried)] for stem in ("carried", "next"))
    read = network.reading(dict(zip(network.inputs[start:], before, strict=False)))
    inputs = (*full.inputs, *before, *network.inputs[start + count :])
    outputs = (*read.outputs[:own], *read.outputs[-count:], *read.outputs[own:-count])
    arguments = replace(full, inputs=(*full.inputs, *before), outputs=(*full.outputs, *after), carried=count)
    return Graph(inputs, outputs, read.nodes), arguments


def reaches_back(network: Graph, arguments: Arguments) -> bool:
    """Whether anything that learns has a say in what is carried."""
    moving = downstream(network.nodes, network.inputs[len(arguments.inputs) :], real_only=True)
    return not moving.isdisjoint(_next_values(network, arguments))


def unrolled(network: Graph, arguments: Arguments, calls: int) -> tuple[Graph, Arguments]:
    """It starts from what was carried `calls` - 1 calls ago, and runs those calls again on their inputs, oldest first.

    A young stream has made fewer. `is_past` is 0 for those, and they leave what is carried alone.
    """
    own, carried = arguments.inputs[: -arguments.carried], arguments.inputs[-arguments.carried :]
    pasts = [Tensor(f"past_{x.name}", (calls - 1, *x.shape), x.dtype, x.quant) for x in own]
    is_past, builder = Tensor("is_past", (calls - 1,), "bool"), Builder()
    call = for_prediction(Graph(network.inputs, _next_values(network, arguments), network.nodes).pruned())

    def step(inner: Builder, before: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        # The present input stands in for a missing one, since zeros could make a NaN.
        inputs = [_either(inner, rows[0], row, x) for row, x in zip(rows[1:], own, strict=True)]
        after = copied(call, dict(zip(arguments.inputs, (*inputs, *before), strict=True)))
        inner.nodes += after.nodes
        return [_either(inner, rows[0], new, old) for new, old in zip(after.outputs, before, strict=True)], []

    present, _ = scan(builder, step, carried, [is_past, *pasts], calls - 1)
    last = network.reading(dict(zip(carried, present, strict=True)))
    given = (*arguments.inputs, *pasts, is_past)
    inputs = (*given, *network.inputs[len(arguments.inputs) :])
    return Graph(inputs, last.outputs, (*builder.nodes, *last.nodes)), replace(arguments, inputs=given)


def _like(name: str, tensor: Tensor) -> Tensor:
    return Tensor(name, tensor.shape, tensor.dtype, tensor.quant)


def _next_values(network: Graph, arguments: Arguments) -> tuple[Tensor, ...]:
    return network.outputs[len(arguments.outputs) - arguments.carried : len(arguments.outputs)]


def _either(builder: Builder, is_first: Tensor, first: Tensor, second: Tensor) -> Tensor:
    both: Sequence[Tensor] = [to_float(builder, x) for x in (first, second)] if first.quant else (first, second)
    chosen = apply(builder, "where", reshape(builder, is_first, (1,) * first.rank), *both)
    return builder.add(Convert(), chosen, like=second) if first.quant else chosen
