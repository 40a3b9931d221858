"""Matrix products."""

import math
import re

from gradlet.formats.onnx.call import Call, Translator
from gradlet.formats.shapes import expand_dims
from gradlet.ir import Tensor, require
from gradlet.ops import Dense, MatMul, Reduce
from gradlet.ops.compose import move_axis, reshape, transpose


def _is_weight(call: Call, tensor: Tensor) -> bool:
    return tensor.rank == 2 and call.builder.is_constant(tensor)


def product(call: Call, a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matmul."""
    builder = call.builder
    require(a.rank and b.rank, "it cannot multiply scalars")
    if b.rank == 1:
        result = product(call, a, expand_dims(builder, b, 1))
        return reshape(builder, result, result.shape[:-1])
    if _is_weight(call, b):
        return call.add(Dense(), a, transpose(builder, b, [1, 0]))
    if a.rank == 1:
        result = call.add(MatMul(), expand_dims(builder, a, 0), b)
        return reshape(builder, result, [*result.shape[:-2], result.shape[-1]])
    return call.add(MatMul(), a, b)


def _gemm(call: Call) -> Tensor:
    builder = call.builder
    a, b = call.input(0), call.input(1)
    alpha, beta = call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    require(a.rank and b.rank == 2, f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    if call.attribute("transA", 0) and a.rank > 1:
        a = move_axis(builder, a, -1, -2)
    bias = call.optional(2) if beta else None
    if bias and beta != 1:
        bias = call.map("mul", bias, beta)
    is_transposed = call.attribute("transB", 0)
    if _is_weight(call, b):
        weight = b if is_transposed else transpose(builder, b, [1, 0])
        width = weight.shape[0]
        if bias and alpha == 1 and bias.size == width and bias.shape[-1:] in ((), (width,)):
            return call.add(Dense(), a, weight, reshape(builder, bias, [width]))
        y = call.add(Dense(), a, weight)
    else:
        y = product(call, a, transpose(builder, b, [1, 0]) if is_transposed else b)
    y = y if alpha == 1 else call.map("mul", y, alpha)
    return call.map("add", y, bias) if bias else y


Labelled = tuple[Tensor, str]
"""A tensor and a letter for each of its axes."""
_ELLIPSIS_LABELS = "01234567"


def _einsum(call: Call) -> Tensor:
    equation = call.attribute("equation").replace(" ", "")
    term = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"
    require(re.fullmatch(rf"{term}(,{term})*(->{term})?", equation), f"cannot read the equation {equation!r}")
    left, arrow, result = equation.partition("->")
    operands = [_labelled(x, term) for x, term in zip(call.inputs(), left.split(","), strict=True)]
    everything = "".join(labels for _, labels in operands)
    leading = "".join(label for label in _ELLIPSIS_LABELS if label in everything)
    if not arrow:
        result = "..." + "".join(sorted(label for label in everything if label.isalpha() and left.count(label) == 1))
    result = result.replace("...", leading)
    require(len(set(result)) == len(result) and set(result) <= set(everything), f"{equation!r} has a wrong result")
    total = operands.pop(0)
    while operands:
        other = operands.pop(0)
        total = _contract(call, total, other, result + "".join(labels for _, labels in operands))
    return _arranged(call, _summed(call, total, result), result)


def _labelled(x: Tensor, term: str) -> Labelled:
    hidden = x.rank - len(term.replace("...", ""))
    labels = term.replace("...", _ELLIPSIS_LABELS[len(_ELLIPSIS_LABELS) - max(hidden, 0) :])
    require(len(labels) == x.rank, f"{term!r} does not fit {list(x.shape)}")
    require(len(set(labels)) == x.rank, f"the diagonal in {term!r} is not supported")
    return x, labels


def _summed(call: Call, operand: Labelled, needed: str) -> Labelled:
    x, labels = operand
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return call.add(Reduce("sum", axes), x) if axes else x, "".join(label for label in labels if label in needed)


def _arranged(call: Call, operand: Labelled, labels: str) -> Tensor:
    return transpose(call.builder, operand[0], [operand[1].index(label) for label in labels])


def _contract(call: Call, first: Labelled, second: Labelled, needed: str) -> Labelled:
    first, second = _summed(call, first, needed + second[1]), _summed(call, second, needed + first[1])
    batch = "".join(label for label in first[1] if label in second[1] and label in needed)
    inner = "".join(label for label in first[1] if label in second[1] and label not in needed)
    rows, columns = ("".join(label for label in own if label not in batch + inner) for _, own in (first, second))
    a, b = _arranged(call, first, batch + rows + inner), _arranged(call, second, batch + inner + columns)
    row_shape, column_shape = a.shape[len(batch) : len(batch + rows)], b.shape[len(batch + inner) :]
    a = reshape(call.builder, a, [*a.shape[: len(batch)], math.prod(row_shape), -1])
    b = reshape(call.builder, b, [*b.shape[: len(batch)], -1, math.prod(column_shape)])
    y = product(call, a, b)
    return reshape(call.builder, y, [*y.shape[:-2], *row_shape, *column_shape]), batch + rows + columns


OPERATORS: dict[str, Translator] = {
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": lambda call: product(call, *call.inputs()),
}
