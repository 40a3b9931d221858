"""`gradlet verify`: the C in a folder against NumPy's run of the same model and recipe.

The reference keeps every gradient and applies it afterwards, so it shares neither the order of updates nor any
kernel, fusion or memory plan with the C.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gradlet import pipeline
from gradlet.artifact.folder import Folder
from gradlet.integer import exact
from gradlet.ir import Array, SaveMask, Tensor
from gradlet.ops import Store, StoreRounded
from gradlet.reference.runner import Reference
from gradlet.reference.samples import draw_sample
from gradlet.select.spares import SILENT
from gradlet.tools.jobs import job_of
from gradlet.tools.library import Status
from gradlet.tools.script import TRACE_KINDS, Player, Reply, Script
from gradlet.train.programs import Design
from gradlet.train.updates import averages_over_batch

TRACING = ("-DGRADLET_TRACING",)
OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 2e-4, 1e-3
"""Of the tensor's largest element."""
_ATTEMPTS = 3
_FULL_BATCH_MACS = 20_000_000
_PROBE_RATE = 2.0**20
_FLOAT_STEP = 2.0**-23
_DITHER_STEP = 2.0**-20
_TRACE_KINDS = (*TRACE_KINDS, "stored")
"""The last is a gradient in the order in which the state holds its weights."""


@dataclass(frozen=True)
class Finding:
    what: str
    """outputs, losses, gradients, updates, weights or status"""
    name: str
    error: float
    allowed: float

    @property
    def passed(self) -> bool:
        return self.error <= self.allowed


@dataclass
class Verdict:
    findings: list[Finding] = field(default_factory=list)

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.passed]

    def compare(self, what: str, name: str, found: Array, expected: Array, allowed: float) -> None:
        error = float(np.abs(found.astype(np.float64).reshape(-1) - expected.reshape(-1)).max())
        self.findings.append(Finding(what, name, error, float(allowed)))


def verify(folder: Folder, play: Player) -> Verdict:
    """`play` must have been built with TRACING.

    A ReLU or max pool within rounding of its kink may go either way, and the gradients then differ rightly. So where
    only gradients or updates differ, other samples are tried; a fault in the code fails on those too.
    The same goes for outputs where a float is quantised on the way to them.
    """
    job = job_of(folder)
    design = pipeline.design(replace(job, recipe=replace(job.recipe, gradients="exposed")))
    for attempt in range(_ATTEMPTS):
        verdict = _Trial(folder, design, np.random.default_rng(attempt)).run(play)
        wrong = {each.what for each in verdict.failures}
        if not wrong or wrong & {"status", "weights"} or (wrong & {"outputs", "losses"} and not _rounds_floats(design)):
            break
    return verdict


def _rounds_floats(design: Design) -> bool:
    """Whether a quantised value depends on float arithmetic, or on a bias too large to be read back exactly."""
    graph = design.programs.get("train", design.programs["predict"]).graph
    for node in graph.nodes:
        if node.is_forward and any(tensor.quant for tensor in node.outputs):
            if node.op.moves_data or isinstance(node.op, Store) or node.epilogue.find(SaveMask):
                continue
            reads = [np.zeros(x.shape, x.dtype) if x.data is None else x.data for x in node.reads]
            if any(x.dtype == "float32" and x not in graph.inputs for x in node.inputs) or not exact(node, reads):
                return True
    initial = (slots.variable.initial for slots in design.state.slots)
    return any(array.dtype == np.int32 and _largest(array.astype(float)) * _FLOAT_STEP > 0.25 for array in initial)


@dataclass(frozen=True)
class _Unrounded:
    """A quantised tensor's update just before the reference rounded it, in real values and the stored layout."""

    rounding: StoreRounded
    old: Array
    new: Array
    key: Array

    def steps_off(self, found: Array, allowed: float) -> float:
        """How far `found` is from every result of the same random numbers on a value within `allowed` of `new`."""
        scale = self.rounding.quant.broadcast(found.ndim)[0]
        slack = allowed + _DITHER_STEP * scale
        key = {self.rounding.key: self.key}
        least, most = (self.rounding.apply(self.new + side * slack, key, self.old) for side in (-1, 1))
        excess = np.maximum(least - found, found - most) - 2 * _FLOAT_STEP * np.abs(found)
        return float(np.maximum(excess / scale, 0).max())


def _unrounded(reference: Reference) -> dict[Tensor, _Unrounded]:
    """Of the updates that the reference has just applied."""
    found = {}
    for node in reference.design.programs["apply"].graph.nodes:
        if rounding := node.epilogue.find(StoreRounded):
            real = {x: x.decode(np.asarray(reference.intermediates.get(x, x.data))) for x in node.reads}
            weight = node.inputs[0]
            new = node.op.evaluate(*(real[x] for x in node.inputs))[0]
            found[weight] = _Unrounded(rounding, real[weight], new, real[rounding.key])
    return found


def _largest(array: Array) -> float:
    return float(np.abs(array).max())


@dataclass(frozen=True)
class _Batch:
    samples: list[list[Array]]
    trained: list[Reply]
    traces: Reply
    weights: Reply


class _Trial:
    def __init__(self, folder: Folder, design: Design, rng: np.random.Generator) -> None:
        self.folder, self.design, self.rng = folder, design, rng
        self.script, self.verdict, self.reference = Script(folder), Verdict(), Reference(design)
        self.names = [parameter["name"] for parameter in folder.manifest["parameters"]]

    def run(self, play: Player) -> Verdict:
        script, reference = self.script, self.reference
        sample = draw_sample(reference, self.rng)
        script.add("init")
        initial = script.add("weights")
        answers = {"predict": script.add("predict", *sample[: len(self.folder.inputs)])}
        if "evaluate" in self.design.programs:
            answers["evaluate"] = script.add("evaluate", *sample)
        batches = [self.add_batch(), self.add_batch()] if self.design.state.trained else []
        probe = self.add_probe(batches[0].samples[0]) if batches else None
        play(script)

        for name, found, expected in zip(self.names, self.split(initial.arrays[0]), reference.weights(), strict=True):
            self.verdict.compare("weights", name, found, expected, _FLOAT_STEP * _largest(expected))
        for program, reply in answers.items():
            self.compare_results(program, reply, reference.run(program, sample))
        if probe:
            self.check_probe(*probe)
        for number, batch in enumerate(batches):
            self.check_batch(batch, is_first=number == 0)
        return self.verdict

    def split(self, vector: Array) -> list[Array]:
        return [vector[p["offset"] :][: p["size"]].astype(np.float64) for p in self.folder.manifest["parameters"]]

    def traced(self, reply: Reply) -> Iterator[tuple[str, str, Array]]:
        columns = self.names, self.design.state.slots, *map(self.split, reply.arrays)
        for name, slots, values, kinds in zip(*columns, strict=True):
            kind = _TRACE_KINDS[int(kinds.min())]
            if kind == "stored":
                kind, values = "gradient", slots.variable.in_source_layout(values)
            yield name, kind, values

    def add_batch(self) -> _Batch:
        """A large model gets a short batch, which `flush` applies."""
        size, graph = self.design.recipe.batch_size, self.design.programs["train"].graph
        if self.folder.takes_batches:
            drawn = [draw_sample(self.reference, self.rng) for _ in range(size)]
            samples = [[np.stack(column) for column in zip(*drawn, strict=True)]]
        else:
            is_cheap = size <= 64 and size * sum(node.op.macs(node) for node in graph.nodes) <= _FULL_BATCH_MACS
            samples = [draw_sample(self.reference, self.rng) for _ in range(size if is_cheap else min(size, 2))]
        trained = [self.script.add("train", *sample) for sample in samples]
        traces = self.script.add("traces")
        if self.folder.exposes_gradients or (len(samples) < size and not self.folder.takes_batches):
            self.script.add("apply")
        return _Batch(samples, trained, traces, self.script.add("weights"))

    def add_probe(self, sample: list[Array]) -> tuple[list[Array], int, float, Reply] | None:
        """Plain SGD stores no gradient. A step at a huge rate leaves one in the weights, to full precision."""
        recipe, optimizers = self.design.recipe, [slots.variable.optimizer for slots in self.design.state.trained]
        schedules = [optimizer.lr for optimizer in optimizers if optimizer and optimizer.is_plain_sgd]
        # Warm-up starts at a rate of zero.
        step = int(any(schedule.warmup for schedule in schedules))
        rates = [rate for schedule in schedules if (rate := schedule.rate_at(step))]
        if not rates or self.folder.exposes_gradients or (recipe.batch_size > 1 and not self.folder.takes_batches):
            return None
        factor = float(np.float32(_PROBE_RATE / min(rates)))
        self.script.add("init")
        for scale in (0.0, factor) if step else (factor,):
            self.script.add("scale_rate", np.array([scale], np.float32))
            self.script.add("train", *sample)
        return sample, step, factor, self.script.add("traces")

    def check_probe(self, sample: list[Array], step: int, factor: float, traces: Reply) -> None:
        reference = Reference(self.design)
        reference.values[reference.state.step][0] = step
        before = reference.weights()
        reference.run("train", sample)
        sums, share = reference.sums(), self.share(reference)
        for slots, (name, kind, found), old, total in zip(
            reference.state.trained, self.traced(traces), before, sums, strict=False
        ):
            assert slots.variable.optimizer
            if kind == "weights" and (rate := slots.variable.optimizer.lr.rate_at(step) * factor):
                self.compare_gradient(name, (old.reshape(-1) - found) / rate / share, total, sums)

    def share(self, reference: Reference) -> float:
        samples = int(reference.values[reference.state.pending].item())
        return 1 / samples if averages_over_batch(self.design.recipe) else 1.0

    def check_batch(self, batch: _Batch, is_first: bool) -> None:
        """The reference's optimizer gets the C's own gradients: Adam would magnify the noise in the smallest."""
        reference = self.reference
        before = reference.weights()
        for sample, reply in zip(batch.samples, batch.trained, strict=True):
            self.compare_results("train", reply, reference.run("train", sample))
        sums, share, adopted = reference.sums(), self.share(reference), []
        for (name, kind, found), total in zip(self.traced(batch.traces), sums, strict=False):
            adopted.append({"weights": total, "gradient": found / share}.get(kind, found))
            if kind == "nothing" or (is_first and kind != "weights"):
                self.compare_gradient(name, adopted[-1], total, sums)
        reference.set_sums(adopted)
        reference.run("apply")
        self.compare_updates(before, self.split(batch.weights.arrays[0]))

    def compare_updates(self, before: Sequence[Array], after: Sequence[Array]) -> None:
        """Then the reference goes on from the C's weights."""
        reference, adopted = self.reference, []
        variables, expected = [slots.variable for slots in reference.state.slots], reference.weights()
        unrounded = [*map(_unrounded(reference).get, (variable.tensor for variable in variables))]
        steps = [u.new - u.old if u else new - old for u, new, old in zip(unrounded, expected, before, strict=True)]
        for name, variable, found, own, step, update in zip(
            self.names, variables, after, expected, steps, unrounded, strict=True
        ):
            allowed, found = self.gradient_allowance(step, steps), found.reshape(own.shape)
            if update:
                off = update.steps_off(variable.in_stored_layout(found), allowed)
                self.verdict.findings.append(Finding("updates", name, off, 0.5))
                # A float cannot tell large biases apart.
                found = np.where(np.abs(found - own) <= _FLOAT_STEP * np.abs(own), own, found)
            else:
                self.verdict.compare("updates", name, found, own, allowed + 2 * _FLOAT_STEP * _largest(own))
            adopted.append(found)
        reference.set_weights(adopted)

    def compare_results(self, program: str, reply: Reply, expected: Sequence[Array]) -> None:
        self.verdict.findings.append(Finding("status", f"{program}: {reply.status.name}", reply.status != Status.OK, 0))
        for port, found, array in zip(self.folder.outputs, reply.arrays, expected, strict=False):
            # The score of a spare class must not widen the allowance.
            if self.design.recipe.spare_classes and port.dtype == "float32":
                is_silent = (array < SILENT / 2) & (found.reshape(array.shape) < SILENT / 2)
                found, array = (np.where(is_silent, 0, each.reshape(array.shape)) for each in (found, array))
            allowed = OUTPUT_TOLERANCE * _largest(array) + 1e-7 if port.dtype == "float32" else 0
            self.verdict.compare("outputs", port.name, found, array.astype(np.float64), allowed)
        if program != "predict":
            for loss, found, value in zip(self.folder.manifest["losses"], reply.arrays[-1], expected[-1], strict=True):
                self.verdict.compare("losses", loss["name"], found, value, OUTPUT_TOLERANCE * abs(value) + 1e-6)

    def compare_gradient(self, name: str, found: Array, expected: Array, everything: Sequence[Array]) -> None:
        self.verdict.compare("gradients", name, found, expected, self.gradient_allowance(expected, everything))

    @staticmethod
    def gradient_allowance(expected: Array, everything: Sequence[Array]) -> float:
        """A gradient that is zero in exact arithmetic, such as that of a key's bias, holds the others' rounding."""
        return GRADIENT_TOLERANCE * _largest(expected) + 1e-6 * max(map(_largest, everything))
