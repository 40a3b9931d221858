"""`carry`: outputs that are fed back as inputs, and the state of fused recurrent layers."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Builder, Graph, Loop, Model, Node, Source, Tensor, downstream
from gradlet.ir.execute import execute
from gradlet.ops import Convert, Recall, Remember, carried_values
from gradlet.ops.compose import reshape

Carry = str | Mapping[str, str] | None
_FUSED = ("LSTM", "GRU", "RNN")
"""How the kinds of those ops end, in every format."""
_STATE = re.compile(r"(?i)state|cache|hidden|memory|\b[hc]([_\dn]|\b)")


def with_carry(model: Model, carry: Carry) -> Model:
    if not carry:
        return model
    return _with_layer_states(model) if isinstance(carry, str) else _with_feedback(model, carry)


def likely_feedback(model: Model) -> dict[str, str]:
    """Outputs that look like inputs, in a model that would keep one of each. Equal ones are paired in order."""
    graph, free, pairs = model.graph, list(model.graph.inputs), []
    for name, y in reversed(list(zip(model.output_names, graph.outputs, strict=True))):
        if alike := [x for x in free if (x.shape, x.dtype) == (y.shape, y.dtype) and x.is_real and x.size]:
            pairs.append((bool(_STATE.search(f"{name} {alike[-1].name}")), name, alike[-1].name))
            free.remove(alike[-1])
    # If all look alike, a state is known by its name, or else by coming late.
    likeliest = sorted(pairs, key=lambda pair: not pair[0])[: min(len(graph.inputs), len(graph.outputs)) - 1]
    return {pair[1]: pair[2] for pair in reversed(pairs) if pair in likeliest}


def feedback_hint(model: Model) -> str:
    pairs = ", ".join(f'"{output}" = "{name}"' for output, name in likely_feedback(model).items())
    return pairs and f"some outputs look like inputs; if they are its state, put carry = {{ {pairs} }} in the recipe"


def _with_feedback(model: Model, pairs: Mapping[str, str]) -> Model:
    graph, names = model.graph, [x.name for x in model.graph.inputs]
    for side, wanted, known in (("output", pairs, model.output_names), ("input", pairs.values(), names)):
        if unknown := [name for name in wanted if name not in known]:
            raise GradletError(f"carry: no {side} is named {unknown[0]!r}; they are {', '.join(map(repr, known))}")
        if len(set(wanted)) == len(known):
            raise GradletError(f"carry takes every {side} of the model; leave out those that are not its state")
    if len(set(pairs.values())) < len(pairs):
        raise GradletError("carry feeds two outputs to one input; give each its own")
    fed, taken = [names.index(name) for name in pairs.values()], [model.output_names.index(name) for name in pairs]
    inputs = tuple(x for position, x in enumerate(graph.inputs) if position not in fed)
    recalling, remembering = [], Builder()
    for slot, (source, sink) in enumerate(zip(taken, fed, strict=True), len(carried_values(graph))):
        x, y = graph.inputs[sink], graph.outputs[source]
        if x.size != y.size or (x.dtype != y.dtype and not (x.is_real and y.is_real)):
            raise GradletError(
                f"carry: output {model.output_names[source]!r} is {y.dtype} {list(y.shape)}, which does not fit "
                f"input {x.name!r}, {x.dtype} {list(x.shape)}; pair it with another"
            )
        recalling.append(Node(Recall(slot), (inputs[0], replace(x, data=x.encode(np.zeros(x.shape)))), (x,)))
        y = reshape(remembering, y, x.shape)
        is_alike = (y.dtype, y.quant) == (x.dtype, x.quant)
        remembering.add(Remember(slot), y if is_alike else remembering.add(Convert(), y, like=x))
    kept = [position for position in range(len(graph.outputs)) if position not in taken]
    outputs = tuple(graph.outputs[position] for position in kept)
    return replace(
        model,
        graph=Graph(inputs, outputs, (*recalling, *graph.nodes, *remembering.nodes)),
        output_names=tuple(model.output_names[position] for position in kept),
        carried_inputs=tuple(fed),
        carried_outputs=tuple(taken),
    )


def _with_layer_states(model: Model) -> Model:
    graph, builder, slot = model.graph, Builder(), len(carried_values(model.graph))
    varying = downstream(graph.nodes, graph.inputs)
    for node in graph.nodes:
        loop, builder.source = node.op, node.source
        if not (isinstance(loop, Loop) and node.source and node.source.kind.endswith(_FUSED)):
            builder.nodes.append(node)
            continue
        if loop.reverse:
            raise GradletError(f"carry: {node.source} runs backwards in time, so it cannot go on; remove the key")
        inputs, slots = list(node.inputs), {}
        for position, first in enumerate(node.inputs[: loop.carries]):
            if first not in varying:
                initial = _first_value(graph, first, node.source, position)
                inputs[position], slots[slot] = builder.add(Recall(slot), graph.inputs[0], initial), position
                slot += 1
        builder.nodes.append(replace(node, inputs=tuple(inputs)))
        for own, position in slots.items():
            builder.add(Remember(own), node.outputs[position])
    if not slot:
        raise GradletError(
            'carry = "all" finds no fused LSTM, GRU or RNN that starts from a fixed state; '
            'export the state as inputs and outputs, and pair them as in carry = { h_out = "h_in" }'
        )
    return replace(model, graph=builder.graph(graph.inputs, graph.outputs))


def _first_value(graph: Graph, tensor: Tensor, source: Source, position: int) -> Tensor:
    ahead = Graph((), (tensor,), tuple(node for node in graph.nodes if not node.has_effect)).pruned()
    data = execute(ahead, {})[tensor] if tensor.data is None else tensor.data
    name = f"{source.name or source.kind}/state_{position}"
    return Tensor(name, tensor.shape, tensor.dtype, tensor.quant, data=np.asarray(data, tensor.dtype))
