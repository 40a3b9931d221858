"""Each op and attribute, on a small file, against LiteRT's reference kernels."""

import itertools

import numpy as np
import pytest

from support.tflite_checks import agrees_with_litert, kinds
from support.tflite_files import Net

cases = pytest.mark.parametrize
IMAGE = (2, 7, 6, 4)
PLAIN_UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    ROUND SIGN SIN SQUARE TANH ZEROS_LIKE"""
FLAG_PAIRS = list(itertools.product([False, True], repeat=2))


@pytest.fixture
def net():
    return Net()


def like_input(net, x):
    """An output whose shape LiteRT and the reader each work out for themselves."""
    return net.like(x, ())


@cases("kind", PLAIN_UNARY.split())
def test_unary(net, kind):
    agrees_with_litert(net, net.op(kind, [net.mul(net.input((3, 9)), 4.0)]))


@cases("kind", ["LOG", "SQRT", "RSQRT"])
def test_unary_on_positive_values(net, kind):
    agrees_with_litert(net, net.op(kind, [net.op("EXP", [net.input((3, 5))])]))


@cases(
    "kind, options, fields",
    [
        ("GELU", "GeluOptions", {}),
        ("GELU", "GeluOptions", {"approximate": True}),
        ("LEAKY_RELU", "LeakyReluOptions", {"alpha": 0.3}),
        ("LEAKY_RELU", "LeakyReluOptions", {"alpha": 1.5}),
        ("SOFTMAX", "SoftmaxOptions", {"beta": 1.0}),
        ("SOFTMAX", "SoftmaxOptions", {"beta": 0.4}),
        ("L2_NORMALIZATION", "L2NormOptions", {}),
        ("SPACE_TO_DEPTH", "SpaceToDepthOptions", {"blockSize": 2}),
        ("DEPTH_TO_SPACE", "DepthToSpaceOptions", {"blockSize": 2}),
        ("SQUEEZE", "SqueezeOptions", {}),
        ("SQUEEZE", "SqueezeOptions", {"squeezeDims": [-4]}),
        ("RESHAPE", "ReshapeOptions", {"newShape": [3, -1]}),
    ],
)
def test_unary_with_options(net, kind, options, fields):
    agrees_with_litert(net, net.op(kind, [net.input((1, 4, 6, 8))], None, options, **fields))


@cases("radius", [0, 1, 9])
def test_local_response_normalization(net, radius):
    fields = {"radius": radius, "bias": 2, "alpha": 0.3, "beta": 0.7}
    y = net.op("LOCAL_RESPONSE_NORMALIZATION", [net.input(IMAGE)], None, "LocalResponseNormalizationOptions", **fields)
    # LiteRT's reference kernel ends its window one channel short of the definition; the one that users run does not.
    agrees_with_litert(net, y, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES")


def test_l2_normalization_of_nearly_nothing(net):
    y = net.op("L2_NORMALIZATION", [net.mul(net.input((2, 3)), [[0.0], [1e-7]])], None, "L2NormOptions")
    agrees_with_litert(net, y)


@cases("kind", ["ADD", "SUB", "MUL", "DIV"])
@cases("activation", [None, "relu", "relu6", "relu_n1_to_1"])
def test_arithmetic(net, kind, activation):
    agrees_with_litert(net, net.binary(kind, net.mul(net.input((2, 1, 5)), 5.0), net.input((3, 1)), activation))


@cases("kind", ["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU", "FLOOR_DIV", "FLOOR_MOD", "POW"])
def test_binary(net, kind):
    x = net.input((2, 3, 5))
    agrees_with_litert(net, net.op(kind, [net.op("EXP", [x]) if kind == "POW" else x, net.input((3, 1))]))


@cases("kind", ["FLOOR_DIV", "FLOOR_MOD", "DIV"])
def test_integer_division_with_either_sign(net, kind):
    x = net.input((8, 1), "int32")
    y = net.op(kind, [x, [3, -3, 1, -2]], net.like(x, (8, 4)))
    agrees_with_litert(net, y, inputs=[np.arange(-4, 4, dtype=np.int32).reshape(8, 1)])


def test_add_n(net):
    agrees_with_litert(net, net.op("ADD_N", [net.input((2, 3)) for _ in range(3)]))


@cases("kind", ["LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"])
def test_comparison(net, kind):
    agrees_with_litert(net, net.op(kind, [net.input((9, 1), "int32"), [0, 1, 2]], net.tensor((9, 3), "bool")))


def test_logic(net):
    a, b, axis = net.input((6, 3), "bool"), net.input((6, 3), "bool"), net.constant([1])
    agrees_with_litert(
        net,
        *(net.op(kind, [a, b], net.like(a)) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
        inverse := net.op("LOGICAL_NOT", [a], net.like(a)),
        net.op("REDUCE_ANY", [inverse, axis], net.like(a), "ReducerOptions"),
        net.op("REDUCE_ALL", [a, axis], net.like(a), "ReducerOptions", keepDims=True),
    )


@cases("kind, condition", [("SELECT", (4, 4)), ("SELECT", (4,)), ("SELECT_V2", (4,)), ("SELECT_V2", (2, 4, 1))])
def test_select(net, kind, condition):
    mask = net.constant(np.arange(np.prod(condition)).reshape(condition) % 3 == 0)
    agrees_with_litert(net, net.op(kind, [mask, net.input((4, 4)), net.input((4, 4))], (4, 4)))


@cases(
    "old, new",
    [("float32", "int32"), ("float32", "bool"), ("uint8", "float32"), ("bool", "float32"), ("int64", "int32")],
)
def test_cast(net, old, new):
    agrees_with_litert(net, net.op("CAST", [net.input((20,), old)], net.tensor((20,), new)))


@cases("kind", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"])
@cases("axes, keep", [([1, 2], False), ([-1, 0, -1], True), (1, False), (np.zeros(0, np.int32), False)])
def test_reduction(net, kind, axes, keep):
    agrees_with_litert(net, net.op(kind, [net.input((2, 3, 4)), axes], None, "ReducerOptions", keepDims=keep))


@cases("kind, options", [("ARG_MAX", "ArgMaxOptions"), ("ARG_MIN", "ArgMinOptions")])
@cases("dtype, axis", [("float32", -1), ("uint8", 0)])
def test_position_of_extreme(net, kind, options, dtype, axis):
    agrees_with_litert(
        net, net.op(kind, [net.input((5, 6), dtype), axis], net.tensor((), "int64"), options, outputType=4)
    )


@cases("exclusive, reverse", FLAG_PAIRS)
def test_cumsum(net, exclusive, reverse):
    y = net.op("CUMSUM", [net.input((2, 4, 3)), 1], None, "CumsumOptions", exclusive=exclusive, reverse=reverse)
    agrees_with_litert(net, y)


@cases("options", [{}, {"keep_dims": True}, {"bias": False, "activation": "relu"}])
def test_dense(net, options):
    agrees_with_litert(net, net.dense(net.input((2, 3, 4)), 5, **options))


def test_dense_folds_leading_axes_into_the_batch(net):
    y = net.op("FULLY_CONNECTED", [net.input((2, 3, 4)), net.weight(5, 6), None], None, "FullyConnectedOptions")
    agrees_with_litert(net, y)


@cases("left, right", FLAG_PAIRS)
def test_batch_matmul(net, left, right):
    a, b = net.input((2, 1, 4, 3) if left else (2, 1, 3, 4)), net.weight(*((3, 5, 4) if right else (3, 4, 5)))
    y = net.op("BATCH_MATMUL", [a, b], None, "BatchMatMulOptions", adjointLhs=left, adjointRhs=right)
    agrees_with_litert(net, y)


@cases("padding", ["same", "valid"])
@cases("window", [{}, {"stride": 2}, {"size": (2, 3), "stride": (1, 3)}, {"dilation": (3, 2), "activation": "relu6"}])
def test_convolutions(net, padding, window):
    x = net.input(IMAGE)
    layers = [net.conv(x, 6, groups=groups, padding=padding, **window) for groups in (1, 2)]
    agrees_with_litert(net, *layers, *(net.depthwise(x, times, padding=padding, **window) for times in (1, 3)))


@cases(
    "size, stride, padding, extent",
    [
        (3, (2, 2), 0, (8, 6)),
        (4, (2, 2), 0, (7, 5)),
        (3, (1, 2), 1, (6, 7)),
        (3, (2, 2), 1, (10, 8)),
        (2, (3, 3), 0, (12, 9)),
        (2, (3, 3), 1, (12, 9)),
    ],
)
def test_transposed_convolution(net, size, stride, padding, extent):
    inputs = [[2, *extent, 5], net.weight(5, size, size, 2), net.input((2, 4, 3, 2)), net.weight(5)]
    fields = {"padding": padding, "strideH": stride[0], "strideW": stride[1], "fusedActivationFunction": size % 2}
    agrees_with_litert(net, net.op("TRANSPOSE_CONV", inputs, None, "TransposeConvOptions", **fields))


@cases("kind", ["MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"])
@cases("window", [(2, 2, "valid"), (3, 2, "same"), ((2, 5), (3, 1), "same", "relu_n1_to_1"), (9, 9, "same")])
def test_pool(net, kind, window):
    agrees_with_litert(net, net.pool(kind, net.input(IMAGE), *window))


@cases("dtype", ["float32", "int32"])
@cases(
    "kind, attributes",
    [
        ("RESHAPE", [[4, -1]]),
        ("EXPAND_DIMS", [-2]),
        ("TRANSPOSE", [[2, 0, 1]]),
        ("TILE", [[2, 1, 3]]),
        ("BROADCAST_TO", [[2, 2, 3, 4]]),
        ("REVERSE_V2", [[1, 2]]),
        ("SLICE", [[1, 0, 1], [1, -1, 2]]),
        ("PAD", [[[0, 1], [2, 0], [1, 1]]]),
        ("GATHER_ND", [[[[1, 2], [0, 1]]]]),
        ("SPACE_TO_BATCH_ND", [[2], [[1, 2]]]),
        ("BATCH_TO_SPACE_ND", [[2], [[1, 2]]]),
    ],
)
def test_rearrangement(net, dtype, kind, attributes):
    x = net.input((2, 3, 4), dtype)
    agrees_with_litert(net, net.op(kind, [x, *attributes], like_input(net, x)))


def test_pads(net):
    x, amounts = net.input((3, 4)), [[2, 0], [1, 3]]
    mirrored = [net.op("MIRROR_PAD", [x, amounts], None, "MirrorPadOptions", mode=mode) for mode in (0, 1)]
    agrees_with_litert(net, net.op("PADV2", [x, amounts, -2.5]), *mirrored)


@cases(
    "begin, end, strides, masks",
    [
        ([0, 1, 1], [9, -1, 4], [1, 1, 2], {}),
        ([-1, 3, 0], [-9, 0, 0], [-1, -2, 1], {"endMask": 4}),
        ([1, 1, 1], [0, 0, 0], [-1, 1, -1], {"beginMask": 1, "endMask": 7}),
        ([0, -1, 0], [0, 0, 0], [1, 1, 1], {"beginMask": 5, "endMask": 5, "shrinkAxisMask": 2}),
        ([1], [3], [1], {}),
        ([0, 2], [0, 4], [1, 1], {"ellipsisMask": 1}),
        ([1, 0, 0, 2], [2, 0, 0, 3], [1, 1, 1, 1], {"newAxisMask": 2, "ellipsisMask": 4, "shrinkAxisMask": 8}),
        ([1, 1, 2], [2, 2, 2], [1, 1, 1], {"offset": True}),
    ],
)
def test_strided_slice(net, begin, end, strides, masks):
    y = net.op("STRIDED_SLICE", [net.input((3, 4, 5)), begin, end, strides], None, "StridedSliceOptions", **masks)
    agrees_with_litert(net, y)


def test_joining_and_splitting(net):
    a, b = net.input((2, 6)), net.input((2, 6))

    def several(count):
        return [like_input(net, a) for _ in range(count)]

    agrees_with_litert(
        net,
        net.concat([a, b, a], axis=-2),
        net.op("PACK", [a, b], None, "PackOptions", valuesCount=2, axis=-1),
        *net.op("UNPACK", [a], several(2), "UnpackOptions", num=2, axis=0),
        *net.op("SPLIT", [-1, a], several(3), "SplitOptions", numSplits=3),
        *net.op("SPLIT_V", [b, [1, -1, 2], 1], several(3), "SplitVOptions", numSplits=3),
    )


@cases("axis, batch, indices", [(0, 0, ()), (-1, 0, (2, 2)), (1, 1, (3, 2)), (2, 1, (3,)), (2, -1, (3, 4, 2))])
def test_gather(net, axis, batch, indices):
    inputs = [net.input((3, 4, 5)), net.input(indices, "int32")]
    agrees_with_litert(net, net.op("GATHER", inputs, None, "GatherOptions", axis=axis, batchDims=batch))


def test_lookups(net):
    rows = net.input((4,), "int32")
    agrees_with_litert(
        net,
        net.op("EMBEDDING_LOOKUP", [rows, net.weight(3, 5)], (4, 5)),
        net.op("GATHER_ND", [net.weight(3, 3, 2), net.reshape(rows, (2, 2))]),
        *(net.op("ONE_HOT", [rows, 2, 0.9, 0.1], None, "OneHotOptions", axis=axis) for axis in (0, -1)),
    )


@cases(
    "kind, options",
    [("RESIZE_BILINEAR", "ResizeBilinearOptions"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions")],
)
@cases("fields", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
def test_resize(net, kind, options, fields):
    x = net.input(IMAGE)
    agrees_with_litert(net, *(net.op(kind, [x, size], None, options, **fields) for size in ([14, 12], [5, 11], [1, 4])))


def test_shape_arithmetic_leaves_no_nodes(net):
    x = net.input((-1, 3, 4))

    def integers(*shape):
        return net.tensor(shape, "int32")

    shape = net.op("SHAPE", [x], integers(3), "ShapeOptions", outType=2)
    axes = net.op("RANGE", [1, net.op("RANK", [x], integers()), 1], integers(2))
    tail = net.op("GATHER", [net.op("BROADCAST_ARGS", [shape, [1]], integers(3)), axes], integers(2), "GatherOptions")
    size = net.op("REDUCE_PROD", [tail, [0]], integers(1), "ReducerOptions", keepDims=True)
    model = agrees_with_litert(net, net.add(net.op("RESHAPE", [x, size], (12,)), net.op("FILL", [size, 0.5], (12,))))
    assert kinds(model.graph) == ["Reshape", "Map"]


def batched_convolution(net, x, block, pads, crops, convolve):
    space = [(extent + sum(pad)) // size for extent, pad, size in zip(x.shape[1:], pads, block, strict=False)]
    batched = net.like(x, (x.shape[0] * int(np.prod(block)), *space, x.shape[-1]))
    y = convolve(net.op("SPACE_TO_BATCH_ND", [x, block, pads], batched))
    return net.op("BATCH_TO_SPACE_ND", [y, block, crops], like_input(net, y))


@cases("int8", [False, True])
@cases("layer", ["conv", "depthwise"])
@cases("pads, crops", [([[2, 3], [3, 3]], [[0, 1], [0, 0]]), ([[0, 1], [0, 3]], [[1, 2], [1, 0]])])
def test_space_to_batch_becomes_dilation(int8, layer, pads, crops):
    net = Net(int8=int8)
    y = batched_convolution(
        net, net.input(IMAGE), [2, 3], pads, crops, lambda x: getattr(net, layer)(x, 2, padding="valid")
    )
    graph = agrees_with_litert(net, y).graph
    assert "Transpose" not in kinds(graph)
    assert [(node.op.window.dilation, node.source.index) for node in graph.nodes if node.op.macs(node)] == [((2, 3), 1)]


@cases("lifted, size", [((4, 1, 5, 3), (1, 3)), ((4, 5, 1, 3), (3, 1))])
def test_dilation_of_a_sequence_drops_the_dummy_bias(net, lifted, size):
    def convolve(x):
        inputs = [net.reshape(x, lifted), net.weight(2, *size, 3), np.zeros(2)]
        y = net.op("CONV_2D", inputs, (24,), "Conv2DOptions", padding=1, strideH=1, strideW=1)
        return net.reshape(y, (4, 3, 2))

    graph = agrees_with_litert(
        net, batched_convolution(net, net.input((2, 7, 3)), [2], [[2, 1]], [[0, 1]], convolve)
    ).graph
    assert kinds(graph) == ["Reshape", "Conv", "Reshape"]
    assert len(graph.nodes[1].inputs) == 2


@cases("window", [{"padding": "same"}, {"padding": "valid", "stride": 2}])
def test_other_convolutions_between_block_moves_are_not_dilation(net, window):
    margins = [[1, 0], [0, 0]]
    y = batched_convolution(net, net.input(IMAGE), [2, 2], margins, margins, lambda x: net.conv(x, 2, **window))
    assert kinds(agrees_with_litert(net, y).graph).count("Transpose") == 2
