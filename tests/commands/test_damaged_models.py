"""Damage that gets past a reader must still end in a folder or a message, through every later stage."""

import os

import numpy as np
import pytest

import gradlet
from support import onnx_files
from support.random_graphs import random_model
from support.tflite_files import Net

MUTANTS = int(os.environ.get("GRADLET_MUTANTS", "60"))


def int8_model(path):
    net = Net(int8=True)
    x = net.conv(net.input((1, 5, 5, 2)), 2, activation="relu")
    x = net.average_pool(net.add(x, net.depthwise(x)))
    return net.save(path, net.softmax(net.dense(x, 2)))


def onnx_model(path):
    graph = """(float[1,2,4,4] x) => (float[] y) {
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, k) p = MaxPool<kernel_shape=[2,2]>(c) e = Expand(b, wide)
        s = Add(p, e) r = Reshape(s, steps) all, h = GRU<hidden_size=2>(r, w, u) y = Softmax(h) }"""
    constants = {
        "k": (2, 2, 2, 2),
        "b": (2, 1, 1),
        "wide": [1, 2, 2, 2],
        "steps": [4, 1, 2],
        "w": (1, 6, 2),
        "u": (1, 6, 2),
    }
    path.write_bytes(onnx_files.build(graph, **constants).SerializeToString())
    return path


@pytest.mark.parametrize(
    ("make", "name"),
    [(lambda path: random_model(path, 3), "m.tflite"), (int8_model, "q.tflite"), (onnx_model, "m.onnx")],
)
def test_flipped_bits(make, name, tmp_path):
    model, rng, compiled = make(tmp_path / name), np.random.default_rng(0), 0
    original = np.frombuffer(model.read_bytes(), np.uint8)
    for _ in range(MUTANTS):
        damaged = original.copy()
        damaged[rng.integers(original.size, size=2)] ^= 1 << rng.integers(8, size=2, dtype=np.uint8)
        model.write_bytes(damaged.tobytes())
        try:
            gradlet.compile(model, tmp_path / "out", target="cortex-m4")
            compiled += 1
        except gradlet.GradletError:
            pass
    assert 0 < compiled < MUTANTS


@pytest.mark.parametrize(
    ("graph", "constants"),
    [
        ("(float[1,1] x) => (float[] y) { e = Expand(b, wide) y = Add(x, e) }", {"b": (1, 2), "wide": [15_000_000, 2]}),
        ("(float[1,1,5000,5000] x) => (float[] y) { y = MaxPool<kernel_shape=[1000,1000]>(x) }", {}),
        ("(float[1,1,5000,5000] x) => (float[] y) { y = Conv(x, k) }", {"k": (1, 1, 300, 300)}),
    ],
)
def test_absurd_shapes_give_a_message_or_a_folder_of_sane_size(graph, constants, tmp_path):
    (tmp_path / "m.onnx").write_bytes(onnx_files.build(graph, **constants).SerializeToString())
    for train in ("none", "all"):
        try:
            gradlet.compile(tmp_path / "m.onnx", tmp_path / "out", train=train, loss="mse", target="cortex-m4")
        except gradlet.GradletError:
            continue
        assert sum(path.stat().st_size for path in (tmp_path / "out").glob("*.*")) < 5_000_000
