"""The generated API's behaviour: batches, exposed gradients, guards, dropout, metrics and losses."""

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.tools.library import Library, Status
from support import onnx_files
from support.compiled import design_of, failures_of, images, small_cnn, trainer_for
from support.tflite_files import Net


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    return small_cnn(tmp_path_factory.mktemp("model") / "cnn.tflite")


@pytest.fixture(scope="module")
def built(cnn, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    gradlet.compile(cnn, out, batch_size=3)
    return Library(open_folder(out))


@pytest.fixture
def library(built):
    built.call("init", built.state, returns="void")
    return built


def train(library, x, label):
    return library.call("train", library.state, library.arena, x, np.array([label], np.int32), None, None)


def onnx_model(tmp_path, graph, **initializers):
    (tmp_path / "m.onnx").write_bytes(onnx_files.build(graph, **initializers).SerializeToString())
    return tmp_path / "m.onnx"


def assert_same_weights(first, second, atol=1e-6):
    for name, values in first.weights().items():
        np.testing.assert_allclose(second.weights()[name], values, rtol=0, atol=atol)


def test_a_short_batch_is_the_mean_of_its_samples(cnn, tmp_path):
    (x, y), options = images(3), {"optimizer": "sgd", "lr": 0.5}
    whole, short = (trainer_for(cnn, tmp_path / str(size), batch_size=size, **options) for size in (3, 8))
    whole.train(x, y)
    short.train(x, y)
    assert (whole.step, short.step) == (1, 0)
    short.flush()
    short.flush()
    assert short.step == 1
    assert_same_weights(whole, short)


def test_the_mean_of_equal_shards_gradients_is_one_step_on_the_whole_batch(cnn, tmp_path):
    (x, y), optimizer = images(12), {"kind": "sgd", "lr": 0.5, "momentum": 0.9, "clip_norm": 0.2}
    whole = trainer_for(cnn, tmp_path / "whole", {"optimizer": optimizer}, batch_size=12)
    worker = trainer_for(cnn, tmp_path / "worker", {"optimizer": optimizer}, batch_size=2, gradients="exposed")
    whole.train(x, y)
    shards = []
    for rows in np.split(np.arange(12), 3):
        worker.reset()
        worker.train(x[rows], y[rows])
        shards.append(worker.gradients())
    assert worker.step == 0
    worker.apply_gradients({name: np.mean([shard[name] for shard in shards], 0) for name in shards[0]})
    assert_same_weights(whole, worker)
    assert worker.step == 1 and not any(gradient.any() for gradient in worker.gradients().values())


def test_the_rate_multiplier(cnn, tmp_path):
    scaled, slow = (trainer_for(cnn, tmp_path / str(lr), lr=lr, batch_size=1) for lr in (0.04, 0.01))
    scaled.scale_rate(7)
    scaled.scale_rate(0.25)
    for trainer in (scaled, slow):
        trainer.train(*images(4))
    assert_same_weights(scaled, slow, atol=0)


@pytest.mark.parametrize(
    ("value", "label", "status"),
    [
        (np.nan, 0, Status.NOT_FINITE),
        (-np.inf, 0, Status.NOT_FINITE),
        (1.0, 4, Status.BAD_LABEL),
        (1.0, -1, Status.BAD_LABEL),
    ],
)
def test_a_refused_sample_leaves_the_state_as_it_was(library, value, label, status):
    x = images(1)[0]
    assert [train(library, x, 1), train(library, x, 2)] == [Status.OK] * 2
    before, x[0, -1, -1, -1] = library.state.copy(), value
    assert train(library, x, label) == status
    assert (library.state == before).all()


def test_an_overflowing_loss_is_refused_and_an_overflowing_update_reported(tmp_path):
    net = Net()
    model = net.save(tmp_path / "m.tflite", net.dense(net.dense(net.input((1, 3)), 4, "relu", bias=False), 2))
    gradlet.compile(model, tmp_path / "out", loss="mse", optimizer="sgd", batch_size=1, lr=1e37)
    library, x = Library(open_folder(tmp_path / "out")), np.array([1, -2, 3], np.float32)
    before = library.state.copy()

    def step(target):
        return library.call("train", library.state, library.arena, x, np.full(2, target, np.float32), None, None)

    assert [step(1e30), step(np.inf)] == [Status.NOT_FINITE] * 2 and (library.state == before).all()
    assert [step(1e6), step(0)] == [Status.DIVERGED] * 2


def test_bad_arguments(library):
    data, count = np.zeros(4, np.float32), library.folder.weight_count
    assert library.call("predict", library.state, library.arena, None, data) == Status.BAD_ARGUMENT
    assert library.call("flush", None, library.arena) == Status.BAD_ARGUMENT
    for offset, size in ((count - 3, 4), (2**32 - 1, 2), (2, 2**32 - 1)):
        assert library.call("get_weights", library.state, offset, size, data) == Status.BAD_ARGUMENT
    before, data[3] = library.state.copy(), np.nan
    assert library.call("set_weights", library.state, 0, 4, data) == Status.NOT_FINITE
    assert (library.state == before).all()


def test_weights_move_in_any_pieces_in_the_files_layout(tmp_path):
    graph = "(float[1,2,4,4] x) => (float[1,5] y) { c = Conv(x, k) f = Flatten(c) y = MatMul(f, w) }"
    rng = np.random.default_rng(0)
    k, w = (rng.normal(size=shape).astype(np.float32) for shape in ((3, 2, 2, 3), (18, 5)))
    gradlet.compile(onnx_model(tmp_path, graph, k=k, w=w), tmp_path / "out", loss="mse")
    library, flat = Library(open_folder(tmp_path / "out")), np.concatenate([k.ravel(), w.ravel()])
    np.testing.assert_array_equal(library.read_vector("get_weights", flat.size), flat)
    flat[30:41] = np.arange(11)
    assert library.call("set_weights", library.state, 30, 11, flat[30:41]) == Status.OK
    np.testing.assert_array_equal(library.read_vector("get_weights", flat.size), flat)


def test_an_index_outside_an_embedding_is_refused(tmp_path):
    graph = "(int64[1,3] x) => (float[1,3,2] y) { y = Gather(table, x) }"
    trainer = trainer_for(onnx_model(tmp_path, graph, table=(5, 2)), tmp_path / "out", loss="mse")
    assert failures_of(tmp_path / "out") == []
    np.testing.assert_array_equal(trainer.predict([[0, -1, 4]])[0], trainer.weights()["table"][[0, 4, 4]])
    with pytest.raises(gradlet.GradletError, match="outside the table"):
        trainer.predict([[0, 5, 1]])


def test_dropout_acts_only_in_training_and_follows_the_seed(tmp_path):
    """The gradient of a dense layer's weights shows which inputs were dropped."""
    net = Net()
    model = net.save(tmp_path / "m.tflite", net.dense(net.input((1, 4000)), 1))
    x, recipe = np.ones((1, 4000), np.float32), {"dropout": {"0": 0.25}, "gradients": "exposed", "loss": "mae"}

    def masks(seed):
        trainer, found = trainer_for(model, tmp_path / "out", recipe, seed=seed, lr=0), []
        weight, bias = trainer.weights().values()
        assert trainer.evaluate(x, [0.0]).loss == pytest.approx(abs(weight.sum() + bias[0]), abs=1e-4)
        for _ in range(2):
            trainer.train(x, [-1e3])
            found.append(next(iter(trainer.gradients().values())))
            trainer.apply_gradients()
        return np.concatenate(found)

    first = masks(0)
    assert set(np.unique(first)) == {0, np.float32(4 / 3)} and np.mean(first == 0) == pytest.approx(0.25, abs=0.02)
    assert np.mean(first[0] != first[1]) > 0.3 and np.mean(first != masks(1)) > 0.3 and (first == masks(0)).all()


def test_metrics(cnn, tmp_path):
    x, y = images(30)
    trainer = trainer_for(cnn, tmp_path / "classes")
    scores, metrics = trainer.predict(x), trainer.evaluate(x, y)
    assert (metrics.samples, metrics.mae) == (30, None)
    assert metrics.accuracy == pytest.approx(np.mean(scores.argmax(1) == y))
    assert metrics.loss == pytest.approx(-np.log(scores[np.arange(30), y]).mean(), rel=1e-5)
    metrics = trainer_for(cnn, tmp_path / "values", loss="mse").evaluate(x, np.eye(4)[y])
    assert metrics.accuracy is None and metrics.mae == pytest.approx(np.abs(scores - np.eye(4)[y]).mean(), rel=1e-5)


def test_a_softmax_over_channels_gives_a_label_for_each_pixel(tmp_path):
    graph = "(float[1,2,3,4] x) => (float[1,5,3,4] y) { c = Conv(x, k) y = Softmax<axis=1>(c) }"
    model, rng = onnx_model(tmp_path, graph, k=(5, 2, 1, 1)), np.random.default_rng(0)
    x, labels = rng.normal(size=(1, 2, 3, 4)), rng.integers(0, 5, (1, 3, 4))
    for loss, target in (("cross_entropy", labels), ("soft_cross_entropy", np.eye(5)[labels].transpose(0, 3, 1, 2))):
        trainer = trainer_for(model, tmp_path / loss, loss=loss)
        scores, metrics = trainer.predict(x), trainer.evaluate(x, target)
        assert metrics.loss == pytest.approx(-np.log(np.take_along_axis(scores, labels[:, None], 1)).mean(), rel=1e-5)
        assert metrics.accuracy == pytest.approx(np.mean(scores.argmax(1) == labels))


@pytest.mark.parametrize(
    ("last", "target", "loss"), [("Softmax", 1, 200), ("Sigmoid", [1.0, 0.0], 0), ("LogSoftmax", 0, 0)]
)
def test_extreme_logits_give_finite_losses(tmp_path, last, target, loss):
    graph = f"(float[1,2] x) => (float[1,2] y) {{ z = MatMul(x, w) y = {last}(z) }}"
    trainer = trainer_for(onnx_model(tmp_path, graph, w=np.eye(2)), tmp_path / "out", batch_size=1)
    assert trainer.train([[100.0, -100.0]], target).loss == pytest.approx(loss, abs=1e-6)


def test_losses_on_named_tensors(tmp_path):
    graph = """(float[1,3] x) => (float[1,2] y, float penalty) {
        code = MatMul(x, a) y = MatMul(code, b) squares = Mul(code, code) penalty = ReduceSum<keepdims=0>(squares) }"""
    model = onnx_model(tmp_path, graph, a=(3, 4), b=(4, 2))
    losses = [{"kind": "mse", "output": "code", "weight": 0.5}, {"kind": "model", "output": "penalty", "weight": 2}]
    trainer, x = trainer_for(model, tmp_path / "out", {"loss": losses}, gradients="exposed"), np.array([[1.0, 2, 3]])
    assert list(trainer.weights()) == ["a"]
    code = x @ trainer.weights()["a"]
    np.testing.assert_allclose(trainer.train(x, np.ones(4)).losses, [np.mean((code - 1) ** 2), np.sum(code**2)], 1e-5)
    np.testing.assert_allclose(trainer.gradients()["a"], x.T @ ((code - 1) / 4 + 4 * code), 1e-5)
    with pytest.raises(gradlet.GradletError, match="did you mean 'code'"):
        design_of(model, {"loss": [{"kind": "mse", "output": "coda"}]})


def test_batch_statistics_with_dropout_and_a_recurrent_layer(tmp_path):
    graph = """(float[4,1,3] x) => (float[1,2] y) {
        all, h = GRU<hidden_size=5>(x, w, r) f = Flatten(h) n = BatchNormalization(f, g, b, m, v) y = MatMul(n, o) }"""
    model = onnx_model(tmp_path, graph, w=(1, 15, 3), r=(1, 15, 5), g=(5,), b=(5,), m=(5,), v=np.ones(5), o=(5, 2))
    recipe = {"batch_norm": "batch", "batch_size": 4, "dropout": {"3": 0.2}, "loss": "mse", "optimizer": "sgd"}
    manifest = gradlet.compile(model, tmp_path / "out", recipe)
    assert [p["name"] for p in manifest["parameters"] if not p["trained"]] == ["m", "v"]
    assert failures_of(tmp_path / "out") == []


def test_a_recurrent_layers_code_does_not_grow_with_its_length(tmp_path):
    lines = []
    for length in (50, 500):  # both are long enough for their sums to be unrolled
        graph = f"(float[{length},1,3] x) => (float[1,1,4] y) {{ all, y = LSTM<hidden_size=4>(x, w, r) }}"
        gradlet.compile(onnx_model(tmp_path, graph, w=(1, 16, 3), r=(1, 16, 4)), tmp_path / "out", loss="mse")
        lines.append(sum(len((tmp_path / "out" / name).read_text().splitlines()) for name in ("m.c", "m_kernels.h")))
    assert lines[1] <= 1.05 * lines[0]


def test_selecting_a_files_own_dropout_sets_its_rate(tmp_path):
    graph = "(float[1,50] x) => (float[1,1] y) { d = Dropout(x, rate, active) y = MatMul(d, w) }"
    model, x = onnx_model(tmp_path, graph, rate=0.5, active=True, w=(50, 1)), np.ones((1, 50))
    for dropout, values in (({}, {0, 2}), ({"0": 0}, {1}), ({"0": 0.75}, {0, 4})):
        trainer = trainer_for(model, tmp_path / "out", {"dropout": dropout}, loss="mae", gradients="exposed")
        trainer.train(x, [-1e3])
        assert set(trainer.gradients()["w"].flat) == values


def test_empty_tensors_cost_nothing(tmp_path):
    graph = """(float[1,4] x, float[1,0] nothing) => (float[1,3] y, float[1,0] rest) {
        z = MatMul(x, w) all, rest = Split<axis=1>(z, sizes) y = Concat<axis=1>(nothing, all, rest) }"""
    model = onnx_model(tmp_path, graph, w=(4, 3), sizes=[3, 0])
    gradlet.compile(model, tmp_path / "out", {"loss": [{"kind": "mse"}]})
    library, x, y = Library(open_folder(tmp_path / "out")), np.ones(4, np.float32), np.zeros(3, np.float32)
    assert library.call("predict", library.state, library.arena, x, x[:0], y, y[:0]) == Status.OK
    np.testing.assert_allclose(y, library.read_vector("get_weights", 12).reshape(4, 3).sum(0), atol=1e-6)
    with pytest.raises(gradlet.GradletError, match="'rest' is empty"):
        design_of(model, loss="mse")
