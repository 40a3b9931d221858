"""Fourier transforms, windows and mel bands. A complex tensor has its two parts on its last axis."""

from functools import partial

import numpy as np

from gradlet.formats.onnx import storage
from gradlet.formats.onnx.call import Call, Translator
from gradlet.formats.onnx.constants import cast
from gradlet.formats.shapes import expand_dims, flip, select
from gradlet.ir import Array, Builder, Tensor, check_size, constant, require
from gradlet.ops import Concat, Frames, RealFft
from gradlet.ops.compose import apply, axis_of, move_axis, narrow, pad


def _parts(builder: Builder, x: Tensor) -> list[Tensor]:
    """The real part, and the imaginary one if there is one."""
    require(x.rank >= 2 and x.shape[-1] in (1, 2), f"{list(x.shape)} does not end in one or two parts of a number")
    return [select(builder, x, x.rank - 1, part) for part in range(x.shape[-1])]


def _conjugate(builder: Builder, z: Tensor) -> Tensor:
    return apply(builder, "mul", z, constant([1.0, -1.0]))


def _completed(builder: Builder, half: Tensor, size: int) -> Tensor:
    """All bins of a real signal's spectrum, from the first half."""
    if size < 3:
        return half
    axis = half.rank - 2
    mirrored = flip(builder, narrow(builder, half, axis, 1, (size + 1) // 2), axis)
    return builder.add(Concat(axis), half, _conjugate(builder, mirrored))


def _transform(builder: Builder, parts: list[Tensor], is_onesided: bool) -> Tensor:
    require(len(parts) == 1 or not is_onesided, "a one-sided transform needs a real signal")
    halves = [builder.add(RealFft(), part) for part in parts]
    if is_onesided:
        return halves[0]
    real, *imaginary = (_completed(builder, half, parts[0].shape[-1]) for half in halves)
    if not imaginary:
        return real
    times_i = flip(builder, _conjugate(builder, imaginary[0]), real.rank - 1)
    return apply(builder, "add", real, times_i)


def _fitted(builder: Builder, z: Tensor, size: int) -> Tensor:
    """Cut, or padded with zeros."""
    return pad(builder, z, [*[(0, 0)] * (z.rank - 2), (0, size - z.shape[-2]), (0, 0)])


def _dft(call: Call) -> Tensor:
    builder, x = call.builder, call.input(0)
    axis = axis_of(call.scalar(2, call.attribute("axis", 1 if call.version < 20 else -2)), x.rank)
    require(axis < x.rank - 1, "its last axis holds the parts of a number, and cannot be transformed")
    x = move_axis(builder, x, axis, -2)
    is_onesided, is_inverse = call.choice("onesided", 0, 1), call.choice("inverse", 0, 1)
    from_half = is_onesided and is_inverse
    size = call.scalar(1, 2 * (x.shape[-2] - 1) if from_half else x.shape[-2])
    require(size > 0, "its length must be positive")
    if from_half:
        require(x.shape[-1] == 2, "a one-sided inverse needs a complex spectrum")
    x = _completed(builder, _fitted(builder, x, size // 2 + 1), size) if from_half else _fitted(builder, x, size)
    if not is_inverse:
        return move_axis(builder, _transform(builder, _parts(builder, x), is_onesided), -2, axis)
    y = _transform(builder, _parts(builder, _conjugate(builder, x) if x.shape[-1] == 2 else x), False)
    y = narrow(builder, y, -1, 0, 1) if from_half else _conjugate(builder, y)
    return move_axis(builder, call.map("mul", y, 1 / size), -2, axis)


def _stft(call: Call) -> Tensor:
    builder, x = call.builder, call.input(0)
    # PyTorch leaves out the axis of the parts.
    parts = _parts(builder, expand_dims(builder, x, 2) if x.rank == 2 else x)
    window = call.optional(2)
    size = call.scalar(3, window.size if window else parts[0].shape[-1])
    parts = [call.add(Frames(size, call.scalar(1)), part) for part in parts]
    if window:
        require(window.shape == (size,), f"its window of shape {list(window.shape)} does not fit frames of {size}")
        parts = [call.map("mul", part, window) for part in parts]
    return _transform(builder, parts, call.choice("onesided", 1, 0))


def _table(call: Call, values: Array) -> Tensor:
    return cast(call, constant(values), storage.dtype_of(call.attribute("output_datatype", 1)))


def _window(coefficients: tuple[float, ...], call: Call) -> Tensor:
    size = call.scalar(0)
    check_size(Tensor("window", (size,)))
    angles = 2 * np.pi * np.arange(size) / (size if call.attribute("periodic", 1) else size - 1)
    return _table(call, np.sum([weight * np.cos(k * angles) for k, weight in enumerate(coefficients)], 0))


def _hamming_window(call: Call) -> Tensor:
    alpha, beta = (25 / 46, 21 / 46) if call.version < 29 else (0.54, 0.46)
    return _window((call.attribute("alpha", alpha), -call.attribute("beta", beta)), call)


def _mel_weights(call: Call) -> Tensor:
    """Triangles whose corners are rounded down to whole bins."""
    bands, size, rate, low, high = (call.scalar(slot) for slot in range(5))
    require(min(bands, size, rate) > 0 and 0 <= low <= high <= rate / 2, "its bands do not fit its spectrum")
    check_size(Tensor("weights", (size // 2 + 1, bands)))
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    corners = (size + 1) * 700 * np.expm1(mels) // rate
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(size // 2 + 1)[:, None]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return _table(call, np.where(bins == peak, 1.0, np.where((left < bins) & (bins < right), slopes, 0.0)))


OPERATORS: dict[str, Translator] = {
    "BlackmanWindow": partial(_window, (0.42, -0.5, 0.08)),
    "DFT": _dft,
    "HammingWindow": _hamming_window,
    "HannWindow": partial(_window, (0.5, -0.5)),
    "MelWeightMatrix": _mel_weights,
    "STFT": _stft,
}
