"""Resource variables. One that the graph assigns is carried from call to call, and any other is a constant."""

from dataclasses import replace

from gradlet.formats.tflite.file import text
from gradlet.formats.tflite.scope import Call, Scope, Stored, Translator, Value, check_computable, encoded_as
from gradlet.formats.tflite.subgraph import Operator, Subgraph
from gradlet.ir import Tensor, require
from gradlet.ops import Recall, Remember, carried_values

_Key = tuple[bytes, bytes]


def _key(graph: Subgraph, operator: Operator) -> _Key:
    """The variable that an op reads or assigns: its container and its name."""
    handle = graph.producers.get(operator.inputs[0]) if operator.inputs else None
    require(handle and handle.kind == "VAR_HANDLE" and hasattr(handle.options, "sharedName"), "it has no variable")
    assert handle
    return handle.options.container or b"", handle.options.sharedName or b""


def _assignments(graph: Subgraph) -> dict[_Key, Operator]:
    """The last of each variable."""
    graph.document.spend(len(graph.operators))
    return {_key(graph, operator): operator for operator in graph.operators if operator.kind == "ASSIGN_VARIABLE"}


def _initial(call: Call, key: _Key) -> Value:
    main = call.scope.graph
    for once in (operator for operator in main.operators if operator.kind == "CALL_ONCE"):
        index = Call(call.scope, once).options("CallOnceOptions").initSubgraphIndex
        require(index, "the main graph cannot initialise itself, so the file is damaged")
        graph = main.document.subgraph(index)
        if assignment := _assignments(graph).get(key):
            require(len(assignment.inputs) == 2 and min(assignment.inputs) >= 0, "its first value is missing")
            scope = Scope(graph, call.builder, call.scope.translators, {}, call.scope.depth + 1)
            scope.compute(assignment.inputs[1:])
            return scope.value(assignment.inputs[1])
    require(False, f"nothing gives the variable {text(key[1])!r} a first value; convert the model again")
    raise AssertionError


def _read(call: Call) -> Value:
    scope = call.scope
    require(scope.graph.index == 0, "variables are supported only in the main graph")
    key = _key(scope.graph, call.operator)
    if key in scope.variables:
        return scope.variables[key]
    first = _initial(call, key)
    if key not in _assignments(scope.graph):
        return first
    initial = first.graph.constant(first.tensor) if isinstance(first, Stored) else first
    require(initial.data is not None, f"the first value of the variable {text(key[1])!r} is not a constant")
    check_computable(initial)
    initial = replace(initial, name=text(key[1]), origin=None)
    x = scope.values[scope.graph.inputs[0]]
    assert isinstance(x, Tensor)
    scope.slots[key] = len(scope.slots)
    scope.variables[key] = call.add(Recall(scope.slots[key]), x, initial)
    return scope.variables[key]


def _assign(call: Call) -> list[Tensor]:
    scope = call.scope
    require(scope.graph.index == 0, "variables are supported only in the main graph")
    key = _key(scope.graph, call.operator)
    value = scope.variables[key] = call.input(1)
    if key in scope.slots and _assignments(scope.graph)[key] is call.operator:
        initial = carried_values(call.builder.graph((), ()))[scope.slots[key]]
        require(value.shape == initial.shape, f"it changes the shape of the variable {text(key[1])!r}")
        call.add(Remember(scope.slots[key]), encoded_as(call.builder, value, initial))
    return []


OPERATORS: dict[str, Translator] = {
    "ASSIGN_VARIABLE": _assign,
    "CALL_ONCE": lambda call: [],
    "READ_VARIABLE": _read,
    "VAR_HANDLE": lambda call: [Stored(call.scope.graph, tensor) for tensor in call.operator.outputs],
}
