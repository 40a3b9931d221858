"""Recurrent layers for `Net`, spelled as TensorFlow's converter spells them."""

import numpy as np

from support.tflite_files import ACTIVATIONS, Net


def variable(net, *shape):
    return net.tensor(shape, isVariable=True)


def lstm_weights(net, features, units, cifg=False, peephole=False, projection=None, projection_bias=True):
    """The 17 weight inputs of one direction."""

    def gates(count, *shape):
        return [None if cifg and gate == 0 else net.weight(*shape) for gate in range(count)]

    return [
        *gates(4, units, features),
        *gates(4, units, projection or units),
        *(gates(3, units) if peephole else [None] * 3),
        *gates(4, units),
        net.weight(projection, units) if projection else None,
        net.weight(projection) if projection and projection_bias else None,
    ]


def fused_lstm(net, x, units, activation="tanh", layer_norm=False, fields=None, **variant):
    fields = {"fusedActivationFunction": ACTIVATIONS[activation], **(fields or {})}
    batch, width = x.shape[1 if fields.get("timeMajor") else 0], variant.get("projection") or units
    weights = lstm_weights(net, x.shape[2], units, **variant)
    norms = [net.weight(units) if layer_norm and gate else None for gate in weights[:4]]
    inputs = [x, *weights, variable(net, batch, width), variable(net, batch, units), *norms]
    shape = (*x.shape[:2], width)
    return net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, shape, "UnidirectionalSequenceLSTMOptions", **fields)


def while_loop(net, initial, condition, step):
    """`condition` and `step` take a Net for their subgraph, then the variables."""
    cond, body = Net(parent=net), Net(parent=net)
    cond.returns(condition(cond, *(cond.input(x.shape, x.dtype) for x in initial)))
    body.returns(*step(body, *(body.input(x.shape, x.dtype) for x in initial)))
    outputs = [net.like(x) for x in initial]
    return net.op("WHILE", initial, outputs, "WhileOptions", condSubgraphIndex=cond.index, bodySubgraphIndex=body.index)


def below(limit):
    """The condition that the first variable is less than `limit`."""
    return lambda cond, counter, *_: cond.op("LESS", [counter, limit], cond.tensor((), "bool"))


def row_of(net, table, index):
    return net.op("GATHER", [table, index], table.shape[1:], "GatherOptions")


def with_row(net, rows, index, row, update_slice=False):
    """`rows` with one replaced, in either of the converter's two forms."""

    def position(first, fill):
        return net.concat([net.reshape(first, (1,)), net.constant([fill] * len(row.shape))], 0)

    def part():
        return net.tensor(rows.shape, shapeSignature=[-1] * len(rows.shape))

    row_3d = net.reshape(row, (1, *row.shape))
    if update_slice:
        return net.op("DYNAMIC_UPDATE_SLICE", [rows, row_3d, position(index, 0)])
    before = net.op("SLICE", [rows, [0] * len(rows.shape), position(index, -1)], part())
    after = net.op("SLICE", [rows, position(net.add(index, 1), 0), [-1] * len(rows.shape)], part())
    return net.op("CONCATENATION", [before, row_3d, after], rows.shape, "ConcatenationOptions")


def looped_rnn(net, sequence, units, return_sequences=False, update_slice=False):
    """A simple RNN over [time, batch, features], as Keras 3 writes it. Returns [time or 1, batch, units]."""
    steps, batch, _ = sequence.shape

    def step(body, time, outputs, h, xs):
        h = body.tanh(body.add(body.dense(row_of(body, xs, time), units), body.dense(h, units, bias=False)))
        if return_sequences:
            return body.add(time, 1), with_row(body, outputs, time, h, update_slice), h, xs
        return body.add(time, 1), body.reshape(h, outputs.shape), h, xs

    zeros = [np.zeros((steps if return_sequences else 1, batch, units)), np.zeros((batch, units))]
    return while_loop(net, [net.constant(0), *map(net.constant, zeros), sequence], below(steps), step)[1]


def with_variables(net):
    """Sums its inputs in one resource variable, and scales the sum by another that it never assigns."""

    def handle(graph, name):
        return graph.op("VAR_HANDLE", [], graph.tensor((), "resource"), "VarHandleOptions", sharedName=name)

    x, start = net.input((1, 3)), Net(parent=net)
    for name, values in (("sum", [[1.0, 2.0, 3.0]]), ("scale", [[0.5, 0.25, 2.0]])):
        start.op("ASSIGN_VARIABLE", [handle(start, name), values], [])
    net.op("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=start.index)
    total, scale = handle(net, "sum"), handle(net, "scale")
    net.op("ASSIGN_VARIABLE", [total, net.op("ADD", [net.op("READ_VARIABLE", [total], (1, 3)), x])], [])
    return net.dense(net.op("MUL", [net.op("READ_VARIABLE", [each], (1, 3)) for each in (total, scale)]), 2)
