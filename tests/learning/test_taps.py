"""Heads on inner layers: what they read, that the C is right on each core, and that they export."""

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.data import conform
from gradlet.tools.players import host_player, qemu_player
from gradlet.tools.script import Script
from gradlet.tools.verify import TRACING, verify
from support import needs, onnx_files
from support.compiled import design_of, failures_of, run, trainer_for
from support.faults import plant
from support.firmware import meter_slices
from support.lessons import new_model
from support.tflite_files import Net, run_litert


def tflite(folder, int8=False):
    net = Net(int8=int8)
    x = net.conv(net.conv(net.input((1, 6, 4, 3)), 5, activation="relu"), 4, activation="relu")
    return net.save(folder / "m.tflite", net.softmax(net.dense(net.mean(x), 3)), x)


def channels_first(folder):
    text = """(float[N,3,6,4] x) => (float[N,3] y) { a = Conv<pads=[1,1,1,1]>(x, k, b) r = Relu(a)
        c = Conv(r, l, d) p = GlobalAveragePool(c) f = Flatten(p) y = Gemm(f, w, e) }"""
    onnx.save(
        onnx_files.build(text, k=(5, 3, 3, 3), b=(5,), l=(4, 5, 3, 3), d=(4,), w=(4, 3), e=(3,)), folder / "m.onnx"
    )
    return folder / "m.onnx"


def qdq(folder):
    text = """(float[1,6] x) => (float[1,3] y) { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        wd = DequantizeLinear(w, ws, wz) a = MatMul(d, wd) aq = QuantizeLinear(a, s, z) ad = DequantizeLinear(aq, s, z)
        vd = DequantizeLinear(v, ws, wz) c = MatMul(ad, vd) cq = QuantizeLinear(c, s, z) y = DequantizeLinear(cq, s, z)
    }"""
    w, v = (np.random.default_rng(0).integers(-127, 128, shape).astype(np.int8) for shape in ((6, 4), (4, 3)))
    onnx.save(onnx_files.build(text, w=w, v=v, s=0.03, z=np.int8(3), ws=0.0051, wz=np.int8(0)), folder / "m.onnx")
    return folder / "m.onnx"


MODELS = {
    "qdq": qdq,
    "float": tflite,
    "int8": lambda folder: tflite(folder, True),
    "onnx": channels_first,
    "no layer": lambda folder: new_model(folder, "5"),
    "autoencoder": lambda folder: new_model(folder, "5-3-5"),
}
ONE_PASS, STANDARD = {"method": "one_pass"}, {"calibrate": "standardize"}


@pytest.mark.parametrize(
    ("model", "recipe", "columns", "width"),
    [
        ("float", {}, 1, 4),
        ("float", {"tap": [0, 1], "pool": 1}, 4, 9),
        ("float", {"tap": 0, "pool": [-1]}, 6, 4),
        ("onnx", {"tap": 1}, 1, 5),
        ("onnx", {"tap": 1, "pool": 2}, 4, 5),
        ("onnx", {"tap": "1,2", "pool": "none"}, 1, 152),
    ],
)
def test_a_tap_keeps_its_channels_in_either_layout(tmp_path, model, recipe, columns, width):
    groups = design_of(MODELS[model](tmp_path), recipe, classes=3, **ONE_PASS).job.edited.groups
    assert (groups.columns, groups.width) == (columns, width)


def lesson(trainer, count=40):
    rng, folder = np.random.default_rng(0), trainer._folder
    x = conform(rng.normal(0.3, 1, (count, *folder.inputs[0].shape)), folder.inputs[0])
    if not folder.targets or ("novelty" in folder.recipe and not folder.is_one_pass):
        return x, None
    port = folder.targets[0]
    return x, np.arange(count) % port.classes if port.classes else rng.normal(40, 9, (count, port.size))


@pytest.mark.parametrize(
    ("model", "recipe"),
    [
        ("float", ONE_PASS | STANDARD | {"classes": 3, "tap": [0, 1], "pool": 1}),
        ("int8", ONE_PASS | {"novelty": 0.1, "tap": 1, "pool": 1}),
        ("int8", STANDARD | {"values": 2, "tap": 0, "train": "none"}),
        ("onnx", ONE_PASS | STANDARD | {"novelty": 0.1, "tap": "1,2", "pool": [2, 3]}),
        ("onnx", ONE_PASS | {"values": 2, "tap": 1, "pool": 2}),
        ("onnx", {"classes": 2, "tap": 1, "pool": 3}),
        ("no layer", STANDARD | {"values": 1}),
        ("autoencoder", STANDARD | {"loss": "mse", "novelty": 0.1}),
        ("qdq", ONE_PASS | STANDARD | {"classes": 3}),
    ],
)
def test_the_export_predicts_what_the_c_does(tmp_path, capsys, model, recipe):
    path = MODELS[model](tmp_path)
    trainer, out = trainer_for(path, tmp_path / "c", recipe), tmp_path / f"learned{path.suffix}"
    x, y = lesson(trainer)
    trainer.fit(x, y)
    trainer.save(tmp_path / "k")
    status, _, error = run(capsys, "export", tmp_path / "c", "--checkpoint", tmp_path / "k", "-o", out)
    assert status == 0, error
    for sample in x[:4]:
        if path.suffix == ".onnx":
            onnx.checker.check_model(out, full_check=True)
            (found,) = onnx_files.run_onnxruntime(onnx.load(out), [sample])
        else:
            (found,) = run_litert(out.read_bytes(), sample)
        np.testing.assert_allclose(found, trainer.predict(sample).reshape(found.shape), rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize(
    ("model", "core", "recipe"),
    [
        (
            "int8",
            "m4",
            {"classes": 3, "tap": 1, "pool": 1, "novelty": 0.1, "self_test": True, "keep_if_better": "loss"},
        ),
        ("float", "m55", STANDARD | {"novelty": 0.02, "tap": 0, "slice_cycles": 60_000}),
        ("onnx", "m0plus", {"values": 2, "tap": 1, "self_test": True, "ram": 6000}),
    ],
)
def test_verify_passes_on_each_core(tmp_path, model, core, recipe):
    needs.qemu()
    gradlet.compile(MODELS[model](tmp_path), tmp_path / "c", ONE_PASS | recipe, target=f"cortex-{core}")
    with qemu_player(folder := open_folder(tmp_path / "c"), TRACING) as play:
        verdict = verify(folder, play)
    assert not verdict.failures and not verdict.skipped


def test_the_keyword_spotter_gets_the_same_head_on_the_m4_as_on_the_pc(tmp_path):
    needs.qemu()
    recipe = ONE_PASS | {"classes": 10, "tap": 4, "pool": 1, "target": "cortex-m4", "ram": "64KiB"}
    gradlet.compile(needs.corpus("public/mlperf_kws_int8.tflite"), tmp_path, recipe)
    folder, data, heads = open_folder(tmp_path), np.load(needs.corpus("data/fsdd_mfcc.npz")), []
    for player in (host_player, qemu_player):
        script = Script(folder)
        script.add("init")
        for x, y in zip(conform(data["x"][::60], folder.inputs[0]), data["y"][::60, None], strict=True):
            script.add("train", x, y)
        flushed, weights = script.add("apply"), script.add("weights")
        with player(folder) as play:
            play(script)
        heads.append(weights.arrays[0])
    assert flushed.result == 0 and heads[0].any() and np.array_equal(*heads)


@pytest.mark.parametrize("recipe", [{"novelty": 0.02}, {"classes": 3, "novelty": 0.1}, {"values": 2}], ids=str)
def test_time_slices_keep_to_their_limit(tmp_path, recipe):
    needs.qemu()
    recipe = ONE_PASS | recipe | {"tap": 0, "pool": 1, "target": "cortex-m4", "name": "net"}
    with pytest.raises(gradlet.GradletError, match="the smallest that works") as refusal:
        gradlet.compile(tflite(tmp_path), tmp_path / "c", recipe, slice_cycles=10)
    limit = int(str(refusal.value).split()[-1])
    gradlet.compile(tflite(tmp_path), tmp_path / "c", recipe, slice_cycles=limit)
    slices = meter_slices(open_folder(tmp_path / "c"), tmp_path)[1]
    assert 0 < max(each.cycles.total() for each in slices) <= limit


@pytest.mark.parametrize(
    ("recipe", "file", "sound", "faulty"),
    [
        ({"classes": 3}, "gradlet_discriminant.h", r"0\.03f", "0.033f"),
        ({"novelty": 0.1}, "gradlet_discriminant.h", "fit->left_out = kept;", ""),
        ({"novelty": 0.1}, "gradlet_groups.h", "<= lowest", ">= lowest"),
        ({"values": 1}, "gradlet_least_squares.h", r"before \* share", "1.0f"),
    ],
)
def test_verify_finds_a_planted_fault(tmp_path, recipe, file, sound, faulty):
    gradlet.compile(new_model(tmp_path, "5"), tmp_path / "c", ONE_PASS | recipe)
    plant(tmp_path / "c", file, sound, faulty)
    assert failures_of(tmp_path / "c")
