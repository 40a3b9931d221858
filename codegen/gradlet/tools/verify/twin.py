"""NumPy's twin of the C's state. It judges each call that the C has answered, and then goes on from the C's values.

So rounding never adds up, and every step is held to the same tight tolerance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gradlet.ir import Array, Node, Tensor, inside
from gradlet.ops import GateOutward
from gradlet.reference.float32 import ULP, Float32, Refused, Unrounded, noisy_pairs
from gradlet.reference.runner import Reference
from gradlet.select.spares import SILENT
from gradlet.tools.library import Status
from gradlet.tools.script import Reply
from gradlet.tools.verify.compare import GRADIENT_TOLERANCE, OUTPUT_TOLERANCE, Claim, Tensors, compare, largest
from gradlet.tools.verify.flushing import flush_statistics, measures, replayed
from gradlet.tools.verify.samples import Sample
from gradlet.tools.verify.subject import Subject, is_calibration
from gradlet.tools.verify.verdict import Key
from gradlet.train.glitches import LARGEST_VALUE
from gradlet.train.state import Slots
from gradlet.train.updates import averages_over_batch

_TRACE_KINDS = ("nothing", "gradient", "sum", "weights", "stored")
"""As in runtime_c/gradlet_tensors.h. The last is a gradient in the order in which the state holds its weights."""
_WILD = LARGEST_VALUE / 2
"""Beyond this the C may call a state diverged, or overflow inside a kernel, where NumPy does not."""
_DITHER_STEP = 2.0**-20
_OUTDATED = "samples that overflow, or saturate a score: the first release mishandles those, so compile the model again"


class Lost(Exception):
    """The C and NumPy may rightly differ from here on, so nothing more is judged until the next init."""


@dataclass(frozen=True)
class _Run:
    status: Status
    written: list[Array]
    after: Reference
    arithmetic: Float32


class Twin:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.folder, self.state = subject, subject.folder, subject.design.state
        self.where = ""
        self.peak_moments: dict[Tensor, float] = {}
        self.reference = Reference(subject.design)

    def init(self, is_calibrated: bool = True) -> None:
        self.reference = Reference(self.subject.design)
        self.peak_moments = {}
        for variable in (
            () if is_calibrated else (slots.variable for slots in self.state.slots if is_calibration(slots))
        ):
            initial = np.asarray(variable.parameter.tensor.data)
            self.reference.values[variable.tensor] = initial.reshape(variable.tensor.shape)

    def restore(self, saved: Sequence[Reference]) -> None:
        """`saved` is empty if the twin was lost when the copy was made."""
        if not saved:
            raise Lost
        self.reference = saved[0].copy()
        self._note_moments()

    def counter(self, tensor: Tensor) -> float:
        return float(self.reference.values[tensor].item())

    def set_counter(self, tensor: Tensor, value: float) -> None:
        self.reference.values[tensor] = np.array([value], tensor.dtype)

    def set_statistic(self, name: str, value: float) -> None:
        tensor = self.state.statistics[name]
        self.reference.values[tensor] = np.array([value, *self.reference.values[tensor][1:]])
        self.reference.history = ()

    @property
    def share(self) -> float:
        """What turns the pending sums into the batch's gradient."""
        return 1 / max(self.counter(self.state.pending), 1) if averages_over_batch(self.subject.design.recipe) else 1.0

    def split(self, vector: Array) -> list[Array]:
        entries = (p for p in self.folder.manifest["parameters"] if p["offset"] < len(vector))
        return [vector[p["offset"] :][: p["size"]].astype(float) for p in entries]

    def expect(self, what: str, found: object, expected: object) -> None:
        """Of a count, a flag or a status."""
        if found != expected:
            found, expected = (each.name if isinstance(each, Status) else each for each in (found, expected))
            self.subject.verdict.fail("status", f"{what} is {found}, and should be {expected}", self.where)

    def expect_status(self, reply: Reply, expected: Status = Status.OK) -> None:
        self.expect(f"the status of {reply.function}", _status(reply), expected)

    def compare(self, what: str, name: str, claim: Claim, expected: Array) -> None:
        compare(self.subject.verdict, self.where, {(what, name): claim}, {(what, name): expected}, None)

    def check_weights(self, reply: Reply) -> None:
        """They must be the twin's own, but for the rounding of an integer's real value."""
        self.expect_status(reply)
        for name, found, own in zip(
            self.subject.names, self.split(reply.arrays[0]), self.reference.weights(), strict=True
        ):
            self.compare("weights", name, Claim(found, 0, 2 * ULP * np.abs(own)), own)

    def answered(self, program: str, sample: Sample, reply: Reply) -> None:
        """Predict, evaluate or extract."""
        if run := self._accepted(program, sample, reply):
            claims = self._result_claims(program, reply.arrays, run)
            self._compare(claims, run, program, sample, lambda run: self._results(program, run.written))

    def gathered(self, program: str, sample: Sample, reply: Reply) -> bool:
        """Of a call that changes only statistics, which the next flush will show. False if the sample was refused."""
        if not (run := self._accepted(program, sample, reply)):
            return False
        claims = self._result_claims(program, reply.arrays, run)
        self._compare(claims, run, program, sample, lambda run: self._results(program, run.written))
        self.expect_status(reply)
        self.reference = run.after
        return True

    def flushed(self, reply: Reply, weights: Reply) -> None:
        """Of all that a flush does but apply gradients. Rounding gets its chance from the first sample on."""
        status, before = flush_statistics(after := self.reference.copy(), Float32()), self.reference
        noisy = (replayed(before, each) for pair in noisy_pairs() for each in pair)
        if status != _status(reply) and any(other == _status(reply) for other, _ in noisy):
            raise Lost
        self.expect_status(reply, status)
        self.reference, found = after, self.split(weights.arrays[0])
        if status == Status.OK and self.state.statistics:
            self._compare_measures(found, before)
            owns = zip(self.state.slots, found, after.weights(), strict=True)
            self.adopt([own if slots.variable.optimizer else new for slots, new, own in owns])
        self.check_weights(weights)

    def trained(self, sample: Sample, reply: Reply, traces: Reply, weights: Reply) -> bool:
        """False if the sample was refused."""
        program, new = sample.route("train"), self.split(weights.arrays[0])
        if self.folder.is_one_pass:
            is_taken = self.gathered(program, sample, reply)
            self._note_labels(sample.targets if is_taken else ())
            self.check_weights(weights)
            return is_taken
        old, run = self.reference.weights(), self._accepted(program, sample, reply)
        if not run:
            return False

        def tensors(run: _Run) -> Tensors:
            named = zip(self.subject.names, self.state.slots, run.after.weights(), strict=True)
            averages = {("updates", name): values for name, slots, values in named if not slots.accumulator}
            sums = {
                ("gradients", name): total for name, total in zip(self.subject.names, run.after.sums(), strict=False)
            }
            return {**self._results(program, run.written), **sums, **averages}

        before, self.reference = self.reference, run.after
        claims, sums = self._result_claims(program, reply.arrays, run), run.after.sums()
        columns = self.state.slots, self.subject.names, *map(self.split, traces.arrays), old, new
        for number, (slots, name, values, kinds, was, now) in enumerate(zip(*columns, strict=True)):
            if not slots.accumulator:
                claims["updates", name] = Claim(now, OUTPUT_TOLERANCE)
            elif claim := self._gradient(slots, _TRACE_KINDS[int(kinds.min())], values, was):
                claims["gradients", name], sums[number] = claim, claim.found
        self.reference = before
        self._compare(claims, run, program, sample, tensors)
        self.reference = run.after
        # The optimizer gets the C's own gradients: Adam would magnify the rounding in the smallest.
        self.reference.set_sums(sums)
        count = len(sums)
        self.reference.set_weights([*old[:count], *new[count:]])
        self._note_labels(sample.targets)
        if not self.folder.exposes_gradients and self.counter(self.state.pending) >= self.folder.recipe["batch_size"]:
            self.applied(reply, weights)
        else:
            self.expect_status(reply)
            self.check_weights(weights)
        return True

    def applied(self, reply: Reply, weights: Reply) -> None:
        old, new, nothing = self.reference.weights(), self.split(weights.arrays[0]), Sample([], [])
        run = self._run("apply", nothing, Float32(watch=self.subject.coverage))

        def steps(run: _Run) -> Tensors:
            found = {}
            for name, slots, was, now in zip(
                self.subject.names, self.state.trained, old, run.after.weights(), strict=False
            ):
                update = run.arithmetic.unrounded.get(slots.variable.tensor)
                found["updates", name] = (slots.variable.in_source_layout(update.new) if update else now) - was
            return found

        if run.status != Status.OK or any(not largest(step) < _WILD for step in steps(run).values()):
            raise Lost
        self.expect_status(reply)
        claims = {}
        for name, slots, was, now in zip(self.subject.names, self.state.trained, old, new, strict=False):
            variable, now = slots.variable, now.reshape(was.shape)
            slack = 2 * ULP * np.maximum(np.abs(now), np.abs(was))
            if update := run.arithmetic.unrounded.get(variable.tensor):
                stored = map(variable.in_stored_layout, (was, now))
                now, slack = variable.in_source_layout(_before_rounding(update, *stored)), slack * 0
            claims["updates", name] = Claim(now - was, GRADIENT_TOLERANCE + self._rate_error(slots), slack)
        self._compare(claims, run, "apply", nothing, steps)
        self.reference = run.after
        self.adopt([*new[: len(self.state.trained)], *old[len(self.state.trained) :]])
        self._note_moments()

    def adopt(self, weights: Sequence[Array]) -> None:
        """A float cannot tell large integers apart, so where the twin's own value could be the C's, it stays."""
        kept = []
        for slots, found, own in zip(self.state.slots, weights, self.reference.weights(), strict=True):
            found = found.reshape(own.shape)
            is_same = np.abs(found - own) <= (ULP * np.abs(own) if slots.variable.tensor.quant else 0)
            kept.append(np.where(is_same, own, found))
        self.reference.set_weights(kept)

    def _compare_measures(self, found: Sequence[Array], before: Reference) -> None:
        def measured(weights: Sequence[Array]) -> Tensors:
            return {key: claim.found for key, claim in measures(self.reference, weights, self.subject.names).items()}

        claims, expected = measures(self.reference, found, self.subject.names), measured(self.reference.weights())
        compare(
            self.subject.verdict,
            self.where,
            claims,
            expected,
            lambda noise: measured(replayed(before, noise)[1].weights()),
        )

    def _note_labels(self, targets: Sequence[Array]) -> None:
        for number, labels in enumerate(targets):
            if labels.dtype.kind == "i":
                self.subject.labels.update((number, label) for label in labels.reshape(-1).tolist())

    def _note_moments(self) -> None:
        for tensor in (tensor for slots in self.state.slots for tensor in slots.moments):
            self.peak_moments[tensor] = max(self.peak_moments.get(tensor, 0), largest(self.reference.values[tensor]))

    def _run(self, program: str, sample: Sample, arithmetic: Float32) -> _Run:
        after = self.reference.copy()
        if self.state.statistics and program != "apply":
            after.history += ((program, sample.arrays, self.reference.values),)
        try:
            return _Run(Status.OK, after.run(program, sample.arrays, arithmetic), after, arithmetic)
        except Refused as refusal:
            return _Run(Status[refusal.status], [], after, arithmetic)

    def _watch(self, node: Node, reads: list[Array], results: tuple[Array, ...]) -> None:
        self.subject.coverage(node, reads, results)
        if (
            isinstance(node.op, GateOutward)
            and results[0][~inside(node.inputs[1].decode(reads[1]), node.op.bounds)].any()
        ):
            self._excuse_first_release()

    def _excuse_first_release(self) -> None:
        """Its C stops every gradient at a saturated score, and refuses fewer finite samples."""
        if self.folder.parameters is None:
            if _OUTDATED not in self.subject.verdict.skipped:
                self.subject.verdict.skipped.append(_OUTDATED)
            raise Lost

    def _accepted(self, program: str, sample: Sample, reply: Reply) -> _Run | None:
        """NumPy's run, if both took the sample. The update that may follow is still to be judged."""
        run, status = self._run(program, sample, Float32(watch=self._watch)), _status(reply)
        if run.status == Status.NOT_FINITE != status and all(np.isfinite(array).all() for array in sample.arrays):
            self._excuse_first_release()
        values = (*run.written, *run.after.weights(), *run.after.sums())
        if any(not largest(array.astype(float)) < _WILD for array in values):
            raise Lost
        if run.status == Status.OK and status in (Status.OK, Status.DIVERGED if "train" in program else Status.OK):
            return run
        noisy = (self._run(program, sample, each) for pair in noisy_pairs() for each in pair)
        if status != run.status and any(other.status == status for other in noisy):
            raise Lost
        self.expect_status(reply, run.status)
        return None

    def _compare(
        self, claims: dict[Key, Claim], run: _Run, program: str, sample: Sample, tensors: Callable[[_Run], Tensors]
    ) -> None:
        def rerun(arithmetic: Float32) -> Tensors | None:
            other = self._run(program, sample, arithmetic)
            return tensors(other) if other.status == Status.OK else None

        compare(self.subject.verdict, self.where, claims, tensors(run), rerun)

    def _results(self, program: str, written: Sequence[Array]) -> dict[Key, Array]:
        if program == "novelty":
            return {("outputs", "novelty"): written[0]}
        if program == "extract":
            return {("features", f"part {number}"): array for number, array in enumerate(written)}
        named = {("outputs", port.name): array for port, array in zip(self.folder.outputs, written, strict=False)}
        if self.folder.recipe.get("spare_classes"):
            # The score of a spare class must not set the scale.
            named = {key: np.where(array.astype(float) < SILENT / 2, -1, array) for key, array in named.items()}
        carried = self.subject.design.job.carried if program.startswith("stream_") else ()
        rest = written[len(self.folder.outputs) :]
        named |= {("outputs", f"carried {each.name}"): array for each, array in zip(carried, rest, strict=False)}
        for values in rest[len(carried) :]:
            losses = enumerate(self.folder.manifest["losses"])
            named |= {("losses", f"{loss['kind']} {n} of {loss['name']}"): values[n : n + 1] for n, loss in losses}
        return named

    def _result_claims(self, program: str, arrays: Sequence[Array], run: _Run) -> dict[Key, Claim]:
        found = self._results(program, arrays)
        return {key: Claim(array, OUTPUT_TOLERANCE * (array.dtype.kind == "f")) for key, array in found.items()}

    def _gradient(self, slots: Slots, kind: str, traced: Array, old: Array) -> Claim | None:
        """The sum of the pending gradients, from what the C traced."""
        if kind == "nothing":
            return Claim(traced * np.nan, 0)
        if kind != "weights":
            found = slots.variable.in_source_layout(traced) if kind == "stored" else traced
            return Claim(found if kind == "sum" else found / self.share, self.subject.gradient_tolerance)
        # Plain SGD stores no gradient, so it is read from the step, which the kernel may have added in many parts.
        assert slots.variable.optimizer
        rate = slots.variable.optimizer.lr.rate_at(int(self.counter(self.state.step)))
        factor = rate * self.counter(self.state.rate_scale) * self.share
        if factor < 1e-20:
            return None
        tolerance = self.subject.gradient_tolerance + self._rate_error(slots)
        return Claim((old.reshape(-1) - traced) / factor, tolerance, 16 * ULP * largest(old) / factor)

    def _rate_error(self, slots: Slots) -> float:
        """As a share of the rate. One that has nearly run down is a small difference of large numbers."""
        assert slots.variable.optimizer
        schedule = slots.variable.optimizer.lr
        rate = schedule.rate_at(int(self.counter(self.state.step)))
        return 4 * ULP * schedule.start / rate if rate and schedule.kind in ("polynomial", "cosine") else 0.0


def _status(reply: Reply) -> Status | int:
    return reply.status if reply.result in tuple(Status) else reply.result


def _before_rounding(update: Unrounded, old: Array, found: Array) -> Array:
    """The real value nearest to NumPy's that the same random bits round to `found`. NaN where none does."""
    rounding = update.rounding
    scale, zero_point = rounding.quant.broadcast(found.ndim)
    before, stored = (np.rint(values / scale) + zero_point for values in (old, found))
    unsure = np.floor(2 * ULP * np.maximum(np.abs(stored), np.abs(before)))
    low, high = np.minimum(before, rounding.low), np.maximum(before, rounding.high)
    start = stored - zero_point - rounding.dither(update.key, found.shape)
    least = np.where(stored <= low + unsure, -np.inf, start - unsure - _DITHER_STEP)
    most = np.where(stored >= high - unsure, np.inf, start + 1 + unsure + _DITHER_STEP)
    is_possible = (low - unsure <= stored) & (stored <= high + unsure)
    return np.where(is_possible, np.clip(update.new, least * scale, most * scale), np.nan)
