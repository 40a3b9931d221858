"""Building the fixed-trip loops that recurrent layers become."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gradlet.ir import Builder, Graph, Loop, Tensor, placeholder, require
from gradlet.ops.modes import has_dropout

Trip = Callable[[Builder, list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
"""(builder, carries, rows of the scanned tensors) -> (next carries, rows to stack)"""


def scan(
    builder: Builder,
    step: Trip,
    initial: Sequence[Tensor],
    scanned: Sequence[Tensor],
    trips: int,
    reverse: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """Builds a Loop from a function that builds one trip, and returns the final carries and the stacked rows.

    `step` may use any outer tensor. What it computes without the carries and rows moves out of the loop,
    unless it draws anew on each trip.
    """
    inner = Builder(builder.source, builder.phase)
    carries = [placeholder(tensor) for tensor in initial]
    rows = [replace(placeholder(tensor), shape=tensor.shape[1:]) for tensor in scanned]
    next_carries, emitted = step(inner, list(carries), list(rows))
    require(len(next_carries) == len(carries), "a loop's body gives the wrong number of values")
    local, nodes = {*carries, *rows}, []
    for node in inner.graph((), (*next_carries, *emitted)).pruned().nodes:
        if local.intersection(node.reads) or has_dropout(node):
            local.update(node.outputs)
            nodes.append(node)
        else:
            builder.nodes.append(node)
    used = [*(tensor for node in nodes for tensor in node.reads), *next_carries, *emitted]
    fixed = {t: placeholder(t) for t in used if t not in local and (t.data is None or t.origin)}
    body = Graph((*carries, *rows, *fixed.values()), (*next_carries, *emitted), tuple(nodes)).reading(fixed)
    outputs = builder.add_many(Loop(body, trips, len(carries), len(rows), reverse), *initial, *scanned, *fixed)
    return list(outputs[: len(carries)]), list(outputs[len(carries) :])
