"""The recipe's `dropout` table: where dropout runs in training, and at which rate."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from gradlet.errors import GradletError
from gradlet.ir import Builder, Graph, Node, Tensor, downstream
from gradlet.ops import Dropout, mix
from gradlet.passes.rewrite import rewrite
from gradlet.select.grammar import Selector


def rates_by_op(table: Mapping[str, float], selector: Selector) -> dict[int, float]:
    rates: dict[int, float] = {}
    for text, rate in table.items():
        for index in selector.select_ops(text, "dropout"):
            if rates.setdefault(index, rate) != rate:
                raise GradletError(f"dropout: op {index} is given two rates; select it once")
    return dict(sorted(rates.items()))


def with_dropout_rates(graph: Graph, rates: Mapping[int, float]) -> Graph:
    """An op that holds dropouts has their rate set. Any other gets one on its input."""
    graph = _with_added(graph, set(rates) - _ops_with_dropout(graph))
    if rates and _ops_with_dropout(graph).isdisjoint(rates):
        raise GradletError("dropout selects no op that reads an activation; `gradlet inspect` lists the ops")
    seen: Counter[int] = Counter()

    def settle(_: Builder, node: Node) -> Node | None:
        if not (isinstance(node.op, Dropout) and node.source):
            return None
        index = node.source.index
        rate = rates.get(index, node.op.rate)
        # One op, such as a function or a loop, may hold several. Each must draw its own mask.
        salt = int(mix(index, seen[index])[0]) if seen[index] else index
        seen[index] += 1 if rate else 0
        return replace(node, op=Dropout(rate, salt))

    return rewrite(graph, settle)


def _ops_with_dropout(graph: Graph) -> set[int]:
    return {node.source.index for node in graph.walk() if node.source and isinstance(node.op, Dropout)}


def _with_added(graph: Graph, ops: set[int]) -> Graph:
    """With a dropout, as yet of no rate, on the first activation that each of these ops reads."""
    varying, builder = downstream(graph.nodes, graph.inputs), Builder()
    dropped: dict[int, dict[Tensor, Tensor]] = {}
    for node in graph.nodes:
        index, builder.source = node.source.index if node.source else -1, node.source
        activations = [x for x in node.inputs if x in varying and x.is_real]
        if index in ops and index not in dropped and activations:
            dropped[index] = {activations[0]: builder.add(Dropout(0.0), activations[0])}
        builder.nodes.append(node.reading(dropped.get(index, {})))
    return replace(graph, nodes=tuple(builder.nodes))
