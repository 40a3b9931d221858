"""Runs a quantised node in NumPy, to the bit as the generated C does."""

from dataclasses import replace

import numpy as np

from gradlet.integer import forms
from gradlet.integer.curves import curve_form
from gradlet.integer.fixed_point import wrapped
from gradlet.integer.short_softmax import short_softmax_form
from gradlet.integer.softmax import softmax_form
from gradlet.integer.unary import lone_operand, unary
from gradlet.ir import Array, Node
from gradlet.ops import AveragePool, Convert, Reduce


def exact(node: Node, reads: list[Array]) -> tuple[Array, ...] | None:
    """For `execute`. It declines the nodes that have no integer form, and those that only move elements."""
    if len(node.outputs) != 1 or not any(tensor.quant for tensor in (*node.inputs, node.output)):
        return None
    with np.errstate(all="ignore"):
        stored = _stored_result(node, reads)
    return None if stored is None else (np.asarray(stored).astype(node.output.dtype).reshape(node.output.shape),)


def is_quantise(node: Node) -> bool:
    is_plain = isinstance(node.op, Convert) and not node.epilogue
    return is_plain and node.inputs[0].dtype == "float32" and forms.is_operand(node.output)


def _stored_result(node: Node, reads: list[Array]) -> Array | None:
    if layer := forms.layer_form(node):
        return _layer(node, layer, reads)
    if binary := forms.binary_form(node):
        return _binary(node, binary, reads)
    if pooling := forms.pooling_form(node):
        return _pooling(node, pooling, reads[0].astype(np.float64))
    if softmax := softmax_form(node) or short_softmax_form(node):
        return softmax(reads[0].astype(np.int64))
    if x := lone_operand(node):
        return unary(node, x, reads)
    if curve := curve_form(node):
        return curve(reads[0])
    return forms.quantize(reads[0], node.output, forms.rounds_to_even(node.output)) if is_quantise(node) else None


def _layer(node: Node, form: forms.LayerForm, reads: list[Array]) -> Array:
    weight = node.inputs[1]
    assert weight.quant
    # Double precision holds these sums exactly, and multiplies matrices much faster than integers do.
    centered = reads[1].astype(np.float64) - weight.quant.broadcast(weight.rank)[1]
    sums = np.asarray(node.op.evaluate(reads[0].astype(np.float64) - form.x_zero, centered)).astype(np.int64)
    if form.bias:
        bias = reads[2] if form.bias is node.inputs[2] else form.bias.data
        sums = sums + (np.asarray(bias, np.int64) << form.bias_shifts)
    return form.result(form.multiplier(sums if form.is_wide else wrapped(sums)))


def _binary(node: Node, form: forms.BinaryForm, reads: list[Array]) -> Array:
    a, b = (array.astype(np.int64) - zero << form.headroom for array, zero in zip(reads, form.zeros, strict=True))
    if form.operands:
        a, b = form.operands[0](a), form.operands[1](b)
    value = np.asarray(node.op.evaluate(a, b))
    steps = form.multiplier(value) if form.multiplier else value
    return form.result(np.where(a >= 0, form.positive(a), steps) if form.positive else steps)


def _pooling(node: Node, form: forms.PoolingForm, x: Array) -> Array:
    op = node.op
    if form.kind not in ("sum", "average"):
        return np.asarray(np.clip(op.evaluate(x), form.result.low, form.result.high))

    def summed(values: Array) -> Array:
        if isinstance(op, Reduce):
            return replace(op, kind="sum").evaluate(values).astype(np.int64)
        assert isinstance(op, AveragePool)
        return np.asarray(sum(view for _, _, view in op.window.views(op.window.padded(values))), np.int64)

    if form.multiplier:
        return form.result(form.multiplier(summed(x - form.x_zero)))
    total, count = summed(x), summed(np.ones_like(x[..., :1]))
    average = np.sign(total) * ((np.abs(total) + count // 2) // count)
    return np.asarray(np.clip(average, form.result.low, form.result.high))
