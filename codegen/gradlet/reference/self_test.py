"""The self-test as NumPy runs it: samples that a device can make from a seed, and sketches of the right results.

A sketch of a vector is four sums of its elements under random signs. Two sketches differ by about the distance
between their vectors, so a few bytes check a tensor of any size, to a tolerance.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Array, Tensor
from gradlet.ops import mix
from gradlet.reference.runner import Reference
from gradlet.reference.samples import integer_range
from gradlet.train.programs import Design

_LEVELS = 251
"""Of a float. Few and unevenly placed, so that hardly any lies where quantising it could round either way."""
_SEEDS_PER_SAMPLE = 6
_OBSERVATIONS, _LESSON = 4, 16
_LEAST_LOSS = 0.02
"""Below this, a cross entropy's gradient is mostly rounding error."""
_WANTED_MOVE = 0.2
"""Of a typical tensor's size: far more than rounding moves even an int8 weight."""


@dataclass(frozen=True)
class Tolerances:
    """Relative. Updates get the most, since a ReLU within rounding of its kink may rightly go either way."""

    results: float
    updates: float


_FLOAT, _QUANTIZED = Tolerances(1e-3, 0.08), Tolerances(0.03, 0.25)


@dataclass(frozen=True)
class Noise:
    """Element i of buffer number n is low + step * (mix(mix(seed, n), i) % levels)."""

    tensor: Tensor
    levels: int
    low: float = 0
    step: float = 1

    def draw(self, seed: int, number: int) -> Array:
        level = (mix(mix(seed, number), np.arange(self.tensor.size)) % np.uint32(self.levels)).astype(np.float64)
        return (self.low + self.step * level).astype(self.tensor.dtype).reshape(self.tensor.shape)


@dataclass(frozen=True)
class Sketch:
    sums: tuple[float, ...]
    allowed: float


@dataclass(frozen=True)
class TrainingCall:
    """One training call."""

    seed: int
    rate_scale: float
    updates: bool
    losses: Sketch


@dataclass(frozen=True)
class SelfTestPlan:
    noises: Sequence[Noise]
    seed: int
    outputs: Sequence[Sketch]
    steps: Sequence[TrainingCall]
    moves: Sequence[Sketch]
    observations: int
    """Of the samples with the seeds from 1 on, ahead of the steps."""
    updates: int


def sketch(values: Array, relative: float, absolute: float) -> Sketch:
    flat = values.astype(np.float64).reshape(-1)
    bits = mix(0, np.arange(flat.size))
    sums = tuple(float(np.where(bits >> number & 1, -flat, flat).sum()) for number in range(4))
    return Sketch(sums, relative * float(np.linalg.norm(flat)) + absolute)


def plan_self_test(design: Design) -> SelfTestPlan:
    for positive in (False, True):
        with np.errstate(all="ignore"):
            if found := _Planner(design, list(_noises(design, positive))).plan():
                return found
    raise GradletError("self_test: the model gives no finite result on made-up inputs; compile it without self_test")


def _noises(design: Design, positive: bool) -> Iterator[Noise]:
    arguments = design.programs.get("train", design.programs["predict"]).arguments
    for tensor in arguments.inputs:
        if tensor.dtype == "float32":
            yield Noise(tensor, _LEVELS, *((0.1037, 0.003583) if positive else (-0.9871, 0.007933)))
        else:
            values = integer_range(tensor, design)
            yield Noise(tensor, len(values), values.start)
    for tensor, term in zip(arguments.targets, (term for term in design.job.terms if term.target), strict=False):
        assert term.target
        classes = term.live or term.target.classes
        if classes and term.kind.target == "label":
            yield Noise(tensor, classes)
        else:
            yield Noise(tensor, _LEVELS, 0, (2 / classes if classes else 1) / _LEVELS)


def _is_finite(arrays: Sequence[Array]) -> bool:
    return all((np.abs(array.astype(np.float64)) < 1e30).all() for array in arrays)


class _Planner:
    def __init__(self, design: Design, noises: Sequence[Noise]) -> None:
        self.design, self.noises, self.reference = design, noises, Reference(design)
        nodes = design.programs["predict"].graph.nodes
        self.is_quantized = any(tensor.quant for node in nodes for tensor in node.outputs)
        self.tolerances = _QUANTIZED if self.is_quantized else _FLOAT

    def sample(self, seed: int) -> list[Array]:
        return [noise.draw(seed, number) for number, noise in enumerate(self.noises)]

    def plan(self) -> SelfTestPlan | None:
        arguments = self.design.programs["predict"].arguments
        inputs = [array.reshape(-1)[: x.size] for x, array in zip(arguments.inputs, self.sample(0), strict=False)]
        outputs = self.reference.run("predict", inputs)
        observations = self.calibrate() if self.design.state.learns else 0
        learn = self.lesson if self.design.recipe.is_one_pass else self.steps
        steps = learn() if self.design.state.learns and _is_finite(outputs) else []
        if not _is_finite([*outputs, *self.reference.values.values()]) or steps is None:
            return None
        sketches = [
            sketch(array.astype(np.float64) - y.quant.zero_points[0], self.tolerances.results, 2 * math.sqrt(y.size))
            if y.quant
            else sketch(array, self.tolerances.results, self.slack * math.sqrt(y.size))
            for y, array in zip(arguments.outputs, outputs, strict=True)
        ]
        updates = sum(step.updates for step in steps)
        return SelfTestPlan(
            self.noises, 0, sketches, steps, self.move_sketches() if steps else [], observations, updates
        )

    @property
    def slack(self) -> float:
        """What a real result may be off by, however small it is."""
        return 0.01 if self.is_quantized else 1e-5

    def calibrate(self) -> int:
        programs = self.design.programs
        if self.design.recipe.calibrate != "standardize":
            return 0
        for seed in range(1, _OBSERVATIONS + 1):
            self.reference.run("observe_targets" if "observe_targets" in programs else "observe", self.sample(seed))
        self.reference.run("recalibrate")
        return _OBSERVATIONS

    def lesson(self) -> list[TrainingCall] | None:
        """Least squares get few enough samples to be fitted with a ridge, or else enough to need none."""
        features = self.design.job.edited.features
        count = _LESSON + (3 * features.size if features and features.size <= _LESSON else 0)
        steps = [self.train(seed, 1.0, seed == count)[0] for seed in range(1, count + 1)]
        is_solved = self.reference.values[self.reference.state.slots[0].variable.tensor].any()
        return [step for step in steps if step] if all(steps) and is_solved else None

    def steps(self) -> list[TrainingCall] | None:
        """A first update at a rate of zero fills the moments, and leaves no error for the second to magnify."""
        steps: list[TrainingCall | None] = []
        for updates in (True, False) if self.design.state.accumulates else (True,):
            steps.append(self.search(len(steps), 0.0, updates))
        before = dict(self.reference.values)
        rates = [s.variable.optimizer.lr.rate_at(1) for s in self.design.state.trained if s.variable.optimizer]
        last = self.search(len(steps), float(np.float32(0.02 / (max(rates) or 1))), True)
        for _ in range(3):
            if last is None or (moved := self.typical_move()) is None:
                break
            if 0.4 < moved / _WANTED_MOVE < 2 or (not self.is_quantized and moved > 1e-3):
                break
            self.reference.values = dict(before)
            scale = last.rate_scale * _WANTED_MOVE / max(moved, 1e-4)
            last = self.train(last.seed, float(np.float32(scale)), True)[0]
        found = [step for step in (*steps, last) if step]
        return found if len(found) > len(steps) else None

    def search(self, number: int, rate_scale: float, updates: bool) -> TrainingCall | None:
        before, step = dict(self.reference.values), None
        for attempt in range(_SEEDS_PER_SAMPLE):
            self.reference.values = dict(before)
            step, losses = self.train(1 + number * _SEEDS_PER_SAMPLE + attempt, rate_scale, updates)
            terms = zip(self.design.job.terms, losses, strict=True)
            if step and all(loss > _LEAST_LOSS or term.kind.target != "label" for term, loss in terms):
                break
        return step

    def train(self, seed: int, rate_scale: float, updates: bool) -> tuple[TrainingCall | None, Array]:
        reference = self.reference
        reference.values[reference.state.rate_scale] = np.array([rate_scale], np.float32)
        losses = reference.run("train", self.sample(seed))[-1]
        for program in ("apply", "solve", "set_threshold") if updates else ():
            if program in self.design.programs:
                reference.run(program)
        step = TrainingCall(seed, rate_scale, updates, sketch(losses, self.tolerances.results, self.slack))
        return step if _is_finite([losses]) else None, losses

    def moved(self) -> Iterator[tuple[Array, Array]]:
        """Each variable's first values and its change since, as real numbers in the state's layout."""
        for slots in self.design.state.slots:
            tensor, initial = slots.variable.tensor, slots.variable.initial
            first = tensor.decode(initial).astype(np.float64) if initial.any() else np.zeros(tensor.shape)
            yield first, tensor.decode(self.reference.values[tensor]) - first

    def typical_move(self) -> float | None:
        pairs = zip(self.design.state.slots, self.moved(), strict=True)
        trained = [pair for slots, pair in pairs if slots.variable.optimizer and pair[0].any()]
        if not trained:
            return None
        ratios = [np.abs(move).mean() / np.abs(first).mean() for first, move in trained]
        return float(np.exp(np.mean(np.log(np.clip(ratios, 1e-5, 10)))))

    def move_sketches(self) -> list[Sketch]:
        """Adam gives a whole step to a gradient that is only rounding error, so a move counts by its first moment."""
        vectors, roundings, kinds = [], [], []
        for slots, (first, move) in zip(self.design.state.slots, self.moved(), strict=True):
            tensor, is_adaptive = slots.variable.tensor, len(slots.moments) == 2
            weight = np.abs(self.reference.values[slots.moments[0]]) if is_adaptive else 1.0
            rounding = 2.0**-22 * (np.abs(first) + np.abs(move))
            if tensor.quant:
                rounding += tensor.decode(np.ones(tensor.shape)) - tensor.decode(np.zeros(tensor.shape))
            vectors.append(move * weight)
            roundings.append(float(np.linalg.norm(rounding * weight)))
            kinds.append(is_adaptive)
        spreads = [float(np.sqrt(np.mean(vector**2))) for vector in vectors]
        largest = {kind: max(s for s, k in zip(spreads, kinds, strict=True) if k == kind) for kind in kinds}
        # A gradient that is zero in exact arithmetic holds the rounding error of the others.
        return [
            sketch(
                vector,
                self.tolerances.updates,
                rounding + 1e-5 * largest[kind] * (not self.design.recipe.is_one_pass) * math.sqrt(vector.size) + 1e-30,
            )
            for vector, rounding, kind in zip(vectors, roundings, kinds, strict=True)
        ]
