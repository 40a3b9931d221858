"""Checkpoint files on the PC: resuming, what may change in between, and what is refused."""

import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.artifact.records import find_records
from gradlet.errors import GradletError
from gradlet.tools.checkpoint_files import read_checkpoint
from support.compiled import small_cnn
from support.learning import quick_trainer, samples
from support.tflite_files import Net

FIXTURES = Path(__file__).with_name("format_1")
SAVED = {"train": "3:out[2:5],5", "classes": 3, "batch_size": 2}


def same_weights(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")
    trainer = quick_trainer(small_cnn(root / "net.tflite"), root / "c", **SAVED)
    trainer.train(*samples(trainer, 6))
    trainer.save(root / "full.bin")
    return root, trainer, trainer.weights()


@pytest.mark.parametrize("name", ["float.onnx", "int8.tflite"])
def test_format_1_loads_for_ever_and_resumes_bit_for_bit(tmp_path, name):
    """Never write these fixtures again: devices hold such records."""
    model = FIXTURES / name
    trainer = quick_trainer(model, tmp_path / "c", recipe=model.with_suffix(".toml"))
    assert trainer.load(model.with_suffix(".bin")) and trainer.step == 3
    assert same_weights(trainer.weights(), dict(np.load(model.with_suffix(".npz"))))
    trainer.save(tmp_path / "again.bin")
    assert (tmp_path / "again.bin").read_bytes() == model.with_suffix(".bin").read_bytes()

    x, y = samples(trainer, 8)
    trainer.scale_rate(3)
    trainer.train(x[:4], y[:4])
    trainer.save(tmp_path / "half.bin")
    trainer.train(x[4:], y[4:])
    trainer.save(tmp_path / "straight.bin")
    trainer.reset()
    assert trainer.load(tmp_path / "half.bin")
    trainer.train(x[4:], y[4:])
    trainer.save(tmp_path / "resumed.bin")
    half, straight, resumed = ((tmp_path / f"{run}.bin").read_bytes() for run in ("half", "straight", "resumed"))
    assert resumed == straight != half


def test_the_weights_are_in_the_source_layout():
    (record,) = find_records((FIXTURES / "float.bin").read_bytes())
    assert record.sections()[b"WGHT"] == b"".join(each.tobytes() for each in np.load(FIXTURES / "float.npz").values())


def test_other_settings_load_and_save_the_same_bytes(saved, tmp_path):
    root, _, _ = saved
    ram = sum(open_folder(root / "c").manifest["memory"][f"{part}_bytes"] for part in ("state", "arena", "stack"))
    schedule = {"kind": "cosine", "start": 0.1, "steps": 9}
    changes = {"name": "other", "target": "cortex-m4", "seed": 5, "batch_size": 1, "lr": schedule, "ram": ram - 1000}
    trainer = quick_trainer(root / "net.tflite", tmp_path / "c", **SAVED | changes)
    assert trainer.load(root / "full.bin")
    trainer.save(tmp_path / "again.bin")
    assert (tmp_path / "again.bin").read_bytes() == (root / "full.bin").read_bytes()


def test_another_optimizer_or_a_record_of_weights_starts_afresh(saved, tmp_path):
    root, adam, weights = saved
    lamb = quick_trainer(root / "net.tflite", tmp_path / "c", **SAVED, optimizer="lamb")
    assert lamb.load(root / "full.bin") is False and lamb.step == 0 and same_weights(lamb.weights(), weights)
    lamb.save(tmp_path / "weights.bin", weights_only=True)
    assert (tmp_path / "weights.bin").stat().st_size == lamb.manifest["checkpoint"]["weights_bytes"]
    assert adam.load(tmp_path / "weights.bin") is False and adam.step == 0 and same_weights(adam.weights(), weights)


@pytest.mark.parametrize(
    "changes, seed, complaint",
    [
        ({"train": "3:out[2:5],5,0:bias"}, 0, r"it lacks op 0's bias \('body/conv/bias'\); use"),
        ({"train": "3:out[2:5],5:bias"}, 0, r"it also holds op 5's weight \('head/dense_1/weight'\); use"),
        ({"train": "3:out[3:6],5"}, 0, r"lacks op 3's weight \[3:6\] of axis 0.*also holds op 3's weight \[2:5\]"),
        ({"classes": 4}, 0, "op 6's weight .* as 21 float32 of a fresh classifier instead of 28"),
        ({}, 1, "another model file, whose constants differ; use"),
    ],
)
def test_a_mismatch_names_the_parameters(saved, tmp_path, changes, seed, complaint):
    gradlet.compile(small_cnn(tmp_path / "net.tflite", seed), tmp_path / "c", **SAVED | changes)
    with pytest.raises(GradletError, match=complaint):
        read_checkpoint(saved[0] / "full.bin", open_folder(tmp_path / "c"))


def test_unknown_sections_are_skipped_and_impossible_records_change_nothing(saved, tmp_path):
    root, trainer, weights = saved
    (record,) = find_records((root / "full.bin").read_bytes())
    unknown = b"NEW!" + struct.pack("<I", 5) + b"hello\0\0\0"
    start = record.body.index(b"WGHT") + 8
    path = tmp_path / "made.bin"
    path.write_bytes(replace(record, body=unknown + record.body + unknown).packed())
    trainer.reset()
    assert trainer.load(path) and trainer.step == 3
    for made, complaint in [
        (replace(record, format=2), "newer gradlet"),
        (replace(record, body=record.body[:start] + b"\xff" * 4 + record.body[start + 4 :]), "never writes"),
        (replace(record, body=record.body[:-4]), "never writes"),
        (replace(record, body=record.body + b"HUGE\xff\xff\xff\xff"), "never writes"),
    ]:
        path.write_bytes(made.packed())
        with pytest.raises(GradletError, match=complaint):
            trainer.load(path)
        assert trainer.step == 3 and same_weights(trainer.weights(), weights)


def test_the_pc_catches_every_flipped_bit_and_every_truncation():
    content = (FIXTURES / "int8.bin").read_bytes()
    number = int.from_bytes(content, "little")
    flipped = [(number ^ 1 << bit).to_bytes(len(content), "little") for bit in range(8 * len(content))]
    for damaged in (*flipped, *(content[:length] for length in range(len(content)))):
        assert all(record.body is None for record in find_records(damaged))


def test_a_failed_save_leaves_the_file(saved, tmp_path):
    root, trainer, _ = saved
    trainer.load(root / "full.bin")
    trainer.save(path := tmp_path / "kept.bin")
    trainer._library.state[8] = 0x7FC00000
    with pytest.raises(GradletError, match="diverged"):
        trainer.save(path)
    assert path.read_bytes() == (root / "full.bin").read_bytes() and list(tmp_path.iterdir()) == [path]


def test_hundreds_of_tensors_stay_within_a_kibibyte_of_the_state(tmp_path):
    net = Net()
    x = net.input((1, 2))
    for _ in range(300):
        x = net.add(x, net.weight(2))
    manifest = gradlet.compile(
        net.save(tmp_path / "m.tflite", x), tmp_path / "c", loss="mse", optimizer="sgd", batch_size=1
    )
    assert len(manifest["parameters"]) == 300
    assert manifest["checkpoint"]["bytes"] + 2 * 56 <= manifest["memory"]["state_bytes"] + 1024
