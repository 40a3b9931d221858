"""Spare classes: silent until added, and then part of every way in which weights travel."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.emit.text import initializer
from gradlet.tools.players import host_player
from gradlet.tools.verify import TRACING, verify
from support import needs, onnx_files
from support.compiled import design_of, failures_of, run, trainer_for
from support.firmware import run_on_pc, run_on_qemu
from support.tflite_files import Net, run_litert

CENTRES = np.random.default_rng(0).normal(size=(5, 12))


def clusters(labels, seed):
    y = np.array(labels, np.int32)
    return (CENTRES[y] + np.random.default_rng(seed).normal(0, 0.3, (len(y), 12))).astype(np.float32), y


def knows_three_clusters(path, int8):
    """Random features behind a ReLU, and a least-squares classifier of clusters 0 to 2 on top."""
    net, rng = Net(int8=int8), np.random.default_rng(1)
    x, y = clusters([0, 1, 2] * 30, 1)
    first = rng.normal(0, 0.2, (24, 12))
    hidden = np.maximum(x @ first.T, 0)
    second = np.linalg.solve(hidden.T @ hidden + np.eye(24), hidden.T @ (3 * np.eye(3)[y] - 1)).T
    value = net.input((1, 12))
    for weight, activation in ((first, 1), (second, 0)):
        stored = net.quantized(weight) if int8 else net.constant(weight.astype(np.float32))
        result = net.tensor((1, len(weight)))
        value = net.op(
            "FULLY_CONNECTED", [value, stored], result, "FullyConnectedOptions", fusedActivationFunction=activation
        )
    return net.save(path, net.softmax(value))


STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Wvla"]


@pytest.mark.parametrize(
    ("int8", "target", "compiler", "flags"),
    [(False, "cortex-m4", "gcc", []), (True, "cortex-m0plus", "clang", ["-Os"])],
)
def test_firmware_adds_a_class_from_ten_samples(tmp_path, int8, target, compiler, flags):
    needs.qemu()
    np.savez(tmp_path / "seeds.npz", **dict(zip("xy", clusters([0, 1, 2] * 10, 2), strict=True)))
    recipe = {"name": "net", "target": target, "train": "none", "spare_classes": 2, "keep_if_better": "accuracy"}
    recipe |= {"slice_cycles": 20000, "replay": {"capacity": 16, "bits": 8, "seeds": tmp_path / "seeds.npz"}}
    gradlet.compile(knows_three_clusters(tmp_path / "net.tflite", int8), tmp_path / "net", recipe, lr=0.01)
    folder = open_folder(tmp_path / "net")
    x, y = clusters([3] * 10 + [0, 1, 2, 3] * 20, 3)
    x = gradlet.data.conform(x, folder.inputs[0])
    code = f"static const {'int8_t' if int8 else 'float'} samples[] = {{{initializer(x)}}};\n"
    code += f"static const int32_t labels[] = {{{initializer(y)}}};\n"
    code += Path(__file__).with_name("add_class.c").read_text()
    assert "done" in run_on_qemu([folder], code, tmp_path, STRICT + flags, compiler)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("classes")
    recipe = {"spare_classes": 2, "optimizer": {"kind": "adam", "weight_decay": 0.1}, "batch_size": 4}
    gradlet.compile(knows_three_clusters(scratch / "net.tflite", False), scratch / "net", recipe)
    return scratch / "net"


@pytest.fixture(scope="module")
def shared(folder):
    return gradlet.load(folder)


@pytest.fixture
def trainer(shared):
    shared.reset()
    return shared


def test_spare_classes_change_neither_predictions_nor_training(trainer, folder, tmp_path):
    model, (x, y) = folder.parent / "net.tflite", clusters([0, 1, 2] * 4, 4)
    expected = np.concatenate([run_litert(model.read_bytes(), row[None])[0] for row in x])
    np.testing.assert_allclose(trainer.predict(x), np.pad(expected, [(0, 0), (0, 2)]), rtol=1e-5)
    trainer.fit(x, y, epochs=3)
    weights = trainer.weights()
    assert not weights["classifier/weight"][3:].any() and not weights["classifier/bias"][3:].any()
    assert weights["classifier/live"].tolist() == [1, 1, 1, 0, 0] and not trainer.predict(x)[:, 3:].any()
    for refused in (trainer.train, trainer.evaluate):
        with pytest.raises(gradlet.GradletError, match="spare one that has not been added"):
            refused(x[0], 3)


def test_live_classes_travel_with_the_weights(trainer, folder, tmp_path, capsys):
    x, _ = clusters([4] * 5 + [0, 1, 2], 5)
    assert trainer.add_class(x[:1], 4) == 4
    expected, weights = trainer.predict(x), trainer.weights()
    assert expected[0].argmax() == 4
    trainer.save(tmp_path / "checkpoint")
    for restore in (lambda: trainer.load(tmp_path / "checkpoint"), lambda: trainer.set_weights(weights)):
        trainer.reset()
        assert trainer.live_classes == [0, 1, 2]
        restore()
        assert trainer.live_classes == [0, 1, 2, 4] and np.array_equal(trainer.predict(x), expected)

    out = tmp_path / "learned.tflite"
    assert run(capsys, "export", folder, "--checkpoint", tmp_path / "checkpoint", "-o", out)[0] == 0
    exported = np.concatenate([run_litert(out.read_bytes(), row[None])[0] for row in x])
    np.testing.assert_allclose(exported, expected, rtol=1e-5, atol=1e-30)
    assert design_of(out, spare_classes=1).job.classifier.live.tolist() == [1, 1, 1, 0, 1, 0]


def test_a_removed_class_leaves_no_trace(trainer, tmp_path):
    x, _ = clusters([3] * 6, 6)
    trainer.train(*clusters([0, 1, 2, 0], 7))
    trainer.save(tmp_path / "before")
    trainer.add_class(x)
    with pytest.raises(gradlet.GradletError, match="live already"):
        trainer.add_class(x, 3)
    with pytest.raises(gradlet.GradletError, match="sees only zeros"):
        trainer.add_class(np.zeros_like(x))
    trainer.remove_class(3)
    trainer.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_verify_passes(folder):
    assert not failures_of(folder)


def test_what_follows_the_layer_is_folded_into_the_kept_rows(tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"w": (3, 4, 1, 1), "b": (3,), "s": (3,), "t": (3,), "m": (3,), "v": (3,), "k": (3, 1, 1)}
    model = onnx_files.build(
        """(float[1,4,2,2] x) => (float[1,3] y) {
            c = Conv(x, w, b)
            n = BatchNormalization(c, s, t, m, v)
            d = Sub(k, n)
            p = GlobalAveragePool(d)
            y = Flatten(p)
        }""",
        **{name: rng.uniform(0.2, 1, shape).astype(np.float32) for name, shape in shapes.items()},
    )
    onnx.save(model, tmp_path / "net.onnx")
    trainer = trainer_for(tmp_path / "net.onnx", tmp_path / "c", train="none", spare_classes=9, self_test=True)
    x = rng.normal(size=(1, 4, 2, 2)).astype(np.float32)
    (expected,) = onnx_files.run_onnxruntime(model, [x])
    np.testing.assert_allclose(trainer.predict(x)[0], [*expected[0], *[-1e9] * 9], rtol=1e-5)
    assert trainer.add_class(x) == trainer.predict(x).argmax() == 3

    folder = open_folder(tmp_path / "c")
    call = "net_self_test(&net_a, &net_scratch, net_SAMPLE, net_OUTPUTS(r))"
    run_on_pc([folder], f"static net_results r; int main(void) {{ return {call}; }}", tmp_path, ["-O0"])
    with host_player(folder, TRACING) as play:
        verdict = verify(folder, play)
    assert not verdict.failures and max(each.allowed for each in verdict.findings if each.what == "outputs") < 0.01


def test_scores_behind_an_activation_cannot_be_kept(tmp_path):
    net = Net()
    model = net.save(tmp_path / "net.tflite", net.softmax(net.dense(net.input((1, 4)), 3, "relu")))
    with pytest.raises(gradlet.GradletError, match="straight from the last layer"):
        design_of(model, spare_classes=1)
    assert design_of(model, spare_classes=1, classes=2).job.classifier.live.tolist() == [1, 1, 0]


def test_ten_added_words_score_as_their_nearest_mean_in_any_order(tmp_path):
    trainer = trainer_for(
        needs.corpus("public/mlperf_kws_fp32_reconverted.tflite"), tmp_path, train="none", spare_classes=10
    )
    data, rng = np.load(needs.corpus("data/fsdd_mfcc.npz")), np.random.default_rng(0)
    for speaker in (1, 4):
        own = data["speaker"] == speaker
        features, y, is_shot = trainer.extract(data["x"][own]), data["y"][own], data["index"][own] < 5
        values, heads = features.view(np.float32).reshape(len(y), -1), []
        means = np.array([values[is_shot & (y == label)].mean(0) for label in range(10)])
        nearest = ((values[:, None] - means) ** 2).sum(2).argmin(1)
        for order in (range(10), range(9, -1, -1), rng.permutation(10)):
            trainer.reset()
            for label in order:
                trainer.add_class(features[is_shot & (y == label)], 12 + label)
            assert (
                np.mean((trainer.predict(features).argmax(1) == 12 + y)[~is_shot])
                >= np.mean((nearest == y)[~is_shot]) - 0.02
            )
            heads.append(trainer.weights()["classifier/weight"])
        np.testing.assert_allclose(heads[1:], [heads[0]] * 2, atol=1e-4)


def test_adding_a_class_leaves_a_trained_one_as_it_is(trainer):
    trainer.add_class(clusters([3] * 6, 1)[0])
    trainer.fit(*clusters([0, 1, 2, 3] * 4, 2), epochs=1)
    before = trainer.weights()["classifier/weight"]
    trainer.add_class(3 * clusters([4] * 6, 3)[0])
    assert np.array_equal(trainer.weights()["classifier/weight"][:4], before[:4])
