"""At the tensor that a loss reads, saturation stops only the gradients that point further out."""

import numpy as np
import pytest

from gradlet.reference.runner import Reference
from support.compiled import design_of, trainer_for
from support.learning import quick_trainer
from support.tflite_files import Net

BIASES = np.array([20.0, 20.0, -20.0, -20.0, 1.0])
X = np.zeros((1, 2), np.int8)


def layer(net, activation=0, quant=(1 / 32, 0)):
    """Its output for X is BIASES, cut to the range of `quant`."""
    weight = net.constant(np.ones((5, 2), np.int8), (1 / 64, 0), "w")
    bias = net.constant(np.int32(BIASES * 1024), (1 / 1024, 0), "b")
    inputs, y = [net.input((1, 2), quant=(1 / 16, 0)), weight, bias], net.tensor((1, 5), quant=quant)
    return net.op("FULLY_CONNECTED", inputs, y, "FullyConnectedOptions", fusedActivationFunction=activation)


def bias_gradient(model, target, loss):
    reference = Reference(design_of(model, loss=loss, gradients="exposed", train="0:bias"))
    reference.run("train", [X, np.asarray(target)])
    return reference.sums()[0]


ENDINGS = {
    "plain": lambda net: layer(net),
    "reshaped": lambda net: net.reshape(net.reshape(layer(net), (1, 5, 1)), (1, 1, 5)),
    "dequantised": lambda net: net.dequantize(layer(net)),
    "uint8": lambda net: net.quantize(layer(net), (1 / 32, 128), "uint8"),
    "narrowed": lambda net: net.dequantize(net.quantize(layer(net, quant=(1 / 4, 0)))),
    "narrowed twice": lambda net: net.quantize(layer(net, quant=(1 / 16, 0)), (1 / 32, 128), "uint8"),
    "from float": lambda net: net.quantize(net.dequantize(layer(net, quant=(1 / 4, 0)))),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_only_gradients_that_point_inward_pass(tmp_path, ending):
    net, target = Net(int8=True), np.float32([0, 9, 0, -9, 0])
    model = net.save(tmp_path / "net.tflite", ENDINGS[ending](net))
    trainer = quick_trainer(model, tmp_path / "out", loss="mse", gradients="exposed")
    trainer.train(X, target.reshape(trainer.manifest["targets"][0]["shape"]))
    np.testing.assert_allclose(trainer.gradients()["b"], np.array([127 / 32, 0, -4, 0, 1]) * 2 / 5, 1e-6)


@pytest.mark.parametrize(
    ("loss", "target", "signs"),
    [
        ("cross_entropy", 2, [1, 1, -1, 0, 1]),
        ("cross_entropy", 0, [0, 1, 0, 0, 1]),
        ("soft_cross_entropy", [0.9, 0, 0.1, 0, 0], [0, 1, -1, 0, 1]),
        ("binary_cross_entropy", [0.0, 1, 1, 0, 1], [1, 0, -1, 0, -1]),
        ("mae", [0.0, 9, 0, -9, 2], [1, 0, -1, 0, -1]),
        ("huber", [0.0, 9, 0, -9, 2], [1, 0, -1, 0, -1]),
    ],
)
def test_every_loss(tmp_path, loss, target, signs):
    net = Net(int8=True)
    model = net.save(tmp_path / "net.tflite", layer(net))
    assert np.sign(bias_gradient(model, target, loss)).tolist() == signs


@pytest.mark.parametrize(
    ("activation", "quant", "signs"),
    [
        (1, (1 / 32, -128), [1, 0, 0, 0, 1]),
        (1, (1 / 32, 0), [1, 0, 0, 0, 1]),
        (3, (6 / 255, -128), [0, 0, 0, 0, 1]),
        (3, (4 / 255, -128), [1, 0, 0, 0, 1]),
    ],
)
def test_the_bounds_of_a_relu_are_not_saturation(tmp_path, activation, quant, signs):
    net = Net(int8=True)
    model = net.save(tmp_path / "net.tflite", net.dequantize(layer(net, activation, quant)))
    assert np.sign(bias_gradient(model, [0.0, 9, 1, -9, 0], "mse")).tolist() == signs


@pytest.mark.parametrize("beta", [1.0, 0.5])
def test_a_model_that_is_sure_of_a_wrong_class_unlearns_it(tmp_path, beta):
    net = Net(int8=True)
    model = net.save(tmp_path / "net.tflite", net.softmax(layer(net), beta))
    trainer = trainer_for(model, tmp_path / "out", optimizer="sgd", batch_size=1, lr=0.5)
    trainer.train(np.repeat(X, 400, 0), np.full(400, 3))
    assert trainer.predict(X).argmax() == 3


@pytest.mark.parametrize(
    ("squash", "loss", "target", "signs"),
    [
        (Net.softmax, "cross_entropy", 2, [1, 1, -1, 0, 1]),
        (Net.logistic, "binary_cross_entropy", [0.0, 1, 1, 0, 1], [1, 0, -1, 0, -1]),
    ],
)
def test_logits_ahead_of_a_mean_of_probabilities(tmp_path, squash, loss, target, signs):
    net = Net(int8=True)
    model = net.save(tmp_path / "net.tflite", net.mean(squash(net, net.reshape(layer(net), (1, 1, 1, 5)))))
    assert np.sign(bias_gradient(model, target, loss)).tolist() == signs
