"""Branches on data, tensor lists, and variables inside subgraphs."""

import numpy as np
import pytest

from gradlet.errors import GradletError
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import ReadOptions
from support.compiled import assert_matches_finite_differences, design_of
from support.learning import quick_trainer
from support.tflite_checks import agrees_with_litert, kinds, run_model
from support.tflite_files import Net, run_litert
from support.tflite_kinds import branch, by_sign, listed_rnn
from support.tflite_loops import below, looped_rnn, row_of, while_loop


def test_the_untaken_branch_gives_neither_nan_nor_a_gradient(tmp_path):
    net = Net()
    model, options = net.save(tmp_path / "m.tflite", by_sign(net)), {"loss": "mse", "gradients": "exposed"}
    trainer, y = quick_trainer(model, tmp_path / "c", **options), np.zeros((1, 2), np.float32)
    for first, idle in ((0.7, "negative"), (-0.7, "positive")):
        x = np.float32([[first, 0.2, -0.4]])
        trainer.reset()
        np.testing.assert_allclose(trainer.predict(x), run_litert(model.read_bytes(), x)[0], atol=1e-5)
        assert_matches_finite_differences(model, trainer, [x], y, lambda outputs: np.mean(outputs[0] ** 2), **options)
        silent = {name.split("/")[0] for name, gradient in trainer.gradients().items() if not gradient.any()}
        assert silent & {"positive", "negative"} == {idle}


@pytest.mark.parametrize("head", [{"classes": 3}, {"values": 1}])
def test_a_fresh_head_does_not_take_the_place_of_one_branch(tmp_path, head):
    net = Net()
    with pytest.raises(GradletError, match=r"op 5 \(IF\).*--tap"):
        design_of(net.save(tmp_path / "m.tflite", by_sign(net)), **head)


def test_a_branch_may_guard_an_index_and_hold_a_loop():
    net = Net()
    index, x = net.input((), "int32"), net.input((3, 1, 2))

    def looked_up(inner, index, x):
        return row_of(inner, x, index)

    def looped(inner, _, x):
        return inner.reshape(looped_rnn(inner, x, 2), (1, 2))

    y = branch(net, net.op("LESS", [index, 3], net.tensor((), "bool")), [index, x], looked_up, looped, (1, 2))
    for row in (2, 9):
        agrees_with_litert(net, y, inputs=[np.array(row, np.int32), net.sample()[1]])


def test_branches_of_two_shapes_are_refused():
    net = Net()
    x, condition = net.input((1, 4)), net.input((), "bool")
    y = branch(net, condition, [x], lambda inner, x: inner.dense(x, 2), lambda inner, x: inner.dense(x, 3), (1, 2))
    with pytest.raises(GradletError, match="shape cannot depend on data"):
        read_tflite(net.build(y), ReadOptions())
    assert read_tflite(net.build(y), ReadOptions(input_values={"input_1": (0,)})).graph.outputs[0].shape == (1, 3)


@pytest.mark.parametrize("prefix, from_list", [("Flex", False), ("Flex", True), ("", False)])
def test_tensor_lists_make_the_same_loop_as_plain_tensors(prefix, from_list):
    plain, listed = Net(), Net()
    content = plain.build(looped_rnn(plain, plain.input((4, 2, 3)), 5, return_sequences=True))
    model = read_tflite(listed.build(listed_rnn(listed, listed.input((4, 2, 3)), 5, prefix, from_list)), ReadOptions())
    assert kinds(model.graph.pruned()).count("Loop") == 1
    x = plain.sample()
    np.testing.assert_allclose(run_model(model, *x), run_litert(content, *x), atol=1e-6)


def variable_in_a_loop(assigns):
    def handle(graph):
        return graph.op("VAR_HANDLE", [], graph.tensor((), "resource"), "VarHandleOptions", sharedName="w")

    def step(body, time, h, weight):
        h = body.op("FULLY_CONNECTED", [h, body.op("READ_VARIABLE", [weight], (2, 2)), None])
        if assigns:
            body.op("ASSIGN_VARIABLE", [weight, h], [])
        return body.add(time, 1), h, weight

    net = Net()
    x, start = net.input((2, 2)), Net(parent=net)
    start.op("ASSIGN_VARIABLE", [handle(start), start.weight(2, 2)], [])
    net.op("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=start.index)
    return net, while_loop(net, [net.constant(0), x, handle(net)], below(3), step)[1]


def test_a_loop_may_read_a_variable_but_not_assign_it():
    agrees_with_litert(*variable_in_a_loop(assigns=False))
    net, y = variable_in_a_loop(assigns=True)
    with pytest.raises(GradletError, match="ASSIGN_VARIABLE: inside op 2"):
        read_tflite(net.build(y), ReadOptions())
