"""Single quantised nodes of awkward shapes, for tests of the kernels."""

import math
from dataclasses import replace

import numpy as np

from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import Clamp, Epilogue, Node, Quantization, ReadOptions, Tensor
from gradlet.ops.conv import Conv, Depthwise
from gradlet.ops.elementwise import Map
from gradlet.ops.linear import Dense
from gradlet.ops.pool import AveragePool, MaxPool, MaxPoolIndex
from gradlet.ops.reduce import Softmax
from gradlet.ops.window import Window
from gradlet.passes.activations import fuse_activations
from support.int8_cases import OPERATORS
from support.tflite_files import Net

RELU, NARROW = (0.0, math.inf), (-0.5, 1.0)
rng = np.random.default_rng(0)


def encoded(shape, scale=0.03, zero=-7, dtype="int8"):
    return Tensor("activation", tuple(shape), dtype, Quantization((scale,), (zero,)))


def node(op, *inputs, clamp=None, **output):
    return Node(op, inputs, (encoded(op.shape(*inputs), **output),), epilogue=Epilogue([Clamp(clamp)] if clamp else []))


def layer(op, image, weight_shape, trained="", gain=1.0, bias=True, x_zero=-128, **output):
    """`trained` names what comes at run time. A large `gain` makes multipliers above 1."""
    axis = 3 * isinstance(op, Depthwise)
    channels, x = weight_shape[axis], encoded(image, zero=x_zero)
    scales = gain * rng.uniform(0.002, 0.006, channels) * math.sqrt(channels / math.prod(weight_shape))
    values = rng.integers(-128, 128, weight_shape).astype(np.int8) if gain == 1 else rng.integers(-1, 2, weight_shape)
    quant = Quantization(tuple(scales), (0,) * channels, axis)
    inputs = [x, Tensor("weight", weight_shape, "int8", quant, None if "w" in trained else values.astype(np.int8))]
    if bias:
        quant, values = Quantization(tuple(scales * 0.03), (0,) * channels, 0), rng.integers(-99, 99, channels)
        inputs.append(Tensor("bias", (channels,), "int32", quant, None if "b" in trained else values.astype(np.int32)))
    return node(op, *inputs, **output)


def window(image, size, stride=1, dilation=1, padding=None):
    made = Window(*(each if isinstance(each, tuple) else (each, each) for each in (size, stride, dilation)))
    return replace(made, padding=padding) if padding else made.same(image[1:3])


def conv(image, outputs, *geometry, **options):
    sliding = window(image, *geometry)
    return layer(Conv(sliding), image, (outputs, *sliding.size, image[3]), **options)


def depthwise(image, multiplier, *geometry, **options):
    sliding = window(image, *geometry)
    return layer(Depthwise(sliding), image, (1, *sliding.size, image[3] * multiplier), **options)


def dense(rows, depth, outputs, **options):
    return layer(Dense(), (rows, depth), (outputs, depth), **options)


def add(size, a_scale, b_scale, **output):
    return node(Map("add"), encoded((size,), a_scale, 11), encoded((size,), b_scale, -128), **output)


def pool(kind, image, *geometry, **output):
    return node(kind(window(image, *geometry)), encoded(image), **output)


def from_file(name):
    net = Net(int8=True)
    return fuse_activations(read_tflite(net.build(OPERATORS[name](net)), ReadOptions()).graph).nodes[-1]


VALID = ((0, 0), (0, 0))
TILED = {
    "pointwise": conv((1, 3, 3, 8), 6, 1, clamp=RELU, zero=-128),
    "pointwise-deep": conv((1, 1, 5, 212), 75, 1, trained="b", x_zero=127),
    "pointwise-ragged": conv((1, 2, 2, 7), 3, 1, trained="wb", dtype="int16"),
    "pointwise-threes": conv((1, 5, 11, 92), 7, 1, clamp=NARROW),
    "pointwise-threes-and-twos": conv((1, 2, 5, 24), 9, 1, trained="b", dtype="int16"),
    "pointwise-long": conv((1, 2, 2, 139), 5, 1, clamp=RELU),
    "pointwise-strided": conv((1, 5, 4, 12), 2, 1, 2, bias=False, clamp=NARROW),
    "conv": conv((1, 4, 5, 16), 10, 3, trained="w"),
    "conv-rgb": conv((2, 7, 6, 3), 5, 3, 2, dtype="int16"),
    "conv-trained-rgb": conv((1, 5, 5, 3), 70, 3, trained="wb"),
    "conv-gray": conv((1, 11, 6, 1), 8, (10, 4), 2, clamp=RELU),
    "conv-dilated": conv((1, 1, 9, 5), 4, (1, 3), 1, 2, dtype="uint8", zero=120),
    "conv-far-padding": conv((1, 2, 2, 4), 4, 2, 1, 1, ((3, 0), (0, 3))),
    "conv-two-terms": conv((1, 1, 6, 1), 3, (1, 2), trained="w"),
    "conv-growing": conv((1, 3, 3, 4), 9, 1, gain=700, x_zero=0),
    "conv-whole-image": conv((1, 3, 2, 5), 6, (3, 2), 1, 1, VALID, dtype="int16"),
    "conv-wrapping": from_file("conv_wrapping"),
    "dense": dense(1, 203, 50),
    "dense-deep": dense(1, 4200, 4, trained="wb"),
    "dense-deep-rows": dense(2, 4200, 2),
    "depthwise-wide": depthwise((1, 3, 3, 2100), 1, 3),
    "dense-trained": dense(1, 64, 3, trained="wb", dtype="int16"),
    "dense-one-output": dense(3, 3, 1, trained="b", clamp=NARROW),
    "dense-rows": dense(5, 20, 7, trained="b"),
    "dense-growing": dense(1, 4, 9, gain=700, x_zero=0),
    "dense-relu": dense(1, 130, 133, clamp=RELU, zero=-128),
    "dense-growing-rows": dense(3, 17, 6, gain=700, x_zero=0, dtype="int16"),
    "dense-ties": from_file("dense_ties"),
    "depthwise": depthwise((1, 9, 2, 8), 1, 3, clamp=RELU, zero=-128),
    "depthwise-in-blocks": depthwise((2, 12, 2, 208), 1, 5, trained="wb"),
    "depthwise-ragged": depthwise((1, 4, 4, 13), 1, 3, 2, dtype="int16"),
    "depthwise-ragged-blocks": depthwise((1, 2, 3, 65), 1, 7, clamp=NARROW),
    "depthwise-dilated": depthwise((1, 13, 6, 4), 1, (3, 2), 1, 2),
    "depthwise-long": depthwise((1, 1, 60, 16), 1, (1, 11), bias=False),
    "depthwise-multiplied": depthwise((1, 5, 4, 2), 4, 3, trained="w"),
    "depthwise-gray": depthwise((1, 6, 6, 1), 6, 3, 2, trained="b"),
    "depthwise-growing": depthwise((1, 3, 3, 8), 1, 2, gain=700, x_zero=0, dtype="int16"),
    "paired": depthwise((2, 11, 16, 8), 1, 3, trained="wb", clamp=RELU, zero=-128),
    "paired-strided": depthwise((1, 14, 22, 6), 1, 7, 2, dtype="int16"),
    "paired-even": depthwise((1, 9, 13, 4), 1, (4, 2), clamp=NARROW, x_zero=127),
    "paired-sparse": depthwise((1, 17, 31, 4), 1, (5, 4), (3, 2), 1, VALID, gain=700, x_zero=0),
    "paired-tall": depthwise((1, 8, 8, 4), 1, 7),
    "lined-ragged": depthwise((2, 7, 9, 13), 1, 3, 2, dtype="int16", x_zero=127),
    "lined-narrowed": depthwise((1, 6, 9, 16), 1, (4, 2), clamp=NARROW, trained="w"),
    "lined-sparse": depthwise((1, 17, 21, 8), 1, (2, 3), (3, 4), 1, VALID, gain=700, x_zero=0, dtype="uint8", zero=9),
    "lined-large": depthwise((1, 13, 12, 8), 1, 7, (2, 1)),
    "depthwise-dilated-wide": depthwise((1, 14, 5, 16), 1, 3, 1, 2),
    "depthwise-wrapping": from_file("depthwise_wrapping"),
    "add": add(1001, 0.02, 0.03, scale=0.05),
    "add-equal-scales": add(300, 2**-5, 2**-5, scale=2**-4, zero=0, dtype="int16"),
    "add-unlike-scales": add(3, 0.04, 0.0001, clamp=NARROW),
    "max-pool": pool(MaxPool, (1, 5, 6, 18), 3, 2, clamp=NARROW),
    "max-pool-narrow": pool(MaxPool, (2, 4, 4, 3), 2, 2),
    "average-pool": pool(AveragePool, (1, 5, 4, 7), (5, 3)),
}
PLAIN = {
    "depthwise-narrow": depthwise((1, 4, 4, 3), 1, 3, trained="wb", dtype="int16"),
    "depthwise-past-the-image": depthwise((1, 2, 2, 4), 1, 2, 1, 3),
    "conv-one-output": conv((1, 4, 3, 5), 1, 3),
    "max-pool-dilated": pool(MaxPool, (1, 7, 7, 2), 3, 1, 2),
    "average-pool-rescaled": pool(AveragePool, (1, 4, 6, 5), 2, 2, scale=0.02),
    "max-pool-index": replace(
        pool(MaxPoolIndex, (1, 5, 5, 3), 3, 2), outputs=(Tensor("index", (1, 3, 3, 3), "uint8"),)
    ),
    "softmax-255-steps": node(Softmax(), encoded((4, 9), 0.1), scale=1 / 255, zero=0, dtype="uint8"),
    "softmax-flat": node(Softmax(), encoded((1, 700), 0.001), scale=1 / 256, zero=-128),
} | {
    name: from_file(name)
    for name in [
        "conv_grouped",
        "conv_uint8",
        "dense_uint8",
        "matmul",
        "matmul_transposed",
        "mean",
        "sum",
        "reduce_min",
        "add_broadcast",
        "sub_broadcast",
        "mul",
        "mul_scalar",
        "maximum",
        "squared_difference",
        "prelu",
        "leaky_relu",
        "logistic",
        "softmax_steep",
        "quantise",
        "from_uint8",
        "to_uint8",
    ]
}
