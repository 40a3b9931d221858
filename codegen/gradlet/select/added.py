"""What a recipe adds to a model: ops behind the file's own, and values that the device measures rather than trains."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from gradlet.ir import Model, Node, Origin, Source, Tensor
from gradlet.ops import Convert
from gradlet.select.parameters import Parameter, Use
from gradlet.select.variables import Variable, whole_variable

HEAD, CALIBRATION = "head", "calibration"
"""The kinds of the added ops."""


def with_op(model: Model, kind: str, digest: bytes) -> tuple[Model, Source]:
    source = Source(len(model.ops), kind, kind)
    return replace(model, ops=(*model.ops, source), op_digests=(*model.op_digests, digest)), source


def is_added_op(source: Source | None) -> bool:
    return source is not None and source.kind in (HEAD, CALIBRATION)


class Measured:
    """Collects variables that no selection finds and no gradient trains."""

    def __init__(self) -> None:
        self.variables: list[Variable] = []

    def add(self, source: Source, key: str, values: ArrayLike, role: str = "weight", is_solved: bool = False) -> Tensor:
        data = np.asarray(values, np.float32)
        origin = Origin(key, (0, source.index, 10 + len(self.variables)), is_fresh=True, is_measured=True)
        tensor = Tensor(key, data.shape, data=data, origin=origin)
        ordinal = sum((each.parameter.op, each.parameter.role) == (source.index, role) for each in self.variables)
        use = Use(tensor, role, Node(Convert(), (tensor,), (), source), False)
        self.variables.append(replace(whole_variable(Parameter(key, role, (use,), ordinal)), is_solved=is_solved))
        return tensor

    def __getitem__(self, key: str) -> Tensor:
        return next(variable.tensor for variable in self.variables if variable.name == key)


def solved_first(variables: Iterable[Variable]) -> list[Variable]:
    """In the flat vector, what is learned comes ahead of the rest."""
    return sorted(variables, key=lambda variable: not variable.is_learned)
