"""The trial of the running metrics, on made-up outputs that are right about half of the time."""

import numpy as np

from gradlet.ir import Array
from gradlet.link.extensions.metrics import Scored, scored_outputs
from gradlet.tools.library import Status
from gradlet.tools.verify.compare import OUTPUT_TOLERANCE, Claim
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import trial

_SAMPLES = 24
_BYTES_PER_LOSS = 256
"""More than any release's struct takes."""


def check_metrics(subject: Subject) -> None:
    arguments, rng = subject.design.programs["evaluate"].arguments, subject.sampler.rng
    count, scored = len(subject.folder.manifest["losses"]), scored_outputs(subject.design)
    added: dict[tuple[str, int], list[float]] = {}
    with trial(subject, "adding up metrics") as run:
        metrics = run.script.buffer("metrics", _BYTES_PER_LOSS * count)
        run.script.fill(metrics, 0)

        def read_all() -> None:
            for metric in ("loss", "accuracy", "mae"):
                for loss in range(count + 1):
                    reply, mean = run.call(f"metrics_{metric}", metrics, loss), np.mean(added.get((metric, loss), -1.0))
                    name = f"{metric} {loss}"
                    run.then(
                        lambda reply=reply, name=name, mean=mean: run.twin.compare(  # type: ignore[misc]
                            "metrics", name, Claim(np.array(reply.real), OUTPUT_TOLERANCE), np.array(mean)
                        )
                    )

        read_all()
        for _ in range(_SAMPLES):
            targets = dict(zip(arguments.targets, subject.sampler.ordinary().targets, strict=True))
            outputs = {tensor: np.zeros(tensor.shape, tensor.dtype) for tensor in arguments.outputs}
            outputs |= {each.output: _output_for(each, targets[each.target], rng) for each in scored}
            given, losses = (*targets.values(), *outputs.values()), rng.uniform(0, 3, count).astype(np.float32)
            run.expect(run.call("metrics_add", metrics, *given, losses, optional=len(given) + 1))
            for number, loss in enumerate(losses):
                added.setdefault(("loss", number), []).append(float(loss))
            for each in scored:
                key = "accuracy" if each.kind.has_accuracy else "mae", each.loss
                added.setdefault(key, []).append(score(each, outputs[each.output], targets[each.target]))
        run.expect(run.call("metrics_add", metrics, *given, losses * np.inf), Status.NOT_FINITE)
        read_all()


def score(scored: Scored, output: Array, target: Array) -> float:
    """One sample's accuracy, or its mean absolute error."""
    real = scored.output.decode(output).reshape(-1)
    if scored.classes > 1:
        return float(np.mean(_rows(scored, real).argmax(1).reshape(-1) == _labels(scored, target)))
    if scored.kind.has_accuracy:
        return float(np.mean((real > scored.threshold) == (target.reshape(-1) > 0.5)))
    return float(np.abs(real - target.reshape(-1)).mean())


def _rows(scored: Scored, values: Array) -> Array:
    """With the classes along axis 1."""
    return values.reshape(-1, scored.classes, scored.spacing)


def _labels(scored: Scored, target: Array) -> Array:
    return (target if scored.kind.target == "label" else _rows(scored, target).argmax(1)).reshape(-1)


def _output_for(scored: Scored, target: Array, rng: np.random.Generator) -> Array:
    """Few distinct values, so that some classes tie."""
    tensor = scored.output
    real = scored.threshold + (rng.integers(-3, 4, tensor.size) + 0.5) / 8
    if scored.classes > 1 and rng.random() < 0.5:
        rows = _rows(scored, real)
        np.put_along_axis(rows, _labels(scored, target).reshape(len(rows), 1, -1), 1.0, 1)
    return tensor.encode(real.reshape(tensor.shape))
