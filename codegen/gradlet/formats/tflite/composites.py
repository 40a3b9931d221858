"""Composite ops, which PyTorch's converter leaves for accelerators. Each names a subgraph that defines it."""

from gradlet.formats.tflite.scope import Call, Translator
from gradlet.ir import Tensor, require


def _composite(call: Call) -> list[Tensor]:
    graph = call.scope.callee(call.options("StableHLOCompositeOptions").decompositionSubgraphIndex)
    require(len(graph.inputs) == len(call.slots), "its subgraph takes another number of inputs")
    # Several ops may share one subgraph, so their weights are used here and not in it.
    inner = call.scope.inside(graph, {tensor: call.encoded(slot) for slot, tensor in enumerate(graph.inputs)})
    return [inner.result(tensor) for tensor in graph.outputs]


OPERATORS: dict[str, Translator] = {"STABLEHLO_COMPOSITE": _composite}
