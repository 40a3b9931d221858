"""A replay memory outlives an update where its samples still mean the same, as `--upgrade-from` says."""

import functools
import itertools
import os
from dataclasses import replace

import numpy as np
import onnx
import pytest

import gradlet
from gradlet import GradletError
from gradlet.api import compile_module
from gradlet.artifact.folder import open_folder
from gradlet.artifact.records import find_records
from gradlet.tools.trainer import Trainer
from gradlet.tools.upgrade import forecast, read_firmware
from support.compiled import failures_of
from support.onnx_files import build
from support.tflite_files import Net

RAW = {"capacity": 12, "keep": "inputs"}
CENTRES = np.eye(3, 6) * 2 - 0.5
LABELS = np.arange(12) % 3
SAMPLES = (CENTRES[LABELS] + np.random.default_rng(0).normal(0, 0.1, (12, 6))).astype(np.float32)


def int8(seed, encoding):
    def model(path):
        net = Net(seed, int8=True)
        x = net.dense(net.input((1, 6), quant=encoding), 8, activation="relu")
        return net.save(path.with_suffix(".tflite"), net.softmax(net.dense(x, 3)))

    return model


def named(names):
    def model(path):
        made = build("(float[1,6] x) => (float[1,3] y) { z = MatMul(x, w)  y = Softmax(z) }", w=(6, 3))
        onnx.helper.set_model_props(made, {"names": str(dict(enumerate(names)))})
        onnx.save(made, path := path.with_suffix(".onnx"))
        return path

    return model


FIRMWARE = {
    "raw": (int8(0, (1 / 64, 0)), {"train": "last:1", "replay": RAW}),
    "retrained": (int8(1, (1 / 50, -20)), {"train": "all", "spare_classes": 2, "replay": RAW, "lr": 0.05}),
    "features": (int8(0, (1 / 64, 0)), {"train": "last:1", "replay": {"capacity": 12}}),
    "spares": (int8(0, (1 / 64, 0)), {"train": "last:1", "spare_classes": 2, "replay": {"capacity": 6}}),
}
if os.environ.get("GRADLET_EVERY_BUILD"):
    FIRMWARE |= {names: (named(names), {"replay": RAW | {"bits": 8}}) for names in ("abc", "bac")}


def inputs_for(trainer):
    (port,) = trainer.manifest["inputs"]
    return np.round(SAMPLES / port["scale"] + port["zero_point"]).astype(np.int8) if "scale" in port else SAMPLES


@pytest.fixture(scope="module")
def devices(tmp_path_factory):
    @functools.cache
    def device(name):
        (model, options), root = FIRMWARE[name], tmp_path_factory.mktemp(name)
        module, folder = compile_module(model(root / "m"), root / "c", None, options), open_folder(root / "c")
        trainer = Trainer(replace(folder, manifest={**folder.manifest, "cflags": ["-O0", "-ffp-contract=off"]}))
        trainer.replay.add(inputs_for(trainer), LABELS)
        trainer.replay.save(root / "replay.bin")
        return trainer, module, read_firmware(root / "c"), root / "replay.bin"

    return device


def test_the_c_loads_what_is_foretold(devices):
    loaded = {}
    for pair in itertools.permutations(FIRMWARE, 2):
        (_, _, old, path), (trainer, module, _, _) = map(devices, pair)
        fate = dict(forecast(old, module))["replay"]
        trainer.replay.reset()
        if fate.startswith("lost"):
            with pytest.raises(GradletError, match="no whole replay memory that fits"):
                trainer.replay.load(path)
        else:
            trainer.replay.load(path)
            loaded[pair] = fate.split(":")[0], trainer.replay.counts()
    assert loaded == {
        ("raw", "retrained"): ("kept", [4, 4, 4, 0, 0]),
        ("retrained", "raw"): ("partly kept", [4, 4, 4]),
        ("features", "spares"): ("partly kept", [2, 2, 2, 0, 0]),
    }


def test_a_retrained_model_relearns_from_inputs_in_its_own_scale(devices, tmp_path):
    trainer, own = devices("retrained")[0], devices("retrained")[3]
    trainer.replay.load(devices("raw")[3])
    trainer.replay.save(tmp_path / "again.bin")
    sections = (next(find_records(path.read_bytes())).sections() for path in (tmp_path / "again.bin", own))
    converted, direct = (np.frombuffer(each[b"RPLY"], np.int8).astype(int) for each in sections)
    assert np.abs(converted - direct).max() == 1

    before = trainer.evaluate(inputs_for(trainer), LABELS).accuracy
    trainer.replay.train(epochs=30)
    assert before < 0.7 and trainer.evaluate(inputs_for(trainer), LABELS).accuracy == 1


def test_a_memory_of_inputs_refuses_features(devices):
    trainer = devices("raw")[0]
    with pytest.raises(GradletError, match="give it inputs"):
        trainer.replay.add(trainer.extract(inputs_for(trainer)), LABELS)


def test_it_verifies_with_two_inputs_and_seeds(tmp_path):
    net = Net()
    a, b = net.input((1, 6), name="a"), net.input((1, 3), "int8", (0.1, 3), name="b")
    model = net.save(tmp_path / "m.tflite", net.softmax(net.dense(net.concat([a, net.dequantize(b)]), 3)))
    np.savez(tmp_path / "seeds.npz", a=SAMPLES, b=SAMPLES[:, :3].astype(np.int8), y=LABELS)
    replay = RAW | {"bits": 8, "seeds": str(tmp_path / "seeds.npz"), "seeds_per_class": 1}
    gradlet.compile(model, tmp_path / "c", train="all", spare_classes=1, replay=replay)
    assert not failures_of(tmp_path / "c", ["-O0"])
