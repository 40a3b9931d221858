"""The trial of `train_abort`: the state must be as before the step or as after it, and the status must say which."""

from collections.abc import Sequence

from gradlet.tools.library import Status
from gradlet.tools.script import Reply, written_ports
from gradlet.tools.verify.samples import stacked
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import Trial, trial

_SLICES = (0, 1, 2, 4, 12, 40)


def check_aborts(subject: Subject) -> None:
    folder, ordinary = subject.folder, subject.sampler.ordinary
    sample = stacked([ordinary() for _ in range(folder.recipe["batch_size"])]) if folder.takes_batches else ordinary()
    with trial(subject, "aborting a step") as run:
        script = run.script
        # Not the script's own, which it would spoil between the calls.
        arena = script.buffer("kept arena", run.arena.nbytes) if subject.is_small else run.arena
        given = [script.holding(("given", number), array) for number, array in enumerate(sample.arguments())]
        arguments = [run.state, arena, *given, *[None] * len(written_ports(folder, "train"))]
        start, before = run.snapshot("start"), script.digest(run.state)
        with run.changing_nothing():
            run.expect(run.call("train_abort", run.state, arena))
        script.call(folder.train_function, *arguments)
        after = script.digest(run.state)
        for count in _SLICES if subject.is_small else _SLICES[:1]:
            run.restore(start)
            calls = [script.call("train_begin", *arguments)]
            calls += [script.call("train_resume", run.state, arena) for _ in range(count)]
            first = run.call("train_abort", run.state, arena)
            run.expect(script.call("train_abort", run.state, arena, resumes=True))
            _expect_whole(run, calls, first, (before, after, script.digest(run.state)))


def _expect_whole(run: Trial, calls: Sequence[Reply], first: Reply, digests: Sequence[Reply]) -> None:
    def check() -> None:
        before, after, found = (int(each.arrays[0]) for each in digests)
        is_dropped = first.result == Status.OK and all(each.result == Status.AGAIN for each in calls)
        if found != (before if is_dropped else after):
            sentence = f"the state is not as it is {'before' if is_dropped else 'after'} the step"
            run.subject.verdict.fail("status", sentence, run.twin.where)

    run.then(check)
