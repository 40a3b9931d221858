import numpy as np
import pytest

import gradlet
from support import needs, onnx_files
from support.compiled import design_of, failures_of, run, small_cnn, trainer_for
from support.tflite_files import Net


def test_it_is_always_trained_and_follows_the_seed(tmp_path):
    model = small_cnn(tmp_path / "cnn.tflite")
    first, again, other = (design_of(model, classes=9, train="none", seed=seed).job.variables for seed in (1, 1, 2))
    assert [(v.name, v.shape) for v in first] == [("classifier/weight", (9, 7)), ("classifier/bias", (9,))]
    assert (first[0].initial == again[0].initial).all() and (first[0].initial != other[0].initial).all()


def test_a_convolution_head_keeps_its_pool_reshape_and_softmax(tmp_path):
    net = Net()
    x = net.average_pool(net.conv(net.conv(net.input((1, 4, 4, 2)), 5), 3, size=1, activation="relu"), 4)
    model = net.save(tmp_path / "m.tflite", net.softmax(net.reshape(x, (1, 3))))
    scores = trainer_for(model, tmp_path / "out", classes=7).predict(net.sample()[0])
    assert scores.shape == (1, 7) and scores.sum() == pytest.approx(1)
    assert failures_of(tmp_path / "out") == []


def test_the_old_bias_add_and_sigmoid_go_with_the_old_layer(tmp_path):
    graph = "(float[1,4] x) => (float[1,1] y) { z = MatMul(x, w) s = Add(z, b) y = Sigmoid(s) }"
    (tmp_path / "m.onnx").write_bytes(onnx_files.build(graph, w=(4, 1), b=(1,)).SerializeToString())
    trainer, x = trainer_for(tmp_path / "m.onnx", tmp_path / "out", classes=3), np.ones((1, 4), np.float32)
    assert trainer.manifest["losses"][0]["kind"] == "cross_entropy"
    np.testing.assert_allclose(trainer.predict(x), x @ trainer.weights()["classifier/weight"].T, atol=1e-6)


def test_a_model_that_ends_otherwise_is_refused(tmp_path):
    net = Net()
    with pytest.raises(gradlet.GradletError, match=r"last layer is op 0 \(DEPTHWISE"):
        design_of(net.save(tmp_path / "m.tflite", net.depthwise(net.input((1, 4, 4, 2)))), classes=3)


def test_the_keyword_spotter_learns_spoken_digits(tmp_path):
    data = dict(np.load(needs.corpus("data/fsdd_mfcc.npz")))
    model, is_test = needs.corpus("public/mlperf_kws_fp32_reconverted.tflite"), data["is_test"].astype(bool)
    trainer = trainer_for(model, tmp_path, classes=10, train="last:5")
    trainer.fit(data["x"][~is_test], data["y"][~is_test], epochs=10)
    assert trainer.evaluate(data["x"][is_test], data["y"][is_test]).accuracy >= 0.94


def test_an_exported_classifier_is_an_ordinary_layer(tmp_path, capsys):
    graph = "(float[1,4] x) => (float[1,2] y) { z = MatMul(x, w) y = Softmax(z) }"
    model, x = tmp_path / "m.onnx", np.ones((1, 4), np.float32)
    model.write_bytes(onnx_files.build(graph, w=(4, 2)).SerializeToString())
    for options in ({"classes": 3}, {}):
        trainer = trainer_for(model, tmp_path / "out", batch_size=1, lr=0.1, **options)
        trainer.train(x, 2)
        trainer.save(tmp_path / "state")
        assert run(capsys, "export", tmp_path / "out", "--checkpoint", tmp_path / "state", "-o", model)[0] == 0
        frozen = trainer_for(model, tmp_path / "frozen", train="none")
        assert frozen.weights() == {}
        np.testing.assert_allclose(frozen.predict(x), trainer.predict(x), atol=1e-6)
