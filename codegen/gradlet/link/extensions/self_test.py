"""A test that firmware runs on the real board, against what NumPy got for the same steps."""

from typing import Self

import numpy as np

from gradlet.ir import Array, Tensor
from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.reference.self_test import SelfTestPlan, plan_self_test
from gradlet.train.programs import Design


def _checksum(values: Array) -> int:
    """As gradlet_checksum finds it in the constant that the emitter writes for these values."""
    content = (np.nan_to_num(values) if values.dtype.kind == "f" else values).tobytes()
    words = np.frombuffer(content + bytes(-len(content) % 4), "<u4")
    odd = 2 * np.arange(words.size, dtype=np.uint32) + 1
    return int((np.where(words == 0x80000000, np.uint32(0), words) * odd).sum(dtype=np.uint32))


class SelfTest(Extension):
    template = "self_test"
    headers = ("gradlet_self_test.h",)
    plan: SelfTestPlan
    checksum: int
    spoiled: Tensor | None
    """The buffer that gets a NaN, which training must refuse."""

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        buffers = len(design.programs.get("train", design.programs["predict"]).arguments.all)
        return Overheads(stack_bytes=112 + 8 * buffers + 4 * len(design.job.terms)) if design.recipe.self_test else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        plan, total = plan_self_test(design), sum(_checksum(constant.values) for constant in constants.all)
        floats = (noise.tensor for noise in plan.noises if noise.tensor.dtype == "float32")
        return cls(plan, total % 2**32, next(floats, None))
