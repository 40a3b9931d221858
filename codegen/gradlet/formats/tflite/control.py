"""IF: a choice between two subgraphs."""

from functools import partial

from gradlet.formats.tflite.scope import Call, Translator
from gradlet.ir import Tensor, require
from gradlet.ops.branches import choose


def _branch(call: Call, index: int) -> list[Tensor]:
    graph = call.scope.callee(index)
    require(len(graph.inputs) == len(call.slots) - 1, "a branch takes another number of inputs")
    inner = call.scope.inside(graph, {tensor: call.value(slot) for slot, tensor in enumerate(graph.inputs, 1)})
    return [inner.result(tensor) for tensor in graph.outputs]


def _if(call: Call) -> list[Tensor]:
    options = call.options("IfOptions")
    then, otherwise = (partial(_branch, call, each) for each in (options.thenSubgraphIndex, options.elseSubgraphIndex))
    return choose(call.builder, call.input(0), then, otherwise)


OPERATORS: dict[str, Translator] = {"IF": _if}
