"""The generated C of quantised training against the NumPy reference, over kinds of layer, selection and optimizer."""

import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.tools.players import host_player, qemu_player
from gradlet.tools.verify import TRACING, verify
from support import needs
from support.tflite_files import Net

SGD = {"optimizer": "sgd", "batch_size": 1, "lr": 0.01}


def inverted_residual(net):
    x = net.conv(net.input((1, 6, 5, 3)), 8, stride=1, activation="relu6")
    y = net.conv(net.depthwise(net.conv(x, 20, 1, activation="relu6"), activation="relu6"), 8, 1)
    return net.softmax(net.dense(net.average_pool(net.add(x, y, "relu"), (6, 5)), 5))


def odd_shapes(net):
    x = net.conv(net.input((1, 9, 7, 2)), 6, 1, activation="relu")
    x = net.conv(x, 6, (3, 2), stride=(2, 1), groups=2, activation="relu")
    x = net.depthwise(x, multiplier=2, size=(2, 3), dilation=(2, 1), activation="relu_n1_to_1")
    x = net.depthwise(net.conv(x, 7, 3, dilation=2), size=5, stride=2, bias=False)
    x = net.conv(net.max_pool(x, 2, 1, activation="relu"), 5, 1)
    return net.softmax(net.dense(net.dense(x, 9, "relu", per_channel=True), 3))


def long_sums(net):
    """More terms than 32 bits are sure to hold, over positions and over channels."""
    x = net.depthwise(net.conv(net.input((1, 18, 17, 1)), 4, 1), activation="relu")
    x = net.conv(net.average_pool(net.conv(x, 4, 3), 8), 300, 1, activation="relu")
    return net.softmax(net.dense(net.mean(x), 3))


def mixed(net):
    net.int8 = False
    x = net.quantize(net.dense(net.input((1, 4, 6)), 7, keep_dims=True), (0.01, 3))
    net.int8 = True
    x = net.dense(x, 6, "relu", keep_dims=True)
    x = net.dequantize(net.quantize(net.mul(net.tanh(x), x), (0.004, 100), "uint8"))
    net.int8 = False
    return net.softmax(net.dense(x, 3))


def compiled(tmp_path, build, recipe=None, **options):
    net = Net(seed=3, int8=True)
    model = net.save(tmp_path / "net.tflite", build(net))
    gradlet.compile(model, tmp_path / "out", recipe, **options)
    return open_folder(tmp_path / "out")


def failures(folder, player=host_player, flags=("-O1",)):
    with player(folder, (*TRACING, *flags)) as play:
        verdict = verify(folder, play)
    assert all(each.allowed > 0 for each in verdict.findings if each.what == "gradients"), "no gradient flowed"
    return verdict.failures


@pytest.mark.parametrize(("build", "options"), [(odd_shapes, SGD), (odd_shapes, {"batch_size": 2}), (mixed, SGD)])
def test_layers(tmp_path, build, options):
    assert not failures(compiled(tmp_path, build, **options))


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ({"optimizer": {"kind": "lamb", "weight_decay": 0.1, "lr": 0.05}}, {"train": "last:2", "batch_size": 1}),
        ({"optimizer": {"kind": "adamw", "weight_decay": 0.5, "clip_norm": 0.1}}, {"train": "last:2", "classes": 4}),
        (
            {"optimizer": {"kind": "sgd", "momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "clip_value": 0.1}},
            {"train": "last:2", "loss": "mse", "batch_size": 1},
        ),
        ({"gradients": "exposed", "dropout": {"3": 0.3}}, {"train": "0:bias,1:in[2:5],2:out[4:12],3:out[0:3]"}),
        (None, {"train": "0:in[1:2],1:in[0:4],1:in[6:8],2:out[4:12],3:out[1:3],6:in[0:3]", **SGD}),
    ],
    ids=["lamb", "adamw-classes", "momentum-mse", "exposed-slices", "fused-slices"],
)
def test_recipes(tmp_path, recipe, options):
    assert not failures(compiled(tmp_path, inverted_residual, recipe, **options))


@pytest.mark.parametrize(
    ("target", "build", "flags"),
    [("cortex-m55", inverted_residual, ("-Ofast",))],
)
def test_tuned_kernels(tmp_path, target, build, flags):
    needs.qemu()
    assert not failures(compiled(tmp_path, build, target=target, **SGD), qemu_player, flags)


@pytest.mark.parametrize(
    ("file", "sound", "faulty", "what"),
    [
        ("gradlet_rounding.h", "(int32_t)(random >> 12)", "(int32_t)(random >> 31) + 0x80000", "updates"),
        ("net_kernels.h", "* 3.051851e-05f", "* 3.07e-05f", "gradients"),
    ],
    ids=["rounding-to-nearest", "scale"],
)
def test_verify_finds_a_planted_fault(tmp_path, file, sound, faulty, what):
    folder = compiled(tmp_path, inverted_residual, train="last:2", **SGD)
    source = tmp_path / "out" / file
    assert sound in source.read_text()
    source.write_text(source.read_text().replace(sound, faulty))
    assert {each.what for each in failures(folder)} == {what}
