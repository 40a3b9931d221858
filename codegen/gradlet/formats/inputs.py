"""Fixing the shapes of a model's inputs, the same way in every format."""

from collections.abc import Mapping, Sequence

from gradlet.errors import GradletError
from gradlet.ir import Shape

Declared = Sequence[int | None] | None
"""A shape as the file has it: None for a dynamic extent, or for an unknown rank."""


def fix_input_shapes(declared: Mapping[str, Declared], given: Mapping[str, Shape]) -> dict[str, Shape]:
    if unknown := [name for name in given if name not in declared]:
        raise GradletError(f"--input-shape names {unknown[0]!r}, but the inputs are {', '.join(map(repr, declared))}")
    return {name: _fix(name, extents, given.get(name)) for name, extents in declared.items()}


def _fix(name: str, declared: Declared, given: Shape | None) -> Shape:
    shown = "x".join("?" if extent is None else str(extent) for extent in declared or [None])
    if given is not None:
        if declared is not None and (
            len(given) != len(declared) or any(d not in (None, g) for d, g in zip(declared, given, strict=True))
        ):
            raise GradletError(f"--input-shape {name}={'x'.join(map(str, given))} does not fit the file's {shown}")
        return given
    if declared is None or None in declared[1:]:
        raise GradletError(f"input {name!r} has the dynamic shape {shown}; fix it with --input-shape {name}={shown}")
    return tuple(1 if extent is None else extent for extent in declared)
