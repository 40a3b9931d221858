"""The Jinja environment, and the filters that turn values into C."""

import functools
import math
import re
from typing import Any

import jinja2
import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.version import __version__

_FLOAT_MAX = float(np.finfo(np.float32).max)
_SPECIAL_TYPES = {"float32": "float", "bool": "uint8_t", "bits": "uint32_t"}


def c_type(dtype: str) -> str:
    if dtype not in _SPECIAL_TYPES and np.dtype(dtype).kind not in "iu":
        raise GradletError(f"the generated C has no type for {dtype} tensors; export the model with float32")
    return _SPECIAL_TYPES.get(dtype, f"{dtype}_t")


def real(value: float) -> str:
    if math.isnan(value):
        raise GradletError("a constant of the model is NaN, or works out to NaN; the file is damaged")
    size = "GRADLET_HUGE" if abs(value) > _FLOAT_MAX else f"{np.float32(abs(value))!s}f"
    return f"(-{size})" if math.copysign(1, value) < 0 else size


def initializer(values: Array) -> str:
    """The elements of an array, on lines of their own."""
    numbers = values.reshape(-1).tolist()
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        numbers, form, per_line = list(map(real, numbers)), "%s,", 5
    elif values.dtype.kind == "f":
        form, per_line = "%.8ef,", 6
    else:
        form = "%du," if values.dtype.kind == "u" and values.itemsize > 2 else "%d,"
        per_line = {1: 16, 2: 12, 4: 8, 8: 4}[values.itemsize]
    rows = (numbers[start : start + per_line] for start in range(0, len(numbers), per_line))
    return "\n".join("    " + " ".join([form] * len(row)) % tuple(row) for row in rows)


def comment(text: object) -> str:
    """Nothing that could end a comment, splice a line or form a trigraph survives, whatever the model's names hold."""
    plain = re.sub(r"[^A-Za-z0-9 _.,:;/@#=+'()\[\]<>-]", "_", str(text))
    return plain if len(plain) <= 70 else f"{plain[:30]}...{plain[-37:]}"


def indented(code: str) -> str:
    """Indents by braces and drops blank lines inside them, so that templates need not get whitespace right."""
    lines: list[str] = []
    depth, continues = 0, False
    for line in map(str.strip, code.splitlines()):
        if not line:
            if depth == 0 and lines and lines[-1]:
                lines.append("")
        elif line.startswith("#"):
            lines.append(line)
        else:
            level = depth - 1 if line.startswith("}") else depth
            lines.append("    " * max(level + 1 if continues else level, 0) + line)
            depth += line.count("{") - line.count("}")
            continues = not line.endswith((";", "{", "}", "*/", ":", "},"))
    return "\n".join(lines).strip()


@functools.cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("gradlet.templates", ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        autoescape=jinja2.select_autoescape(["html.j2"]),
        extensions=["jinja2.ext.do"],
        auto_reload=False,
    )
    made.filters.update(real=real, initializer=initializer, comment=comment, c_type=c_type, indented=indented)
    made.globals["version"] = __version__
    made.tests["finite"] = math.isfinite
    return made


def render(template: str, /, **values: Any) -> str:
    return environment().get_template(template).render(**values)
