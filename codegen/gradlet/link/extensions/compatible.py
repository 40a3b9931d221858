"""Loading what an earlier firmware learned."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from gradlet.artifact.routes import Heir, Route
from gradlet.ir import Array
from gradlet.link.constants import Constants
from gradlet.link.extensions.checkpoint import layout_of
from gradlet.link.module import Core, Extension
from gradlet.link.routes import heir_of
from gradlet.memory.plan import Overheads
from gradlet.select.variables import strides_of
from gradlet.train.programs import Design


class Compatible(Extension):
    """Its tables are not among the module's constants, since the linker drops them unless the function is called."""

    template = "compatible"
    headers = ("gradlet_sha256.h", "gradlet_routes.h", "gradlet_compatible.h")
    heir: Heir
    words: Array
    terms: Array
    places: list[tuple[int | None, int | None, int | None]]
    """For each route: where its volumes and its axes start among the words, and where its terms start."""
    statistics: tuple[int | None, int | None] | None
    """Where the sizes of a one-pass head's statistics start among the words, and the optimizer's identities."""

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        return Overheads() if design.state.slots else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        heir, words, terms = heir_of(design.job, layout_of(design.job)), _Pool(), _Pool()
        places = [(words.add(_volumes(each)), words.add(_axes(each)), terms.add(_terms(each))) for each in heir.routes]
        statistics = None
        if heir.statistics and heir.routes:
            starts = [int.from_bytes(heir.optimizer_identity(rows)[:4], "little") for rows in range(heir.classes)]
            statistics = words.add([*np.ravel(heir.statistics), 0]), words.add(starts)
        return cls(heir, words.array("uint32"), terms.array("float32"), places, statistics)


class _Pool:
    """Lists of numbers in one array. Equal lists share their place."""

    def __init__(self) -> None:
        self._numbers: list[float] = []
        self._starts: dict[tuple[float, ...], int] = {}

    def add(self, numbers: Sequence[float]) -> int | None:
        if numbers and tuple(numbers) not in self._starts:
            self._starts[tuple(numbers)] = len(self._numbers)
            self._numbers += numbers
        return self._starts.get(tuple(numbers))

    def array(self, dtype: str) -> Array:
        return np.array(self._numbers, dtype)


def _volumes(route: Route) -> list[int]:
    return [*(math.prod(route.shape[axis:]) for axis in range(len(route.shape) + 1)), 0]


def _axes(route: Route) -> list[int]:
    positions = route.fold.positions if route.fold else None
    strides = [] if positions is None else strides_of(np.argsort(positions)) or []
    return [*np.ravel(strides), 0, 0] if len(strides) > 1 else []


def _terms(route: Route) -> list[float]:
    return np.c_[route.fold.factors, route.fold.offsets].ravel().tolist() if route.fold else []
