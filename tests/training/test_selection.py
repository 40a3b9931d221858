import numpy as np
import pytest

import gradlet
from gradlet import pipeline
from gradlet.schedule.calls import calls
from support import needs, onnx_files
from support.compiled import design_of, images, small_cnn, trainer_for
from support.tflite_files import Net


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    return small_cnn(tmp_path_factory.mktemp("model") / "cnn.tflite")


def trained(model, **options):
    """Such as "0w 0b 3w[2:4]"."""
    return " ".join(
        f"{v.parameter.ops[0]}{v.parameter.role[0]}"
        + (f"[{v.slice.indices.start}:{v.slice.indices.stop}]" if v.slice else "")
        for v in design_of(model, **options).job.variables
    )


@pytest.mark.parametrize(
    ("train", "freeze", "expected"),
    [
        ("none", "none", ""),
        ("last:2", "none", "5w 5b 6w 6b"),
        ("last-ops:2", "none", "6w 6b"),
        ("1-4", "none", "1w 1b 3w 3b"),
        ("all:bias, 6", "0-1", "3b 5b 6w 6b"),
        ("name=dense*", "all:bias", "5w 6w"),
        ("name=body/conv", "none", "0w 0b"),
        ("name=head/dense_2/bias", "none", "6b"),
        ("name=*wise:weight", "none", "1w 3w"),
        ("3:in[1:3],3:in[2:4],5:out[6:]", "none", "3w[1:4] 5w[6:7]"),
        ("3:in[0:6]", "none", "3w"),
        ("3", "3:out[2:5]", "3w[0:2] 3w[5:8] 3b"),
    ],
)
def test_terms(cnn, train, freeze, expected):
    assert trained(cnn, train=train, freeze=freeze) == expected


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ("2", "'2' selects no parameter"),
        ("8", "0 to 7"),
        ("last:6", "from 1 to 5"),
        ("last:0", "from 1 to 5"),
        ("name=dense", "selects no parameter"),
        ("name=ense_1", "selects no parameter"),
        ("first:2", "is not a term"),
        ("0,,1", "is not a term"),
        ("3:in[0:7]", "the 6 input channels of op 3"),
        ("3:in[0:2],3:out[0:2]", "both inputs and outputs"),
    ],
)
def test_wrong_terms(cnn, train, message):
    with pytest.raises(gradlet.GradletError, match=message):
        design_of(cnn, train=train)


def test_real_names_hold_colons(tmp_path):
    net = Net()
    model = net.save(tmp_path / "m.tflite", net.dense(net.dense(net.input((1, 3)), 4, name="a;Call:0"), 2, name="b"))
    assert trained(model, train="name=Call:0:bias", loss="mse") == "0b"


def test_a_separate_bias_and_a_following_normalisation_belong_to_their_layer(tmp_path):
    net = Net()
    x = net.dense(net.dense(net.input((1, 3)), 4), 5, bias=False)
    x = net.mul(net.add(x, net.weight(5), "relu"), net.weight(5))
    model = net.save(tmp_path / "m.tflite", net.add(net.mul(x, 0.5), 1e-3))
    assert trained(model, train="last:1", loss="mse") == "1w 2b 3w"


def test_masks_and_states_are_not_parameters(tmp_path):
    net = Net()
    x = net.add(net.dense(net.input((1, 3)), 4), np.array([0, 0, -1e9, -1e9]))
    x = net.binary("SUB", np.ones(4), net.mul(net.softmax(x), np.array([1.0, 0, 1, 1])))
    assert trained(net.save(tmp_path / "m.tflite", x), loss="mse") == "0w 0b"


def test_equal_constants_are_split_unless_the_recipe_ties_them(tmp_path):
    net = Net()
    zeros, weight = net.constant(np.zeros(4), name="zeros"), net.weight(4, 4, name="w")
    x = net.input((1, 4))
    for _ in range(2):
        x = net.op("FULLY_CONNECTED", [x, weight, zeros], None, "FullyConnectedOptions")
    model = net.save(tmp_path / "m.tflite", x)
    assert [v.name for v in design_of(model, loss="mse").job.variables] == ["w", "zeros@0", "zeros@1"]
    assert trained(model, loss="mse", tie="all:bias") == "0w 0b"
    assert trained(model, loss="mse", untie="name=w") == "0w 0b 1w 1b"


@pytest.mark.parametrize("selection", ["6", "all:bias", "0:out[1:4],1:in[2:3],3:in[4:6],6:out[0:1]"])
def test_what_is_not_selected_does_not_change(cnn, selection, tmp_path):
    """A model that is given only the trained values predicts exactly as the one that learned them."""
    trainer = trainer_for(cnn, tmp_path, train=selection, lr=0.05)
    x, y = images(16)
    before, first = trainer.weights(), trainer.predict(x)
    trainer.fit(x, y, epochs=2)
    assert all((trainer.weights()[name] != before[name]).any() for name in before)
    trainer.set_weights(before)
    assert trainer.predict(x).tobytes() == first.tobytes()


def test_a_slice_has_the_source_layout_and_only_it_is_in_ram(tmp_path):
    weight = np.random.default_rng(0).normal(size=(200, 50)).astype(np.float32)
    graph = "(float[1,200] x) => (float[1,50] y) { y = MatMul(x, w) }"
    (tmp_path / "m.onnx").write_bytes(onnx_files.build(graph, w=weight).SerializeToString())
    options = {"train": "0:in[10:14]", "loss": "mse", "optimizer": "sgd", "batch_size": 1}
    trainer = trainer_for(tmp_path / "m.onnx", tmp_path / "out", **options)
    np.testing.assert_array_equal(trainer.weights()["w:in[10:14]"], weight[10:14])
    memory = trainer.manifest["memory"]
    assert memory["state_bytes"] + memory["arena_bytes"] < weight.nbytes / 10


def test_no_backward_work_ahead_of_the_first_trained_layer(cnn):
    steps = pipeline.place(design_of(cnn, train="last:2")).routines["train"].steps
    learning = {call.node.source.index for call, _ in calls(steps) if call.node.source and call.node.phase != "forward"}
    assert learning == {5, 6}


def test_activation_memory_does_not_grow_with_the_batch(cnn):
    assert len({pipeline.place(design_of(cnn, batch_size=size)).arena_bytes for size in (2, 64)}) == 1


def test_the_autoencoders_last_layer_alone_takes_its_own_size():
    options = {"train": "last:1", "loss": "mse", "optimizer": "sgd", "batch_size": 1}
    plan = pipeline.place(design_of(needs.corpus("public/mlperf_ad01_fp32.tflite"), **options))
    assert 1 <= plan.state_bytes / (4 * (640 * 128 + 640)) < 1.01


def test_an_op_without_a_gradient_names_the_selection_that_works(tmp_path):
    net = Net()
    x = net.op("FLOOR", [net.dense(net.input((1, 3)), 4)])
    model = net.save(tmp_path / "m.tflite", net.softmax(net.dense(net.dense(x, 4), 2)))
    with pytest.raises(gradlet.GradletError, match=r"op 1 \(FLOOR\).* --train 2-3$"):
        design_of(model)
    assert trained(model, train="2-3") == "2w 2b 3w 3b"
