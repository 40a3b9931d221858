"""Turning a status from the generated C into a message."""

from gradlet.errors import GradletError
from gradlet.tools.library import Status

_PROBLEMS = {
    Status.BAD_ARGUMENT: "an index in its input lies outside the table that it selects from",
    Status.BAD_LABEL: "its label is not one of the classes, or is a spare one that has not been added",
    Status.NOT_FINITE: "its loss is not finite; scale the data as the model expects, or lower the learning rate",
    Status.DIVERGED: "training has diverged; lower the learning rate or set optimizer.clip_norm",
}


class Diverged(GradletError):
    """The weights or the loss are no longer finite."""


def succeed(status: int, sample: int | str | None = None) -> None:
    """`sample` is its number, or words that say which it is."""
    if status != Status.OK:
        problem = _PROBLEMS.get(Status(status), f"the C returned {Status(status).name}")
        kind = Diverged if status in (Status.DIVERGED, Status.NOT_FINITE) else GradletError
        which = sample if isinstance(sample, str) else f"sample {sample}"
        raise kind(problem if sample is None else f"{which}: {problem}")
