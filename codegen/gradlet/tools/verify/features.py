"""Trials of cached features, and of `keep_if_better`, which judges by them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradlet.artifact.manifest import Port
from gradlet.ir import Array
from gradlet.link.extensions.cache import feature_layout
from gradlet.link.extensions.metrics import scored_outputs
from gradlet.reference.float32 import Float32, Refused
from gradlet.reference.runner import Reference
from gradlet.tools.library import Status
from gradlet.tools.script import Reply
from gradlet.tools.verify.metrics import score
from gradlet.tools.verify.samples import Sample
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.training import train_batch
from gradlet.tools.verify.trial import Snapshot, Trial, trial
from gradlet.tools.verify.twin import Lost

_TIE = 1e-4


def extracted(subject: Subject, samples: Sequence[Sample]) -> list[Sample]:
    """Those that the C took, as its features."""
    port = Port("features", (subject.folder.manifest["features"]["bytes"],), "uint8")
    cached: list[Sample] = []

    def extract(run: Trial, sample: Sample) -> None:
        def check() -> None:
            parts = parts_of(subject, features := reply.arrays[0])
            run.twin.answered("extract", replace(sample, targets=[]), Reply("extract", reply.result, arrays=parts))
            if reply.result == Status.OK:
                cached.append(Sample(parts, sample.targets, features))

        with run.changing_nothing():
            reply = run.call("extract", run.state, run.arena, *sample.inputs, port)
            run.then(check)

    with trial(subject, "extracting features") as run:
        for sample in samples:
            extract(run, sample)
    return cached


def parts_of(subject: Subject, features: Array) -> list[Array]:
    parts = feature_layout(subject.design).parts
    starts = itertools.accumulate((part.nbytes for part in parts), initial=0)
    return [
        np.frombuffer(features.tobytes(), part.tensor.dtype, part.tensor.size, start).reshape(part.tensor.shape)
        for part, start in zip(parts, starts, strict=False)
    ]


def with_parts(subject: Subject, parts: Sequence[Array], targets: Sequence[Array]) -> Sample:
    layout = feature_layout(subject.design).parts
    pieces = (
        array.astype(p.tensor.dtype).tobytes().ljust(p.nbytes, b"\0") for p, array in zip(layout, parts, strict=True)
    )
    return Sample(parts, targets, np.frombuffer(b"".join(pieces), np.uint8))


def joined(samples: Sequence[Sample]) -> list[Array]:
    """The features and each target, laid end to end."""
    return [np.stack(column) for column in zip(*(sample.arguments() for sample in samples), strict=True)]


def check_features(subject: Subject, cached: Sequence[Sample], extremes: Sequence[Sample]) -> None:
    spoiled = list(subject.sampler.spoiled())
    extremes = extracted(subject, [*extremes[: 4 if subject.is_small else 1], *spoiled])
    with trial(subject, "on cached features") as run:
        if nbytes := subject.folder.manifest["features"].get("head_arena_bytes"):
            run.arena = run.script.arena = run.script.buffer("head arena", nbytes)
        for _ in range(2):
            train_batch(run, itertools.cycle(cached))
        for sample in (cached[0], *extremes):
            run.init()
            run.answer("predict", sample)
            run.answer("evaluate", sample)
            run.train(sample)
            run.flush()


def check_keep_if_better(subject: Subject, cached: Sequence[Sample]) -> None:
    """Both ways round, so that the training is kept once and undone once."""
    with trial(subject, "judging its training") as run:
        for held_back in (cached[:1], cached[:4]):
            for is_reversed in (False, True):
                run.init()
                untrained = run.snapshot("untrained")
                train_batch(run, itertools.cycle(cached[:2]))
                before = run.snapshot("trained") if is_reversed else untrained
                if is_reversed:
                    run.init()
                _keep_if_better(run, before, held_back)


def _keep_if_better(run: Trial, before: Snapshot, samples: Sequence[Sample]) -> None:
    twin, flag = run.twin, Port("kept", (), "int32")
    reply = run.call(
        "keep_if_better", run.state, run.arena, before.buffer, len(samples), *joined(samples), flag, optional=1
    )

    def check() -> None:
        (then_right, then_loss), (right, loss) = (_merit(each, samples) for each in (before.twin[0], twin.reference))
        is_kept = right > then_right if right != then_right else loss <= then_loss
        twin.expect_status(reply)
        if right != then_right or abs(loss - then_loss) > _TIE * abs(loss) + _TIE**2:
            twin.expect("whether the training was kept", int(reply.arrays[0]), int(is_kept))
        if not reply.arrays[0]:
            twin.restore(before.twin)

    run.then(check)
    run.check_state()


def _merit(reference: Reference, samples: Sequence[Sample]) -> tuple[float, float]:
    """The accuracy, if the recipe judges by that, and the weighted loss."""
    design, accuracy, loss = reference.design, 0.0, 0.0
    arguments = design.programs["evaluate"].arguments
    judged = [each for each in scored_outputs(design) if each.kind.has_accuracy][
        : design.recipe.keep_if_better == "accuracy"
    ]
    for sample in samples:
        try:
            *outputs, losses = reference.copy().run("evaluate_features", sample.arrays, Float32())
        except Refused:
            raise Lost from None
        loss += float(losses @ [term.weight for term in design.recipe.loss])
        for each in judged:
            output, target = (
                outputs[arguments.outputs.index(each.output)],
                sample.targets[arguments.targets.index(each.target)],
            )
            accuracy += score(each, output, target)
    return round(accuracy, 9), loss
