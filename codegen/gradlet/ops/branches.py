"""A choice between two computations that the data decide. Both run, and the condition picks the results.

The one that is not taken works on harmless stand-ins. Otherwise its NaN or stray index would refuse the sample, and its
gradient of 0 times infinity would not be 0.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from gradlet.ir import Builder, Graph, Loop, Node, Tensor, constant, placeholder, require
from gradlet.ops.compose import apply, reshape, to_float
from gradlet.ops.elementwise import Map
from gradlet.ops.movement import Gather

Branch = Callable[[], Sequence[Tensor]]
"""Adds its nodes to the same builder, and gives its results. It may read any earlier tensor."""
_RISKY_OPERANDS = {"log": (0,), "sqrt": (0,), "rsqrt": (0,), "exp": (0,), "div": (1,), "pow": (0, 1)}


def choose(builder: Builder, condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """Quantised results come back as float32. Of a constant condition, only the branch that it takes is built."""
    require(condition.dtype == "bool" and condition.size == 1, "its condition is not one bool")
    if (known := builder.value(condition)) is not None:
        return list(then() if known.item() else otherwise())
    condition = reshape(builder, condition, ())
    first, second = _guarded(builder, condition, then), _guarded(builder, apply(builder, "not", condition), otherwise)
    require(len(first) == len(second), "its branches give different numbers of results")
    return [_picked(builder, condition, a, b) for a, b in zip(first, second, strict=True)]


def is_in_branch(graph: Graph, node: Node) -> bool:
    """Whether it is part of an op whose results `choose` picked."""
    choices = (each for each in graph.nodes if each.source == node.source and each.op == Map("where"))
    return any(not choice.inputs[0].rank and choice.inputs[0].data is None for choice in choices)


def _picked(builder: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a is b:
        return a
    a, b = to_float(builder, a), to_float(builder, b)
    forms = f"{a.dtype} {list(a.shape)} and {b.dtype} {list(b.shape)}"
    require((a.dtype, a.shape) == (b.dtype, b.shape), f"its branches give {forms}, but a shape cannot depend on data")
    return apply(builder, "where", condition, a, b)


def _guarded(builder: Builder, taken: Tensor, branch: Branch) -> Sequence[Tensor]:
    start = len(builder.nodes)
    results = branch()
    nodes, builder.nodes[start:] = builder.nodes[start:], []
    require(not any(node.has_effect for node in nodes), "a branch that changes the model's state is not supported")
    made = {y for node in nodes for y in node.outputs}
    entering = dict.fromkeys(x for node in nodes for x in node.inputs if x not in made and x.dtype == "float32")
    zeroed = {x: _unless(builder, taken, x, 0) for x in entering}
    _add_guarded(builder, taken, (node.reading(zeroed) for node in nodes))
    return results


def _add_guarded(builder: Builder, taken: Tensor, nodes: Iterable[Node]) -> None:
    for node in nodes:
        op, inputs = node.op, list(node.inputs)
        if isinstance(op, Loop):
            inner, flag = Builder(builder.source), placeholder(taken)
            _add_guarded(inner, flag, op.body.nodes)
            op = replace(op, body=Graph((*op.body.inputs, flag), op.body.outputs, tuple(inner.nodes)))
            inputs.append(taken)
        elif isinstance(op, Gather):
            inputs[1] = _unless(builder, taken, inputs[1], 0)
        elif isinstance(op, Map):
            for slot in _RISKY_OPERANDS.get(op.function, ()):
                inputs[slot] = _unless(builder, taken, inputs[slot], 1) if not inputs[slot].quant else inputs[slot]
        builder.nodes.append(replace(node, op=op, inputs=tuple(inputs)))


def _unless(builder: Builder, taken: Tensor, x: Tensor, stand_in: int) -> Tensor:
    return x if builder.is_constant(x) else apply(builder, "where", taken, x, constant(np.array(stand_in, x.dtype)))
