"""Every firmware of a family loads every other's checkpoint, and does just what `--upgrade-from` says of the pair."""

import functools
import itertools
import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from gradlet import GradletError
from gradlet.api import compile_module
from gradlet.artifact.checkpoint import MODEL, WEIGHTS
from gradlet.artifact.folder import open_folder
from gradlet.artifact.records import FORMAT, Record, find_records
from gradlet.link.module import Module
from gradlet.tools.checkpoints import call_on_region
from gradlet.tools.library import Status
from gradlet.tools.trainer import Trainer
from gradlet.tools.upgrade import Firmware, forecast, read_firmware
from gradlet.tools.verify.compatible import packed_sections
from support.compiled import run, small_cnn
from support.learning import quick_trainer, samples
from support.onnx_files import build
from support.tflite_files import Net

SPARES = {"spare_classes": 2}
ALL = {"train": "all", **SPARES}


def int8(path):
    net = Net(seed=2, int8=True)
    x = net.dense(net.input((1, 6)), 5, activation="relu", per_channel=True)
    return net.save(path.with_suffix(".tflite"), net.softmax(net.dense(x, 4, per_channel=True)))


def from_text(text, **initializers):
    def model(path):
        onnx.save(build(text, **initializers), path := path.with_suffix(".onnx"))
        return path

    return model


FAMILIES = {
    "float": (
        lambda path: small_cnn(path.with_suffix(".tflite")),
        {
            "last": {"train": "last:1"},
            "all": ALL,
            "one spare": {"train": "last:1", "spare_classes": 1},
            "slices": {"train": "3:out[2:5],5:in[0:2],5:in[4:7],6"},
            "wider": {"train": "3:out[1:6],5,6"},
            "others": {"train": "3:out[4:8],5,6"},
            "fresh": {"train": "last:1", "classes": 4},
            "fresh all": {"classes": 4, **ALL},
        },
    ),
    "int8": (
        int8,
        {
            "last": {"train": "last:1"},
            "slice": {"train": "0:in[1:4],1:out[1:3]"},
            "all": ALL,
            "fresh": {"train": "last:1", "classes": 3},
            "fresh all": {"classes": 3, **ALL},
        },
    ),
    # The classifier is transposed, shares its weight, and has its bias and a normalisation behind it.
    "tied": (
        from_text(
            "(float[1,4] x) => (float[1,4] y) { a = MatMul(x, w)  h = Tanh(a)  m = MatMul(h, w)  z = Add(m, b)"
            "  n = BatchNormalization(z, gain, shift, mean, variance)  y = Softmax(n) }",
            **dict.fromkeys(("b", "gain", "shift", "mean"), (4,)),
            w=(4, 4),
            variance=[0.5, 1, 2, 3],
        ),
        {
            "tied": {"train": "all"},
            "untied": {"train": "all", "untie": "0"},
            "last": {"train": "last:1", "untie": "0"},
            "all": ALL,
        },
    ),
    "taps": (
        from_text(
            "(float[1,4] x) => (float[1,4] y) { a = MatMul(x, u)  h = Tanh(a)  m = MatMul(h, v)  y = Softmax(m) }",
            u=(4, 4),
            v=(4, 4),
        ),
        {
            "one pass": {"method": "one_pass", "tap": 1, "classes": 3},
            "more classes": {"method": "one_pass", "tap": 1, "classes": 5},
            "all": {"tap": 1, "classes": 3, **ALL},
            "other tap": {"tap": 2, "classes": 3, "train": "all"},
            "standardized": {"tap": 2, "classes": 3, "train": "all", "calibrate": "standardize"},
        },
    ),
    "added": (
        from_text(
            "(float[1,4] x) => (float[1,4] y) { a = MatMul(x, u)  h = Tanh(a)  m = MatMul(h, v)  y = Softmax(m) }",
            u=(4, 4),
            v=(4, 4),
        ),
        {
            "plain": {"train": "last:1"},
            "bias": {"train": "last:1", "add_bias": "2"},
            "all": ALL,
            "standardized": {"train": "last:1", "calibrate": "standardize"},
            "all standardized": {"train": "all", "calibrate": "standardize"},
        },
    ),
    # Untying gives the second LSTM's other weight, which has the same size, another ordinal.
    "ordinals": (
        from_text(
            "(float[2,1,3] x) => (float[1,3] y) { a = LSTM <hidden_size = 3> (x, w, r1)  b = Reshape(a, rows)"
            "  c, h = LSTM <hidden_size = 3> (b, w, r2)  z = Reshape(h, flat)  y = Softmax(z) }",
            **dict.fromkeys(("w", "r1", "r2"), (1, 12, 3)),
            rows=[2, 1, 3],
            flat=[1, 3],
        ),
        {
            "tied": {"train": "all"},
            "untied": {"train": "all", "untie": "name=w"},
            "last": {"train": "2", "untie": "name=w"},
        },
    ),
}
RARER = {("float", "wider"), ("float", "fresh all"), ("int8", "slice"), ("tied", "untied"), ("taps", "standardized")}
RARER |= {("float", "one spare"), ("tied", "last")}
RARER_FAMILIES = {"added", "ordinals"}
"""These are built only under GRADLET_EVERY_BUILD."""
EVERY_BUILD = os.environ.get("GRADLET_EVERY_BUILD")
KEPT = {
    "float": {("last", to) for to in ("all", "one spare", "slices", "wider", "others")}
    | {("one spare", "all"), ("slices", "wider"), ("fresh", "fresh all"), ("one spare", "fresh all")}
    | {("all", "fresh all"), ("fresh all", "all")}
    | {(old, "all") for old in ("slices", "wider", "others")},
    "int8": {("last", "all"), ("slice", "all"), ("fresh", "fresh all"), ("fresh all", "all")},
    "tied": {("tied", "untied"), ("tied", "all"), ("untied", "all"), ("last", "untied"), ("last", "all")},
    "taps": {("one pass", "more classes"), ("one pass", "all")},
    "added": {("plain", "bias"), ("plain", "all"), ("bias", "all"), ("standardized", "all standardized")},
    "ordinals": {("last", "untied")},
}
PARTLY_KEPT = {
    "float": {("wider", "slices"), *itertools.product(("slices", "wider"), ["others"])}
    | {("others", "slices"), ("others", "wider")},
    "int8": {("last", "slice")},
    "added": {("bias", "plain")},
}


@dataclass
class Device:
    module: Module
    firmware: Firmware
    trainer: Trainer
    checkpoint: Path
    weights: dict
    x: np.ndarray
    y: np.ndarray
    outputs: np.ndarray


def unoptimised(out):
    folder = open_folder(out)
    return Trainer(replace(folder, manifest={**folder.manifest, "cflags": ["-O0", "-ffp-contract=off"]}))


def real(trainer, outputs):
    (port,) = trainer.manifest["outputs"]
    return (outputs.reshape(len(outputs), -1).astype(float) - port.get("zero_point", 0)) * port.get("scale", 1)


@pytest.fixture(scope="module")
def devices(tmp_path_factory):
    root = tmp_path_factory.mktemp("updates")

    @functools.cache
    def device(family, name):
        model, recipes = FAMILIES[family]
        out = root / f"{family} {name}"
        options = recipes[name] if "method" in recipes[name] else {"lr": 0.05, "batch_size": 2, **recipes[name]}
        module, trainer = compile_module(model(root / family), out, None, options), unoptimised(out)
        x, y = samples(trainer, 12)[0], np.arange(12) % 3
        trainer.train(x, y)
        trainer.flush()
        if "spare_classes" in options:
            trainer.add_class(x[:2])
        trainer.save(out / "saved.bin")
        outputs = real(trainer, trainer.predict(x))
        return Device(module, read_firmware(out), trainer, out / "saved.bin", trainer.weights(), x, y, outputs)

    return device


def on_flash(device, function, *files):
    """The files become the records of a region, oldest first."""
    records = [replace(next(find_records(file.read_bytes())), sequence=n + 1).packed() for n, file in enumerate(files)]
    unit = max(map(len, records))
    region = bytearray(b"".join(record.ljust(unit, b"\xff") for record in records))
    return call_on_region(device.trainer._library, function, region, unit)


def assert_predicts_as(new, old):
    outputs, classes = real(new.trainer, new.trainer.predict(old.x)), old.outputs.shape[1]
    # An int8 classifier rounds its scores and its probabilities, and one with spare classes does not.
    is_rounded = old.trainer.manifest["outputs"][0]["dtype"] != new.trainer.manifest["outputs"][0]["dtype"]
    np.testing.assert_allclose(outputs[:, :classes], old.outputs, rtol=0, atol=0.02 if is_rounded else 1e-6)
    assert not outputs[:, classes:].any()


@pytest.mark.parametrize("family", [each for each in FAMILIES if EVERY_BUILD or each not in RARER_FAMILIES])
def test_the_c_loads_what_is_foretold(devices, family):
    fates = {"kept": set(), "partly kept": set(), "lost": set()}
    names = [name for name in FAMILIES[family][1] if EVERY_BUILD or (family, name) not in RARER]
    pairs = list(itertools.permutations(names, 2))
    for pair in pairs:
        old, new = (devices(family, name) for name in pair)
        lines = forecast(old.firmware, new.module)
        fate, status = re.match(r"([a-z ]+).*?GRADLET_(\w+)", dict(lines)["checkpoint"]).groups()
        fates[fate].add(pair)
        new.trainer.reset()
        fresh = new.trainer.weights()
        new.trainer.load(new.checkpoint)
        before = new.trainer._library.state.copy()
        assert on_flash(new, "load_compatible", old.checkpoint) == Status[status], pair
        if fate == "lost":
            assert np.array_equal(new.trainer._library.state, before), pair
        elif fate == "kept":
            assert_predicts_as(new, old)
            assert ("warning" in dict(lines)) == (old.module.recipe.classes != new.module.recipe.classes), pair
        else:
            told = "\n".join(text for subject, text in lines if subject == "weights")
            kept = sum(int(count) for count in re.findall(r"kept: (\d+)", told))
            learned = np.concatenate([values.ravel() for values in old.weights.values()])
            changed = np.concatenate([now[now != fresh[name]] for name, now in new.trainer.weights().items()])
            assert 0 < changed.size <= kept and np.isin(changed, learned).all(), pair
            lost = re.findall(r"^lost: .*?\('(.*?)'\)", told, re.MULTILINE)
            assert lost and not any(np.isin(changed, old.weights[name]).any() for name in lost), pair
    assert fates["kept"] == KEPT[family].intersection(pairs)
    assert fates["partly kept"] == PARTLY_KEPT.get(family, set()).intersection(pairs)


def test_an_int8_classifier_keeps_its_real_values_and_its_answers(devices):
    old, new = devices("int8", "last"), devices("int8", "all")
    assert new.trainer.load(old.checkpoint, compatible=True) is False and new.trainer.step == 0
    for values, name in zip(old.weights.values(), ("classifier/weight", "classifier/bias"), strict=True):
        np.testing.assert_allclose(new.trainer.weights()[name][:4], values, rtol=1e-6)
    assert new.trainer.live_classes == [0, 1, 2, 3]


def test_a_one_pass_head_with_more_classes_goes_on_as_if_it_always_had_them(devices):
    old, new = devices("taps", "one pass"), devices("taps", "more classes")
    results = []
    for checkpoint in (old.checkpoint, new.checkpoint):
        assert new.trainer.load(checkpoint, compatible=True)
        new.trainer.train(old.x[:3] + 1, [4, 4, 4])
        new.trainer.flush()
        results.append(real(new.trainer, new.trainer.predict(old.x + 1)))
    assert np.array_equal(*results) and results[0][:, 4].any()


@pytest.mark.parametrize(
    ("name", "saved", "taken", "status"),
    [
        ("all", ["last", "all"], "all", Status.OK),
        ("all", ["all", "last"], "last", Status.WEIGHTS_ONLY),
        ("all", ["last", "fresh"], "last", Status.WEIGHTS_ONLY),
        ("last", ["last", "all", "all", "all"], "last", Status.OK),
        ("slices", ["last", "others"], "last", Status.WEIGHTS_ONLY),
    ],
)
def test_it_takes_the_newest_record_that_it_can_take_whole(devices, name, saved, taken, status):
    new = devices("float", name)
    new.trainer.reset()
    assert on_flash(new, "load_compatible", *(devices("float", each).checkpoint for each in saved)) == status
    assert_predicts_as(new, devices("float", taken))


def test_python_says_what_it_leaves_out_or_refuses(devices):
    trainer = devices("float", "others").trainer
    with pytest.warns(UserWarning, match=r"op 3's weight \[2:5\].*not predict the same"):
        trainer.load(devices("float", "slices").checkpoint, compatible=True)
    before = trainer._library.state.copy()
    for old, cause in ((("int8", "last"), "another model file"), (("float", "all"), "op 0's weight")):
        with pytest.raises(GradletError, match=cause):
            trainer.load(devices(*old).checkpoint, compatible=True)
    with pytest.raises(GradletError, match="does not fit"):
        trainer.load(devices("float", "last").checkpoint)
    assert np.array_equal(trainer._library.state, before)


def test_the_first_releases_folder_is_upgraded_in_place(tmp_path, capsys):
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility" / "release_1" / "int8_slices.zip", tmp_path)
    model, out = tmp_path / "int8.tflite", tmp_path / "c"
    status, printed, error = run(capsys, "compile", model, "-o", out, "--train", "all", "--upgrade-from", out)
    assert status == 0, error
    assert re.search(r"checkpoint +kept: call \w+_load", printed) and re.search("replay +lost", printed)
    trainer, results = unoptimised(out), np.load(tmp_path / "results.npz")
    trainer.load(tmp_path / "checkpoint.bin", compatible=True)
    np.testing.assert_allclose(trainer.predict(results["x"]), results["outputs"], rtol=1e-4, atol=1e-6)


def test_a_record_that_names_only_some_of_its_tensors_is_refused(devices, tmp_path):
    new = devices("float", "all")
    layout = new.firmware.layout
    # The listed keys alone would load, but what the others are is unknown.
    rows = [replace(layout.keys[0], cut=(0, row, row + 1), size=layout.keys[0].size // 6) for row in range(6)]
    for count, status in ((19, Status.WEIGHTS_ONLY), (30, Status.WRONG_MODEL)):
        old = replace(layout, keys=tuple(rows * count))
        body = packed_sections({MODEL: old.description, WEIGHTS: bytes(old.weights_bytes)})
        (tmp_path / "many.bin").write_bytes(Record(FORMAT, 1, old.identity, body).packed())
        assert on_flash(new, "load_compatible", tmp_path / "many.bin") == status
    with pytest.raises(GradletError, match="names only 117 of its 180 tensors"):
        new.trainer.load(tmp_path / "many.bin", compatible=True)


def test_a_threshold_and_a_standardising_stay(tmp_path):
    net, x = Net(), np.random.default_rng(0).normal(5, 2, (80, 6)).astype(np.float32)
    model = net.save(tmp_path / "m.tflite", net.dense(net.dense(net.input((1, 6)), 3), 6))
    options = {"loss": "mse", "novelty": 0.1, "calibrate": "standardize"}
    old, new = (quick_trainer(model, tmp_path / each[:3], train=each, **options) for each in ("last:1", "all"))
    old.fit(x, x, epochs=2)
    old.save(tmp_path / "saved.bin")
    new.load(tmp_path / "saved.bin", compatible=True)
    np.testing.assert_allclose(new.novelty(x), old.novelty(x), rtol=1e-5)


def test_a_missing_old_folder_stops_the_compile(tmp_path, capsys):
    model, out = small_cnn(tmp_path / "m.tflite"), tmp_path / "c"
    status, _, error = run(capsys, "compile", model, "-o", out, "--upgrade-from", tmp_path / "old")
    assert status and "--upgrade-from: cannot read" in error and not out.exists()
