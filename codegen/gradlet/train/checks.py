"""Checks inside the forward pass, for values that would go wrong there without showing in the loss."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from gradlet import ops
from gradlet.ir import Builder, Graph, Loop, Node, Tensor, downstream
from gradlet.passes.rewrite import rewrite

_PARTIAL = {"log", "sqrt", "rsqrt", "div", "pow", "exp", "sin", "cos"}
"""The functions that make NaN or infinity of some finite operands."""
_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "square", "squared_difference", "sqrt", "rsqrt", "log", "where"}
_EXPONENTIAL = {"exp", "pow", "sigmoid", "tanh", "softplus", "erf"}
"""They have the right limits at infinity, but under -ffast-math may lose a NaN."""


def finite_checks(tensors: Iterable[Tensor]) -> list[Node]:
    return [Node(ops.Check("NOT_FINITE"), (tensor,), ()) for tensor in tensors if tensor.dtype == "float32"]


def with_limit_checks(nodes: Sequence[Node], tensors: Collection[Tensor], limit: float) -> tuple[Node, ...]:
    """Checks each of the tensors ahead of its first reader."""
    builder, unchecked = Builder(), set(tensors)
    for node in nodes:
        builder.source = node.source
        for x in node.inputs:
            if x in unchecked:
                unchecked.remove(x)
                builder.add_many(ops.Check("NOT_FINITE", limit=limit), x)
        builder.nodes.append(node)
    return tuple(builder.nodes)


def with_index_checks(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """They refuse a sample that holds an index outside its table."""

    def check_first(builder: Builder, node: Node) -> None:
        if isinstance(node.op, ops.Gather) and node.inputs[1].data is None:
            rows = node.inputs[0].shape[node.op.axis]
            builder.add_many(ops.Check("BAD_ARGUMENT", range(-rows, rows)), node.inputs[1])

    return rewrite(Graph((), (), tuple(nodes)), check_first).nodes


def with_nan_checks(nodes: Sequence[Node], results: Iterable[Tensor] = ()) -> tuple[Node, ...]:
    """They refuse a NaN or infinity that the graph makes, where a ReLU, a comparison or the like would hide it.

    They come as late as that, so that `where(x > 0, log(x), 0)` and `1 / (1 + exp(x))` pass. `results` are checked too.
    """
    # Behind a constant such as an attention mask, infinity is the model's own. So checks must come ahead of it.
    infinite = (x for node in nodes for x in node.inputs if x.data is not None and not np.isfinite(x.data).all())
    masked = downstream(nodes, infinite)
    suspects: set[Tensor] = set()
    builder = Builder()
    for node in nodes:
        builder.source = node.source
        read = [x for x in dict.fromkeys(node.inputs) if x in suspects]
        if not masked.isdisjoint(node.inputs) or not (_is_arithmetic(node) or _is_exponential(node)):
            for x in read:
                builder.add_many(ops.Check("NOT_FINITE"), x)
            suspects.difference_update(read)
        elif _is_exponential(node):
            for x in read:
                builder.add_many(ops.Check("NOT_FINITE", limit=math.inf), x)
        if _is_partial(node) or not suspects.isdisjoint(read):
            suspects.update(y for y in node.outputs if y.dtype == "float32")
        if isinstance(node.op, Loop):
            body = replace(node.op.body, nodes=with_nan_checks(node.op.body.nodes, node.op.body.outputs))
            builder.nodes.append(replace(node, op=replace(node.op, body=body)))
        else:
            builder.nodes.append(node)
    return (*builder.nodes, *finite_checks(y for y in results if y in suspects))


def _is_partial(node: Node) -> bool:
    if not isinstance(node.op, ops.Map) or node.op.function not in _PARTIAL:
        return False
    last = node.inputs[-1].data
    return not (node.op.function == "div" and last is not None and last.all())


def _is_arithmetic(node: Node) -> bool:
    """Whether a NaN or infinity that matters to its output shows there."""
    op = node.op
    if node.epilogue or any(y.dtype != "float32" for y in node.outputs):
        return False
    if isinstance(op, ops.Map):
        return op.function in _ARITHMETIC
    if isinstance(op, ops.Reduce):
        return op.kind not in ("max", "min")
    is_sum = isinstance(op, ops.Layer | ops.MatMul | ops.Loss | ops.Standardize)
    return is_sum or (op.moves_data and not isinstance(op, ops.Pool))


def _is_exponential(node: Node) -> bool:
    is_function = isinstance(node.op, ops.Map) and node.op.function in _EXPONENTIAL
    return (is_function or isinstance(node.op, ops.Softmax)) and node.output.dtype == "float32"
