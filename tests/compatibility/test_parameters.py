"""Which of a file's constants are parameters is a guess, and selections, checkpoints and old folders rest on it.

If a pin fails, the guess has changed. Folders of the first release are opened by it, so it must be kept for them.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gradlet
from gradlet import pipeline
from gradlet.api import read_job
from gradlet.artifact import checkpoint
from gradlet.artifact.checkpoint import CheckpointLayout, Key, read_description
from gradlet.formats import read_model
from gradlet.select import parameters
from gradlet.select.job import recorded_job
from gradlet.select.losses import with_assumed_losses
from gradlet.select.recorded import record
from support import needs
from support.compiled import images, run, small_cnn

PINS = json.loads((Path(__file__).with_name("release_1") / "parameters.json").read_text())
THEIRS = [name for name in PINS if name not in needs.OWN_FILES]
BATCHES = [*([name] for name in PINS if name not in THEIRS), THEIRS]
each_model = pytest.mark.parametrize("names", BATCHES, ids=lambda names: "third-party" if names[1:] else names[0])


def spelled(each):
    ops, shape = ",".join(map(str, each.ops)), "x".join(map(str, each.tensor.shape))
    what = f"{ops} {each.role} {each.ordinal} {each.tensor.dtype} {shape}"
    return f"{what} layer={each.layer} {each.sharing or 'own'} uses={len(each.uses)}"


def test_every_corpus_model_that_the_first_release_reads_is_pinned():
    models = needs.corpus_models("**/*.tflite", "**/*.onnx", "**/*.circle")
    refused = {"public/tflm_mnist_lstm_int8.tflite", "../frontier/hey_jarvis.tflite", "../frontier/stateful_rnn.tflite"}
    assert set(models) - set(PINS) == refused


@each_model
def test_the_parameters_are_those_of_the_first_release(names):
    for name in names:
        model = read_model(needs.corpus(name))
        assert model.fingerprint.hex()[:16] == PINS[name]["fingerprint"], name
        assert list(map(spelled, parameters.find_parameters(model.graph.pruned()))) == PINS[name]["parameters"], name


@each_model
def test_the_manifests_record_gives_the_same_job_back(names):
    for name in (name for name in names if PINS[name]["parameters"]):
        model, recipe = read_job(needs.corpus(name), None, {})
        job = pipeline.select(model, with_assumed_losses(model, recipe))
        entries = record(job.model.graph, job.variables)
        again = recorded_job(model, job.recipe, json.loads(json.dumps(entries)), {})
        assert record(again.model.graph, again.variables) == entries, name
        assert [node.inputs for node in again.graph.nodes] == [node.inputs for node in job.graph.nodes], name


def test_the_manifest_says_what_each_parameter_is(tmp_path):
    manifest = gradlet.compile(small_cnn(tmp_path / "m.tflite"), tmp_path / "c", train="3:out[2:5],5:bias", classes=3)
    facts = [[entry[key] for key in ("op", "role", "dtype", "slice", "fresh")] for entry in manifest["parameters"]]
    assert facts == [
        [3, "weight", "float32", {"side": "out", "channels": [2, 5], "axis": 0, "indices": [2, 5]}, False],
        [5, "bias", "float32", None, False],
        [6, "weight", "float32", None, True],
        [6, "bias", "float32", None, True],
    ]


def test_the_tools_do_not_guess_again(tmp_path, monkeypatch, capsys):
    recipe = {"train": "last:3,0:in[1:2]", "classes": 4, "dropout": {"last:1": 0.3}}
    recipe["group"] = [{"match": "last:1", "kind": "sgd"}]
    gradlet.compile(small_cnn(tmp_path / "m.tflite"), tmp_path / "c", recipe)
    monkeypatch.setattr(parameters._Finder, "uses", lambda _: pytest.fail("it guessed"))
    x, y = images(8)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    saved = ["--checkpoint", tmp_path / "saved.bin"]
    for command in (
        ["verify"],
        ["train", "--data", tmp_path / "data.npz", "--epochs", 1, *saved],
        ["train", "--data", tmp_path / "data.npz", "--epochs", 1, *saved],
        ["export", *saved, "-o", tmp_path / "learned.tflite"],
    ):
        status, _, error = run(capsys, command[0], tmp_path / "c", *command[1:])
        assert status == 0, error


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("uses", ["0:99:1"], "has changed"),
        ("op", 2, "has changed"),
        ("group", 3, "has changed"),
        ("role", 7, "damaged"),
        ("role", "gain", "has changed"),
    ],
)
def test_a_manifest_that_does_not_fit_its_model_is_refused(tmp_path, capsys, key, value, message):
    manifest = gradlet.compile(small_cnn(tmp_path / "m.tflite"), tmp_path / "c", train="last:1")
    manifest["parameters"][0][key] = value
    (tmp_path / "c" / "manifest.json").write_text(json.dumps(manifest))
    status, _, error = run(capsys, "verify", tmp_path / "c")
    assert status == 2 and message in error


def test_keys_have_room_for_more_roles_and_types(monkeypatch):
    narrow = Key(300, "bias", 1, (3, 0, 8), "int32", 8, is_fresh=False, is_tied=True)
    assert narrow.packed().hex() == "bdac020801030008"
    wide = [replace(narrow, role="scatter"), replace(narrow, dtype="int64")]
    with monkeypatch.context() as later:
        later.setattr(checkpoint, "_ROLES", (*checkpoint._ROLES, "scatter"))
        later.setattr(checkpoint, "_TYPES", (*checkpoint._TYPES, "int64"))
        description = CheckpointLayout(bytes(32), (*wide, narrow), ()).description
        assert read_description(description).keys == [*wide, narrow]
    unknown = [replace(narrow, role="role 4"), replace(narrow, dtype="type 6")]
    assert read_description(description).keys == [*unknown, narrow]
