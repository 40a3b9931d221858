"""Damaged files give a sound graph or a GradletError, and never take much memory."""

import os
import random
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

from gradlet.errors import GradletError
from gradlet.formats.onnx.operators import OPERATORS
from gradlet.formats.onnx.reader import read_onnx
from gradlet.ir import ReadOptions
from gradlet.ir.check import check
from gradlet.passes.layout import settle_layout
from support.needs import corpus
from support.onnx_files import build

ABSURD = [0, -1, 1, 2, -7, 2**16, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]
FRONTIER = ["stft_onnx", "int16_qdq", *(f"skl_{name}" for name in ("pipeline", "text_mlp", "binary_logistic", "ridge"))]
FRONTIER += [f"ort_{name}" for name in ("dynamic_cnn", "dynamic_lstm", "qoperator_cnn", "fused", "fused_transformer")]
BUILT = """(float[1, 2, 6, 6] x) => (float[] y) {
    q = QuantizeLinear (x, s, z)
    d = DequantizeLinear (q, s, z)
    p = Pad <mode = "reflect"> (d, pads)
    c = Conv <strides = [2, 2], dilations = [1, 1], pads = [0, 0, 0, 0], group = 1> (p, w, b)
    u = Resize <mode = "linear"> (c, "", "", sizes)
    t = ConvTranspose <strides = [1, 1], output_padding = [0, 0]> (u, w)
    m = AveragePool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (t)
    e = Tile (m, repeats)
    r = Reshape (e, shape)
    g, h = GRU <hidden_size = 2> (r, gw, gr)
    i = Gather <axis = 2> (h, indices)
    y = Softmax <axis = 2> (i)
}"""


def built_model():
    integers = {"pads": [0, 0, 1, 1] * 2, "sizes": [1, 2, 4, 4], "repeats": [1, 2, 1, 1], "shape": [12, 1, 3]}
    weights = {"w": (2, 2, 3, 3), "b": (2,), "gw": (1, 6, 3), "gr": (1, 6, 2)}
    return build(BUILT, s=0.1, z=np.int8(0), indices=[1, 0], **integers, **weights)


def damage_bytes(model, rng):
    content = bytearray(model.SerializeToString())
    if rng.random() < 0.15:
        return bytes(content[: rng.randrange(len(content))])
    for _ in range(rng.choice([1, 1, 2, 8])):
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    return bytes(content)


def damage_structure(original, rng):
    """Flipped bits rarely get past the parser and the schemas, so this changes what the fields mean."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    graph = model.graph
    node, other = rng.choice(graph.node), rng.choice(graph.node)
    attributes = [attribute for each in graph.node for attribute in each.attribute]
    tensors = [*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))]
    integers = [tensor for tensor in tensors if tensor.data_type == onnx.TensorProto.INT64 and tensor.raw_data]
    lists = [
        each
        for each in (*(a.ints for a in attributes), *(a.floats for a in attributes), *(t.dims for t in tensors))
        if each
    ]
    match rng.randrange(8):
        case 0 if node.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(["", *other.input, *other.output])
        case 1:
            node.domain, _, node.op_type = rng.choice(sorted(OPERATORS)).rpartition(".")
            del node.attribute[: rng.choice([0, 99])]
        case 2 if attributes:
            rng.choice(attributes).i = rng.choice(ABSURD)
        case 3 | 4 if lists:
            numbers = rng.choice(lists)
            numbers[rng.randrange(len(numbers))] = rng.choice(ABSURD)
            del numbers[rng.choice([len(numbers)] * 3 + [0, 1]) :]
        case 5 | 6 if integers:
            tensor = rng.choice(integers)
            start = 8 * rng.randrange(len(tensor.raw_data) // 8)
            number = rng.choice(ABSURD).to_bytes(8, "little", signed=True)
            tensor.raw_data = tensor.raw_data[:start] + number + tensor.raw_data[start + 8 :]
        case _ if dimensions := graph.input[0].type.tensor_type.shape.dim:
            rng.choice(dimensions).dim_value = rng.choice(ABSURD)
    return model.SerializeToString()


def is_read(content, options=None):
    try:
        graph = read_onnx(content, Path(), options or ReadOptions()).graph
    except GradletError as error:
        assert str(error)
        return False
    check(settle_layout(check(graph)))
    return True


@pytest.mark.parametrize("damage", [damage_bytes, damage_structure])
@pytest.mark.parametrize("name", ["built", "lstm_legacy", "cnn_bn_flatten_legacy"])
def test_damaged_models(name, damage):
    model = built_model() if name == "built" else onnx.load(corpus(f"exports/torch_{name}.onnx"))
    assert is_read(model.SerializeToString())
    rng = random.Random(7)
    tracemalloc.start()
    try:
        outcomes = {is_read(damage(model, rng)) for _ in range(150)}
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert outcomes == {True, False}
    assert peak < 1 << 30


@pytest.mark.parametrize("name", FRONTIER)
def test_damaged_files_of_the_rarer_kinds(name):
    model, rng = onnx.load(corpus(f"frontier/{name}.onnx")), random.Random(7)
    outcomes = set()
    for round_number in range(int(os.environ.get("GRADLET_SEEDS", 30))):
        content = (damage_structure if round_number % 3 else damage_bytes)(model, rng)
        outcomes.add(is_read(content, ReadOptions(skips_unsupported=round_number % 4 == 1)))
    assert outcomes == {True, False}


@pytest.mark.parametrize("content", [b"\0", b"not a model", b"PK\3\4" + bytes(64), b"\x08\x07"])
def test_other_files_are_refused(content):
    assert not is_read(content)
