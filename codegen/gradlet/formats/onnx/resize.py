"""Resize and Upsample, one axis at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gradlet.formats.onnx.call import Call, Translator
from gradlet.formats.onnx.movement import distinct_axes
from gradlet.ir import Array, Tensor, check_size, constant, require
from gradlet.ops.resize import blend, interpolate, pick

_CROP = "tf_crop_and_resize"
_MAX_EXTENT = 1 << 20


@dataclass(frozen=True)
class _Scaling:
    axis: int
    old: int
    new: int
    scale: float
    region: tuple[float, float]


def _symmetric(index: Array, scaling: _Scaling) -> Array:
    return (scaling.old - scaling.new / scaling.scale) / 2 + (index + 0.5) / scaling.scale - 0.5


def _cropped(index: Array, scaling: _Scaling) -> Array:
    start, end = scaling.region
    return (scaling.old - 1) * (start + (end - start) * (index / (scaling.new - 1) if scaling.new > 1 else index + 0.5))


_TRANSFORMS: dict[str, Callable[[Array, _Scaling], Array]] = {
    "half_pixel": lambda index, scaling: (index + 0.5) / scaling.scale - 0.5,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda index, scaling: index if scaling.new == 1 else (index + 0.5) / scaling.scale - 0.5,
    "align_corners": lambda index, scaling: index * (scaling.old - 1) / max(scaling.new - 1, 1),
    "asymmetric": lambda index, scaling: index / scaling.scale,
    "tf_half_pixel_for_nn": lambda index, scaling: (index + 0.5) / scaling.scale,
    _CROP: _cropped,
}
"""Where each output index lies on the input's axis. The first is the default."""


def _transform(call: Call) -> str:
    return str(call.choice("coordinate_transformation_mode", *_TRANSFORMS)) if call.version >= 11 else "asymmetric"


def _scalings(call: Call, x: Tensor) -> list[_Scaling]:
    axes = distinct_axes(call.attribute("axes", list(range(x.rank))), x.rank)
    old = [x.shape[axis] for axis in axes]
    scales, sizes = call.setting("scales", 2 if call.version >= 11 else 1, []), call.setting("sizes", 3, [])
    require(sorted((len(scales), len(sizes))) == [0, len(axes)], "it needs either scales or sizes, one per axis")
    region = call.setting("roi", 1, []) if _transform(call) == _CROP else [0.0] * len(axes) + [1.0] * len(axes)
    regions = list(zip(region[: len(axes)], region[len(axes) :], strict=True))
    if scales:
        # Multiplied in float32, as runtimes do: 10 * 0.7 is then 7.
        sizes = [math.floor(np.float32(n) * np.float32(scale)) for n, scale in zip(old, scales, strict=True)]
    else:
        scales = [size / n for n, size in zip(old, sizes, strict=True)]
        policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            sizes = [math.floor(scales[0] * n + 0.5) for n in old]
    require(all(0 < size <= _MAX_EXTENT for size in sizes), f"it cannot resize {list(x.shape)} to {sizes}")
    return [_Scaling(*fields) for fields in zip(axes, old, map(int, sizes), scales, regions, strict=True)]


def _nearest(call: Call, scaling: _Scaling, coordinates: Array) -> Array:
    # A scale such as 1/3 is inexact, which must not move a coordinate off a whole or half position.
    halves = np.round(coordinates * 2) / 2
    coordinates = np.where(np.isclose(coordinates, halves, rtol=2e-7, atol=2e-7), halves, coordinates)
    if call.version < 11:
        return np.asarray(np.ceil(coordinates) if scaling.scale < 1 else np.floor(coordinates))
    roundings = {
        "round_prefer_floor": np.ceil(coordinates - 0.5),
        "round_prefer_ceil": np.floor(coordinates + 0.5),
        "floor": np.floor(coordinates),
        "ceil": np.ceil(coordinates),
    }
    return np.asarray(roundings[call.choice("nearest_mode", *roundings)])


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _filtered(call: Call, x: Tensor, scaling: _Scaling, coordinates: Array, cubic: bool) -> Tensor:
    shrink = min(scaling.scale, 1.0) if call.attribute("antialias", 0) else 1.0
    if not cubic and shrink == 1:
        return interpolate(call.builder, x, scaling.axis, np.clip(coordinates, 0, scaling.old - 1))
    reach = math.ceil((2 if cubic else 1) / shrink)
    check_size(Tensor("taps", (2 * reach, scaling.new)))
    taps = np.floor(coordinates) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(taps - coordinates) * shrink
    weights = _cubic(distance, call.attribute("cubic_coeff_a", -0.75)) if cubic else np.maximum(1 - distance, 0)
    if call.attribute("exclude_outside", 0):
        weights = np.where((taps >= 0) & (taps < scaling.old), weights, 0)
    totals = weights.sum(0)
    return blend(call.builder, x, scaling.axis, taps, weights / np.where(totals == 0, 1, totals))


def _resize(call: Call) -> Tensor:
    x, transform = call.input(0), _transform(call)
    mode = call.choice("mode", "nearest", "linear", "cubic", "bilinear")
    require(x.is_real or mode == "nearest", f"it cannot interpolate {x.dtype}; cast it to float")
    masks = []
    for scaling in _scalings(call, x):
        if scaling.scale == 1 and scaling.region == (0, 1):
            continue
        coordinates = _TRANSFORMS[transform](np.arange(scaling.new, dtype=np.float64), scaling)
        require(np.isfinite(coordinates).all(), "its region is not finite")
        if mode == "nearest":
            x = pick(call.builder, x, scaling.axis, _nearest(call, scaling, coordinates))
        else:
            x = _filtered(call, x, scaling, coordinates, mode == "cubic")
        inside = (coordinates >= 0) & (coordinates <= scaling.old - 1)
        if transform == _CROP and not inside.all():
            masks.append(constant(inside.reshape(-1, *[1] * (x.rank - 1 - scaling.axis))))
    for mask in masks:
        x = call.map("where", mask, x, call.attribute("extrapolation_value", 0.0))
    return x


OPERATORS: dict[str, Translator] = {"Resize": _resize, "Upsample": _resize}
