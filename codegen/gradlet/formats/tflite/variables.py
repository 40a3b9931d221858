"""Resource variables. One that the main graph assigns is carried from call to call, and any other is a constant."""

from dataclasses import replace

from gradlet.formats.tflite.file import text
from gradlet.formats.tflite.scope import Call, Stored, Translator, Value, check_computable, encoded_as
from gradlet.formats.tflite.subgraph import Variable
from gradlet.ir import InvalidGraph, Tensor, require
from gradlet.ops import Recall, Remember, carried_values


def _variable(call: Call) -> Variable:
    """The one that an op reads or assigns. Its handle may have come from an outer graph."""
    handle = call.value(0)
    found = handle.graph.variable(handle.tensor) if isinstance(handle, Stored) else None
    if found is None:
        raise InvalidGraph("it has no variable")
    return found


def _initial(call: Call, variable: Variable) -> Value:
    for once in call.scope.graph.document.subgraph(0).initialisers:
        graph = call.scope.callee(Call(call.scope, once).options("CallOnceOptions").initSubgraphIndex)
        if assignment := graph.assignments.get(variable):
            require(len(assignment.inputs) == 2 and min(assignment.inputs) >= 0, "its first value is missing")
            scope = call.scope.inside(graph, {})
            scope.compute(assignment.inputs[1:])
            value = scope.value(assignment.inputs[1])
            return replace(value, assigned_at=(graph.index, assignment.index)) if isinstance(value, Stored) else value
    raise InvalidGraph(f"nothing gives the variable {text(variable[1])!r} a first value; convert the model again")


def _read(call: Call) -> Value:
    scope, variable = call.scope, _variable(call)
    if variable in scope.variables:
        return scope.variables[variable]
    first, name = _initial(call, variable), text(variable[1])
    if variable not in scope.graph.document.subgraph(0).assignments:
        return first
    require(scope.graph.index == 0, f"the variable {name!r} changes, so only the main graph may read it")
    initial = first.graph.constant(first.tensor) if isinstance(first, Stored) else first
    if not isinstance(initial, Tensor) or initial.data is None:
        raise InvalidGraph(f"the first value of the variable {name!r} is not a constant")
    check_computable(initial)
    x = next(x for x in map(scope.value, scope.graph.inputs) if isinstance(x, Tensor) and x.data is None)
    scope.slots[variable] = len(scope.slots)
    scope.variables[variable] = call.add(Recall(scope.slots[variable]), x, replace(initial, name=name, origin=None))
    return scope.variables[variable]


def _assign(call: Call) -> list[Tensor]:
    scope, variable = call.scope, _variable(call)
    require(scope.graph.index == 0, "only the main graph may assign a variable")
    value = scope.variables[variable] = call.input(1)
    if variable in scope.slots and scope.graph.assignments.get(variable) is call.operator:
        initial = carried_values(call.builder.graph((), ()))[scope.slots[variable]]
        require(value.shape == initial.shape, f"it changes the shape of the variable {text(variable[1])!r}")
        call.add(Remember(scope.slots[variable]), encoded_as(call.builder, value, initial))
    return []


OPERATORS: dict[str, Translator] = {
    "ASSIGN_VARIABLE": _assign,
    "CALL_ONCE": lambda call: [],
    "READ_VARIABLE": _read,
    "VAR_HANDLE": lambda call: [Stored(call.scope.graph, tensor) for tensor in call.operator.outputs],
}
