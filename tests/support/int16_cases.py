"""Small 16x8 models and integer LSTMs, spelled as TensorFlow's converter spells them."""

import numpy as np

from support.int8_cases import IMAGE, ROWS
from support.int8_cases import OPERATORS as INT8_OPERATORS
from support.tflite_files import Net

_INT32 = 2


class ShortNet(Net):
    """Activations are int16 with a range of about ±4, and biases int64."""

    def __init__(self, seed=0, bias_type="int64"):
        super().__init__(seed, int8=True)
        self.bias_type = bias_type

    def tensor(self, shape, dtype=None, quant=None, name=None, **fields):
        if dtype is None:
            dtype, quant = "int16", ((quant[0] if quant else self.rng.uniform(0.025, 0.04)) / 256, 0)
        return super().tensor(shape, dtype, quant, name, **fields)

    def shorts(self, *shape, scale=3e-5):
        return self.constant(self.rng.integers(-32767, 32767, shape).astype(np.int16), (scale, 0))

    def _layer(self, kind, *arguments, **fields):
        if self.bias_type == "int32" and kind != "DEPTHWISE_CONV_2D":
            return super()._layer(kind, *arguments, quantizedBiasType=_INT32, **fields)
        y = super()._layer(kind, *arguments, **fields)
        operator = self.graph.operators[-1]
        if operator.inputs[2] >= 0:
            bias = self.graph.tensors[operator.inputs[2]]
            values = self.tree.buffers[bias.buffer].data.view(np.int32).astype(np.int64)
            operator.inputs[2] = self.constant(values, (bias.quantization.scale, 0), bias.name).index
        return y

    def _squashed(self, kind, x, options=None, **fields):
        return self.op(kind, [x], self.tensor(x.shape, "int16", (2**-15, 0)), options, **fields)

    def softmax(self, x, beta=1.0):
        return self._squashed("SOFTMAX", x, "SoftmaxOptions", beta=beta)

    def logistic(self, x):
        return self._squashed("LOGISTIC", x)

    def tanh(self, x):
        return self._squashed("TANH", x)


def with_faint_channel(net, y):
    """The last layer's first channel gets weights so small that its bias outgrows 32 bits."""
    weight, bias = (net.graph.tensors[index] for index in net.graph.operators[-1].inputs[1:])
    weight.quantization.scale[0] /= 2**16
    bias.quantization.scale[0] /= 2**16
    values = net.tree.buffers[bias.buffer].data.view(np.int64).copy()
    values[0] = round(0.7 / bias.quantization.scale[0])
    net.tree.buffers[bias.buffer].data = values.view(np.uint8)
    return y


def _int32_bias(name):
    def build(net):
        net.bias_type = "int32"
        return INT8_OPERATORS[name](net)

    return build


def _extreme(kind):
    def build(net):
        x = net.input(ROWS)
        return net.op(kind, [x, net.input(ROWS, x.dtype, x.quant)], net.like(x))

    return build


def _everywhere(kind, scale):
    return lambda net: getattr(net, kind)(net.input(ROWS, "int16", (scale, 0)))


_AS_FOR_INT8 = """conv conv_strided conv_grouped depthwise depthwise_multiplied dense dense_per_channel matmul
matmul_transposed max_pool average_pool mean mean_kept mean_same_scale sum reduce_max reduce_min add add_relu
add_broadcast sub sub_broadcast mul mul_broadcast prelu leaky_relu leaky_relu_negative relu relu6 abs exp gelu
logistic tanh softmax softmax_steep dequantise padded_conv"""

OPERATORS = {name: INT8_OPERATORS[name] for name in _AS_FOR_INT8.split()} | {
    "conv_int32_bias": _int32_bias("conv"),
    "conv_one_output": lambda net: net.conv(net.input(IMAGE), 1, 1),
    "conv_deep": lambda net: net.conv(net.input((1, 3, 3, 67)), 3),
    "conv_faint": lambda net: with_faint_channel(net, net.conv(net.input(IMAGE), 4)),
    "depthwise_faint": lambda net: with_faint_channel(net, net.depthwise(net.input(IMAGE))),
    "depthwise_narrow": lambda net: net.depthwise(net.input((2, 5, 4, 3)), dilation=2),
    "dense_int32_bias": _int32_bias("dense_per_channel"),
    "dense_no_bias": lambda net: net.dense(net.input((3, 9)), 4, bias=False),
    "dense_one_row": lambda net: net.dense(net.input((1, 1031)), 11),
    "dense_faint": lambda net: with_faint_channel(net, net.dense(net.input((3, 9)), 4, per_channel=True)),
    "mul_constant": lambda net: net.mul(net.input(ROWS), net.shorts(50)),
    "maximum": _extreme("MAXIMUM"),
    "minimum": _extreme("MINIMUM"),
    "log": lambda net: net.op("LOG", [net.input(ROWS)]),
    "rsqrt": lambda net: net.op("RSQRT", [net.op("ABS", [net.input(ROWS)])]),
    "logistic_power_of_two": _everywhere("logistic", 2**-12),
    "logistic_steep": _everywhere("logistic", 5e-4),
    "tanh_power_of_two": _everywhere("tanh", 2**-11),
    "quantise": lambda net: net.quantize(net.input(ROWS, "float32"), (7e-5, 0), "int16"),
    "requantise": lambda net: net.quantize(net.input(ROWS), (1e-4, 0), "int16"),
    "from_int8": lambda net: net.quantize(net.input(ROWS, "int8", (0.02, 9)), (1e-4, 0), "int16"),
    "to_int8": lambda net: net.quantize(net.input(ROWS), (0.02, 9)),
}


def integer_lstm(
    net, x, units, cifg=False, peephole=False, projection=None, cell=2**-12, gain=1.0, output=None, **fields
):
    """For a `Net(int8=True)`. With `output`, the hidden values, the state and the output each have an encoding."""
    batch, width = x.shape[1 if fields.get("timeMajor") else 0], projection or units
    state, hidden = (0.0071, -9), (0.006, 5) if projection or output else (0.0071, -9)

    def bias(count, scale):
        return net.constant(np.rint(net.rng.normal(0, 0.5, count) / scale).astype(np.int32), (scale, 0))

    def gates(make, count=4):
        return [None if cifg and gate == 0 else make(gate) for gate in range(count)]

    def peep(gate):
        return net.constant(net.rng.integers(-32767, 32767, units).astype(np.int16), (2e-5, 0)) if peephole else None

    inputs = gates(lambda _: net.weight(units, x.shape[2], spread=0.3 * gain))
    weights = [*inputs, *gates(lambda _: net.weight(units, width, spread=0.5 * gain)), *gates(peep, 3)]
    weights += gates(lambda gate: bias(units, inputs[gate].quant[0] * np.float32(x.quant[0])))
    projecting = net.weight(width, units) if projection else None
    weights += [projecting, projecting and bias(width, projecting.quant[0] * np.float32(hidden[0]))]
    states = [
        net.tensor((batch, width), "int8", state, isVariable=True),
        net.tensor((batch, units), "int16", (cell, 0), isVariable=True),
    ]
    y = net.tensor((*x.shape[:2], width), "int8", output or state)
    options, fields = "UnidirectionalSequenceLSTMOptions", {"fusedActivationFunction": 4} | fields
    net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *weights, *states, *[None] * 4], y, options, **fields)
    inner = [*(net.tensor((0,), "float32") for _ in range(4)), net.tensor((0,), "int8", hidden)]
    net.graph.operators[-1].intermediates = [each.index for each in inner]
    return y


LSTMS = {
    "plain": {"cellClip": 10.0},
    "time_major": {"timeMajor": True, "cellClip": 0.7},
    "cifg": {"cifg": True, "cell": 2**-15},
    "saturating": {"gain": 12.0, "cell": 2**-14},
    "coarse_cell": {"cell": 2**-9, "gain": 4.0},
    "peephole": {"peephole": True},
    "peephole_cifg": {"peephole": True, "cifg": True},
    "projection": {"projection": 3, "projClip": 0.5},
    "other_output": {"output": (0.0083, 4)},
}
