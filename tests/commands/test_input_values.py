"""Inputs that a flag or the recipe gives a shape or a value."""

import re
import shlex

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.recipe.values import read_input_values
from gradlet.tools.export import export
from support.compiled import run
from support.learning import quick_trainer, samples
from support.onnx_files import build, run_onnxruntime

SCALED = """(int64 sr, float[1, 3] x) => (float[1, 2] y) {
    k = Cast <to = 1> (sr) h = Mul (x, k) y = Gemm (h, w, b)
}"""


def scaled(folder):
    onnx.save(build(SCALED, w=(3, 2), b=(2,)), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize("given", ["sr=2", ["sr= 2 "], {"sr": 2}, {"sr": [2]}, {"sr": "2"}], ids=str)
def test_spellings(given):
    assert read_input_values(given) == {"sr": (2,)}


def test_a_given_input_is_no_argument_and_the_exported_file_still_takes_it(tmp_path):
    trainer = quick_trainer(scaled(tmp_path), tmp_path / "c", input_value={"sr": 2}, loss="mse", batch_size=1, lr=0.1)
    assert [port["name"] for port in trainer.manifest["inputs"]] == ["x"]
    x, y = samples(trainer, 2)
    trainer.train(x, y)
    trainer.save(tmp_path / "learned.bin")
    export(open_folder(tmp_path / "c"), tmp_path / "learned.bin", tmp_path / "out.onnx")
    (theirs,) = run_onnxruntime(onnx.load(tmp_path / "out.onnx"), [np.array(2), x[0]])
    np.testing.assert_allclose(trainer.predict(x[0]), theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("sr", "must look like NAME=16000"),
        ("sr=fast", "must be numbers"),
        ("sr=nan", "must be numbers"),
        ("sr=0.5", "int64, cannot hold 0.5"),
        ("sr=1,2", "has 2 numbers"),
        ("rate=1", "the inputs are 'sr', 'x'"),
    ],
)
def test_refusals(given, message, tmp_path):
    with pytest.raises(gradlet.GradletError, match=message):
        gradlet.compile(scaled(tmp_path), tmp_path / "c", input_value=given, loss="mse")


def test_the_example_for_all_dynamic_inputs_can_be_pasted(tmp_path, capsys):
    text = "(float[N, T] a, float[N, T] b) => (float[] y) { s = Add (a, b) y = Mul (s, k) }"
    onnx.save(build(text, k=(1,)), tmp_path / "m.onnx")
    command = ["compile", tmp_path / "m.onnx", "-o", tmp_path / "c", "--train", "none"]
    status, _, error = run(capsys, *command)
    flags = shlex.split(re.search("such as (.*)", error)[1])
    assert status == 2 and flags == ["--input-shape", "a=1x32", "--input-shape", "b=1x32"]
    assert run(capsys, *command, *flags)[0] == 0
