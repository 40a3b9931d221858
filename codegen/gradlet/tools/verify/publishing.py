"""The trial of published weights. Each call on them must give the bits of its twin on the state, which NumPy judges."""

from collections.abc import Sequence

import numpy as np

from gradlet.ir import Array
from gradlet.tools.library import Status
from gradlet.tools.script import Argument, Reply, written_ports
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import Trial, trial


def check_publishing(subject: Subject) -> None:
    sizes = subject.folder.manifest["published"]
    functions = [each for each in ("predict", "stream_predict", "novelty") if each in subject.functions]
    with trial(subject, "on published weights") as run:
        script = run.script
        published, arena = script.buffer("published", sizes["bytes"]), script.buffer("small", sizes["arena_bytes"])
        script.fill(published, 0)
        stream = subject.folder.manifest.get("stream")
        both_streams = [script.buffer(("stream", number), stream["bytes"]) for number in range(2)] if stream else []
        for each in both_streams:
            script.call("stream_reset", each)

        def answer(function: str, inputs: Sequence[Array], is_published: bool) -> list[Reply]:
            streams = [both_streams[is_published]] if function == "stream_predict" else []
            rest: list[Argument] = [*inputs, *written_ports(subject.folder, function.removeprefix("stream_"))]
            script.fill(arena)
            if is_published:
                reply = run.call(f"{function}_published", published, *streams, arena, *rest)
            else:
                reply = script.call(function, run.state, *streams, run.arena, *rest)
            return [reply, *map(script.read, streams)]

        for function in functions:
            run.expect(answer(function, subject.sampler.ordinary().inputs, True)[0], Status.NO_CHECKPOINT)
        for _ in range(3):
            _nudge_weights(run)
            inputs = subject.sampler.ordinary().inputs
            expected = [answer(function, inputs, False) for function in functions]
            with run.changing_nothing():
                run.call("publish", run.state, published)
            run.init()
            for function, replies in zip(functions, expected, strict=True):
                _expect_same(run, answer(function, inputs, True), replies)


def _nudge_weights(run: Trial) -> None:
    """Upwards, so that variances and a threshold are positive. The twin is not told, since an init follows."""
    if weights := run.twin.reference.weights():
        vector = np.concatenate([array.reshape(-1) for array in weights])
        vector = vector + run.subject.sampler.rng.uniform(0.01, 0.05, vector.size) * (np.abs(vector) + 0.1)
        run.expect(run.script.call("set_weights", run.state, 0, vector.size, vector.astype(np.float32)))


def _expect_same(run: Trial, found: Sequence[Reply], expected: Sequence[Reply]) -> None:
    def contents(replies: Sequence[Reply]) -> list[bytes]:
        return [array.tobytes() for reply in replies for array in reply.arrays]

    def check() -> None:
        run.twin.expect_status(found[0], expected[0].status)
        if contents(found) != contents(expected):
            run.subject.verdict.fail(
                "outputs", "they differ from those of the state that was published", run.twin.where
            )

    run.then(check)
