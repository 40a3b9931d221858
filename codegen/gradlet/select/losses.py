"""The losses: which tensors they read, what the caller must supply for them, and their nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gradlet.artifact.manifest import Port
from gradlet.errors import GradletError
from gradlet.ir import Builder, Model, Node, Tensor
from gradlet.ops import LOSSES, Convert, Dropout, Loss, LossKind, Reshape, Softmax, Transpose
from gradlet.ops.compose import reshape, to_float
from gradlet.ops.movement import inverse
from gradlet.recipe import LossSpec, Recipe
from gradlet.recipe.table import suggestion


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
    """What the loss reads: for an entropy, the logits ahead of a final softmax or sigmoid."""
    path: tuple[Node, ...]
    """The rearrangements between that final op and the subject, last first."""
    target: Port | None
    output: int | None
    """Which output the subject is, if it is one."""
    live: int | None = None
    """Behind spare classes: the labels below this are live from the start."""

    @property
    def kind(self) -> LossKind:
        return LOSSES[str(self.spec.kind)]

    @property
    def is_squashed(self) -> bool:
        return self.argument is not self.subject


def resolve_losses(model: Model, recipe: Recipe, fresh: Sequence[Tensor] = ()) -> tuple[LossTerm, ...]:
    """`fresh` holds the tensors behind a new classifier, whose loss is cross-entropy unless the user says otherwise."""
    outputs, producers = model.graph.outputs, model.graph.producers()
    specs = _specs(model, recipe)
    if not specs:
        raise LossNeeded("no output holds real values; name a tensor that does as `output` in a [[loss]] table")
    terms = []
    for number, spec in enumerate(specs):
        name, subject = _subject(model, spec)
        path, last = _last_op(subject, producers)
        activation = Softmax() if last and isinstance(last.op, Softmax) else last and last.op
        fitting = next((key for key, kind in LOSSES.items() if activation and kind.activation == activation), None)
        if spec.kind is None:
            if not fitting and subject not in fresh:
                raise LossNeeded(
                    f"output {name!r} ends in neither softmax nor sigmoid, so its loss is not evident; "
                    "add --loss cross_entropy for class scores or --loss mse for values"
                )
            spec = replace(spec, kind=fitting or "cross_entropy")
        undone = LOSSES[str(spec.kind)].activation
        if fitting and undone and undone != activation:
            raise GradletError(f"loss {spec.kind} would squash the probabilities of {name!r} again; use {fitting}")
        argument = last.inputs[0] if last and fitting and undone else subject
        target = _target(spec, name, subject, argument, f"_{number}" if len(specs) > 1 else "")
        output = outputs.index(subject) if subject in outputs else None
        terms.append(LossTerm(spec, name, subject, argument, () if argument is subject else path, target, output))
    return tuple(terms)


def with_assumed_losses(model: Model, recipe: Recipe) -> Recipe:
    """For commands that never need a loss: mse stands in wherever none is given or evident."""
    if recipe.classes or recipe.spare_classes:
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
    if target.is_real:
        for node in term.path:
            if isinstance(node.op, Transpose):
                target = builder.add(Transpose(inverse(node.op.order)), reshape(builder, target, node.output.shape))
    return builder.add(Loss(term.spec.kind, term.spec.delta), z, target)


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


def _target(spec: LossSpec, name: str, subject: Tensor, argument: Tensor, suffix: str) -> Port | None:
    kind = LOSSES[str(spec.kind)]
    if not kind.target:
        if subject.size != 1:
            raise GradletError(f"loss model needs a scalar, but {name!r} has shape {list(subject.shape)}")
        return None
    if not kind.has_classes:
        return Port(f"target{suffix}", subject.shape, "float32")
    classes = argument.shape[-1] if argument.rank else 1
    if classes < 2:
        raise GradletError(
            f"loss {spec.kind} needs two or more classes on the last axis, but {name!r} has shape "
            f"{list(argument.shape)}; use binary_cross_entropy or mse, or end the model in a softmax"
        )
    if kind.target == "distribution":
        return Port(f"target{suffix}", subject.shape, "float32", classes=classes)
    rows = argument.shape[:-1] if argument.size > classes else (1,)
    return Port(f"label{suffix}", rows, "int32", classes=classes)
