"""The float ops that onnxruntime's optimiser makes of several standard ones."""

import math
from functools import partial

import numpy as np

from gradlet.formats.onnx.activations import RECURRENT_ACTIVATIONS
from gradlet.formats.onnx.call import Call, Translator, Value
from gradlet.formats.onnx.constants import positions
from gradlet.formats.onnx.linear import product
from gradlet.formats.shapes import regroup
from gradlet.ir import Tensor, constant, require
from gradlet.ops import Clip, Softmax
from gradlet.ops.compose import move_axis, reshape, split

WINDOW = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")


def _real(call: Call, slot: int) -> Tensor:
    x = call.input(slot)
    require(x.dtype == "float32", f"its input {slot} cannot be {x.dtype}")
    return x


def _plus(call: Call, x: Tensor, slot: int) -> Tensor:
    return call.map("add", x, _real(call, slot)) if call.has(slot) else x


def _activated(call: Call, x: Tensor, given: dict[str, float]) -> Tensor:
    name = call.choice("activation", "", *RECURRENT_ACTIVATIONS)
    if not name:
        return x
    kind = RECURRENT_ACTIVATIONS[name]
    return kind.build(call.builder, x, *(given.get(key, default) for key, default in kind.defaults.items()))


def _conv(call: Call) -> Tensor:
    y = _plus(call, call.standard_tensor("Conv", *map(call.pinned, range(3)), **call.attributes(*WINDOW)), 3)
    parameters = call.attribute("activation_params", [])
    if call.attribute("activation") == "Clip":
        low, high = parameters
        require(low <= high, "its bounds are in the wrong order")
        return call.add(Clip((low, high)), y)
    return _activated(call, y, dict(zip(("alpha", "beta"), parameters, strict=False)))


def _gemm(call: Call) -> Tensor:
    settings = call.attributes("alpha", "beta", "transA", "transB")
    given = call.attributes("activation_alpha", "activation_beta", "activation_gamma")
    y = call.standard_tensor("Gemm", *map(call.pinned, range(3)), **settings)
    return _activated(call, y, {name.removeprefix("activation_"): value for name, value in given.items()})


def _matmul(call: Call) -> Tensor:
    operands = []
    for slot, letter in enumerate("AB"):
        x = _real(call, slot)
        if call.attribute(f"transBatch{letter}", 0):
            x = move_axis(call.builder, x, 0, -2)
        operands.append(move_axis(call.builder, x, -1, -2) if call.attribute(f"trans{letter}", 0) and x.rank > 1 else x)
    y, alpha = product(call, *operands), call.attribute("alpha", 1.0)
    return y if alpha == 1 else call.map("mul", y, alpha)


def _dense(call: Call) -> Tensor:
    """`dynamic.py` has made its weight float."""
    require(call.input(1).is_real, "its weight, scale and zero point must be initializers of the main graph")
    return _plus(call, product(call, _real(call, 0), _real(call, 1)), 4)


def _gelu(function: str, call: Call) -> Tensor:
    return call.map(function, _plus(call, _real(call, 0), 1))


def _quick_gelu(call: Call) -> Tensor:
    return RECURRENT_ACTIVATIONS["Swish"].build(call.builder, _real(call, 0), call.attribute("alpha", 1.702))


def _rms_norm(call: Call) -> Value:
    return call.standard("RMSNormalization", call.pinned(0), call.pinned(1), **call.attributes("axis", "epsilon"))


def _skip_norm(kind: str, bias_slot: int, call: Call) -> list[Value]:
    require(not any(call.node.output[1:3]), "its mean and deviation are not supported as outputs")
    total = call.map("add", _plus(call, _real(call, 0), bias_slot), _real(call, 1))
    y = call.standard(kind, total, *map(call.pinned, range(2, bias_slot)), epsilon=call.attribute("epsilon", 1e-12))
    return [y, y, y, total]


def _attention(call: Call) -> Tensor:
    require(not call.has(4) and not call.attribute("do_rotary", 0), "a past and rotary embeddings are not supported")
    packed = _plus(call, product(call, _real(call, 0), _real(call, 1)), 2)
    sizes = call.attribute("qkv_hidden_sizes") or [packed.shape[-1] // 3] * 3
    return _attend(call, split(call.builder, packed, -1, sizes), 3)


def _multi_head_attention(call: Call) -> Tensor:
    require(not call.has(6) and not call.has(7), "a past is not supported")
    parts = [_real(call, slot) for slot in range(3)]
    if call.has(3):
        biases = split(call.builder, _real(call, 3), 0, [part.shape[-1] for part in parts])
        parts = [call.map("add", part, bias) for part, bias in zip(parts, biases, strict=True)]
    return _attend(call, parts, 4)


def _attend(call: Call, parts: list[Tensor], mask_slot: int) -> Tensor:
    """`parts` are the query, key and value. Input 5 is added to the scores."""
    builder, heads = call.builder, call.attribute("num_heads", 0)
    fits = heads > 0 and all(x.rank == 3 and x.shape[2] % heads == 0 for x in parts)
    require(fits, f"its query, key and value are not sequences of {heads} heads")
    query, key, value = (
        regroup(builder, x, [*x.shape[:2], heads, -1], (0, 2, 1, 3), [x.shape[0], heads, x.shape[1], -1]) for x in parts
    )
    scale = call.attribute("scale") or 1 / math.sqrt(query.shape[3])
    scores = _plus(call, call.map("mul", product(call, query, move_axis(builder, key, 3, 2)), scale), 5)
    rows, columns = scores.shape[2:]
    if mask := call.optional(mask_slot):
        penalty = constant(call.attribute("mask_filter_value", -1e4))
        scores = call.map("add", scores, call.map("where", _is_attended(call, mask, scores), constant(0.0), penalty))
    if call.attribute("unidirectional", 0):
        require(rows == columns, "a causal query must be as long as its key")
        is_past = call.map("less_equal", positions(call, columns), positions(call, rows, 1))
        scores = call.map("where", is_past, scores, np.finfo(np.float32).min.item())
    mixed = product(call, call.add(Softmax(), scores), value)
    return regroup(builder, mixed, mixed.shape, (0, 2, 1, 3), [mixed.shape[0], rows, -1])


def _is_attended(call: Call, mask: Tensor, scores: Tensor) -> Tensor:
    """A mask holds each sequence's length, or a flag for each key or for each pair."""
    batch, _, rows, columns = scores.shape
    fits = mask.dtype == "int32" and mask.shape in ((batch,), (batch, columns), (batch, rows, columns))
    require(fits, f"a mask of {mask.dtype} {list(mask.shape)} is not supported")
    if mask.rank == 1:
        return call.map("less", positions(call, columns, dtype="int32"), reshape(call.builder, mask, [-1, 1, 1, 1]))
    return call.map("less", 0, reshape(call.builder, mask, [batch, 1, -1, columns]))


OPERATORS: dict[str, Translator] = {
    "SimplifiedLayerNormalization": _rms_norm,
    "com.microsoft.Attention": _attention,
    "com.microsoft.BiasGelu": partial(_gelu, "gelu"),
    "com.microsoft.DynamicQuantizeMatMul": _dense,
    "com.microsoft.FastGelu": partial(_gelu, "gelu_tanh"),
    "com.microsoft.FusedConv": _conv,
    "com.microsoft.FusedGemm": _gemm,
    "com.microsoft.FusedMatMul": _matmul,
    "com.microsoft.Gelu": partial(_gelu, "gelu"),
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.QuickGelu": _quick_gelu,
    "com.microsoft.SkipLayerNormalization": partial(_skip_norm, "LayerNormalization", 4),
    "com.microsoft.SkipSimplifiedLayerNormalization": partial(_skip_norm, "RMSNormalization", 3),
}
