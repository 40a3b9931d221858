"""Composite ops, which PyTorch's converter leaves for accelerators. Each names a subgraph that defines it."""

from gradlet.formats.tflite.scope import Call, Scope, Translator, Value
from gradlet.ir import Tensor, require

_MAX_DEPTH = 4


def _composite(call: Call) -> list[Tensor]:
    outer = call.scope
    index = call.options("StableHLOCompositeOptions").decompositionSubgraphIndex
    require(index, "it calls the main graph, which is a cycle")
    graph = outer.graph.document.subgraph(index)
    require(len(graph.inputs) == len(call.slots), "its subgraph takes another number of inputs")
    # Several ops may share one subgraph, so their weights are used here and not in it.
    values: dict[int, Value] = {tensor: call.encoded(slot) for slot, tensor in enumerate(graph.inputs)}
    require(outer.depth < _MAX_DEPTH, "its subgraphs call each other in a cycle, or absurdly deep")
    inner = Scope(graph, call.builder, outer.translators, values, outer.depth + 1)
    return [inner.result(tensor) for tensor in graph.outputs]


OPERATORS: dict[str, Translator] = {"STABLEHLO_COMPOSITE": _composite}
