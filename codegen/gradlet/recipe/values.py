"""Recipe values that have a syntax of their own: names, sizes and shapes."""

import math
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Shape
from gradlet.recipe.table import Table

_UNITS = {"": 1, "B": 1, "kB": 1000, "KiB": 1024, "MB": 1000**2, "MiB": 1024**2}
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
# NAME.h must not hide a standard header or the runtime's, and CMake reserves some target names.
_RESERVED = re.compile(
    r"gradlet(_.*)?|std(align|arg|atomic|bool|def|int|io|lib)|strings?|float|limits|math|time|errno|assert"
    r"|ctype|signal|setjmp|locale|inttypes|features|unistd|newlib|alloca|endian|arm_(acle|mve)|all|clean|help|install",
    re.IGNORECASE,
)
_WINDOWS_DEVICE = re.compile(r"aux|con|nul|prn|(com|lpt)[0-9]", re.IGNORECASE)


def identifier(text: str) -> str:
    """The letters, digits and underscores of a text. It may be empty, or start with a digit."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")


def name_from(stem: str) -> str:
    name = identifier(stem)[:60]
    is_free = _NAME.fullmatch(name) and not _RESERVED.fullmatch(name) and not _WINDOWS_DEVICE.fullmatch(name)
    return name if is_free else f"model_{name}".rstrip("_")


def check_file_name(name: str) -> None:
    """For new folders only, so that one which already has such a name still opens."""
    if _WINDOWS_DEVICE.fullmatch(name):
        raise GradletError(
            f"name {name!r} is a device on Windows, where {name}.c cannot exist; use {name_from(name)!r}"
        )


def read_name(table: Table, default: str) -> str:
    name = table.text("name", default)
    if not _NAME.fullmatch(name) or len(name) > 100:
        table.refuse("name", f"a C identifier that starts with a letter, such as {name_from(name)!r}")
    if _RESERVED.fullmatch(name):
        raise GradletError(f"name {name!r} would clash with a header or build target; use {name_from(name)!r}")
    return name


def read_size(table: Table, key: str) -> int | None:
    value = table.values.get(key)
    if not isinstance(value, str):
        return table.optional_integer(key)
    match = re.fullmatch(r"\s*([0-9][0-9_]*(?:\.[0-9]+)?)\s*([A-Za-z]*)\s*", value)
    if match and match[2] not in _UNITS and match[2].lower() in ("k", "kb", "m", "mb"):
        binary, decimal = ("KiB", "kB") if match[2][0] in "kK" else ("MiB", "MB")
        raise GradletError(f"{key} {value!r} is ambiguous; write {match[1]}{binary} or {match[1]}{decimal}")
    size = int(Decimal(match[1].replace("_", "")) * _UNITS[match[2]]) if match and match[2] in _UNITS else 0
    return size if 0 < size < 2**31 else table.refuse(key, "a size such as 150000, 96KiB or 64kB")


def read_shapes(value: object) -> dict[str, Shape]:
    """From a table of shapes by input name, or from `NAME=1x512` strings."""
    shapes = {}
    for name, shape in _by_input(value, "input_shape", "NAME=1x512", "audio = [1, 512]").items():
        text = "x".join(map(str, shape)) if isinstance(shape, list | tuple) else str(shape)
        if not re.fullmatch(r"[1-9][0-9]{0,8}([x,][1-9][0-9]{0,8})*", text):
            raise GradletError(f"input_shape of {name!r} must be positive extents such as 1x512, not {shape!r}")
        shapes[name] = tuple(map(int, re.split("[x,]", text)))
    return shapes


def read_input_values(value: object) -> dict[str, tuple[float, ...]]:
    """From a table of numbers or lists by input name, or from `NAME=16000` and `NAME=1,2,3` strings."""
    values = {}
    for name, given in _by_input(value, "input_value", "NAME=16000", "sr = 16000").items():
        try:
            parts = given.split(",") if isinstance(given, str) else np.ravel(given).tolist()
            numbers = tuple(_number(str(part).strip().lower()) for part in parts)
        except ValueError:
            numbers = ()
        if not numbers or not all(map(math.isfinite, numbers)):
            raise GradletError(f"input_value of {name!r} must be numbers such as 16000 or 1,2,3, not {given!r}")
        values[name] = numbers
    return values


def _number(text: str) -> float:
    if text in ("false", "true"):
        return int(text == "true")
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,18}", text) else float(text)


def _by_input(value: object, key: str, as_flag: str, as_table: str) -> Mapping[str, Any]:
    if isinstance(value, str):
        value = [value]
    if isinstance(value, list | tuple):
        if wrong := [each for each in value if not isinstance(each, str) or "=" not in each]:
            raise GradletError(f"{key} {wrong[0]!r} must look like {as_flag}")
        value = dict(each.rsplit("=", 1) for each in value)
    if not isinstance(value, Mapping):
        raise GradletError(f"{key} must be a table such as {{ {as_table} }}, not {value!r}")
    return value
