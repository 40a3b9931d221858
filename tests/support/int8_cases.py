"""Small int8 models of one operator each. A case takes a `Net(int8=True)` and returns its output."""

import numpy as np

IMAGE, ROWS = (1, 9, 7, 6), (1, 40, 50)


def _unary(kind, options=None, **fields):
    return lambda net: net.op(kind, [net.input(ROWS)], None, options, **fields)


def _binary(kind, shape, activation=None):
    return lambda net: net.binary(kind, net.input(ROWS), net.input(shape), activation)


def _extreme(kind):
    def build(net):
        x = net.input(ROWS)
        return net.op(kind, [x, net.input(ROWS, quant=x.quant)], net.like(x))

    return build


def _reduce(kind, axes, same=False):
    def build(net):
        x, shape = net.input((1, 5, 3, 200)), np.empty((1, 5, 3, 200)).sum(axes).shape
        y = net.like(x, shape) if same else net.tensor(shape, quant=(0.21, 3))
        return net.op(kind, [x, list(axes)], y, "ReducerOptions")

    return build


def _wrapping(layer):
    """Biases at the ends of int32, and a channel whose scale is too small for a multiplier."""

    def build(net):
        y = layer(net, net.input((1, 5, 5, 8), quant=(2.0**-5, 3)))
        weight, bias = (net.graph.tensors[index] for index in net.graph.operators[-1].inputs[1:])
        ends = np.resize(np.array([2**31 - 1, -(2**31), -(2**31) + 1, 2**31 - 900], np.int32), bias.shape)
        net.tree.buffers[bias.buffer].data = ends.view(np.uint8)
        scales = np.resize(np.array([3e-8, 2e-8, 1e-12, 4e-9, 1e-3], np.float32), bias.shape)
        weight.quantization.scale, bias.quantization.scale = scales.tolist(), (scales / 32).tolist()
        return y

    return build


def _unsigned(kind, weight_shape, output_shape, options, **fields):
    """A layer of the older scheme, whose weights have a zero point."""

    def build(net):
        x = net.input(IMAGE, "uint8", (0.03, 120))
        weight = net.constant(net.rng.integers(0, 256, weight_shape).astype(np.uint8), (0.003, 131))
        bias = net.constant(net.rng.integers(-999, 999, output_shape[-1]).astype(np.int32), (0.03 * 0.003, 0))
        return net.op(kind, [x, weight, bias], net.tensor(output_shape, "uint8", (0.05, 99)), options, **fields)

    return build


def _ties(net):
    """Scales that are powers of two, so that many sums lie halfway between two steps."""
    x = net.input((60, 4), quant=(0.5, 0))
    weight = net.constant(net.rng.integers(-2, 3, (9, 4)).astype(np.int8), (0.25, 0))
    return net.op("FULLY_CONNECTED", [x, weight, None], net.tensor((60, 9), quant=(0.5, 1)), "FullyConnectedOptions")


def _matmul(**fields):
    def build(net):
        a, b = net.input((2, 3, 20, 20)), net.input((1, 3, 20, 20))
        return net.op("BATCH_MATMUL", [a, b], net.tensor(a.shape, quant=(0.4, 5)), "BatchMatMulOptions", **fields)

    return build


_STEPS = {"strideH": 1, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 1}

OPERATORS = {
    "conv": lambda net: net.conv(net.input(IMAGE), 7, activation="relu"),
    "conv_strided": lambda net: net.conv(net.input(IMAGE), 5, (5, 2), 2, activation="relu_n1_to_1"),
    "conv_grouped": lambda net: net.conv(net.input(IMAGE), 9, groups=3, dilation=2),
    "conv_wrapping": _wrapping(lambda net, x: net.conv(x, 20)),
    "conv_uint8": _unsigned("CONV_2D", (5, 3, 3, 6), (1, 9, 7, 5), "Conv2DOptions", **_STEPS),
    "depthwise": lambda net: net.depthwise(net.input(IMAGE), activation="relu6"),
    "depthwise_multiplied": lambda net: net.depthwise(net.input(IMAGE), 3, stride=2),
    "depthwise_wrapping": _wrapping(lambda net, x: net.depthwise(x)),
    "dense": lambda net: net.dense(net.input(ROWS), 33, keep_dims=True),
    "dense_per_channel": lambda net: net.dense(net.input(ROWS), 33, "relu", keep_dims=True, per_channel=True),
    "dense_ties": _ties,
    "dense_uint8": _unsigned("FULLY_CONNECTED", (40, 6), (63, 40), "FullyConnectedOptions"),
    "matmul": _matmul(),
    "matmul_transposed": _matmul(adjointLhs=True, adjointRhs=True),
    "max_pool": lambda net: net.max_pool(net.input(IMAGE), 3, 2, "same", "relu"),
    "average_pool": lambda net: net.average_pool(net.input(IMAGE), (2, 3), 1, "same"),
    "mean": lambda net: net.mean(net.input((1, 5, 3, 200))),
    "mean_kept": lambda net: net.mean(net.input((1, 5, 3, 200)), keep=True),
    "mean_same_scale": _reduce("MEAN", (1,), same=True),
    "sum": _reduce("SUM", (1, 2)),
    "reduce_max": _reduce("REDUCE_MAX", (1, 3), same=True),
    "reduce_min": _reduce("REDUCE_MIN", (2,), same=True),
    "add": _binary("ADD", ROWS),
    "add_relu": _binary("ADD", ROWS, "relu"),
    "add_broadcast": _binary("ADD", (1, 1, 50)),
    "sub": _binary("SUB", ROWS),
    "sub_broadcast": _binary("SUB", (1, 40, 1)),
    "mul": _binary("MUL", ROWS, "relu6"),
    "mul_broadcast": _binary("MUL", (1, 1, 50)),
    "mul_scalar": lambda net: net.mul(net.input(ROWS), net.constant(np.int8([77]), (0.01, -3))),
    "maximum": _extreme("MAXIMUM"),
    "minimum": _extreme("MINIMUM"),
    "squared_difference": lambda net: net.op("SQUARED_DIFFERENCE", [net.input(ROWS), net.input(ROWS)]),
    "prelu": lambda net: net.op("PRELU", [net.input(ROWS), net.weight(1, 50)]),
    "leaky_relu": _unary("LEAKY_RELU", "LeakyReluOptions", alpha=0.2),
    "leaky_relu_negative": _unary("LEAKY_RELU", "LeakyReluOptions", alpha=-0.3),
    "relu": _unary("RELU"),
    "relu6": _unary("RELU6"),
    "abs": _unary("ABS"),
    "elu": _unary("ELU"),
    "exp": _unary("EXP"),
    "gelu": _unary("GELU", "GeluOptions"),
    "hard_swish": _unary("HARD_SWISH"),
    "logistic": lambda net: net.logistic(net.input(ROWS)),
    "tanh": lambda net: net.tanh(net.input(ROWS)),
    "softmax": lambda net: net.softmax(net.input((400, 5))),
    "softmax_steep": lambda net: net.softmax(net.input((100, 30), quant=(0.4, 7))),
    "quantise": lambda net: net.quantize(net.input(ROWS, "float32"), (0.013, -7)),
    "dequantise": lambda net: net.dequantize(net.input(ROWS)),
    "requantise": lambda net: net.quantize(net.input(ROWS), (0.05, 9)),
    "from_uint8": lambda net: net.quantize(net.input(ROWS, "uint8", (0.02, 128)), (0.02, 0)),
    "to_uint8": lambda net: net.quantize(net.input(ROWS), (0.02, 100), "uint8"),
    "padded_conv": lambda net: net.conv(net.pad(net.input(IMAGE), [(0, 0), (1, 2), (2, 0), (0, 0)]), 4, 3, 2, "valid"),
    "concat": lambda net: net.concat([net.quantize(net.input(IMAGE)), net.quantize(net.input(IMAGE))]),
}
