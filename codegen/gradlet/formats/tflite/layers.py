"""Dense layers, convolutions and pools."""

from dataclasses import replace

import numpy as np

from gradlet.formats.tflite.elementwise import activate
from gradlet.formats.tflite.file import SAME, VALID, Table
from gradlet.formats.tflite.long_biases import has_short_sums, in_32_bits
from gradlet.formats.tflite.scope import Call, Stored, Translator
from gradlet.ir import Arithmetic, Quantization, Shape, Tensor, require
from gradlet.ops import AveragePool, Conv, ConvTranspose, Dense, Depthwise, MatMul, MaxPool, Pair, Window
from gradlet.ops.compose import reshape, to_float, transpose

_BIAS_SCALE_TOLERANCE = 1e-5


def parameters(call: Call, x: Tensor, channel_axis: int, bias_slot: int = 2) -> list[Tensor]:
    """A layer's weight, and its bias if it has one."""
    weight = call.weight(1)
    if weight.quant:
        require(weight.dtype not in ("int32", "int64"), f"{weight.dtype} weights are not supported")
        require(weight.quant.axis in (None, channel_axis), "its weight's scales are not per output channel")
    if not call.has(bias_slot):
        return [weight]
    bias = call.weight(bias_slot)
    if x.quant and weight.quant:
        bias = in_accumulator_scale(call, bias_slot, bias, x, weight)
    return [weight, reshape(call.builder, bias, [bias.size])]


def in_accumulator_scale(call: Call, slot: int, bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Integer kernels add the bias straight to their sums, so that is its scale whatever the file says."""
    assert x.quant and weight.quant
    types = ("int32", "int64") if x.dtype == "int16" else ("int32",)
    is_stored = bias.dtype in types and bias.data is not None
    require(is_stored, f"the bias of a quantised layer must be an {' or '.join(types)} constant")
    require(x.quant.axis is None, "its input has per-channel scales")
    scales = np.multiply(weight.quant.scales, x.quant.scales[0])
    require(len(scales) == 1 or bias.shape == scales.shape, "its bias does not fit its weight")
    found = bias.quant
    comparable = found and len(found.scales) == len(scales) and not any(found.zero_points)
    if not (found and comparable and np.allclose(found.scales, scales, rtol=_BIAS_SCALE_TOLERANCE, atol=0)):
        quant = Quantization(tuple(scales.tolist()), (0,) * len(scales), None if len(scales) == 1 else 0)
        bias = replace(bias, quant=quant, origin=call.origin(slot))
    return in_32_bits(bias) if bias.dtype == "int64" else bias


def _padded(window: Window, padding: int, image: Shape) -> Window:
    require(len(image) == 4, f"expected an image of 4 dimensions, not {list(image)}")
    require(padding in (SAME, VALID), f"there is no padding mode {padding}")
    return window.same((image[1], image[2])) if padding == SAME else window


def charge_folding(call: Call, x: Tensor, window: Window) -> None:
    """A window over a constant may be run while compiling, at a cost that the tensors' sizes do not show."""
    if call.builder.is_constant(x) and x.rank == 4:
        rows, columns = (x.shape[1 + a] * window.stride[a] + 2 * window.span[a] for a in (0, 1))
        call.scope.graph.document.spend(window.taps, 8 * window.taps * x.shape[0] * rows * columns * x.shape[3])


def _kernel_size(weight: Tensor) -> Pair:
    require(weight.rank == 4, f"expected a weight of 4 dimensions, not {list(weight.shape)}")
    return weight.shape[1], weight.shape[2]


def _fully_connected(call: Call) -> Tensor:
    options, x = call.options("FullyConnectedOptions"), call.input(0)
    require(options.weightsFormat == 0, "shuffled weights are not supported; export with the default weight format")
    weights = parameters(call, x, 0)
    require(weights[0].rank == 2, f"expected a weight of 2 dimensions, not {list(weights[0].shape)}")
    if not options.keepNumDims:
        x = reshape(call.builder, x, (-1, weights[0].shape[1]))
    return activate(call.builder, call.emit(Dense(), x, *weights), options.fusedActivationFunction)


def _batch_matmul(call: Call) -> Tensor:
    options = call.options("BatchMatMulOptions")
    a, b, stored = call.weight(0), call.weight(1), call.value(1)
    # The converter cannot transpose a variable for FULLY_CONNECTED, so this is how it writes a dense layer with one.
    if isinstance(stored, Stored) and stored.assigned_at and b.rank == 2 and not (options.adjointLhs or b.quant):
        return call.emit(Dense(), a, b if options.adjointRhs else transpose(call.builder, b, (1, 0)))
    return call.emit(MatMul(bool(options.adjointLhs), bool(options.adjointRhs)), a, b)


def convolution_parts(call: Call, x: Tensor) -> tuple[Window, list[Tensor]]:
    """The window and the parameters of a CONV_2D or DEPTHWISE_CONV_2D."""
    options = _convolution_options(call)
    weights = parameters(call, x, 0 if call.operator.kind == "CONV_2D" else 3)
    dilation = (options.dilationHFactor, options.dilationWFactor)
    window = Window(_kernel_size(weights[0]), (options.strideH, options.strideW), dilation)
    return _padded(window, options.padding, x.shape), weights


def convolve(call: Call, x: Tensor, window: Window, weights: list[Tensor]) -> Tensor:
    charge_folding(call, x, window)
    if call.operator.kind == "CONV_2D":
        y = call.emit(Conv(window, x.shape[3] // max(weights[0].shape[3], 1)), x, *weights)
        if x.dtype == "int16" and y.quant and not call.builder.is_constant(y) and has_short_sums(call.operator.options):
            y = replace(y, quant=replace(y.quant, arithmetic=Arithmetic.LITERT_32))
            call.builder.nodes[-1] = replace(call.builder.nodes[-1], outputs=(y,))
    else:
        y = call.emit(Depthwise(window), x, *weights)
    return activate(call.builder, y, _convolution_options(call).fusedActivationFunction)


def _convolution_options(call: Call) -> Table:
    return call.options("Conv2DOptions" if call.operator.kind == "CONV_2D" else "DepthwiseConv2DOptions")


def _convolution(call: Call) -> Tensor:
    x = call.input(0)
    return convolve(call, x, *convolution_parts(call, x))


def _transpose_conv(call: Call) -> Tensor:
    builder = call.builder
    options = call.options("TransposeConvOptions")
    to, x = tuple(call.ints(0, 4)), call.input(2)
    weight, *bias = (to_float(builder, tensor) for tensor in parameters(call, x, 0, bias_slot=3))
    window = _padded(Window(_kernel_size(weight), (options.strideH, options.strideW)), options.padding, to)
    require(x.rank == 4, f"expected an image of 4 dimensions, not {list(x.shape)}")
    # An output smaller than the input's reach is cropped at its end.
    rows, columns = (
        (before, max((x.shape[1 + a] - 1) * window.stride[a] + window.size[a] - before - to[1 + a], 0))
        for a, (before, _) in enumerate(window.padding)
    )
    charge_folding(call, x, window)
    op = ConvTranspose(replace(window, padding=(rows, columns)), (x.shape[0], *to[1:]))
    y = call.add(op, to_float(builder, x), transpose(builder, weight, (3, 1, 2, 0)))
    if bias:
        require(bias[0].shape == to[3:], f"a bias of shape {list(bias[0].shape)} does not fit {to[3]} channels")
        y = call.map("add", y, bias[0])
    return activate(builder, y, options.fusedActivationFunction)


def _pool(call: Call) -> Tensor:
    options, x = call.options("Pool2DOptions"), call.input(0)
    window = Window((options.filterHeight, options.filterWidth), (options.strideH, options.strideW))
    window = _padded(window, options.padding, x.shape)
    charge_folding(call, x, window)
    if call.operator.kind == "L2_POOL_2D":
        y = call.map("sqrt", call.add(AveragePool(window), call.map("square", call.real(0))))
    else:
        y = call.emit(MaxPool(window) if call.operator.kind == "MAX_POOL_2D" else AveragePool(window), x)
    return activate(call.builder, y, options.fusedActivationFunction)


OPERATORS: dict[str, Translator] = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), _pool),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    "BATCH_MATMUL": _batch_matmul,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transpose_conv,
}
