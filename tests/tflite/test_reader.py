"""What later stages rely on: origins, encodings, names, shapes and the fingerprint; and what is refused."""

import hashlib

import numpy as np
import pytest

from gradlet.errors import GradletError
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import Origin, Quantization, ReadOptions, Source
from support.tflite_checks import agrees_with_litert, kinds, run_model
from support.tflite_files import Net, circle, pack, table
from support.tflite_loops import below, while_loop

cases = pytest.mark.parametrize


@pytest.fixture
def net():
    return Net()


def read(net, *outputs, **shapes):
    return read_tflite(net.build(*outputs), ReadOptions(shapes))


def dense(net, x, weight, bias=None, **fields):
    return net.op("FULLY_CONNECTED", [x, weight, bias], (1, weight.shape[0]), "FullyConnectedOptions", **fields)


def test_each_use_of_a_constant_is_its_own_tensor(net):
    x, weight = net.input((1, 3)), net.weight(3, 3, name="shared")
    first, second = (node.inputs[1] for node in read(net, dense(net, dense(net, x, weight), weight)).graph.nodes)
    assert (first.origin, second.origin) == (Origin("0:1", (0, 0, 1)), Origin("0:1", (0, 1, 1)))
    assert (first.name, second.name) == ("shared", "shared")


def test_sources_and_names(net):
    model = read(net, net.softmax(net.dense(net.input((1, 3), name="x"), 2, activation="relu6", name="hidden")))
    layer, clip, softmax = model.graph.nodes
    assert layer.source == clip.source == model.ops[0] == Source(0, "FULLY_CONNECTED", "hidden")
    assert model.named == {"x": model.graph.inputs[0], "hidden": clip.output, "t4": softmax.output}
    assert model.output_names == ("t4",)


def test_inputs_with_one_name_stay_apart(net):
    model = agrees_with_litert(net, net.add(net.input((2,), name="x"), net.input((3, 1), name="x")))
    assert [x.name for x in model.graph.inputs] == ["x", "x_1"]


@cases("storage", ["float16", "int8"])
def test_a_dequantised_constant_is_a_float_weight_of_its_consumer(net, storage):
    x, real = net.input((1, 3)), net.rng.normal(size=(2, 3))
    stored = net.constant(real.astype(np.float16)) if storage == "float16" else net.quantized(real, axis=0)
    (node,) = agrees_with_litert(net, dense(net, x, net.dequantize(stored))).graph.nodes
    assert (node.inputs[1].dtype, node.inputs[1].origin) == ("float32", Origin("0:1", (0, 1, 1)))


def test_dynamic_range_weights_become_float(net):
    x, real = net.input((1, 3)), net.rng.normal(size=(2, 3))
    weight = read(net, dense(net, x, net.quantized(real, axis=0))).graph.nodes[0].inputs[1]
    assert (weight.dtype, weight.quant) == ("float32", None)
    np.testing.assert_allclose(weight.data, real, atol=0.01)


def test_a_dynamic_range_embedding_becomes_float(net):
    rows, stored = net.input((4,), "int32"), net.quantized(net.rng.normal(size=(3, 5)))
    picked = net.op("GATHER", [stored, rows], net.like(stored, (4, 5)), "GatherOptions")
    (node,) = agrees_with_litert(net, net.dequantize(picked)).graph.nodes
    assert (node.inputs[0].dtype, node.inputs[0].origin.site) == ("float32", (0, 0, 0))


INT8_LAYERS = {
    "Conv Clip": lambda net, x: net.conv(x, 3, activation="relu"),
    "Depthwise": lambda net, x: net.depthwise(x, 2),
    "Dense Clip": lambda net, x: net.dense(x, 3, "relu6", keep_dims=True, per_channel=True),
    "Map Clip": lambda net, x: net.add(x, net.weight(2), "relu"),
    "Map": lambda net, x: net.logistic(x),
    "Clip": lambda net, x: net.op("RELU", [x]),
    "Reduce": lambda net, x: net.mean(x),
    "AveragePool": lambda net, x: net.average_pool(x),
    "MaxPool Clip": lambda net, x: net.max_pool(x, activation="relu"),
    "Pad": lambda net, x: net.pad(x, [[0, 0], [1, 1], [0, 2], [0, 0]]),
    "Softmax": lambda net, x: net.softmax(x),
    "Convert": lambda net, x: net.quantize(x, (0.05, 131), "uint8"),
}


@cases("expected", INT8_LAYERS)
def test_a_quantised_op_is_one_primitive_in_the_files_encoding(expected):
    net = Net(int8=True)
    y = INT8_LAYERS[expected](net, net.input((1, 4, 4, 2)))
    graph = agrees_with_litert(net, y).graph
    assert kinds(graph) == expected.split()
    encoding = (y.dtype, Quantization((float(np.float32(y.quant[0])),), (y.quant[1],)))
    assert {(node.output.dtype, node.output.quant) for node in graph.nodes} == {encoding}


def test_quantised_composites_compute_in_float():
    net = Net(int8=True)
    x = net.input((1, 3, 3, 2))
    inputs = [[1, 6, 6, 4], net.weight(4, 3, 3, 2, axis=0), x]
    y = net.op("TRANSPOSE_CONV", inputs, (1, 6, 6, 4), "TransposeConvOptions", strideH=2, strideW=2)
    graph = agrees_with_litert(net, y, net.softmax(x, beta=0.5)).graph
    assert {node.output.dtype for node, kind in zip(graph.nodes, kinds(graph), strict=True) if kind != "Convert"} == {
        "float32"
    }


def test_moving_data_never_changes_the_encoding(net):
    a, b = net.input((1, 4), "uint8", (0.1, 120)), net.input((1, 4), "uint8", (0.03, 9))
    graph = agrees_with_litert(net, net.concat([a, b])).graph
    assert kinds(graph) == ["Convert", "Concat"]
    assert {x.quant for x in graph.nodes[1].inputs} == {graph.outputs[0].quant}


@cases("fault", ["axis", "no scale", "wrong scale"])
def test_a_quantised_bias_is_in_the_accumulators_units(fault):
    net = Net(int8=True)
    y = net.depthwise(net.input((1, 4, 4, 3)))
    (x,), sound, bias = net.sample(), read(net, y), net.graph.tensors[2]
    if fault == "axis":
        bias.quantization.quantizedDimension = 3
    else:
        bias.quantization.scale = None if fault == "no scale" else [1.0] * 3
    model = read(net, y)
    assert model.graph.nodes[0].inputs[2].origin.site == (0, 0, 2)
    np.testing.assert_array_equal(run_model(model, x), run_model(sound, x))


def test_dynamic_shapes(net):
    y = net.conv(net.input((-1, -1, 4, 2), name="x"), 3)
    assert read(net, y, x=(2, 9, 4, 2)).graph.outputs[0].shape == (2, 9, 4, 3)
    with pytest.raises(GradletError, match="--input-shape x="):
        read(net, y)


def test_old_files_have_only_the_short_opcode(net):
    y = net.tanh(net.input((2,)))
    net.tree.operatorCodes[0].builtinCode = 0
    assert read(net, y).ops[0].kind == "TANH"


def test_buffers_behind_the_flatbuffer(net):
    y = net.dense(net.input((1, 3)), 2)
    inline, (x,), tail = read(net, y), net.sample(), b""
    for buffer in net.tree.buffers[1:]:
        buffer.offset, buffer.size, tail, buffer.data = (
            4096 + len(tail),
            len(buffer.data),
            tail + bytes(buffer.data),
            None,
        )
    content = pack(net.tree).ljust(4096, b"\0") + tail
    model = read_tflite(content, ReadOptions())
    np.testing.assert_array_equal(run_model(model, x), run_model(inline, x))
    assert model.fingerprint == inline.fingerprint == hashlib.sha256(tail).digest()
    with pytest.raises(GradletError, match="cut short"):
        read_tflite(content[:-1], ReadOptions())


def test_all_unsupported_ops_are_listed_at_once(net):
    x = net.op("TOPK_V2", [net.op("SVDF", [net.input((2,))], net.tensor((2,), name="filter"))])
    x = while_loop(net, [net.constant(0), x], below(2), lambda body, i, x: (body.add(i, 1), body.op("UNIQUE", [x])))[1]
    y = net.op("CUSTOM", [net.op("SVDF", [x])])
    net.tree.operatorCodes[-1].customCode = "Mfcc"
    with pytest.raises(GradletError) as refusal:
        read(net, y)
    for part in ("SVDF: op 0 'filter', op 3", "TOPK_V2: op 1", "UNIQUE: inside op 2", "CUSTOM 'Mfcc': op 4"):
        assert part in str(refusal.value)


def quantization(**fields):
    return {"quantization": table("QuantizationParameters", **{"scale": [0.1], "zeroPoint": [0], **fields})}


@cases(
    "tensor, fields, message",
    [
        (1, {"sparsity": table("SparsityParameters")}, "sparse"),
        (1, {"compressionType": 1}, "external buffer"),
        (1, {"type": 17}, "int4"),
        (1, {"shape": [2, 4]}, "do not fit its shape"),
        (1, {"buffer": 0}, "nothing computes or stores"),
        (1, {"buffer": 99}, "buffer 99"),
        (1, quantization(detailsType=3, details=table("BlockwiseQuantization")), "blockwise"),
        (1, quantization(scale=[0.1] * 3, quantizedDimension=1), "not per output channel"),
        (1, quantization(scale=[0.1] * 5), "do not fit its shape"),
        (0, {"type": 4}, "cannot give quantised int8 from int64"),
        (0, {"shape": [1 << 20, 1 << 20]}, "outside the limits"),
        (0, quantization(zeroPoint=[300]), "zero point"),
        *((3, quantization(scale=[scale]), "not a positive number") for scale in (-1, np.inf, np.nan)),
        (3, {"type": 0}, "cannot give float32 from quantised int8"),
    ],
)
def test_tensors_that_are_refused(tensor, fields, message):
    net = Net(int8=True)
    y = net.dense(net.input((1, 3)), 2)
    vars(net.graph.tensors[tensor]).update(fields)
    with pytest.raises(GradletError, match=message):
        read(net, y)


def test_shuffled_weights_are_refused(net):
    with pytest.raises(GradletError, match="shuffled"):
        read(net, dense(net, net.input((1, 3)), net.weight(2, 3), weightsFormat=1))


@cases("value, message", [(np.nan, "NaN"), (-np.inf, "infinite")])
def test_weights_must_be_finite(net, value, message):
    with pytest.raises(GradletError, match=f"'w'.*{message}"):
        read(net, dense(net, net.input((1, 2)), net.constant([[1.0, value]], name="w")))


def test_a_mask_may_be_infinite(net):
    agrees_with_litert(net, net.softmax(net.add(net.input((1, 3)), [0.0, -np.inf, 0.0])))


def test_a_shape_that_depends_on_the_data_is_refused(net):
    with pytest.raises(GradletError, match=r"op 0 \(RESHAPE\).*'to'.*known when compiling"):
        read(net, net.op("RESHAPE", [net.input((4,)), net.input((2,), "int32", name="to")]))


def composite(net, subgraph, *inputs):
    y = net.op("STABLEHLO_COMPOSITE", inputs)
    operator = net.graph.operators[-1]
    operator.builtinOptions2 = table("StableHLOCompositeOptions", name="odml.x", decompositionSubgraphIndex=subgraph)
    operator.builtinOptions2Type = circle.BuiltinOptions2.BuiltinOptions2.StableHLOCompositeOptions
    return y


def test_a_composite_is_its_subgraph(net):
    inner = Net(parent=net)
    inner.returns(inner.tanh(inner.mul(inner.input((3,)), inner.input((3,)))))
    model = read(net, composite(net, 1, composite(net, 1, net.input((3,)), [1.0, 2.0, 3.0]), [0.5, -1.0, 2.0]))
    (x,) = net.sample()
    np.testing.assert_allclose(run_model(model, x)[0], np.tanh(np.tanh(x * [1, 2, 3]) * [0.5, -1, 2]), atol=1e-6)
    assert [(node.source.index, node.inputs[1].origin.site) for node in model.graph.nodes[::2]] == [
        (0, (0, 0, 1)),
        (1, (0, 1, 1)),
    ]


def test_a_composite_that_calls_itself_is_refused(net):
    inner = Net(parent=net)
    inner.returns(composite(inner, 1, inner.input((3,))))
    with pytest.raises(GradletError, match="cycle"):
        read(net, composite(net, 1, net.input((3,))))


def test_a_cycle_is_refused(net):
    x, later = net.input((2,)), net.tensor((2,))
    net.op("TANH", [net.add(x, later)], later)
    with pytest.raises(GradletError, match="cycle"):
        read(net, later)
