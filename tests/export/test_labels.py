"""Class names, and all else that a file holds beside its graph, through an export."""

import io
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.formats.tflite.file import parse
from gradlet.formats.tflite.model_metadata import NAME, ModelMetadata
from gradlet.tools.class_names import names_in_model
from gradlet.tools.export import export
from support.learning import quick_trainer
from support.onnx_files import build
from support.tflite_files import Net, run_litert, table

METADATA = Path(__file__).with_name("moves.tflitemeta").read_bytes()
"""Packed with tflite-support's bindings. It lists FILES: the first for the model, and the others for its output."""
FILES = {"about.txt": b"Moves", "en.txt": b"walk\njump\nrest\n", "de.txt": b"a\nb\nc\n", "calibration.csv": b"\n\n\n"}
X = np.eye(3, 4, dtype=np.float32)


def tflite(path, metadata=None, files=None, outputs=3):
    net = Net()
    z = net.dense(net.input((1, 4)), outputs)
    y = net.softmax(z) if outputs > 1 else net.op("LOGISTIC", [z])
    for name, content in (metadata or {}).items():
        net.tree.metadata = [*(net.tree.metadata or []), table("Metadata", name=name, buffer=len(net.tree.buffers))]
        net.tree.buffers.append(table("Buffer", data=np.frombuffer(content, np.uint8)))
    net.save(path, y)
    for name, content in (files or {}).items():
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(name, content)
    return path


def onnx_model(path, **properties):
    model = build("(float[1, 4] x) => (float[1, 3] y) { z = MatMul (x, w)  y = Softmax (z) }", w=(4, 3))
    model.graph.initializer[0].doc_string = "The classifier"
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, path)
    return path


def exported(model, y, **options):
    """The new file, and the notes."""
    out = model.with_stem(f"{model.stem}_learned")
    trainer = quick_trainer(model, out.with_suffix(""), **options)
    trainer.fit(X[: len(y)], y, epochs=1)
    trainer.save(out.with_suffix(".bin"))
    return out, " ".join(export(open_folder(out.with_suffix("")), out.with_suffix(".bin"), out).notes)


def zipped(path):
    with zipfile.ZipFile(path) as archive:
        assert all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist())
        return {name: archive.read(name) for name in archive.namelist()}


def listed(path):
    (files,) = ModelMetadata(parse(path.read_bytes()).metadata(NAME)).output_files
    return [(file.name, file.kind) for file in files]


@pytest.mark.parametrize("suffix", [".tflite", ".circle", ".onnx"])
def test_names_go_into_the_file_and_come_back_unless_the_head_is_fresh(tmp_path, suffix):
    first, _ = exported((onnx_model if suffix == ".onnx" else tflite)(tmp_path / f"m{suffix}"), ["wälk", "rest"])
    second, _ = exported(first, ["wälk", "jump"])
    fresh, notes = exported(second, [0, 1], classes=3)
    assert names_in_model(open_folder(second.with_suffix(""))) == ("rest", "wälk") and "dropped" in notes
    if suffix == ".onnx":
        properties = [{each.key: each.value for each in onnx.load(path).metadata_props} for path in (second, fresh)]
        assert properties == [{"names": "{0: 'rest', 1: 'wälk', 2: 'jump'}"}, {}]
        assert onnx.load(second).graph.initializer[0].doc_string == "The classifier"
    else:
        assert zipped(first) == {"labels.txt": "rest\nwälk\nclass 2\n".encode()}
        assert zipped(second) == {"labels.txt": "rest\nwälk\njump\n".encode()} and listed(second) == [("labels.txt", 2)]
        assert listed(fresh) == [] and not zipfile.is_zipfile(fresh)


def test_labels_are_found_behind_a_carried_output(tmp_path):
    net = Net()
    state = net.tanh(net.add(net.dense(net.input((1, 4)), 2), net.input((1, 2), name="h")))
    net.graph.tensors[state.index].name = "next"
    model = net.save(tmp_path / "m.tflite", state, net.softmax(net.dense(state, 3)))
    trainer = quick_trainer(model, tmp_path / "c", carry={"next": "h"})
    trainer.fit(X, ["walk", "jump", "rest"], epochs=1)
    trainer.save(tmp_path / "learned.bin")
    export(open_folder(tmp_path / "c"), tmp_path / "learned.bin", out := tmp_path / "out.tflite")
    gradlet.compile(out, tmp_path / "again", carry={"next": "h"})
    assert names_in_model(open_folder(tmp_path / "again")) == ("jump", "rest", "walk")


def test_the_two_names_of_a_binary_output_label_its_values(tmp_path):
    out, _ = exported(tflite(tmp_path / "m.tflite", outputs=1), ["on", "off"])
    assert zipped(out) == {"labels.txt": b"off\non\n"} and listed(out) == [("labels.txt", 3)]


@pytest.mark.parametrize("y", [[0, 1], ["rest", "walk"]])
def test_the_zip_and_the_metadata_are_kept(tmp_path, y):
    out, notes = exported(tflite(tmp_path / "m.tflite", {NAME: METADATA}, FILES), y)
    assert zipped(out) == FILES and parse(out.read_bytes()).metadata(NAME) == METADATA and not notes
    assert names_in_model(open_folder(out.with_suffix(""))) == ("walk", "jump", "rest")
    assert run_litert(out.read_bytes(), X[:1])[0].shape == (1, 3)


@pytest.mark.parametrize(
    ("options", "y", "labels"),
    [
        ({"classes": 2}, [0, 1], None),
        ({"classes": 2}, ["up", "down"], b"down\nup\n"),
        ({"spare_classes": 1}, [0, 1], b"walk\njump\nrest\nclass 3\n"),
    ],
)
def test_what_a_new_classifier_makes_wrong_is_replaced_or_dropped(tmp_path, options, y, labels):
    model = tflite(tmp_path / "m.tflite", {NAME: METADATA, "OfflineMemoryAllocation": bytes(12)}, FILES)
    out, notes = exported(model, y, **options)
    assert zipped(out) == {"about.txt": b"Moves"} | ({"labels.txt": labels} if labels else {})
    assert listed(out) == ([("labels.txt", 2)] if labels else [])
    assert [file.name for file in ModelMetadata(parse(out.read_bytes()).metadata(NAME)).other_files] == ["about.txt"]
    assert all(name in notes for name in ("en.txt", "de.txt", "calibration.csv", "OfflineMemoryAllocation"))


def test_a_damaged_zip_takes_its_metadata_with_it(tmp_path):
    model = tflite(tmp_path / "m.tflite", {NAME: METADATA}, FILES)
    model.write_bytes(model.read_bytes().replace(b"walk\n", b"talk\n"))
    out, notes = exported(model, [0, 1])
    content = out.read_bytes()
    assert "damaged" in notes and not parse(content).metadata(NAME) and not zipfile.is_zipfile(io.BytesIO(content))


@pytest.mark.parametrize(
    ("properties", "names"),
    [
        ({"class_names": '["b", "a", "b"]'}, ("b", "a", "b")),
        ({"labels": '{"1": "a", "0": "b", "2": "c"}'}, ("b", "a", "c")),
        ({"names": "['a', 'b']"}, ()),
        ({"names": "['1', '2', '3']"}, ()),
        ({"names": "{"}, ()),
    ],
)
def test_other_tools_names_are_used_if_they_can_number_the_classes(tmp_path, properties, names):
    gradlet.compile(onnx_model(tmp_path / "m.onnx", **properties), tmp_path / "c")
    assert names_in_model(open_folder(tmp_path / "c")) == names
