"""The parts of an output folder beyond predicting and training. Each module here defines one `FEATURE`."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

from gradlet.link.module import Module
from gradlet.memory.plan import Overheads
from gradlet.train.design import Design


class Feature:
    template: str | None = None
    """templates/features/TEMPLATE.h.j2 goes into NAME.h, and TEMPLATE.c.j2 into NAME.c."""
    headers: tuple[str, ...] = ()
    """Files of runtime_c/ that NAME.c must include."""

    def applies(self, design: Design) -> bool:
        return True

    def state_words(self, design: Design) -> Mapping[str, int]:
        """uint32_t members that it adds to the state, with their lengths. They start as zero."""
        return {}

    def least_arena_bytes(self, design: Design) -> int:
        return 0

    def stack_bytes(self, design: Design) -> int:
        """Beyond the allowance for a training call."""
        return 0

    def values(self, unit: Module) -> Mapping[str, Any]:
        """Its templates see these, beside `unit`."""
        return {}

    def files(self, unit: Module) -> Mapping[str, bytes]:
        return {}

    def manifest(self, unit: Module) -> Mapping[str, Any]:
        return {}


def features(design: Design) -> list[Feature]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [module.FEATURE for module in modules if module.FEATURE.applies(design)]


def overheads(design: Design) -> Overheads:
    found = features(design)
    return Overheads(
        state_bytes=sum(4 * sum(feature.state_words(design).values()) for feature in found),
        least_arena_bytes=max(4, *(feature.least_arena_bytes(design) for feature in found)),
        stack_bytes=max(feature.stack_bytes(design) for feature in found),
    )
