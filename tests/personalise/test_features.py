"""Cached features give the same bits as the inputs, wherever the cut lies."""

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.memory.plan import TooLittleRam
from gradlet.tools.profile import PLUGIN_OPTIONS, build_plugin
from support import needs
from support.compiled import design_of, images, small_cnn, trainer_for
from support.firmware import cnn, lstm, run_on_qemu
from support.tflite_files import Net


def skip_across_the_cut(net):
    x = net.conv(net.input((1, 5, 5, 3)), 5, activation="relu")
    y = net.conv(net.pad(net.conv(x, 7, activation="relu"), [(0, 0), (1, 1), (1, 1), (0, 0)]), 5, padding="valid")
    return net.softmax(net.dense(net.mean(net.add(x, y, "relu")), 5))


def two_inputs_and_a_frozen_output(net):
    body = net.dense(net.input((1, 9)), 7, "relu")
    frozen = net.dense(body, 2)
    return net.softmax(net.dense(net.concat([body, net.input((1, 3))]), 5)), frozen


def embedding_first(net):
    words = net.input((1, 3), "int64")
    rows = net.op("GATHER", [net.weight(2, 4), words], net.tensor((1, 3, 4)), "GatherOptions")
    return net.softmax(net.dense(net.concat([net.reshape(rows, (1, 12)), net.tanh(net.input((1, 3)))]), 5))


SGD = {"optimizer": "sgd", "batch_size": 1}
CASES = {
    "skip": (skip_across_the_cut, False, {"train": "last:2"}, [(1, 5, 5, 5), (1, 5, 5, 7)]),
    "int8 skip": (skip_across_the_cut, True, {"train": "last:2", **SGD}, [(1, 5, 5, 5), (1, 5, 5, 7)]),
    "int8 body": (cnn, True, {"train": "none", "classes": 5}, [(1, 2, 2, 8)]),
    "dropout": (cnn, False, {"train": "last:1", "dropout": {"3": 0.3}}, [(1, 5, 5, 8), (1, 5, 5, 8)]),
    "two inputs": (
        two_inputs_and_a_frozen_output,
        False,
        {"train": "last:1", "loss": [{"output": 0}]},
        [(1, 2), (1, 10)],
    ),
    "indices": (embedding_first, False, SGD, [(1, 3), (1, 3)]),
    "loop": (lstm, False, {"train": "last:1"}, None),
}


@pytest.mark.parametrize("case", CASES)
def test_features_and_inputs_give_the_same_bits(tmp_path, case):
    build, int8, recipe, shapes = CASES[case]
    net = Net(int8=int8)
    outputs = build(net)
    model = net.save(tmp_path / "net.tflite", *(outputs if isinstance(outputs, tuple) else [outputs]))
    recipe = recipe | {"cache_features": True}
    parts = design_of(model, recipe).programs["extract"].arguments.outputs
    assert shapes in (None, [part.shape for part in parts])
    assert not int8 or {part.dtype for part in parts} == {"int8"}

    trainer, rng = trainer_for(model, tmp_path / "c", recipe), np.random.default_rng(0)
    x = {
        port["name"]: rng.normal(size=(11, *port["shape"][1:]))
        if port["dtype"] != "int64"
        else rng.integers(0, 2, (11, 3))
        for port in trainer.manifest["inputs"]
    }
    y, features, first, runs = rng.integers(0, 5, 11), trainer.extract(x), trainer.weights(), []
    for samples in (x, features):
        trainer.reset()
        history = trainer.fit(samples, y, epochs=2, validate=(samples, y))
        trainer.save(tmp_path / "state")
        runs.append((history, (tmp_path / "state").read_bytes(), np.hstack(trainer.predict(samples)).tobytes()))
    assert runs[0] == runs[1]
    assert all((first[name] != learned).any() for name, learned in trainer.weights().items())
    assert trainer.extract(x).tobytes() == features.tobytes()


def test_features_can_be_stored_and_belong_to_one_cut(tmp_path):
    model, (x, y) = small_cnn(tmp_path / "net.tflite"), images(4)
    head = trainer_for(model, tmp_path / "head", train="last:1", cache_features=True)
    np.save(tmp_path / "features.npy", head.extract(x))
    features = np.load(tmp_path / "features.npy")
    assert np.array_equal(head.predict(features[2]), head.predict(x[2:3]))
    assert head.evaluate(features[::2], y[::2]) == head.evaluate(x[::2], y[::2])
    with pytest.raises(gradlet.GradletError, match="another model or selection"):
        trainer_for(model, tmp_path / "more", train="last:2", cache_features=True).predict(features)


def test_nothing_is_emitted_unasked(tmp_path):
    manifest = gradlet.compile(small_cnn(tmp_path / "net.tflite"), tmp_path / "c", train="last:1")
    code = (tmp_path / "c/net.c").read_text() + (tmp_path / "c/net.h").read_text() + " ".join(manifest)
    assert not [word for word in ("features", "replay", "add_class", "keep_if_better") if word in code]


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"cache_features": True, "train": "none"}, "cache_features needs something to train"),
        ({"replay": {}}, "replay.capacity must be"),
        ({"replay": {"capacity": 4, "bits": 16}}, "replay.bits must be 8 or 32"),
        ({"replay": {"capacity": 4, "seed": "x"}}, "did you mean 'seeds'"),
        ({"replay": {"capacity": 4, "seeds": "absent.npz"}}, "replay.seeds: absent.npz"),
        ({"replay": {"capacity": 4}, "loss": "mse"}, "replay needs one class label"),
        ({"spare_classes": 1, "loss": "mse"}, "spare_classes needs the loss cross_entropy"),
        ({"keep_if_better": True}, "one of loss, accuracy"),
        ({"keep_if_better": "accuracy", "loss": "mse"}, "needs a cross-entropy"),
    ],
)
def test_refusals_name_the_key(tmp_path, recipe, message):
    with pytest.raises(gradlet.GradletError, match=message):
        gradlet.compile(small_cnn(tmp_path / "net.tflite"), tmp_path / "c", {"train": "last:1"} | recipe)
    assert not (tmp_path / "c").exists()


_STEPS = """
__attribute__((naked, noinline)) static void cycles_begin(void) { __asm volatile("mov r11, r11\\n bx lr"); }
__attribute__((naked, noinline)) static void cycles_end(void) { __asm volatile("mov r10, r10\\n bx lr"); }
static kws_features features;
static kws_results plain, cached;
int main(void) {
    kws_init(&kws_a), kws_init(&kws_b);
    CHECK(!kws_extract(&kws_b, &kws_scratch, kws_given0, &features));
    cycles_begin();
    for (int i = 0; i < KWS_BATCH_SIZE; i++) CHECK(!kws_train(&kws_a, &kws_scratch, kws_SAMPLE, kws_RESULTS(plain)));
    cycles_end();
    cycles_begin();
    for (int i = 0; i < KWS_BATCH_SIZE; i++)
        CHECK(!kws_train_features(&kws_b, &kws_scratch, &features, kws_given1, kws_RESULTS(cached)));
    cycles_end();
    CHECK(kws_step(&kws_b) == 1 && !memcmp(&kws_a, &kws_b, sizeof kws_a) && !memcmp(&plain, &cached, sizeof plain));
    return 0;
}
"""


@pytest.mark.parametrize("model", ["mlperf_kws_fp32_reconverted", "mlperf_kws_int8"])
def test_a_cached_step_of_the_keyword_spotter_costs_under_a_hundredth(tmp_path, model):
    """One update with the default optimizer and batch. Run with -s for the figures."""
    recipe = {"name": "kws", "target": "cortex-m4", "train": "last:1", "cache_features": True}
    gradlet.compile(needs.corpus(f"public/{model}.tflite"), tmp_path / "kws", recipe)
    build_plugin(tmp_path)
    run_on_qemu([open_folder(tmp_path / "kws")], _STEPS, tmp_path, options=PLUGIN_OPTIONS)
    regions = (tmp_path / "counts").read_text().split("--\n")[:-1]
    plain, cached = (sum(int(row.split()[2]) for row in region.splitlines()) for region in regions)
    print(f"{model}: {cached:,} of {plain:,} modelled cycles, {cached / plain:.2%}")
    assert 0 < cached < plain / 100


def test_a_ram_limit_covers_every_call_and_changes_no_bit(tmp_path):
    model, (x, y) = small_cnn(tmp_path / "net.tflite"), images(6)
    recipe = {"train": "last:3", "spare_classes": 1, "keep_if_better": "loss", "replay": {"capacity": 6}, **SGD}
    with pytest.raises(TooLittleRam) as refusal:
        gradlet.compile(model, tmp_path / "c", recipe, ram=1)
    arenas, runs = [], []
    for ram in (None, refusal.value.smallest):
        trainer = trainer_for(model, tmp_path / "c", recipe, ram=ram)
        trainer.add_class(x[:2])
        trainer.replay.add(x, [4, 4, *y[2:]])
        runs.append((trainer.replay.train(2), trainer.predict(trainer.extract(x)).tobytes()))
        arenas.append(trainer.manifest["memory"]["arena_bytes"])
    assert runs[0] == runs[1] and arenas[1] < arenas[0]
    assert sum(trainer.manifest["memory"][f"{part}_bytes"] for part in ("state", "arena", "stack")) <= ram
