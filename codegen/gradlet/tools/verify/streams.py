"""The trial of a stream. Each call is judged from the stream as the C left it, and must leave the next one right."""

from dataclasses import dataclass, replace

import numpy as np

from gradlet.ir import Array
from gradlet.link.extensions.streams import stream_layout
from gradlet.tools.library import Status
from gradlet.tools.script import Buffer, Reply, written_ports
from gradlet.tools.verify.samples import Sample
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import Trial, trial


@dataclass(frozen=True)
class _Step(Sample):
    """Its inputs are followed by what the stream holds."""

    def route(self, function: str) -> str:
        return f"stream_{function}"


def check_streams(subject: Subject) -> None:
    layout, ordinary = stream_layout(subject.design), subject.sampler.ordinary
    functions = [each for each in ("train", "predict", "train", "evaluate") if f"stream_{each}" in subject.functions]
    with trial(subject, "on a stream") as run:
        stream = run.script.buffer("stream", layout.itemsize)
        for length in (max(layout["slots"].shape[0] + 2, 10 if subject.is_small else 4), 2):
            run.call("stream_reset", stream)
            _expect_fresh(run, run.script.read(stream))
            for number in range(length):
                _step(run, stream, functions[number % len(functions)], ordinary())
            sample = ordinary()
            if any(x.dtype.kind == "f" for x in sample.inputs):
                broken = [x * np.nan if x.dtype.kind == "f" else x for x in sample.inputs]
                for function in dict.fromkeys(functions):
                    _step(run, stream, function, replace(sample, inputs=broken))
        if "flush" in subject.functions:
            run.flush()


def _expect_fresh(run: Trial, found: Reply) -> None:
    fresh = np.zeros((), stream_layout(run.subject.design))
    slots = fresh["slots"]
    for member, tensor in zip(slots.dtype.names or (), run.subject.design.job.carried, strict=True):
        slots[member][np.arange(len(slots)) != 1, : tensor.size] = np.ravel(np.asarray(tensor.data))
    run.then(lambda: _expect_stream(run, found, fresh))


def _step(run: Trial, stream: Buffer, function: str, sample: Sample) -> None:
    script, design, learns = run.script, run.subject.design, function == "train"
    written, is_scored = written_ports(run.folder, function), function != "predict"
    before, name = script.read(stream), f"stream_{function}"
    reply = run.call(
        name, run.state, stream, run.arena, *sample.arguments(is_scored), *written, optional=len(written) * is_scored
    )
    after, learned = script.read(stream), (script.traces(), run.read_weights()) if learns else None

    def check() -> None:
        old, new = (np.frombuffer(each.arrays[0], stream_layout(design)).reshape(()) for each in (before, after))
        slots, newest = old["slots"], int(old["newest"])
        held, spare = design.programs[name].arguments.inputs[len(sample.inputs) :], (newest + 1) % len(slots)
        start, carried = slots[(newest + 2 * learns) % len(slots)], held[: len(design.job.carried)]
        values = [(start if each in carried else old)[each.name][: each.size] for each in held]
        own = len(run.folder.outputs)
        reply.arrays[own:own] = [new["slots"][spare][each.name][: each.size].reshape(each.shape) for each in carried]
        step = _Step([*sample.inputs, *values], sample.targets if is_scored else [])
        if learned:
            run.twin.trained(step, reply, *learned)
        else:
            run.twin.answered(name, step, reply)
        _expect_stream(run, after, _advanced(old, new["slots"][spare], sample) if reply.result == Status.OK else old)

    run.then(check, name)


def _advanced(old: Array, slot: Array, sample: Sample) -> Array:
    new, count = old.copy(), len(old["slots"])
    new["newest"] = (old["newest"] + 1) % count
    new["slots"][int(new["newest"])], new["slots"][(int(new["newest"]) + 1) % count] = slot, 0
    for member, x in zip((old.dtype.names or ())[2:], (*sample.inputs, np.ones(1)), strict=False):
        size = (count - 2) * x.size
        new[member][:size] = np.concatenate([old[member][x.size : size], np.ravel(x)])
    return new


def _expect_stream(run: Trial, found: Reply, expected: Array) -> None:
    if found.arrays[0].tobytes() != expected.tobytes():
        run.subject.verdict.fail("status", "the stream does not hold what it should", run.twin.where)
