"""The losses: which tensors they read, what the caller must supply for them, and their nodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet.artifact.manifest import Port
from gradlet.errors import GradletError
from gradlet.formats.carry import feedback_hint, likely_feedback
from gradlet.ir import Array, Builder, Graph, Model, Node, Source, Tensor
from gradlet.ops import LOSSES, Convert, Dropout, Loss, LossKind, Reduce, Reshape, Softmax, Transpose
from gradlet.ops.compose import apply, move_axis, reshape, to_float
from gradlet.ops.movement import inverse
from gradlet.recipe import LossSpec, Recipe
from gradlet.recipe.table import suggestion
from gradlet.select.logarithms import Logarithms, reduced_log
from gradlet.select.probabilities import Scale, Tail


class LossNeeded(GradletError):
    """The model's last op does not say which loss is meant."""


@dataclass(frozen=True, eq=False)
class LossTerm:
    """One loss, tied to the model."""

    spec: LossSpec
    name: str
    subject: Tensor
    """The tensor that the user named."""
    argument: Tensor
    """What the loss starts from: for an entropy, the logits ahead of a final softmax or sigmoid. Else the subject."""
    path: tuple[Node, ...] = ()
    """The rearrangements between that final op and the subject, last first."""
    scale: Scale = "logits"
    """What an entropy takes its argument for."""
    class_axis: int = -1
    """Of the argument."""
    target: Port | None = None
    output: int | None = None
    """Which output the subject is, if it is one."""
    live: int | None = None
    """Behind spare classes: the labels below this are live from the start."""
    flat_at: tuple[Source, ...] = ()
    """The ops on the way to its probabilities that pass no gradient once they saturate."""

    @property
    def kind(self) -> LossKind:
        return LOSSES[str(self.spec.kind)]

    @property
    def threshold(self) -> float:
        """The subject's value for a probability of one half."""
        if self.argument is not self.subject:
            return 0.5
        return {"logits": 0.0, "probabilities": 0.5, "log-probabilities": math.log(0.5)}[self.scale]

    @property
    def class_spacing(self) -> int:
        """How far apart the subject holds the classes of one row."""
        positions: Array = np.arange(self.subject.size)
        for node in self.path:
            if isinstance(node.op, Transpose):
                positions = positions.reshape(node.output.shape).transpose(inverse(node.op.order))
        return int(np.take(positions.reshape(self.argument.shape), 1, self.class_axis).flat[0])


def resolve_losses(
    model: Model, recipe: Recipe, fresh: Sequence[Tensor] = (), as_first_released: bool = False
) -> tuple[LossTerm, ...]:
    """`fresh` holds the tensors behind a new classifier, whose loss is cross-entropy unless the user says otherwise.

    The first release took for logits all that did not come straight from a softmax or sigmoid.
    """
    outputs, specs = model.graph.outputs, _specs(model, recipe)
    if not specs:
        raise LossNeeded("no output holds real values; name a tensor that does as `output` in a [[loss]] table")
    terms = []
    for number, spec in enumerate(specs):
        name, subject = _subject(model, spec)
        term = LossTerm(spec, name, subject, subject, output=outputs.index(subject) if subject in outputs else None)
        if spec.kind is None or term.kind.activation:
            direct = _on_final_op(term, model.graph)
            term = direct or (term if as_first_released else _on_tail(term, model.graph))
        if term.spec.kind is None:
            if subject not in fresh:
                if model.usual_loss and not recipe.loss:
                    return resolve_losses(model, replace(recipe, loss=(LossSpec(*model.usual_loss),)))
                hint = feedback_hint(model) if name in likely_feedback(model) else ""
                raise LossNeeded(
                    f"output {name!r} ends in neither softmax nor sigmoid, so its loss is not evident; "
                    + (hint and f"{hint}. Otherwise ")
                    + "add --loss cross_entropy for class scores or --loss mse for values"
                )
            term = replace(term, spec=replace(spec, kind="cross_entropy"))
        terms.append(replace(term, target=_target(term, f"_{number}" if len(specs) > 1 else "")))
    return tuple(terms)


def _on_final_op(term: LossTerm, graph: Graph) -> LossTerm | None:
    """An entropy on the input of the softmax or sigmoid that the subject comes straight from, if it does."""
    path, last = _last_op(term.subject, graph.producers())
    activation = Softmax() if last and isinstance(last.op, Softmax) else last and last.op
    fitting = next((key for key, kind in LOSSES.items() if activation and kind.activation == activation), None)
    if not (last and fitting):
        return None
    spec = replace(term.spec, kind=term.spec.kind or fitting)
    if LOSSES[str(spec.kind)].activation != activation:
        if isinstance(last.op, Softmax) and last.output.shape[-1] == 1:
            raise softmax_of_one(term.name, last)
        raise GradletError(f"loss {spec.kind} would squash the probabilities of {term.name!r} again; use {fitting}")
    return replace(term, spec=spec, argument=last.inputs[0], path=path)


def _on_tail(term: LossTerm, graph: Graph) -> LossTerm:
    """An entropy on a subject that may be a probability by way of other ops."""
    tail = Tail(graph, term.subject)
    if tail.scale == "logits":
        return term
    axis = tail.class_axis()
    kind = term.spec.kind or ("binary_cross_entropy" if axis is None else "cross_entropy")
    if LOSSES[kind].has_classes and axis is None and not tail.has_softmax():
        raise GradletError(
            f"loss {kind} needs classes that compete, but {term.name!r} holds {tail.scale} that do not sum to 1; "
            "use binary_cross_entropy"
        )
    return replace(term, spec=replace(term.spec, kind=kind), scale=tail.scale, class_axis=-1 if axis is None else axis)


def softmax_of_one(name: str, node: Node) -> GradletError:
    return GradletError(
        f"{name!r} can never change, since {node.source} is a softmax over one element; end the model in a sigmoid or "
        "in no activation, or use --classes 1 with --loss binary_cross_entropy or mse"
    )


def with_logarithms(graph: Graph, terms: Sequence[LossTerm]) -> tuple[Graph, tuple[LossTerm, ...]]:
    """The graph's last outputs are the terms' arguments. Probabilities there give way to what `add_loss` needs."""
    completed = []
    for position, term in enumerate(terms, len(graph.outputs) - len(terms)):
        flat_at: tuple[Source, ...] = ()
        if term.scale != "logits":
            logarithms, outputs = Logarithms(graph, graph.outputs[position]), list(graph.outputs)
            outputs[position] = logarithms.log() if term.kind.has_classes else logarithms.logit()
            graph = replace(logarithms.graph(), outputs=tuple(outputs)).pruned()
            flat_at = tuple(dict.fromkeys(filter(None, logarithms.flat_at)))
        completed.append(replace(term, flat_at=flat_at))
    return graph, tuple(completed)


def with_assumed_losses(model: Model, recipe: Recipe) -> Recipe:
    """For commands that never need a loss: mse stands in wherever none is given or evident."""
    if recipe.classes or recipe.spare_classes or recipe.values or recipe.tap or recipe.is_one_pass:
        return recipe
    specs = []
    for spec in _specs(model, recipe):
        try:
            specs.append(resolve_losses(model, replace(recipe, loss=(spec,)))[0].spec)
        except LossNeeded:
            specs.append(replace(spec, kind="mse"))
    return replace(recipe, loss=tuple(specs)) if specs else replace(recipe, train="none")


def _specs(model: Model, recipe: Recipe) -> Sequence[LossSpec]:
    return recipe.loss or [LossSpec(output=index) for index, tensor in enumerate(model.graph.outputs) if tensor.is_real]


def add_loss(builder: Builder, term: LossTerm, argument: Tensor, target: Tensor | None) -> Tensor:
    """The unweighted loss, of shape [1]. `argument` is `term.argument` as the rewritten graph has it."""
    z = to_float(builder, argument)
    if target is None:
        return reshape(builder, z, (1,))
    assert term.spec.kind
    if term.scale != "logits" and term.kind.has_classes:
        return _on_log_probabilities(builder, Loss(term.spec.kind), z, target, term.class_axis)
    if target.is_real:
        for node in term.path:
            if isinstance(node.op, Transpose):
                target = builder.add(Transpose(inverse(node.op.order)), reshape(builder, target, node.output.shape))
    return builder.add(Loss(term.spec.kind, term.spec.delta), z, target)


def _on_log_probabilities(builder: Builder, loss: Loss, log: Tensor, target: Tensor, axis: int) -> Tensor:
    """The loss's own softmax divides each row by its sum. That is undone, for probabilities that do not sum to 1."""
    log, over_classes = move_axis(builder, log, axis, -1), Reduce("sum", (log.rank - 1,))
    log_sums = reduced_log(builder, over_classes, log)
    if target.is_real:
        target = move_axis(builder, target, axis, -1)
        log_sums = apply(builder, "mul", log_sums, builder.add(over_classes, target))
    mean = builder.add(Reduce("mean", (0,), keep=True), reshape(builder, log_sums, (-1,)))
    return apply(builder, "sub", builder.add(loss, log, target), mean)


def _subject(model: Model, spec: LossSpec) -> tuple[str, Tensor]:
    outputs = list(zip(model.output_names, model.graph.outputs, strict=True))
    named = {**model.named, **dict(outputs)}
    if isinstance(spec.output, int):
        if spec.output >= len(outputs):
            raise GradletError(f"loss.output is {spec.output}, but the model's outputs are 0 to {len(outputs) - 1}")
        name, subject = outputs[spec.output]
    elif spec.output in named:
        name, subject = spec.output, named[spec.output]
    else:
        raise GradletError(f"loss.output: no tensor is named {spec.output!r}; {suggestion(spec.output, named)[:400]}")
    if subject not in model.graph.inputs and subject not in model.graph.producers():
        raise GradletError(f"loss.output: {name!r} is a constant or leads to no output; name another tensor")
    if not subject.size:
        raise GradletError(f"loss.output: {name!r} is empty; name another tensor")
    if not subject.is_real:
        raise GradletError(f"loss.output: {name!r} holds {subject.dtype}, not real values; name another tensor")
    return name, subject


def _last_op(tensor: Tensor, producers: Mapping[Tensor, Node]) -> tuple[tuple[Node, ...], Node | None]:
    """The op that computes a tensor's values, and the nodes that merely pass them on."""
    path, node = [], producers.get(tensor)
    while node and isinstance(node.op, Reshape | Transpose | Convert | Dropout):
        path.append(node)
        node = producers.get(node.inputs[0])
    return tuple(path), node


def _target(term: LossTerm, suffix: str) -> Port | None:
    kind, name, subject, argument = term.kind, term.name, term.subject, term.argument
    if not kind.target:
        if subject.size != 1:
            raise GradletError(f"loss model needs a scalar, but {name!r} has shape {list(subject.shape)}")
        return None
    if not kind.has_classes:
        return Port(f"target{suffix}", subject.shape, "float32")
    classes = argument.shape[term.class_axis] if argument.rank else 1
    if classes < 2:
        raise GradletError(
            f"loss {term.spec.kind} needs two or more classes on the last axis, but {name!r} has shape "
            f"{list(argument.shape)}; use binary_cross_entropy for yes or no, or mse for a value"
        )
    if kind.target == "distribution":
        return Port(f"target{suffix}", subject.shape, "float32", classes=classes)
    rows = Reduce("sum", (term.class_axis % argument.rank,)).shape(argument) if argument.size > classes else (1,)
    return Port(f"label{suffix}", rows, "int32", classes=classes)
