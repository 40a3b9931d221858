"""Convolutions and pools. Each is wrapped in transposes to channels-last, for the layout pass to cancel."""

from collections.abc import Sequence
from dataclasses import replace

from gradlet.formats.onnx.call import Call, Translator
from gradlet.formats.onnx.elementwise import power
from gradlet.formats.shapes import expand_dims
from gradlet.ir import Tensor, require
from gradlet.ops import NO_PADDING, AveragePool, Conv, ConvTranspose, Depthwise, MaxPool, Pair, Window
from gradlet.ops.compose import move_axis, pad, reshape, transpose


def _channels_last(call: Call, x: Tensor) -> Tensor:
    require(x.rank in (3, 4), f"it has {x.rank - 2} spatial dimensions, and only 1 or 2 are supported")
    x = move_axis(call.builder, x, 1, -1)
    return x if x.rank == 4 else expand_dims(call.builder, x, 1)


def _channels_first(call: Call, y: Tensor) -> Tensor:
    if call.input(0).rank == 3:
        y = reshape(call.builder, y, [y.shape[0], *y.shape[2:]])
    return move_axis(call.builder, y, -1, 1)


def _pair(call: Call, values: Sequence[int] | None, neutral: int) -> Pair:
    """One value per spatial axis, as a height and a width."""
    count = call.input(0).rank - 2
    require(not values or len(values) == count, f"{list(values or ())[:16]} does not fit {count} spatial dimensions")
    if not values:
        return neutral, neutral
    return values[0] if count == 2 else neutral, values[-1]


def _auto_pad(call: Call) -> str:
    return str(call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")) or "NOTSET"


def _explicit_window(call: Call, size: Pair) -> Window:
    declared = call.attribute("kernel_shape")
    require(not declared or _pair(call, declared, 1) == size, "its kernel_shape does not match its weight")
    pads = call.attribute("pads", []) if _auto_pad(call) == "NOTSET" else []
    before, after = _pair(call, pads[: len(pads) // 2], 0), _pair(call, pads[len(pads) // 2 :], 0)
    stride, dilation = _pair(call, call.attribute("strides"), 1), _pair(call, call.attribute("dilations"), 1)
    return Window(size, stride, dilation, ((before[0], after[0]), (before[1], after[1])))


def _window(call: Call, image: Tensor, size: Pair) -> Window:
    window, mode = _explicit_window(call, size), _auto_pad(call)
    return window.same((image.shape[1], image.shape[2]), mode == "SAME_LOWER") if "SAME" in mode else window


def _image_and_weight(call: Call) -> tuple[Tensor, Tensor]:
    x, weight = call.input(0), call.input(1)
    require(x.rank == weight.rank, f"a weight of shape {list(weight.shape)} does not fit an input of {list(x.shape)}")
    return _channels_last(call, x), _channels_last(call, weight)


def _conv(call: Call) -> Tensor:
    x, weight = _image_and_weight(call)
    window = _window(call, x, (weight.shape[1], weight.shape[2]))
    groups = call.attribute("group", 1)
    bias = [call.input(2)] if call.has(2) else []
    if groups == x.shape[3] > 1:
        y = call.add(Depthwise(window), x, transpose(call.builder, weight, [3, 1, 2, 0]), *bias)
    else:
        y = call.add(Conv(window, groups), x, weight, *bias)
    return _channels_first(call, y)


def _transposed_crop(call: Call, window: Window, axis: int, extent: int) -> Pair:
    """How much to cut from each end of all that the taps reach. A negative amount adds zeros."""
    extra = _pair(call, call.attribute("output_padding"), 0)[axis]
    mode = _auto_pad(call)
    require(extra >= 0, "its output_padding is negative")
    before, after = window.padding[axis]
    shape = call.attribute("output_shape", [])[2 - call.input(0).rank :]
    if shape or "SAME" in mode:
        wanted = _pair(call, shape, 1)[axis] if shape else extent * window.stride[axis]
        total = (extent - 1) * window.stride[axis] + window.span[axis] + extra - wanted
        before = max(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
        after = total - before
    return before, after - extra


def _conv_transpose(call: Call) -> Tensor:
    x, weight = _image_and_weight(call)
    groups = call.attribute("group", 1)
    window = _explicit_window(call, (weight.shape[1], weight.shape[2]))
    extents, padding, zeros = [], [], []
    for axis, extent in enumerate(x.shape[1:3]):
        before, after = _transposed_crop(call, window, axis, extent)
        # The primitive can add less than one stride at the end; any more is plain padding.
        zeros.append((0, max(-after - (window.stride[axis] - 1), 0)))
        padding.append((before, max(after, 0)))
        extents.append((extent - 1) * window.stride[axis] + window.span[axis] - before - after - zeros[-1][1])
    window = replace(window, padding=(padding[0], padding[1]))
    y = call.add(ConvTranspose(window, (x.shape[0], *extents, weight.shape[3] * groups), groups), x, weight)
    y = pad(call.builder, y, [(0, 0), *zeros, (0, 0)])
    if bias := call.optional(2):
        require(bias.shape == y.shape[3:], f"a bias of shape {list(bias.shape)} does not fit {y.shape[3]} channels")
        y = call.map("add", y, bias)
    return _channels_first(call, y)


def _pool_windows(call: Call, image: Tensor) -> tuple[Window, Window]:
    """The window with the padding that the file gives, and with what `ceil_mode` makes of that."""
    window = _window(call, image, _pair(call, call.attribute("kernel_shape"), 1))
    if not call.attribute("ceil_mode", 0):
        return window, window
    given, needed = [], []
    for axis, (before, after) in enumerate(window.padding):
        extent, stride, span = image.shape[1 + axis], window.stride[axis], window.span[axis]
        last = -((span - before - extent - after) // stride)
        if last * stride >= before + extent:  # No window starts in the padding at the end.
            last -= 1
        reach = max(last * stride + span - before - extent, 0)
        given.append((before, min(after, reach)))
        needed.append((before, reach))
    return replace(window, padding=(given[0], given[1])), replace(window, padding=(needed[0], needed[1]))


def _max_pool(call: Call) -> Tensor:
    x = _channels_last(call, call.input(0))
    return _channels_first(call, call.add(MaxPool(_pool_windows(call, x)[1]), x))


def _average_pool(call: Call) -> Tensor:
    x = _channels_last(call, call.input(0))
    given, window = _pool_windows(call, x)
    counted = given.padding if call.attribute("count_include_pad", 0) else NO_PADDING
    return _channels_first(call, call.add(AveragePool(window, counted), x))


def _lp_pool(call: Call) -> Tensor:
    x, order = _channels_last(call, call.input(0)), call.attribute("p", 2)
    window = _pool_windows(call, x)[1]
    mean = call.add(AveragePool(window, window.padding), power(call, call.map("abs", x), order))
    return _channels_first(call, power(call, call.map("mul", mean, window.taps), 1 / order))


OPERATORS: dict[str, Translator] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
}
