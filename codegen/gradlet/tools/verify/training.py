"""Trials of predicting and training, chosen so that between them they reach every branch of a step."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from gradlet.ir import Array
from gradlet.ops import Schedule
from gradlet.tools.library import Status
from gradlet.tools.script import vector_port
from gradlet.tools.verify.checkpoints import check_moments
from gradlet.tools.verify.compare import GRADIENT_TOLERANCE, Claim
from gradlet.tools.verify.samples import Sample, live_classes
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import Trial, trial

_PROBE_RATE = 2.0**20
"""Plain SGD stores no gradient. A step at this rate leaves one in the weights, to full precision."""
_VISIBLE_RATE = 0.01
_LATE_STEPS = (700, 3_000_000_011)
_GLITCHES = (2**44, 2**24, 2**16, 2**13, 2**10, 2**7)
_SAMPLES_PER_START = 8
"""After these the weights start afresh, before made-up labels can drive them anywhere odd."""


def check_predictions(subject: Subject, extremes: Sequence[Sample]) -> None:
    with trial(subject, "on the file's weights") as run:
        run.check_state()
        for sample in (subject.sampler.ordinary(), *extremes):
            run.answer("predict", sample)
            if "evaluate" in subject.functions and (subject.is_small or not subject.folder.trained_count):
                run.answer("evaluate", sample)
        count, one = subject.folder.weight_count, np.ones(1, np.float32)
        for function, values in (("get_weights", vector_port(1)), ("set_weights", one)):
            with run.changing_nothing():
                run.expect(run.script.call(function, run.state, count, 1, values), Status.BAD_ARGUMENT)
        with run.changing_nothing():
            spoiled = run.call("set_weights", run.state, 0, min(count, 1), one * np.nan, optional=not count)
            run.expect(spoiled, Status.NOT_FINITE if count else Status.OK)
        run.scale_rate(1)
        with run.changing_nothing():
            for factor in (-1.0, np.inf):
                run.call("scale_rate", run.state, factor)


def check_refusals(subject: Subject) -> None:
    with trial(subject, "on samples that it must refuse") as run:
        if subject.folder.trained_count:
            run.train(subject.sampler.ordinary())
        for sample in subject.sampler.spoiled():
            run.answer("evaluate", sample)
            if subject.folder.trained_count:
                run.train(sample)
                if "train_begin" in subject.functions:
                    run.train(sample, sliced=True)


def check_glitches(subject: Subject) -> None:
    """From far too large down to acceptable, once the state has had time to show the data's scale."""
    with trial(subject, "on glitches") as run:
        run.train(subject.sampler.ordinary())
        run.flush()
        run.jump_to(_LATE_STEPS[0] + max(schedule.warmup for schedule in _schedules(subject)))
        snapshot = run.snapshot("before")
        for sample in subject.sampler.glitches(_GLITCHES if subject.is_small else _GLITCHES[1:2]):
            run.train(sample)
            run.restore(snapshot)


def check_batches(subject: Subject) -> None:
    """Two whole batches and a short one, just as the recipe has them."""
    ordinary = subject.sampler.ordinary
    with trial(subject, "in its first batches") as run:
        for _ in range(2):
            train_batch(run, (ordinary() for _ in itertools.count()))
        run.train(ordinary(), quiet=True)
        run.flush()
        run.flush()
        run.answer("predict", sample := ordinary())
        run.answer("evaluate", sample)
        check_moments(run)
    if "train_begin" in subject.functions:
        with trial(subject, "in time slices") as run:
            run.answer("predict", ordinary())
            run.flush()
            for _ in range(2):
                train_batch(run, (ordinary() for _ in itertools.count()), sliced=True)
            run.train(ordinary(), sliced=True, quiet=True)
            run.flush(sliced=True)


def train_batch(run: Trial, samples: Iterable[Sample], sliced: bool = False) -> None:
    """From nothing pending to an update. The middle of a long batch is skipped."""
    size = 1 if run.folder.takes_batches else run.folder.recipe["batch_size"]
    count = min(size, 8 if run.subject.is_small else 3)
    for number, sample in enumerate(itertools.islice(samples, count)):
        if number == 1 and count < size:
            run.skip_samples(size - count + 1)
        run.train(sample, sliced)
    if run.folder.exposes_gradients:
        _check_gradients(run)
        run.flush("apply_gradients")


def check_schedules(subject: Subject) -> None:
    steps = sorted({step for schedule in _schedules(subject) for step in _telling_steps(schedule, subject.is_small)})
    # A rate that grows without end has long ruined any model by the late steps.
    steps = [step for step in steps if all(each.factor <= 1 or step < 4 * each.steps for each in _schedules(subject))]
    with trial(subject, "along the schedule") as run:
        for number, step in enumerate(steps):
            if number % 2 == 0:
                run.init()
                run.scale_rate(_visible_factor(subject))
            run.jump_to(step)
            run.train(subject.sampler.ordinary())
            run.flush()


def check_extremes(subject: Subject, extremes: Sequence[Sample]) -> None:
    """Each has a batch to itself, or the largest gradient would drown the rest."""
    with trial(subject, "on very large and very small inputs") as run:
        for sample in extremes:
            _train_alone(run, sample)
    if any(slots.variable.tensor.quant for slots in subject.design.state.trained):
        with trial(subject, "at rates that take integer weights to their limits") as run:
            for rate in (1, _PROBE_RATE):
                _train_alone(run, subject.sampler.ordinary(), rate=rate)


def check_other_weights(subject: Subject, extremes: Sequence[Sample]) -> None:
    """The file's weights may hide a fault: a bias of zeros, a ReLU that is never on, gradients too small to clip."""
    verdict, keys = (
        subject.verdict,
        [("gradients", name) for name in subject.names[: len(subject.design.state.trained)]],
    )
    wanted = ("clipping", "clamps", "saturation") if subject.is_small else ("clipping",)
    for attempt, gain in enumerate((1, 4, 1 / 4, 16, 1 / 32)):
        lacks_gradients = not verdict.proven.issuperset(keys)
        if attempt and not (lacks_gradients or (gain > 1 and any(map(subject.coverage.lacks, wanted)))):
            continue
        with trial(subject, "on random weights") as run:
            weights = _random_weights(run, gain)
            for sample in (subject.sampler.ordinary(), *extremes[: 2 if subject.is_small else attempt > 0]):
                _train_alone(run, sample, weights)
            run.init()
            run.set_weights(weights)
            run.answer("predict", subject.sampler.ordinary())


def check_classes(subject: Subject) -> None:
    """Goes on until each class has been a label, or a large model's share of samples is spent."""
    sampler = subject.sampler
    wanted = [(n, live_classes(term)) for n, term in enumerate(sampler.terms) if term.kind.target == "label"]
    missing = [(n, label) for n, count in wanted for label in range(count) if (n, label) not in subject.labels]
    samples: list[Sample] = []
    while missing and len(samples) < max(40, 2 * subject.affordable_runs):
        samples.append(sample := sampler.ordinary())
        for number, _ in wanted:
            labels = sample.targets[number].reshape(-1)
            taken = [entry for entry in missing if entry[0] == number][: labels.size]
            labels[: len(taken)] = [label for _, label in taken]
            missing = [entry for entry in missing if entry not in taken]
    if samples:
        check_samples(subject, samples, "on each class")


def check_samples(subject: Subject, samples: Sequence[Sample], title: str, predicts: bool = False) -> None:
    with trial(subject, title) as run:
        for number, sample in enumerate(samples):
            if predicts:
                run.answer("predict", sample)
            if subject.folder.trained_count:
                run.train(sample)
                if number % _SAMPLES_PER_START == _SAMPLES_PER_START - 1 or number == len(samples) - 1:
                    run.flush()
                    run.init()
            elif "evaluate" in subject.functions:
                run.answer("evaluate", sample)


def _train_alone(run: Trial, sample: Sample, weights: Sequence[Array] = (), rate: float = 0) -> None:
    subject, recipe = run.subject, run.subject.design.recipe
    run.init()
    if weights:
        run.set_weights(weights)
    # Warm-up starts at a rate of zero.
    run.jump_to(step := max(schedule.warmup for schedule in _schedules(subject)))
    if not rate and _hides_gradients(subject):
        rate = _PROBE_RATE
    rates = [found for schedule in _schedules(subject) if (found := schedule.rate_at(step))]
    run.scale_rate(_float32(rate / min(rates)) if rate and rates else _visible_factor(subject))
    run.train(sample)
    run.flush()
    # Adam's first step is the same whatever the gradient's size, so only its moments show the clipping.
    if recipe.clip_norm or recipe.clip_value:
        check_moments(run)


def _hides_gradients(subject: Subject) -> bool:
    """Whether plain SGD may add some gradient straight onto float weights."""
    folder, variables = subject.folder, (slots.variable for slots in subject.design.state.trained)
    accumulates = folder.exposes_gradients or (folder.recipe["batch_size"] > 1 and not folder.takes_batches)
    return not accumulates and any(v.optimizer and v.optimizer.is_plain_sgd and not v.tensor.quant for v in variables)


def _check_gradients(run: Trial) -> None:
    """Reads the pending gradients, and replaces them by others."""
    twin, count = run.twin, run.folder.trained_count
    read = run.call("get_gradients", run.state, 0, count, vector_port(count))
    given = run.subject.sampler.rng.normal(0, 0.1, count).astype(np.float32)
    half = count // 2

    def compare() -> None:
        twin.expect_status(read)
        for name, found, total in zip(
            run.subject.names, twin.split(read.arrays[0]), twin.reference.sums(), strict=False
        ):
            twin.compare("given gradients", name, Claim(found, GRADIENT_TOLERANCE), total * twin.share)

    def replace_half() -> None:
        vector = np.concatenate([total.reshape(-1) for total in twin.reference.sums()])
        vector[half:] = given[half:] / twin.share
        twin.reference.set_sums(twin.split(vector))

    run.then(compare)
    with run.changing_nothing():
        run.expect(run.script.call("get_gradients", run.state, count, 1, vector_port(1)), Status.BAD_ARGUMENT)
        run.expect(run.script.call("set_gradients", run.state, count, 1, given[:1]), Status.BAD_ARGUMENT)
    run.expect(run.call("set_gradients", run.state, half, count - half, given[half:]))
    run.then(replace_half)


def _schedules(subject: Subject) -> list[Schedule]:
    return [slots.variable.optimizer.lr for slots in subject.design.state.slots if slots.variable.optimizer]


def _telling_steps(schedule: Schedule, is_thorough: bool) -> set[int]:
    """One inside each phase; if thorough, also those on either side of where one ends."""
    warmup, steps = schedule.warmup, schedule.steps
    inside, edges = {warmup // 2, _LATE_STEPS[0]}, {warmup - 1, warmup, warmup + 1, _LATE_STEPS[1]}
    if schedule.kind != "constant":
        inside |= {(warmup + steps) // 2, max(warmup, steps) + steps // 3 + 1}
        edges |= {steps - 1, steps, steps + 1, 2 * steps, 2 * steps + steps // 2 + 1}
    return {step for step in (inside | edges if is_thorough else inside) if 0 < step < 2**32 - 8}


def _visible_factor(subject: Subject) -> float:
    """On the rate, so that a step is far larger than a weight's last bit. It is never 1, so that it counts."""
    return _float32(max(1.5, _VISIBLE_RATE / (max(schedule.start for schedule in _schedules(subject)) or 1)))


def _random_weights(run: Trial, gain: float) -> list[Array]:
    """About as large as the file's, and such that each type can hold them."""
    rng, weights = run.subject.sampler.rng, []
    for slots, own in zip(run.twin.state.slots, run.twin.reference.weights(), strict=True):
        variable, tensor = slots.variable, slots.variable.tensor
        if variable.optimizer and tensor.quant:
            scale, zero_point = tensor.quant.broadcast(tensor.rank)
            spread = np.median(np.abs(variable.initial - zero_point)) + 10
            limit = 2**20 if tensor.dtype == "int32" else 127
            steps = rng.normal(0, gain * spread, tensor.shape).clip(-limit, limit)
            own = variable.in_source_layout(tensor.decode(tensor.encode(steps * scale)))
        elif variable.optimizer:
            own = rng.normal(0, gain * (np.sqrt(np.mean(own.astype(float) ** 2)) or 0.1), own.shape)
        weights.append(own.astype(np.float32))
    return weights


def _float32(value: float) -> float:
    return float(np.float32(min(value, 1e30)))
