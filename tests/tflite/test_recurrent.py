"""Fused recurrent layers and WHILE loops."""

import numpy as np
import pytest

from gradlet.errors import GradletError
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import Loop, ReadOptions
from support.tflite_checks import agrees_with_litert, kinds, run_model
from support.tflite_files import Net
from support.tflite_loops import below, fused_lstm, looped_rnn, lstm_weights, row_of, variable, while_loop, with_row

cases = pytest.mark.parametrize
SEQUENCE = (5, 2, 3)


@pytest.fixture
def net():
    return Net()


def loops(model):
    return [node for node in model.graph.nodes if isinstance(node.op, Loop)]


@cases(
    "variant",
    [
        {},
        {"fields": {"timeMajor": True, "cellClip": 0.3}},
        {"cifg": True, "peephole": True},
        {"peephole": True, "activation": "relu"},
        {"projection": 2, "fields": {"projClip": 0.4}},
        {"projection": 6, "projection_bias": False},
        {"layer_norm": True, "peephole": True},
        {"layer_norm": True, "cifg": True},
    ],
)
def test_fused_lstm(net, variant):
    assert len(loops(agrees_with_litert(net, fused_lstm(net, net.input(SEQUENCE), 4, **variant)))) == 1


@cases("merge, time_major", [(True, True), (False, False)])
@cases("cell", ["LSTM", "RNN"])
def test_bidirectional_layers(net, cell, merge, time_major):
    x, batch = net.input(SEQUENCE), SEQUENCE[time_major]
    if cell == "LSTM":
        weights = [*lstm_weights(net, 3, 4, peephole=True), *lstm_weights(net, 3, 4, cifg=True)]
        inputs = [x, *weights, *(variable(net, batch, 4) for _ in range(4)), *[None] * 9]
    else:
        sides = [[net.weight(4, 3), net.weight(4, 4), net.weight(4), variable(net, batch, 4)] for _ in range(2)]
        inputs = [x, *sides[0], *sides[1], *[None] * 3]
    fields = {"fusedActivationFunction": 4, "mergeOutputs": merge, "timeMajor": time_major}
    outputs = [net.tensor(()) for _ in range(1 if merge else 2)]
    net.op(f"BIDIRECTIONAL_SEQUENCE_{cell}", inputs, outputs, f"BidirectionalSequence{cell}Options", **fields)
    agrees_with_litert(net, *outputs)


def test_fused_rnn(net):
    inputs = [net.input(SEQUENCE), net.weight(4, 3), net.weight(4, 4), net.weight(4), variable(net, 5, 4)]
    y = net.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, None, "SequenceRNNOptions", fusedActivationFunction=1)
    agrees_with_litert(net, y)


def test_diagonal_recurrent_weights_act_as_their_matrices():
    def outputs(diagonal):
        net = Net()
        x, weights = net.input(SEQUENCE), lstm_weights(net, 3, 4)
        weights[4:8] = [row if diagonal else np.diag(row) for row in net.rng.normal(size=(4, 4))]
        inputs = [x, *weights, variable(net, 5, 4), variable(net, 5, 4)]
        fields = {"fusedActivationFunction": 4, "diagonalRecurrentTensors": diagonal}
        y = net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, None, "UnidirectionalSequenceLSTMOptions", **fields)
        return run_model(read_tflite(net.build(y), ReadOptions()), *net.sample())

    np.testing.assert_allclose(outputs(True), outputs(False), atol=1e-6)


@cases("form", [{}, {"return_sequences": True}, {"return_sequences": True, "update_slice": True}])
def test_keras_loop_keeps_only_its_state_and_float_arithmetic(net, form):
    model = agrees_with_litert(net, looped_rnn(net, net.input(SEQUENCE), 4, **form))
    (loop,) = loops(model)
    assert (loop.op.trips, loop.op.carries, loop.op.scans) == (5, 1, 1)
    assert loop.inputs[1] is model.graph.inputs[0]
    assert [kind for kind in kinds(loop.op.body) if kind != "Reshape"] == ["Dense", "Dense", "Map", "Map"]
    assert {node.source for node in (*model.graph.nodes, *loop.op.body.nodes)} == {model.ops[0]}
    assert sorted(x.origin.site for x in loop.inputs[2:]) == [(2, 1, 1), (2, 1, 2), (2, 2, 1)]


def test_stacked_bidirectional_loops(net):
    def reverse(x):
        return net.op("REVERSE_V2", [x, [0]])

    x = net.input(SEQUENCE)
    forward, backward = (looped_rnn(net, each, 4, return_sequences=True) for each in (x, reverse(x)))
    assert len(loops(agrees_with_litert(net, looped_rnn(net, net.concat([forward, reverse(backward)]), 2)))) == 3


@cases("start, stride, limit", [(0, 1, 5), (1, 2, 5), (0, 1, 3), (7, 1, 5)])
def test_counters_may_read_backwards_skip_rows_and_enter_the_arithmetic(net, start, stride, limit):
    def step(body, time, rows, total, xs):
        weight = body.op("CAST", [time], body.tensor(()))
        total = body.add(total, body.mul(row_of(body, xs, body.binary("SUB", body.constant(4), time)), weight))
        early = body.op("LESS", [time, 2], body.tensor((), "bool"))
        row = body.op("SELECT_V2", [early, total, 0.5], total.shape)
        return body.add(time, stride), with_row(body, rows, time, row), total, xs

    initial = [net.constant(start), net.input(SEQUENCE), net.input(SEQUENCE[1:]), net.input(SEQUENCE)]
    model = agrees_with_litert(net, *while_loop(net, initial, below(limit), step)[:3])
    assert all(node.output.dtype == "float32" for loop in loops(model) for node in loop.op.body.nodes)


def test_a_weight_passed_into_a_loop_has_the_site_of_its_consumer(net):
    def step(body, time, h, weight):
        return body.add(time, 1), body.op("FULLY_CONNECTED", [h, weight, None], None, "FullyConnectedOptions"), weight

    x, weight = net.input((1, 3)), net.weight(3, 3)
    (loop,) = loops(agrees_with_litert(net, while_loop(net, [net.constant(0), x, weight], below(3), step)[1]))
    assert (loop.inputs[1].origin.key, loop.inputs[1].origin.site) == (f"0:{weight.index}", (2, 1, 1))


@cases(
    "counter, stride, message",
    [
        (lambda net: net.input((), "int32"), 1, "depends on the data"),
        (lambda net: net.constant(0), 0, "runs more than"),
    ],
)
def test_loops_without_a_fixed_length_are_refused(net, counter, stride, message):
    initial = [counter(net), net.input((2,))]
    outputs = while_loop(net, initial, below(3), lambda body, time, x: (body.add(time, stride), body.tanh(x)))
    with pytest.raises(GradletError, match=rf"op 0 \(WHILE\).*{message}"):
        read_tflite(net.build(outputs[1]), ReadOptions())


def test_a_loop_that_calls_itself_is_refused(net):
    def step(body, time, x):
        inner = [body.like(time), body.like(x)]
        return body.op("WHILE", [time, x], inner, "WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)

    outputs = while_loop(net, [net.constant(0), net.input((2,))], below(3), step)
    with pytest.raises(GradletError, match="a loop inside a loop"):
        read_tflite(net.build(outputs[1]), ReadOptions())


def test_graph_size_does_not_grow_with_the_sequence():
    def size(steps):
        net = Net()
        model = read_tflite(
            net.build(looped_rnn(net, net.input((steps, 1, 3)), 4, return_sequences=True)), ReadOptions()
        )
        constants = sum(x.size for node in model.graph.nodes for x in node.inputs if x.data is not None)
        return kinds(model.graph), kinds(loops(model)[0].op.body), constants

    assert size(4) == size(200)
