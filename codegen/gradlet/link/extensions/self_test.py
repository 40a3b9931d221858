"""A test that firmware runs on the real board, against what NumPy got for the same steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gradlet.ir import Array
from gradlet.link.extensions import Feature
from gradlet.link.module import Module
from gradlet.reference.self_test import plan_self_test
from gradlet.train.design import Design


def checksum(values: Array) -> int:
    """As gradlet_checksum finds it in the constant that the emitter writes for these values."""
    content = (np.nan_to_num(values) if values.dtype.kind == "f" else values).tobytes()
    words = np.frombuffer(content + bytes(-len(content) % 4), "<u4")
    odd = 2 * np.arange(words.size, dtype=np.uint32) + 1
    return int((np.where(words == 0x80000000, np.uint32(0), words) * odd).sum(dtype=np.uint32))


class SelfTest(Feature):
    template = "self_test"
    headers = ("gradlet_self_test.h",)

    def applies(self, design: Design) -> bool:
        return design.recipe.self_test

    def stack_bytes(self, design: Design) -> int:
        arguments = design.programs.get("train", design.programs["predict"]).arguments
        return 112 + 8 * len(arguments.all) + 4 * len(design.job.terms)

    def values(self, unit: Module) -> Mapping[str, Any]:
        rehearsal = plan_self_test(unit.design)
        return {
            "rehearsal": rehearsal,
            "checksum": sum(checksum(constant.values) for constant in unit.symbols.constants) % 2**32,
            "spoiled": next((noise.tensor for noise in rehearsal.noises if noise.tensor.dtype == "float32"), None),
        }


FEATURE = SelfTest()
