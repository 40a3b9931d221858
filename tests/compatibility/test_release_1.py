"""What the first release wrote still opens. Never write release_1/ again: users hold such files."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.formats import read_model
from gradlet.integer import exact
from gradlet.ir.execute import execute
from gradlet.passes.modes import without_dropout
from gradlet.tools.jobs import trains_wrongly
from support.compiled import run
from support.fleets import vector_of
from support.tflite_files import Net

FIXTURES = Path(__file__).with_name("release_1")
CASES = ["float", "int8", "slices", "int8_slices", "fresh_head", "spare_classes"]


@pytest.fixture(scope="module", params=[(case, age) for case in CASES for age in ("old", "again")], ids="-".join)
def case(request, tmp_path_factory):
    """The files, the folder as the release wrote it or compiled again, and the release's results."""
    name, age = request.param
    root = tmp_path_factory.mktemp(name)
    shutil.unpack_archive(FIXTURES / f"{name}.zip", root)
    if age == "again":
        (model,) = (path for path in root.iterdir() if path.suffix in (".onnx", ".tflite"))
        gradlet.compile(model, root / "c", root / "recipe.toml", name="net")
    return root, gradlet.load(root / "c"), dict(np.load(root / "results.npz")), name


def assert_close(found, expected):
    """Another compiler may round floats differently. An int8 step is far above this."""
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_it_loads_and_resumes(case):
    root, trainer, results, _ = case
    assert trainer.load(root / "checkpoint.bin") and trainer.step == results["step"]
    assert np.array_equal(vector_of(trainer), results["saved"])
    assert_close(trainer.predict(results["x"]), results["outputs"])
    assert_close(trainer.predict(np.load(root / "features.npy")), trainer.predict(trainer.extract(results["x"])))
    trainer.save(root / "again.bin")
    assert (root / "again.bin").read_bytes() == (root / "checkpoint.bin").read_bytes()

    trainer.train(results["x"][:4], results["y"][:4])
    assert_close(vector_of(trainer), results["resumed"])
    assert not np.array_equal(results["resumed"], results["saved"])
    trainer.replay.load(root / "replay.bin")
    assert trainer.replay.counts() == results["counts"].tolist()
    trainer.replay.train()
    assert_close(vector_of(trainer), results["replayed"])


def test_it_verifies(case, capsys):
    status, out, error = run(capsys, "verify", case[0] / "c")
    assert status == 0 and "gradients ok" in out, error


def test_it_exports(case, capsys):
    root, trainer, results, _ = case
    out = root / f"learned{Path(trainer.manifest['model']).suffix}"
    status, _, error = run(capsys, "export", root / "c", "--checkpoint", root / "checkpoint.bin", "-o", out)
    assert status == 0, error
    graph = without_dropout(read_model(out).graph)
    for x, expected in zip(results["x"], results["outputs"], strict=True):
        assert_close(execute(graph, {graph.inputs[0]: x}, exact=exact)[graph.outputs[0]], expected)


def test_its_manifest_and_header_keep_all_that_they_had(case, tmp_path):
    root, trainer, _, name = case
    shutil.unpack_archive(FIXTURES / f"{name}.zip", tmp_path)
    old, new = json.loads((tmp_path / "c" / "manifest.json").read_text()), trainer.manifest
    for key in ("format", "name", "inputs", "outputs", "targets", "losses", "checkpoint", "model"):
        assert new[key] == old[key], key
    assert all(
        before.items() <= after.items() for before, after in zip(old["parameters"], new["parameters"], strict=True)
    )
    assert old.keys() <= new.keys() and old["replay"].keys() <= new["replay"].keys()
    before, after = (
        set(re.findall(r"\b(?:net|NET)_\w+", (each / "c" / "net.h").read_text())) for each in (tmp_path, root)
    )
    assert before <= after


def test_it_is_not_taken_for_wrongly_trained(case):
    assert not trains_wrongly(open_folder(case[0] / "c"))


def test_a_mean_of_softmaxes_in_a_folder_of_that_release_is_wrongly_trained(tmp_path):
    net = Net()
    model = net.save(
        tmp_path / "m.tflite", net.mean(net.softmax(net.dense(net.input((1, 4, 2)), 3, keep_dims=True)), (1,))
    )
    gradlet.compile(model, tmp_path / "c")
    assert trains_wrongly(replace(open_folder(tmp_path / "c"), parameters=None))
