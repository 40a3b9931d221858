"""Reading as much of the main graph as can be read, for a head that taps it ahead of the rest."""

from collections.abc import Mapping

from gradlet.errors import GradletError
from gradlet.formats.tflite.operators import OPERATORS
from gradlet.formats.tflite.scope import Scope
from gradlet.formats.tflite.subgraph import Subgraph
from gradlet.ir import Builder, Tensor


def read_partly(
    main: Subgraph, inputs: Mapping[int, Tensor], refused: Mapping[int, str]
) -> tuple[Scope, list[int], dict[int, str]]:
    """The scope, the tensors to take as outputs, and the refusal of each op that is left out."""
    unread = dict(refused)
    while True:
        scope = Scope(main, Builder(), OPERATORS, dict(inputs))
        _run(scope, unread)
        if not (stale := _reads_of_lost_state(main, unread)):
            return scope, _outputs(scope, unread), dict(sorted(unread.items()))
        unread |= stale


def _run(scope: Scope, unread: dict[int, str]) -> None:
    producers = scope.graph.producers
    for operator in scope.graph.operators:
        makers = (producers[tensor].index for tensor in operator.inputs if tensor in producers)
        if cause := next((unread[index] for index in (operator.index, *makers) if index in unread), None):
            unread[operator.index] = cause
            continue
        try:
            scope.run([operator])
        except GradletError as error:
            unread[operator.index] = str(error)


def _reads_of_lost_state(main: Subgraph, unread: Mapping[int, str]) -> dict[int, str]:
    """A variable whose assignment is left out would stay as it started."""
    lost, reads = {}, {}
    for operator in main.operators:
        if operator.kind == "ASSIGN_VARIABLE" and operator.inputs and operator.index in unread:
            lost[main.variable(operator.inputs[0])] = unread[operator.index]
        elif operator.kind == "READ_VARIABLE" and operator.inputs and operator.index not in unread:
            reads[operator.index] = main.variable(operator.inputs[0])
    # Any variable may be among those that a subgraph assigns.
    hidden = next((refusal for refusal in unread.values() if "ASSIGN_VARIABLE: inside" in refusal), None)
    return {index: cause for index, variable in reads.items() if (cause := lost.get(variable, hidden))}


def _outputs(scope: Scope, unread: Mapping[int, str]) -> list[int]:
    """Those that can be computed keep their positions. The last values ahead of the unread ops take the others."""
    main = scope.graph
    missing = {tensor for index in unread for tensor in main.operators[index].outputs}
    if missing.isdisjoint(main.outputs):
        return list(main.outputs)
    last, pending, seen = [], [tensor for index in unread for tensor in main.operators[index].inputs], set(missing)
    while pending:
        tensor = pending.pop()
        if tensor not in seen and tensor in main.producers:
            seen.add(tensor)
            value = scope.values.get(tensor)
            if not isinstance(value, Tensor) or main.is_list(tensor):
                pending += main.producers[tensor].inputs
            elif not scope.builder.is_constant(value):
                last.append(tensor)
    if not (last := last or [tensor for tensor in main.outputs if tensor not in missing]):
        raise GradletError(unread[min(unread)])
    outputs = [last[0] if tensor in missing else tensor for tensor in main.outputs]
    return outputs + [tensor for tensor in last if tensor not in outputs]
