"""A test that firmware runs on the real board, against what NumPy got for the same steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gradlet.emit.features import Feature
from gradlet.emit.unit import Unit
from gradlet.host.rehearsal import rehearse
from gradlet.ir import Array
from gradlet.training.design import Design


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
        return 112 + 8 * len(arguments.all) + 4 * len(design.choice.terms)

    def values(self, unit: Unit) -> Mapping[str, Any]:
        rehearsal = rehearse(unit.design)
        return {
            "rehearsal": rehearsal,
            "checksum": sum(checksum(constant.values) for constant in unit.symbols.constants) % 2**32,
            "spoiled": next((noise.tensor for noise in rehearsal.noises if noise.tensor.dtype == "float32"), None),
        }


FEATURE = SelfTest()
