"""Rewrites ops.md from the readers' registries: python docs/make_op_table.py"""

import importlib
import pkgutil
from collections import defaultdict
from pathlib import Path

PAGE = Path(__file__).with_name("ops.md")
_FAMILIES = {
    "Layers and pools": ("layers", "linear", "windows"),
    "Recurrence and control flow": ("recurrent", "loops", "control", "lists", "variables"),
    "Element-wise and types": ("elementwise", "quantize"),
    "Reductions and normalisation": ("reductions", "normalization"),
    "Spectra": ("signals",),
    "Moving data, shapes and constants": ("movement", "indexing", "blocks", "resize", "constants"),
    "scikit-learn": ("ml",),
    "Fused by onnxruntime": ("fused",),
    "Quantised by onnxruntime": ("qoperator", "dynamic"),
    "Expanded from their definitions": ("composites",),
}
_INTRODUCTION = """# Supported ops

Generated from the registries by `docs/make_op_table.py`. [Models](models.md) has the limits on their attributes.

Gradients pass through every op here except those that round (floor, ceil, round, sign, a cast to an integer, and what
is built from them), products along an axis, and those whose results are not real numbers (comparisons, arg max).
These are fine ahead of the first trained layer.

| Family | TFLite and Circle | ONNX |
|---|---|---|
"""


def _by_family(format_name: str) -> dict[str, list[str]]:
    package = importlib.import_module(f"gradlet.formats.{format_name}")
    modules = {
        m.name: importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__)
    }
    homes = {
        op: family
        for family, names in _FAMILIES.items()
        for name in names
        for op in getattr(modules.get(name), "OPERATORS", ())
    }
    found = defaultdict(list)
    for op in sorted({*modules["operators"].OPERATORS, *getattr(modules.get("dynamic"), "OPERATORS", ())}):
        found[homes.get(op, list(_FAMILIES)[-1])].append(op)
    return found


def page() -> str:
    columns = _by_family("tflite"), _by_family("onnx")
    rows = (
        "| " + " | ".join([family, *(", ".join(column[family]) for column in columns)]) + " |\n" for family in _FAMILIES
    )
    return _INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page())
