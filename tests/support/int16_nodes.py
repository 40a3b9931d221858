"""Single nodes on 16 bits, for tests of the kernels: with LiteRT's roundings, and with zero points as ONNX has them."""

from dataclasses import replace

import numpy as np

from gradlet import ops
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import ReadOptions, Tensor, constant
from gradlet.passes.activations import fuse_activations
from support import int8_nodes
from support.int8_nodes import NARROW, encoded, window
from support.int16_cases import OPERATORS, ShortNet, integer_lstm
from support.tflite_files import Net

_FROM_FILES = """conv_strided conv_grouped conv_int32_bias conv_one_output conv_deep conv_faint depthwise_multiplied
depthwise_narrow dense_one_row dense_faint matmul_transposed max_pool average_pool mean reduce_min add_relu
sub_broadcast mul_constant prelu leaky_relu_negative abs exp logistic_steep tanh softmax quantise from_int8 to_int8"""


def _from_file(name):
    net = ShortNet()
    return fuse_activations(read_tflite(net.build(OPERATORS[name](net)), ReadOptions()).graph).nodes[-1]


def _inside_lstm(**variant):
    """One node of each kind."""
    net = Net(int8=True)
    graph = read_tflite(net.build(integer_lstm(net, net.input((9, 1, 5)), 7, **variant)), ReadOptions()).graph
    nodes = [node for node in fuse_activations(graph).walk() if isinstance(node.op, ops.Dense | ops.Map)]
    return {f"lstm {node.op} {node.inputs[-1].dtype} {node.output.dtype} {node.output.quant}": node for node in nodes}


def short(shape, scale=1e-4, zero=-9000, dtype="int16"):
    return encoded(shape, scale, zero, dtype)


def node(op, *inputs, scale=1e-4, zero=-20000, dtype="int16", **options):
    return int8_nodes.node(op, *inputs, scale=scale, zero=zero, dtype=dtype, **options)


def _layer(narrow, x_zero=-32768, weight_zero=0):
    """An int8 layer, with 256 times as many steps."""
    x, weight, bias = narrow.inputs
    biases = replace(bias.quant, scales=tuple(np.divide(bias.quant.scales, 256)))
    weight = replace(weight, quant=replace(weight.quant, zero_points=(weight_zero,) * bias.size))
    inputs = short(x.shape, 0.03 / 256, x_zero), weight, replace(bias, quant=biases)
    return node(narrow.op, *inputs, scale=2e-4, zero=-777)


IMAGE, ROWS = (1, 5, 3, 6), (20, 30)
NEAREST = {
    "conv": _layer(int8_nodes.conv(IMAGE, 5, 3)),
    "conv-trained": _layer(int8_nodes.conv((2, 4, 3, 3), 90, 3, 2, trained="wb"), 3000),
    "conv-weight-zero": _layer(int8_nodes.conv(IMAGE, 2, 2), weight_zero=5),
    "dense-trained": _layer(int8_nodes.layer(ops.Dense(), (1, 600), (7, 600), "wb")),
    "depthwise": _layer(int8_nodes.depthwise(IMAGE, 1, 3, trained="wb")),
    "matmul": node(ops.MatMul(), short((3, 9)), short((9, 4), zero=30000), scale=3e-3, zero=5),
    "add": node(ops.Map("add"), short(ROWS, zero=-32768), short(ROWS, 7e-5, 32767), scale=2e-4),
    "mul": node(ops.Map("mul"), short(ROWS, zero=-32768), short(ROWS, 7e-5, 32767), scale=5e-4, zero=32767),
    "mean": node(ops.Reduce("mean", (0,)), short(ROWS), scale=4.1e-5),
    "average-pool": node(ops.AveragePool(window(IMAGE, 2, 2, padding=ops.NO_PADDING)), short(IMAGE), clamp=NARROW),
    "sigmoid": node(ops.Map("sigmoid"), short(ROWS, 8e-4), scale=1 / 65535, zero=-32768),
    "tanh": node(ops.Map("tanh"), short(ROWS), scale=2 / 65535, zero=0),
    "softmax": node(ops.Softmax(), short(ROWS, 2e-4), scale=2**-16, zero=-32768),
    "leaky-relu": node(ops.Map("prelu"), short(ROWS), constant(-0.2), scale=9e-5),
    "to-uint16": node(ops.Convert(), short(ROWS), zero=23768, dtype="uint16"),
    "quantise": node(ops.Convert(), Tensor("x", ROWS)),
}
NODES = {name: _from_file(name) for name in _FROM_FILES.split()}
NODES |= {f"nearest {name}": each for name, each in NEAREST.items()}
NODES |= _inside_lstm(cifg=True, peephole=True, cell=2**-9, cellClip=40.0) | _inside_lstm(projection=6, cell=2**-15)
