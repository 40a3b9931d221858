"""Small TFLite and Circle files for tests, and LiteRT to run them.

    net = Net(seed=1)
    x = net.input((1, 8, 8, 3))
    y = net.softmax(net.dense(net.max_pool(net.conv(x, 4, activation="relu")), 5))
    net.save(tmp_path / "model.tflite", y)

`Net(int8=True)` builds the same model in full-integer form. Layers draw their own weights; `op` adds any other builtin.
"""

import math
from dataclasses import dataclass

import flatbuffers
import numpy as np
from circle_schema import circle

from support import needs

ACTIVATIONS = {None: 0, "relu": 1, "relu_n1_to_1": 2, "relu6": 3, "tanh": 4}
PADDINGS = {"same": 0, "valid": 1}


def table(kind, **fields):
    """An object of the schema, such as table("AddOptions", fusedActivationFunction=1)."""
    made = getattr(getattr(circle, kind), f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(made, name), f"{kind} has no field {name}"
        setattr(made, name, value)
    return made


def pack(tree, identifier=b"TFL3"):
    builder = flatbuffers.Builder(1024)
    builder.Finish(tree.Pack(builder), identifier)
    return bytes(builder.Output())


def unpack(content):
    return circle.Model.ModelT.InitFromPackedBuf(bytearray(content), 0)


def run_litert(content, *inputs, kernels="BUILTIN_REF"):
    """The outputs of LiteRT, by default from its reference kernels."""
    litert = needs.package("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(
        model_content=content, experimental_op_resolver_type=litert.OpResolverType[kernels]
    )
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array.astype(detail["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def stream_litert(content, steps):
    """The first output for each step, from one interpreter that keeps its state."""
    litert = needs.package("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(
        model_content=content, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    outputs = []
    for step in steps:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], step)
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.array(outputs)


@dataclass(frozen=True)
class Value:
    """A tensor of the file. `quant` is (scale, zero point) or (scales, zero points, axis)."""

    index: int
    shape: tuple
    dtype: str
    quant: tuple | None


def _pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def _slid(x, size, stride, padding, dilation=1):
    spans = [1 if padding == "same" else (k - 1) * d + 1 for k, d in zip(_pair(size), _pair(dilation), strict=True)]
    return [(n - span) // s + 1 for n, span, s in zip(x.shape[1:3], spans, _pair(stride), strict=True)]


def _window_options(stride, padding, activation):
    rows, columns = _pair(stride)
    fused = ACTIVATIONS[activation]
    return {"strideH": rows, "strideW": columns, "padding": PADDINGS[padding], "fusedActivationFunction": fused}


class Net:
    def __init__(self, seed=0, int8=False, parent=None):
        """With `parent`, this is another subgraph of that net's file."""
        self.rng = parent.rng if parent else np.random.default_rng(seed)
        self.int8 = int8
        self.tree = parent.tree if parent else table("Model", version=3, operatorCodes=[], subgraphs=[])
        self.tree.buffers = self.tree.buffers or [table("Buffer")]
        self.index = len(self.tree.subgraphs)
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.tree.subgraphs.append(self.graph)
        self.inputs = []

    def tensor(self, shape, dtype=None, quant=None, name=None, **fields):
        """Without a dtype it is float32, or in an int8 net int8 with a range of about ±4."""
        if dtype is None:
            dtype = "int8" if self.int8 or quant else "float32"
            if self.int8 and not quant:
                quant = (self.rng.uniform(0.025, 0.04), int(self.rng.integers(-10, 10)))
        index = len(self.graph.tensors)
        code = getattr(circle.TensorType.TensorType, dtype.upper())
        made = table("Tensor", shape=list(shape), type=code, name=name or f"t{index}", **fields)
        if quant:
            scales, zero_points, axis = (*quant, 0)[:3]
            scales, zero_points = (np.ravel(each).tolist() for each in np.broadcast_arrays(scales, zero_points))
            made.quantization = table(
                "QuantizationParameters", scale=scales, zeroPoint=zero_points, quantizedDimension=axis
            )
        self.graph.tensors.append(made)
        return Value(index, tuple(shape), dtype, quant)

    def input(self, shape, dtype=None, quant=None, name=None):
        """An extent of -1 is dynamic."""
        signature = list(shape) if -1 in shape else None
        name = name or f"input_{len(self.inputs)}"
        x = self.tensor([abs(extent) for extent in shape], dtype, quant, name, shapeSignature=signature)
        self.inputs.append(x)
        self.graph.inputs.append(x.index)
        return x

    def constant(self, values, quant=None, name=None):
        """Python numbers become float32 or int32, and so does float64; other arrays keep their type."""
        data = np.asarray(values)
        if data.dtype == np.float64 or (data.dtype == np.int64 and not isinstance(values, np.ndarray)):
            data = data.astype(np.float32 if data.dtype.kind == "f" else np.int32)
        self.tree.buffers.append(table("Buffer", data=np.frombuffer(data.tobytes(), np.uint8)))
        return self.tensor(data.shape, data.dtype.name, quant, name, buffer=len(self.tree.buffers) - 1)

    def quantized(self, real, axis=None, name=None):
        """A symmetric int8 constant, with one scale or one per index of `axis`."""
        others = tuple(a for a in range(real.ndim) if a != axis)
        scales = (np.abs(real).max(others, keepdims=True) / 127).astype(np.float32)
        return self.constant(np.rint(real / scales).astype(np.int8), (scales.ravel(), 0, axis or 0), name)

    def weight(self, *shape, spread=0.5, axis=None, name=None):
        real = self.rng.normal(0, spread, shape)
        return self.quantized(real, axis, name) if self.int8 else self.constant(real, name=name)

    def op(self, kind, inputs, output=None, options=None, **fields):
        """Adds a builtin, and returns its output.

        An input is a Value, None if it is absent, or anything that `constant` takes. `output` is a Value from
        `tensor`, a list of them, or a shape; by default the first input's. `options` names the table of `fields`.
        """
        inputs = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        if not isinstance(output, Value | list):
            output = self.tensor(inputs[0].shape if output is None else output)
        code = getattr(circle.BuiltinOperator.BuiltinOperator, kind)
        if code not in [entry.builtinCode for entry in self.tree.operatorCodes]:
            entry = table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
            entry.version = 2 if kind == "BROADCAST_TO" else 1
            self.tree.operatorCodes.append(entry)
        operator = table(
            "Operator",
            opcodeIndex=[entry.builtinCode for entry in self.tree.operatorCodes].index(code),
            inputs=[-1 if x is None else x.index for x in inputs],
            outputs=[y.index for y in (output if isinstance(output, list) else [output])],
        )
        if options:
            operator.builtinOptions = table(options, **fields)
            operator.builtinOptionsType = getattr(circle.BuiltinOptions.BuiltinOptions, options)
        self.graph.operators.append(operator)
        return output

    def like(self, x, shape=None):
        """An output in the encoding of `x`, as ops that only move data need."""
        return self.tensor(x.shape if shape is None else shape, x.dtype, x.quant)

    def _layer(self, kind, x, weight_shape, axis, shape, bias, name, per_channel, options, **fields):
        name = name or f"{kind.lower()}_{len(self.graph.operators)}"
        channels = weight_shape[axis]
        spread = math.sqrt(channels / math.prod(weight_shape))
        weight = self.weight(*weight_shape, spread=spread, axis=axis if per_channel else None, name=f"{name}/weight")
        real, quant = self.rng.normal(0, 0.2, channels), None
        if self.int8:
            quant = (weight.quant[0] * np.float32(x.quant[0]), 0)
            real = np.rint(real / quant[0]).astype(np.int32)
        inputs = [x, weight, self.constant(real, quant, f"{name}/bias") if bias else None]
        return self.op(kind, inputs, self.tensor(shape, name=name), options, **fields)

    def dense(self, x, units, activation=None, bias=True, keep_dims=False, name=None, per_channel=False):
        """Flattens all but the first axis, unless `keep_dims`."""
        leading = x.shape[:-1] if keep_dims else x.shape[:1]
        weight_shape = (units, math.prod(x.shape[len(leading) :]))
        fields = {"fusedActivationFunction": ACTIVATIONS[activation], "keepNumDims": keep_dims}
        layer = ("FULLY_CONNECTED", x, weight_shape, 0, (*leading, units), bias, name, per_channel)
        return self._layer(*layer, "FullyConnectedOptions", **fields)

    def conv(
        self, x, channels, size=3, stride=1, padding="same", dilation=1, groups=1, activation=None, bias=True, name=None
    ):
        shape = (x.shape[0], *_slid(x, size, stride, padding, dilation), channels)
        fields = dict(zip(("dilationHFactor", "dilationWFactor"), _pair(dilation), strict=True))
        layer = ("CONV_2D", x, (channels, *_pair(size), x.shape[3] // groups), 0, shape, bias, name, True)
        return self._layer(*layer, "Conv2DOptions", **fields, **_window_options(stride, padding, activation))

    def depthwise(
        self, x, multiplier=1, size=3, stride=1, padding="same", dilation=1, activation=None, bias=True, name=None
    ):
        shape = (x.shape[0], *_slid(x, size, stride, padding, dilation), x.shape[3] * multiplier)
        fields = dict(zip(("dilationHFactor", "dilationWFactor"), _pair(dilation), strict=True))
        fields |= {"depthMultiplier": multiplier, **_window_options(stride, padding, activation)}
        layer = ("DEPTHWISE_CONV_2D", x, (1, *_pair(size), shape[3]), 3, shape, bias, name, True)
        return self._layer(*layer, "DepthwiseConv2DOptions", **fields)

    def pool(self, kind, x, size=2, stride=None, padding="valid", activation=None):
        y = self.like(x, (x.shape[0], *_slid(x, size, stride or size, padding), x.shape[3]))
        fields = dict(zip(("filterHeight", "filterWidth"), _pair(size), strict=True))
        return self.op(kind, [x], y, "Pool2DOptions", **fields, **_window_options(stride or size, padding, activation))

    def max_pool(self, x, *args, **options):
        return self.pool("MAX_POOL_2D", x, *args, **options)

    def average_pool(self, x, *args, **options):
        return self.pool("AVERAGE_POOL_2D", x, *args, **options)

    def binary(self, kind, a, b, activation=None):
        """ADD, SUB, MUL or DIV."""
        a, b = (x if isinstance(x, Value) else self.constant(x) for x in (a, b))
        shape = np.broadcast_shapes(a.shape, b.shape)
        y = self.tensor(shape, None if a.quant else a.dtype)
        return self.op(kind, [a, b], y, f"{kind.title()}Options", fusedActivationFunction=ACTIVATIONS[activation])

    def add(self, a, b, activation=None):
        return self.binary("ADD", a, b, activation)

    def mul(self, a, b, activation=None):
        return self.binary("MUL", a, b, activation)

    def mean(self, x, axes=(1, 2), keep=False):
        shape = np.empty(x.shape, bool).any(tuple(axes), keepdims=keep).shape
        return self.op("MEAN", [x, list(axes)], shape, "ReducerOptions", keepDims=keep)

    def reshape(self, x, shape):
        return self.op("RESHAPE", [x, list(shape)], self.like(x, np.empty(x.shape, bool).reshape(shape).shape))

    def transpose(self, x, order):
        return self.op("TRANSPOSE", [x, list(order)], self.like(x, [x.shape[axis] for axis in order]))

    def pad(self, x, amounts):
        shape = [extent + sum(pair) for extent, pair in zip(x.shape, amounts, strict=True)]
        return self.op("PAD", [x, amounts], self.like(x, shape))

    def concat(self, parts, axis=-1):
        """LiteRT needs int8 parts to share one encoding: see `quantize`."""
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("CONCATENATION", parts, self.like(parts[0], shape), "ConcatenationOptions", axis=axis)

    def softmax(self, x, beta=1.0):
        y = self.tensor(x.shape, x.dtype, x.quant and (1 / 256, -128))
        return self.op("SOFTMAX", [x], y, "SoftmaxOptions", beta=beta)

    def logistic(self, x):
        return self.op("LOGISTIC", [x], self.tensor(x.shape, x.dtype, x.quant and (1 / 256, -128)))

    def tanh(self, x):
        return self.op("TANH", [x], self.tensor(x.shape, x.dtype, x.quant and (1 / 128, 0)))

    def quantize(self, x, quant=(1 / 32, 0), dtype="int8"):
        return self.op("QUANTIZE", [x], self.tensor(x.shape, dtype, quant))

    def dequantize(self, x):
        return self.op("DEQUANTIZE", [x], self.tensor(x.shape, "float32"))

    def returns(self, *outputs):
        self.graph.outputs = [y.index for y in outputs]

    def build(self, *outputs, identifier=b"TFL3"):
        """The file's bytes. Circle's identifier is b"CIR0"."""
        self.returns(*outputs)
        return pack(self.tree, identifier)

    def save(self, path, *outputs):
        path.write_bytes(self.build(*outputs, identifier=b"CIR0" if path.suffix == ".circle" else b"TFL3"))
        return path

    def sample(self):
        """Random values for each input. Plain integers are 0 to 2, so that they can be indices."""

        def draw(x):
            if x.quant:
                return self.rng.integers(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, x.shape, endpoint=True)
            return self.rng.normal(size=x.shape) if x.dtype == "float32" else self.rng.integers(0, 3, x.shape)

        return [np.asarray(draw(x)).astype(x.dtype) for x in self.inputs]
