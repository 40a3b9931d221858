"""Ifs on data, inputs that are given a value, and files that can be read only in part."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from gradlet.errors import GradletError
from gradlet.formats import read_model
from gradlet.formats.onnx.reader import read_onnx
from gradlet.ir import ReadOptions
from support.compiled import job_for
from support.onnx_exports import train_and_export
from support.onnx_files import build, run_graph, run_onnxruntime

# Both branches have a constant named `k`, as the standard allows.
BRANCHES = """y = If (taken) <
    then_branch = same () => (float[] t) { k = Constant <value = float[2, 2] {1, 2, 3, 4}> () t = MatMul (h, k) },
    else_branch = same () => (float[] e) { k = Constant <value = float[2, 2] {0, 1, -1, 2}> () e = MatMul (h, k) }>"""
PARTLY = "(float[1, 3] x) => (float[1, 2] y) { p = Gemm (x, w, b) h = Tanh (p) a = Atan (h) y = MatMul (a, v) }"
WEIGHTS = {"w": (3, 2), "b": (2,), "v": (2, 2)}


def test_a_branch_on_data_trains_both_sides(tmp_path):
    body = f"h = Gemm (x, w, b) s = ReduceSum <keepdims = 0> (x) taken = Greater (s, zero) {BRANCHES}"
    model = build(f"(float[1, 3] x) => (float[1, 2] y) {{ {body} }}", w=(3, 2), b=(2,), zero=0.0)
    trainer, exported = train_and_export(model, tmp_path, loss="mse")
    assert len(trainer.weights()) == 4
    for x in np.float32([[[1, 2, 3]], [[-1, -2, -3]]]):
        np.testing.assert_allclose(trainer.predict(x), run_onnxruntime(exported, [x])[0], atol=2e-5)
    before, after = (each.graph.node[-1].attribute for each in (model, exported))
    assert all(old.g != new.g for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize("rate", [8000, 16000])
def test_a_branch_on_a_given_input_folds(rate):
    model = build(f"(int64 sr, float[1, 2] h) => (float[] y) {{ taken = Equal (sr, high) {BRANCHES} }}", high=16000)
    found = read_onnx(model.SerializeToString(), Path(), ReadOptions(input_values={"sr": (rate,)}))
    assert ([x.name for x in found.graph.inputs], found.constant_inputs) == (["h"], (0,))
    assert not any(x.dtype == "bool" for node in found.graph.nodes for x in node.inputs)
    h = np.float32([[1, -2]])
    np.testing.assert_allclose(run_graph(found.graph, [h]), run_onnxruntime(model, [np.array(rate), h]))


def test_a_fresh_head_in_place_of_a_layer_in_a_branch(tmp_path):
    text = f"(float[1, 3] x) => (float[1, 2] y) {{ h = Gemm (x, w, b) {BRANCHES} }}"
    train_and_export(build(text, w=(3, 2), b=(2,), taken=True), tmp_path, classes=3)


def test_what_lies_behind_a_tap_need_not_be_readable(tmp_path):
    onnx.save(build(PARTLY, **WEIGHTS), path := tmp_path / "m.onnx")
    with pytest.raises(GradletError, match=r"(?s)Atan: op 2.*--tap 1"):
        read_model(path)
    part = read_model(path, ReadOptions(skips_unsupported=True))
    assert list(part.unread) == [2, 3]
    assert part.graph.outputs == (part.named["h"],)
    with pytest.raises(GradletError, match="Atan"):
        job_for(path, tap="3", classes=2)
    _, exported = train_and_export(path, tmp_path, tap="1", classes=3)
    assert "Atan" not in [node.op_type for node in exported.graph.node]


def test_skipping_changes_nothing_in_a_file_that_reads_whole():
    content = build(PARTLY.replace("Atan", "Relu"), **WEIGHTS).SerializeToString()
    plain, skipping = (read_onnx(content, Path(), ReadOptions(skips_unsupported=skips)) for skips in (False, True))
    assert not skipping.unread
    for part in ("fingerprint", "op_digests", "output_names", "ops"):
        assert getattr(plain, part) == getattr(skipping, part)
    assert [node.op for node in plain.graph.nodes] == [node.op for node in skipping.graph.nodes]
