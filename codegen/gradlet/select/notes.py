"""Why a job that compiles may learn less than its user expects. `compile` and `inspect` print these."""

from collections.abc import Iterator

from gradlet.formats.carry import feedback_hint
from gradlet.ir import downstream, upstream
from gradlet.ops import Map, Remember, Softmax
from gradlet.select.biases import is_added_bias, without_bias
from gradlet.select.grammar import spell_ops
from gradlet.select.job import Job
from gradlet.select.losses import LossTerm
from gradlet.select.parameters import Parameter
from gradlet.select.probabilities import Tail
from gradlet.select.pruning import LEAST_SPARSITY, pruned_elements, second_bias
from gradlet.select.selection_notes import notes_on_selections


def notes_on(job: Job) -> list[str]:
    trained = list(dict.fromkeys(variable.parameter for variable in job.variables if variable.optimizer))
    if not trained:
        return list(dict.fromkeys([*job.model.notes, *_on_state(job, trained)]))
    on_losses = (note for term in job.terms for note in _on_loss(job, term))
    notes = [*job.model.notes, *_on_state(job, trained), *_on_biases(job, trained), *_on_reach(job, trained)]
    notes += [*notes_on_selections(job, trained), *_on_pruning(job, trained)]
    return list(dict.fromkeys([*notes, *on_losses]))


def _on_pruning(job: Job, trained: list[Parameter]) -> Iterator[str]:
    pruned = spell_ops(parameter.op for parameter in trained if pruned_elements(parameter) is not None)
    if pruned and not job.recipe.keep_zeros:
        yield f"ops {pruned} are pruned, and training will fill in their zeros; put keep_zeros = true in the recipe"
    doubled = spell_ops(parameter.op for parameter in trained if second_bias(parameter) is not None)
    if doubled and not job.recipe.keep_zeros:
        yield (
            f"ops {doubled} have a second bias of zeros, which Keras lacks, so their bias learns twice as fast; "
            "to freeze it, put keep_zeros = true in the recipe"
        )
    if job.recipe.keep_zeros and not (pruned or doubled):
        yield f"keep_zeros has no effect: no trained layer is pruned, with {LEAST_SPARSITY:.0%} zeros or more"


def _on_state(job: Job, trained: list[Parameter]) -> Iterator[str]:
    if hint := feedback_hint(job.model):
        yield hint
    nodes = job.model.graph.nodes
    moving = downstream(nodes, (use.constant for parameter in trained for use in parameter.uses), real_only=True)
    if job.recipe.unroll > 1 and not any(isinstance(node.op, Remember) and node.output in moving for node in nodes):
        yield "nothing that is trained changes what the stream carries, so unroll has no effect; train earlier layers"


def _on_biases(job: Job, trained: list[Parameter]) -> Iterator[str]:
    trained_ops = {op for parameter in trained for op in parameter.ops}
    lacking = spell_ops(
        op
        for op, following in without_bias(job.model.graph, job.parameters).items()
        if op in trained_ops and not any(node.op == Map("add") for node in following)
    )
    if lacking:
        selection = f"{job.recipe.add_bias},{lacking}" if job.recipe.add_bias else lacking
        yield (
            f"ops {lacking} have no bias, so they cannot learn an offset (converters drop a bias of zeros); "
            f'put add_bias = "{selection}" in the recipe'
        )
    if frozen := spell_ops(p.op for p in job.parameters if is_added_bias(p.tensor) and p not in trained):
        yield f"the biases added to ops {frozen} stay zero; to train them, select those ops with --train"


def _on_reach(job: Job, trained: list[Parameter]) -> Iterator[str]:
    nodes = job.model.graph.nodes
    if idle := spell_ops(parameter.op for parameter in job.idle):
        yield f"ops {idle} lead to no loss, so they stay frozen; give their output a [[loss]] table to train them"
    weighted = upstream(nodes, (term.argument for term in job.terms if term.spec.weight), real_only=True)
    if unweighted := spell_ops(p.op for p in trained if weighted.isdisjoint(use.constant for use in p.uses)):
        yield f"ops {unweighted} lead only to losses of weight 0, so they learn nothing; raise loss.weight"
    moving = downstream(nodes, (use.constant for parameter in trained for use in parameter.uses), real_only=True)
    for term in job.terms:
        if term.spec.weight and term.argument not in moving:
            yield f"nothing that is trained leads to {term.name!r}, so its loss cannot fall; select more with --train"


def _on_loss(job: Job, term: LossTerm) -> Iterator[str]:
    name, kind = repr(term.name), term.spec.kind
    if term.flat_at:
        yield (
            f"{', '.join(map(str, term.flat_at))} can round {name} to certainty or clip it, and a wrong answer then "
            "passes no gradient; end the model in a plain softmax or sigmoid to avoid that"
        )
    is_fresh = job.classifier and term.subject in (node.output for node in job.classifier.tail)
    if term.argument is not term.subject or not term.target or not (term.kind.activation or is_fresh):
        return
    tail = Tail(job.model.graph, term.subject)
    is_squashed = any(isinstance(node.op, Softmax) or node.op == Map("sigmoid") for node in tail.graph.walk())
    if not term.kind.activation:
        if tail.scale != "logits":
            yield (
                f"the fresh head ends as the old one did, in {tail.scale}, so {kind} can reach no other targets; "
                "for those, export the model without its last activation"
            )
    elif term.scale == "logits":
        if is_squashed and tail.is_nonnegative(term.subject):
            yield (
                f"{name} comes from a softmax or sigmoid but can exceed 1, so {kind} takes it for logits; "
                "if it stands for probabilities, scale it to at most 1"
            )
    elif term.kind.has_classes and not tail.is_distribution(term.class_axis):
        yield (
            f"the probabilities of {name} do not sum to 1, and {kind} only raises that of the right class; "
            "binary_cross_entropy also lowers the others"
        )
