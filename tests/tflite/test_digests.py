"""An op's digest follows all that decides its outputs, and nothing else."""

import numpy as np
import pytest

from gradlet.errors import GradletError
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import ReadOptions
from support.tflite_files import Net, circle, pack, table, unpack
from support.tflite_loops import below, while_loop


def digests(content):
    model = read_tflite(content, ReadOptions())
    assert [len(each) for each in model.op_digests] == [32] * len(model.ops)
    return model.op_digests


def changed(before, after):
    return [index for index, (old, new) in enumerate(zip(digests(before), digests(after), strict=True)) if old != new]


def convolutions(**middle):
    net = Net(int8=True)
    return net.build(net.conv(net.conv(net.conv(net.input((1, 8, 8, 2)), 2), 2, **middle), 2))


def looping(kind="TANH", trips=3):
    def step(body, counter, h):
        return body.op("ADD", [counter, 1], body.like(counter), "AddOptions"), body.op(kind, [h])

    net = Net()
    _, h = while_loop(net, [net.constant(0), net.tanh(net.input((1, 2)))], below(trips), step)
    return net.build(net.logistic(h))


def call(net, subgraph, x):
    y = net.op("STABLEHLO_COMPOSITE", [x])
    operator = net.graph.operators[-1]
    operator.builtinOptions2 = table("StableHLOCompositeOptions", name="odml.x", decompositionSubgraphIndex=subgraph)
    operator.builtinOptions2Type = circle.BuiltinOptions2.BuiltinOptions2.StableHLOCompositeOptions
    return y


def composite(kind="TANH", cycle=False):
    net = Net()
    inner = Net(parent=net)
    x = inner.input((1, 2))
    inner.returns(inner.op(kind, [x]))
    if cycle:
        call(inner, inner.index, x)
    return net.build(net.logistic(call(net, inner.index, net.tanh(net.input((1, 2))))))


@pytest.mark.parametrize("change", [{"activation": "relu"}, {"stride": 2}, {"dilation": 2}])
def test_an_option_changes_its_op_and_those_after_it(change):
    assert changed(convolutions(), convolutions(**change)) == [1, 2]


@pytest.mark.parametrize("field", ["scale", "zeroPoint"])
@pytest.mark.parametrize(("name", "expected"), [(b"conv_2d_1", [1, 2]), (b"input_0", [0, 1, 2])])
def test_quantisation_changes_the_ops_that_write_and_read_it(field, name, expected):
    tree = unpack(convolutions())
    quant = next(tensor.quantization for tensor in tree.subgraphs[0].tensors if tensor.name == name)
    setattr(quant, field, getattr(quant, field) + 1)
    assert changed(convolutions(), pack(tree)) == expected


def test_it_matters_which_constant_goes_where():
    def scaled(first, second):
        net = Net()
        x, constants = net.tanh(net.input((1, 2))), [net.constant([1.0, 2.0]), net.constant([3.0, 4.0])]
        return net.build(net.add(net.mul(x, constants[first]), constants[second]))

    assert changed(scaled(0, 1), scaled(1, 0)) == [1, 2]


def test_a_reshape_counts_the_shape_that_only_its_output_has():
    def reshaped(shape):
        net = Net()
        return net.build(net.op("RESHAPE", [net.input((6,))], shape))

    assert changed(reshaped((2, 3)), reshaped((3, 2))) == [0]


def test_a_subgraph_changes_the_op_that_calls_it_and_those_after_it():
    assert changed(looping(), looping(kind="LOGISTIC")) == [1, 2]
    assert changed(looping(), looping(trips=4)) == [1, 2]
    assert changed(composite(), composite("LOGISTIC")) == [1, 2]


def test_a_cycle_of_subgraphs_is_refused_even_where_it_never_runs():
    with pytest.raises(GradletError, match="cycle"):
        digests(composite(cycle=True))


@pytest.mark.parametrize("make", [convolutions, looping, composite])
def test_names_change_nothing(make):
    tree = unpack(make())
    tree.description = "another"
    for graph in tree.subgraphs:
        graph.name = "renamed"
        for tensor in graph.tensors:
            tensor.name += b"_renamed"
        for operator in graph.operators:
            if operator.builtinOptions2:
                operator.builtinOptions2.name = "renamed"
    assert changed(make(), pack(tree)) == []


def test_an_option_that_a_newer_schema_adds_changes_nothing_at_its_default(monkeypatch):
    content, options = convolutions(), circle.Conv2DOptions.Conv2DOptionsT
    before, initialise = digests(content), options.__init__

    def with_new_option(self):
        initialise(self)
        self.newOption = 7

    monkeypatch.setattr(options, "__init__", with_new_option)
    assert digests(content) == before


def test_the_definition_never_changes():
    net = Net()
    weight = net.constant(np.int8([[1, 2], [3, 4]]), ([0.5, 0.25], 0, 0))
    x, y = net.input((1, 2), quant=(0.5, 1)), net.tensor((1, 2), quant=(0.25, -3))
    net.op("FULLY_CONNECTED", [x, weight, None], y, "FullyConnectedOptions", fusedActivationFunction=1)
    z = net.op("SOFTMAX", [net.dequantize(net.reshape(y, (2, 1)))], None, "SoftmaxOptions", beta=0.5)
    found = [digests(content)[-1].hex() for content in (net.build(z), looping(), composite())]
    assert found == [
        "13f7757a40a41deee6761861889e4b4389dd7aa9b83e9928004194c61aa10ced",
        "6138fbfb3793f7c33094bcb682216800d84710ebc4a5bfe744599d9764dcac18",
        "dba04d0e261746751655380526b5775ba4f4b45573a5788229b4d78c587107d3",
    ]
