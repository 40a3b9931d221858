"""The trial of the front end: noise with a tone in it, in pieces of many sizes."""

import itertools

import numpy as np

from gradlet.artifact.manifest import Port
from gradlet.ir import Array
from gradlet.reference.signals import Signals
from gradlet.tools.library import Status
from gradlet.tools.script import Reply
from gradlet.tools.verify.compare import Claim
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import Trial, trial

_TOLERANCE = 1e-4
"""The logarithm of a band that is quiet by chance magnifies the transform's rounding."""
_INPUTS = 4


def check_front_end(subject: Subject) -> None:
    settings = subject.design.recipe.front_end
    assert settings
    signals, rng = Signals.of(settings, subject.design.job.model), subject.sampler.rng
    times = np.arange(signals.span + (_INPUTS - 1) * signals.hop)[:, None]
    real = rng.normal(0.1, 0.1, (len(times), settings.channels)) + 0.2 * np.sin(0.4 * times)
    samples = (real * (2**14 if settings.sample_type == "int16" else 1)).astype(settings.sample_type)
    ends = iter(signals.span + signals.hop * np.arange(_INPUTS + 1))
    expected, start, end = iter(signals.real_inputs(samples)), 0, next(ends)
    with trial(subject, "preparing inputs") as run:
        front_end = run.script.buffer("front end", subject.folder.manifest["front_end"]["bytes"])
        run.call("front_end_reset", front_end)
        written = Port("taken", (), "uint32"), subject.folder.inputs[0]
        for size in itertools.cycle((1, signals.hop + 3, 0, signals.span // 2 + 1, 7)):
            if start == len(samples):
                break
            piece = samples[start : start + max(size, 1)]
            if size == 7 and settings.sample_type == "float32":
                run.expect(run.call("front_end_feed", front_end, piece * np.nan, 1, *written), Status.NOT_FINITE)
            reply = run.call("front_end_feed", front_end, piece, min(size, len(piece)), *written)
            taken = min(size, len(piece), int(end - start))
            start += taken
            _expect(run, reply, taken, signals, next(expected) if start == end else None)
            end = next(ends) if start == end else end


def _expect(run: Trial, reply: Reply, taken: int, signals: Signals, real: Array | None) -> None:
    x, twin = signals.input, run.twin
    run.expect(reply, Status.AGAIN if real is None else Status.OK)
    run.then(lambda: twin.expect("the count of samples taken", int(reply.arrays[0]), taken))
    if real is not None:
        wanted, step = (x.decode(x.encode(real)), 1.001 * x.encoding[0]) if x.encoding else (real, 0)
        run.then(
            lambda: twin.compare("outputs", "front end", Claim(x.decode(reply.arrays[1]), _TOLERANCE, step), wanted)
        )
