"""Fixing the shapes and values of a model's inputs, the same way in every format."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import ReadOptions, Shape, Tensor

Declared = Sequence[int | None] | None
"""A shape as the file has it: None for a dynamic extent, or for an unknown rank."""
_EXAMPLE_EXTENT = 32


def fix_input_shapes(declared: Mapping[str, Declared], options: ReadOptions) -> dict[str, Shape]:
    _check_names("--input-shape", options.input_shapes, declared)
    _check_names("--input-value", options.input_values, declared)
    given = dict(options.input_shapes)
    for name, values in options.input_values.items():
        if declared[name] is None:
            given.setdefault(name, () if len(values) == 1 else (len(values),))
    if dynamic := {name: extents for name, extents in declared.items() if name not in given and _is_dynamic(extents)}:
        raise _dynamic(dynamic)
    return {name: _fix(name, extents, given.get(name)) for name, extents in declared.items()}


def with_input_value(tensor: Tensor, options: ReadOptions) -> Tensor:
    """The input as a constant, if it was given a value. A quantised one is given as its real value."""
    if tensor.name not in options.input_values:
        return tensor
    given = np.array(options.input_values[tensor.name])
    flag = f"--input-value {tensor.name}"
    if given.size not in (1, tensor.size):
        raise GradletError(f"{flag} has {given.size} numbers; give 1, or {tensor.size} for {list(tensor.shape)}")
    values = np.broadcast_to(given, tensor.size).reshape(tensor.shape)
    with np.errstate(all="ignore"):
        data = np.asarray(tensor.encode(values) if tensor.is_real else values.astype(tensor.dtype))
    is_exact = np.isfinite(data).all() if tensor.is_real else np.array_equal(data, values)
    if not is_exact:
        raise GradletError(f"{flag}: its type, {tensor.dtype}, cannot hold {','.join(map(str, given.tolist()))}")
    return replace(tensor, data=data)


def _check_names(flag: str, names: Iterable[str], declared: Mapping[str, Declared]) -> None:
    if unknown := [name for name in names if name not in declared]:
        raise GradletError(f"{flag} names {unknown[0]!r}, but the inputs are {', '.join(map(repr, declared))}")


def _is_dynamic(declared: Declared) -> bool:
    return declared is None or None in declared[1:]


def _shown(declared: Declared) -> str:
    return "x".join("?" if extent is None else str(extent) for extent in declared or [None])


def _dynamic(inputs: Mapping[str, Declared]) -> GradletError:
    flags = []
    for name, declared in inputs.items():
        batch, *rest = declared or (None, None)
        example = [batch or 1, *(_EXAMPLE_EXTENT if extent is None else extent for extent in rest)]
        flags.append("--input-shape " + shlex.quote(f"{name}={'x'.join(map(str, example))}"))
    shapes = " and ".join(f"input {name!r} has the dynamic shape {_shown(each)}" for name, each in inputs.items())
    return GradletError(f"{shapes}; give the extents that your firmware will use, such as {' '.join(flags)}")


def _fix(name: str, declared: Declared, given: Shape | None) -> Shape:
    if given is None:
        return tuple(1 if extent is None else extent for extent in declared or ())
    if declared is not None and (
        len(given) != len(declared) or any(d not in (None, g) for d, g in zip(declared, given, strict=True))
    ):
        shapes = f"{'x'.join(map(str, given))} does not fit the file's {_shown(declared)}"
        raise GradletError(f"--input-shape {name}={shapes}")
    return given
