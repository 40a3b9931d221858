"""What a replay memory stores of a sample: its features, or the model's raw inputs."""

from dataclasses import astuple, replace

import numpy as np

from gradlet.artifact.samples import FeatureLayout, Part, ReplayLayout, digest, is_rescalable
from gradlet.data.labels import DefaultNames, default_names
from gradlet.errors import GradletError
from gradlet.formats import read_labels
from gradlet.ir import rounded_up
from gradlet.select.job import Job
from gradlet.train.programs import Design


def replay_layout(design: Design, features: FeatureLayout) -> ReplayLayout:
    recipe, settings = design.recipe, design.recipe.replay
    assert settings
    is_raw = settings.keep == "inputs"
    parts = _input_layout(design) if is_raw else features
    layout = ReplayLayout.of(parts, class_count(design.job), settings.capacity, settings.bits)
    return replace(layout, spare_classes=recipe.spare_classes or 0, notes=notes_of(design.job) if is_raw else ())


def class_count(job: Job) -> int:
    match [(term.kind, term.target) for term in job.terms if term.target]:
        case [(kind, target)] if kind.has_accuracy and target.size == 1:
            return target.classes or 2
    raise GradletError(
        "replay needs one class label for each sample: a single cross_entropy, or binary_cross_entropy on one score; "
        "for other losses, use cache_features and keep the samples yourself"
    )


def names_in_file(job: Job) -> DefaultNames:
    (term,) = (term for term in job.terms if term.target)
    is_fresh = term.output is None or job.recipe.classes
    labels = () if is_fresh else read_labels(job.model.content, term.output or 0, job.model.options.signature)
    return default_names(labels, class_count(job) - (job.recipe.spare_classes or 0))


def notes_of(job: Job) -> tuple[int, ...]:
    """What raw samples also mean, though a firmware need not know it. A load compares each where both sides do."""
    front_end = job.recipe.front_end
    facts = names_in_file(job)[: _first_spare(job)], sorted(front_end.as_table().items()) if front_end else ()
    return tuple(int.from_bytes(digest(b"", each)[:4], "little") | 1 if each else 0 for each in facts)


def _first_spare(job: Job) -> int:
    return next((term.live for term in job.terms if term.live), class_count(job))


def _input_layout(design: Design) -> FeatureLayout:
    """Its identity leaves out the weights, and the scales that a load can convert."""
    tensors = design.programs["train"].arguments.inputs
    widest = max(4, *(np.dtype(tensor.dtype).itemsize for tensor in tensors))
    forms = [[tensor.dtype, *map(int, tensor.shape)] for tensor in tensors]
    # Converters shuffle a model's inputs, so only names can tell apart those of one form.
    names = [x.name * (forms.count(form) > 1) for x, form in zip(design.job.model.graph.inputs, forms, strict=True)]
    scales = [is_rescalable(tensor) or (tensor.quant and astuple(tensor.quant)) for tensor in tensors]
    identity = digest(b"inputs", [forms, names, scales, _first_spare(design.job)])
    parts = tuple(Part(tensor, None, rounded_up(tensor.nbytes, widest)) for tensor in tensors)
    return FeatureLayout(parts, identity, identity)
