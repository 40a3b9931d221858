"""Fit an array of samples to one port: its shape, its type and its classes."""

import math

import numpy as np
from numpy.typing import ArrayLike

from gradlet.artifact.manifest import Port
from gradlet.errors import GradletError
from gradlet.ir import Array, Shape


class BadValueError(GradletError):
    """One value is wrong. It keeps the place, so that a file's reader can name the row and column instead."""

    def __init__(self, port: Port, sample: int, element: int, problem: str) -> None:
        super().__init__(f"'{port.name}', sample {sample}: {problem}")
        self.port, self.sample, self.element, self.problem = port, sample, element, problem


def conform(values: ArrayLike, port: Port, samples: int | None = None) -> Array:
    """Any number of samples as a C-contiguous [samples, *port.shape] array of the port's type.

    Knowing the number of samples tells one distribution from as many class numbers.
    """
    array = as_array(values, port)
    if array.dtype.kind not in "biuf":
        kind = "text" if array.dtype.kind in "US" else f"{array.dtype} values"
        raise GradletError(f"'{port.name}' takes real numbers, but the data holds {kind}; convert it to numbers")
    if port.classes is None:
        rows = _stored(_rows(array, port.shape, port), port)
    elif is_label(port):
        rows = _labels(array, port, port.classes, samples)
    else:
        rows = _distributions(array, port, port.classes, samples)
    return np.require(rows.reshape(len(rows), *port.shape), port.dtype, ["C", "A"])


def as_array(values: object, port: Port) -> Array:
    try:
        array = np.asarray(values)
        # pandas hands over both text and mixed numbers as objects.
        return np.array(array.tolist()) if array.dtype == object else array
    except (ValueError, TypeError, RuntimeError) as error:
        raise GradletError(f"the data for '{port.name}' is not an array of equally sized samples: {error}") from error


def is_label(port: Port) -> bool:
    return port.classes is not None and np.dtype(port.dtype).kind in "iu"


def _squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _fits(given: Shape, wanted: Shape) -> bool:
    return _squeezed(given) in (_squeezed(wanted), (math.prod(wanted),))


def _holds(array: Array, shape: Shape) -> bool:
    return _fits(array.shape[1:], shape) or _fits(array.shape, shape)


def _rows(array: Array, shape: Shape, port: Port) -> Array:
    """One flat row of finite values per sample."""
    if not _holds(array, shape):
        raise GradletError(
            f"'{port.name}' takes samples of shape {list(port.shape)}, but the data has shape {list(array.shape)}; "
            + _shape_remedy(array.shape, port)
        )
    rows = array.reshape(-1, math.prod(shape))
    _refuse(~np.isfinite(rows), rows, port, "is not a finite number; correct it or drop the sample")
    return rows


def _shape_remedy(given: Shape, port: Port) -> str:
    for sample in (given[1:], given):
        if sorted(_squeezed(sample)) == sorted(_squeezed(port.shape)):
            return "its axes are in another order: transpose it to the model's layout (a reshape would scramble it)"
    if math.prod(given[1:]) == port.size:
        return "reshape it if its values are in the model's order"
    return f"give an array of shape {['N', *_squeezed(port.shape)]}".replace("'", "") + " for N samples"


def _refuse(wrong: Array, rows: Array, port: Port, problem: str) -> None:
    if wrong.any():
        sample, element = divmod(int(wrong.argmax()), wrong.shape[1])
        raise BadValueError(port, sample, element, f"{rows[sample, element]:.10g} {problem}")


def _stored(rows: Array, port: Port) -> Array:
    dtype = np.dtype(port.dtype)
    if rows.dtype.newbyteorder("=") == dtype:
        return rows
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            narrowed = rows.astype(dtype)
        _refuse(np.isinf(narrowed), rows, port, f"is too large for {dtype}; scale the data")
        return narrowed
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if port.scale is not None:
        # Dividing in float32, as TFLite's QUANTIZE does, puts ties where the device has them.
        with np.errstate(over="ignore"):
            steps = (rows.astype(np.float32) / np.float32(port.scale)).astype(np.float64)
        rounded: Array = np.trunc(steps + np.copysign(0.5, steps)) + (port.zero_point or 0)
        return rounded.clip(low, high)
    _refuse(_outside(rows, low, high), rows, port, f"is not a whole number from {low} to {high}, as {dtype} needs")
    return rows


def _outside(rows: Array, low: int, high: int) -> Array:
    if rows.dtype.kind in "iu":
        return (rows < low) | (rows > high)
    reals = rows.astype(np.float64)
    return np.asarray((reals < low) | (reals >= high + 1) | (reals != np.trunc(reals)))


def _class_numbers(rows: Array, port: Port, classes: int) -> Array:
    remedy = "number the classes from 0, or compile with --classes for more"
    _refuse(_outside(rows, 0, classes - 1), rows, port, f"is not a class number from 0 to {classes - 1}; {remedy}")
    return rows.astype(np.intp)


def _labels(array: Array, port: Port, classes: int, samples: int | None) -> Array:
    one_hot_shape = (*port.shape, classes)
    is_one_sample = samples == 1 and array.size > port.size
    if (_fits(array.shape[1:], port.shape) and not is_one_sample) or not _holds(array, one_hot_shape):
        return _class_numbers(_rows(array, port.shape, port), port, classes)
    rows = _rows(array, one_hot_shape, port)
    groups = rows.reshape(len(rows), port.size, classes)
    remedy = "give one 1 among 0s, or a class number"
    _refuse((rows != 0) & (rows != 1), rows, port, f"cannot be part of a one-hot label; {remedy}")
    ones = groups.sum(axis=2).repeat(classes, axis=1)
    _refuse(ones != 1, ones, port, f"classes are set in a one-hot label; {remedy}")
    return np.asarray(groups.argmax(axis=2))


def _distributions(array: Array, port: Port, classes: int, samples: int | None) -> Array:
    axes = [axis for axis, extent in enumerate(port.shape) if extent == classes]
    if not axes or _fits(array.shape[1:], port.shape):
        return _stored(_rows(array, port.shape, port), port)
    label_shape = port.shape[: axes[-1]] + port.shape[axes[-1] + 1 :]
    sums_to_one = array.dtype.kind == "f" and math.isclose(array.sum(), port.size / classes, rel_tol=1e-2)
    is_one_sample = _fits(array.shape, port.shape) and (sums_to_one if samples is None else samples == 1)
    if is_one_sample or not _holds(array, label_shape):
        return _stored(_rows(array, port.shape, port), port)
    labels = _class_numbers(_rows(array, label_shape, port), port, classes)
    one_hot: Array = labels.reshape(len(labels), *label_shape, 1) == np.arange(classes)
    return np.moveaxis(one_hot, -1, axes[-1] + 1)
