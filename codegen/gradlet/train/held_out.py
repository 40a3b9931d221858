"""`novelty` for an autoencoder: one sample in five is never learned, and the losses of those set the threshold.

A sample's own bits decide, so it is held out in every epoch.
"""

from gradlet import ops
from gradlet.errors import GradletError
from gradlet.ir import Builder, Node, Phase, Tensor
from gradlet.ops.compose import apply
from gradlet.ops.groups import LARGEST_KEY
from gradlet.select.job import Job
from gradlet.select.novelty import THRESHOLD
from gradlet.train.state import State

_LARGEST_HELD_OUT_KEY = LARGEST_KEY // 5


def require_autoencoder(job: Job, state: State) -> None:
    terms, inputs = job.terms, job.model.graph.inputs
    is_regression = len(terms) == 1 and terms[0].target and not terms[0].kind.has_classes
    if not (is_regression and len(inputs) == 1 and terms[0].subject.size == inputs[0].size and inputs[0].is_real):
        raise GradletError(
            'novelty needs method = "one_pass", or else an autoencoder: one input, and one loss such as mse on an '
            "output of the same size"
        )
    if not state.trained:
        raise GradletError('novelty needs something to train; select it with --train, or use method = "one_pass"')


def weight_unless_held_out(builder: Builder, key: Tensor, weight: Tensor) -> Tensor:
    return apply(builder, "where", apply(builder, "less", _LARGEST_HELD_OUT_KEY, key), weight, 0)


def note_score(builder: Builder, state: State, key: Tensor, loss: Tensor, is_held_out: bool = False) -> None:
    most = LARGEST_KEY if is_held_out else _LARGEST_HELD_OUT_KEY
    builder.add_many(ops.NoteScore(most), state.statistics["notes"], key, loss)


def set_threshold(job: Job, state: State) -> list[Node]:
    assert job.recipe.novelty
    builder = Builder(phase=Phase.UPDATE)
    builder.add_many(ops.SetThreshold(job.recipe.novelty), state.variable(THRESHOLD), state.statistics["notes"])
    return builder.nodes
