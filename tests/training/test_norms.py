"""Layer norms and RMS norms become one op, however the file spells them, and keep their values and gradients."""

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.ir.execute import execute
from gradlet.ops import Standardize
from gradlet.reference.runner import Reference
from gradlet.tools.players import host_player
from gradlet.tools.verify import TRACING, verify
from support.compiled import design_of
from support.onnx_files import build

MEAN = "ReduceMean<keepdims = 1>"
SPELLINGS = {
    "op": ("n = LayerNormalization(h, gain)", [True]),
    "by-pow": (
        f"m = {MEAN}(h, last) d = Sub(h, m) s = Pow(d, two) v = {MEAN}(s, last) e = Add(v, eps) r = Sqrt(e) "
        "z = Div(d, r) n = Mul(z, gain)",
        [True],
    ),
    "rms": (f"s = Mul(h, h) v = {MEAN}(s, last) e = Add(v, eps) r = Sqrt(e) z = Div(h, r) n = Mul(z, gain)", [False]),
    "centred-along-another-axis": (
        f"m = {MEAN}(h, rows) d = Sub(h, m) s = Mul(d, d) v = {MEAN}(s, last) e = Add(v, eps) r = Sqrt(e) "
        "z = Div(d, r) n = Mul(z, gain)",
        [False],
    ),
    "of-another-tensor": (
        f"g = Tanh(h) s = Mul(g, g) v = {MEAN}(s, last) e = Add(v, eps) r = Sqrt(e) z = Div(h, r) n = Mul(z, gain)",
        [],
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_norm_is_found_and_keeps_its_values(tmp_path, spelling):
    text, centers = SPELLINGS[spelling]
    numbers = {"last": [-1], "rows": [1], "two": np.array(2.0), "eps": np.array(1e-3)}
    used = {name: value for name, value in numbers.items() if f" {name})" in text}
    graph = f"(float[1,3,5] x) => (float[1,3,13] n) {{ h = MatMul(x, w) {text} }}"
    onnx.save(build(graph, w=(5, 13), gain=(13,), **used), model := tmp_path / "norm.onnx")
    design = design_of(model, loss="mse")
    found = [node.op for node in design.programs["train"].graph.walk() if isinstance(node.op, Standardize)]
    assert [op.centers for op in found] == centers

    x, source = np.random.default_rng(0).normal(3, 1, (1, 3, 5)).astype("f"), design.job.model.graph
    (predicted,) = Reference(design).run("predict", [x])
    np.testing.assert_allclose(predicted, execute(source, {source.inputs[0]: x})[source.outputs[0]], atol=1e-6)
    if spelling in ("by-pow", "rms"):
        gradlet.compile(model, tmp_path / "out", loss="mse")
        with host_player(folder := open_folder(tmp_path / "out"), TRACING) as play:
            assert not verify(folder, play).failures
