"""The samples of a trial: ordinary ones that take turns through the classes, extreme ones, and ones to be refused."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet.ir import Array, Tensor
from gradlet.ops import Gather
from gradlet.reference.float32 import Float32, Refused
from gradlet.reference.runner import Reference
from gradlet.reference.samples import integer_range
from gradlet.select.losses import LossTerm
from gradlet.tools.verify.coverage import Coverage, Goal
from gradlet.train.programs import Design

_EXTREMES = ((1 / 16, 0), (1 / 4, 0), (1, 2), (4, 0), (4, -2), (16, 0), (16, 2), (64, 0), (64, -2), (1024, 0))
"""Each is a spread, and how many spreads the middle lies from zero."""
_SURE = 0.01
_STEPS_PER_UNIT = 32
"""A spread of 1 uses most of a byte's range."""


@dataclass(frozen=True)
class Sample:
    inputs: Sequence[Array]
    targets: Sequence[Array]
    features: Array | None = None
    """The bytes that the C takes in place of the inputs, which are then their parts."""

    @property
    def arrays(self) -> list[Array]:
        return [*self.inputs, *self.targets]

    def route(self, function: str) -> str:
        """The name of the function or program that takes it."""
        return function if self.features is None else f"{function}_features"

    def arguments(self, with_targets: bool = True) -> list[Array]:
        return [*(self.inputs if self.features is None else [self.features]), *(self.targets if with_targets else [])]


def stacked(samples: Sequence[Sample]) -> Sample:
    """A batch, for `train_batch`."""
    arrays, count = (
        [np.stack(column) for column in zip(*(s.arrays for s in samples), strict=True)],
        len(samples[0].inputs),
    )
    return Sample(arrays[:count], arrays[count:])


class Sampler:
    def __init__(self, design: Design) -> None:
        self.design, self.rng = design, np.random.default_rng(0)
        programs = ("evaluate", "predict") if design.recipe.batch_norm == "batch" else ("train", "evaluate", "predict")
        self.program = next(program for program in programs if program in design.programs)
        """The one that screens samples."""
        self.arguments = design.programs[self.program].arguments
        self.terms = [term for term in design.job.terms if term.target]
        self.labels_drawn = [0] * len(self.terms)
        self.is_positive = False
        # A model that takes roots or logarithms of its input needs positive ones.
        self.is_positive = any(self._reach(self.drawn(1, 0)) is None for _ in range(2))
        self.labels_drawn = [0] * len(self.terms)

    def ordinary(self) -> Sample:
        return self.drawn(1, 0)

    def extreme(self, count: int) -> list[Sample]:
        """Of the samples that the model accepts, those that reach the most clamps between them."""
        candidates = [self.drawn(spread, middle) for spread, middle in reversed(_EXTREMES)]
        candidates.append(replace(sparse := self.drawn(2, 0), inputs=list(map(self._half_zeroed, sparse.inputs))))
        reaches = list(filter(None, map(self._reach, candidates)))
        chosen: list[Sample] = []
        reached: set[Goal] = set()
        while reaches and len(chosen) < count:
            gains = [len(goals - reached) for _, goals in reaches]
            sample, goals = reaches.pop(gains.index(max(gains)))
            chosen.append(sample)
            reached |= goals
        return chosen

    def spoiled(self) -> Iterator[Sample]:
        """With one value in turn not finite, or out of range. NumPy says which of them must be refused."""
        sample, count = self.ordinary(), len(self.arguments.inputs)
        for index, tensor in enumerate((*self.arguments.inputs, *self.arguments.targets)):
            for position, value in zip((0, -1), self._bad_values(tensor, index - count), strict=False):
                arrays = [array.copy() for array in sample.arrays]
                arrays[index].flat[position] = value
                yield Sample(arrays[:count], arrays[count:])

    def glitches(self, factors: Sequence[float]) -> Iterator[Sample]:
        """With the float inputs, and then the float targets, multiplied by each factor."""
        sample = self.ordinary()
        if _has_floats(sample.inputs):
            yield from (replace(sample, inputs=_scaled(sample.inputs, factor)) for factor in factors)
        if _has_floats(sample.targets):
            yield from (replace(sample, targets=_scaled(sample.targets, factor)) for factor in factors)

    def _bad_values(self, tensor: Tensor, target: int) -> Sequence[float]:
        if tensor.dtype == "float32":
            return np.nan, -np.inf
        if target >= 0:
            return -1, live_classes(self.terms[target])
        graph = self.design.programs[self.program].graph
        if (
            tensor.dtype in ("int32", "int64")
            and not tensor.quant
            and any(isinstance(n.op, Gather) for n in graph.walk())
        ):
            limit = integer_range(tensor, self.design).stop
            return -limit - 1, limit
        return ()

    def _reach(self, sample: Sample) -> tuple[Sample, set[Goal]] | None:
        """None if the sample is of no use. One that the model is sure about gets other targets, for a gradient."""
        coverage = Coverage()
        try:
            written = Reference(self.design).run(self.program, sample.arrays, Float32(watch=coverage))
        except Refused:
            return None
        if self.terms and written[-1].max() < _SURE:
            sample = replace(sample, targets=[*map(_contradicted, sample.targets, self.terms)])
        return (sample, coverage.reached) if all(np.isfinite(array).all() for array in written) else None

    def drawn(self, spread: float, middle: float) -> Sample:
        """`middle` counts in spreads."""
        inputs = [self._input(tensor, spread, middle) for tensor in self.arguments.inputs]
        return Sample(inputs, [self._target(number, spread) for number in range(len(self.terms))])

    def _input(self, tensor: Tensor, spread: float, middle: float) -> Array:
        values = spread * self.rng.normal(middle, 1, tensor.shape)
        if tensor.dtype == "float32":
            return np.asarray(np.abs(values) + spread / 10 if self.is_positive else values, np.float32)
        allowed = integer_range(tensor, self.design)
        if not tensor.quant:
            return self.rng.integers(allowed.start, allowed.stop, tensor.shape).astype(tensor.dtype)
        stored = (allowed.start + allowed.stop) // 2 + np.rint(values * _STEPS_PER_UNIT * len(allowed) / 256)
        return np.asarray(np.clip(stored, allowed.start, allowed.stop - 1)).astype(tensor.dtype)

    def _half_zeroed(self, values: Array) -> Array:
        """Some kernels skip zeros."""
        return np.asarray(values * (self.rng.random(values.shape) < 0.5), values.dtype)

    def _target(self, number: int, spread: float) -> Array:
        term, tensor = self.terms[number], self.arguments.targets[number]
        drawn: Array
        if term.kind.target == "label":
            drawn = (self.labels_drawn[number] + np.arange(tensor.size)) % live_classes(term)
            self.labels_drawn[number] += tensor.size
        elif term.kind.target == "distribution":
            assert term.target and term.target.classes
            drawn = self.rng.dirichlet(np.ones(term.target.classes), tensor.size // term.target.classes)
        elif term.kind.has_accuracy:
            drawn = self.rng.uniform(-0.5, 1.5, tensor.size).clip(0, 1)
        else:
            drawn = self.rng.normal(0, spread, tensor.size)
        return np.asarray(drawn, tensor.dtype).reshape(tensor.shape)


def _has_floats(arrays: Sequence[Array]) -> bool:
    return any(array.dtype == np.float32 for array in arrays)


def _scaled(arrays: Sequence[Array], factor: float) -> list[Array]:
    return [np.asarray(array * np.float32(factor)) if array.dtype == np.float32 else array for array in arrays]


def _contradicted(target: Array, term: LossTerm) -> Array:
    return np.asarray((target + 1) % live_classes(term) if term.kind.target == "label" else 1 - target, target.dtype)


def live_classes(term: LossTerm) -> int:
    assert term.target
    return term.live or term.target.classes or 0
