"""From the command's arguments to a study: which task the data pose, and who the users are."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gradlet import pipeline
from gradlet.artifact.folder import open_folder, write_folder
from gradlet.artifact.manifest import Port
from gradlet.data import Dataset, read_dataset
from gradlet.data.files import Reading, read_file
from gradlet.data.labels import default_names
from gradlet.errors import GradletError
from gradlet.formats import read_labels
from gradlet.link.manifest import ports_of
from gradlet.ops import carried_values
from gradlet.passes.sampling import values_of
from gradlet.select.job import Job
from gradlet.select.losses import LossNeeded
from gradlet.tools.samples import read_samples
from gradlet.tune.study import Options, Study, draw_episodes, rows_of, without_unused

_CLASS_SHOTS, _VALUE_SHOTS, _PROBED = 5, 50, 100
_PLAIN = {"method": "gradient", "train": "none", "ram": None, "factory": None, "novelty": None, "calibrate": None}


def plan_study(
    path: Path, recipe: Options, options: Options, data_path: Path, group: str | None, shots: int | None
) -> tuple[Study, list[str]]:
    """With notes for the user."""
    model, settings = pipeline.read(path, recipe, options)
    if carried_values(model.graph):
        raise GradletError("tune simulates single samples, and this model keeps state; compare recipes with `train`")
    if settings.novelty and not (settings.classes or settings.loss):
        raise GradletError("tune judges by right answers, which learning what is normal lacks; add --classes N")
    options, job = _with_loss(path, recipe, options, data_path, group)
    inputs, others = ports_of(model)[0], [term.target for term in job.terms if term.target]
    target = others.pop(0) if others else None
    is_label = target is not None and target.dtype == "int32" and target.size == 1
    if others or not target or len(job.model.graph.outputs) > 1 or not (is_label or not job.terms[0].kind.activation):
        raise GradletError(
            "tune needs one output, with one class or some values for a sample; add --classes or --values"
        )
    classes = target.classes or 0
    known: tuple[str, ...]
    known = (
        ()
        if settings.classes or not classes
        else default_names(read_labels(model.content, 0, model.options.signature), classes)
    )
    factory = read_dataset(Path(settings.factory), inputs, [target], known) if settings.factory and classes else None
    known = (factory and factory.class_names) or known
    if data_path.is_dir() and settings.front_end:
        reading = _recordings(path, job, data_path, known, group)
    else:
        reading = read_file(data_path, inputs, [target], known or None, may_add=True, group=group)
    data, labels = reading.data, reading.data.targets[0].reshape(-1) if classes else None
    groups = np.zeros(len(data), int) if reading.groups is None else reading.groups
    if shots is None:
        shots = _CLASS_SHOTS if classes else max(min(_VALUE_SHOTS, len(data) // len(np.unique(groups)) // 2), 2)
    episodes, notes = draw_episodes(labels, groups, shots, settings.seed)
    notes += reading.notes
    study = Study(path, recipe, options, *without_unused(data, episodes), classes)
    if factory:
        order = np.argsort(factory.targets[0].reshape(-1), kind="stable")
        study = replace(study, factory=rows_of(factory, order[::2]), old=rows_of(factory, order[1::2]))
    elif labels is not None and not settings.classes and _are_new_classes(study, job, count := int(labels.max()) + 1):
        notes.append(f"the model does no better than chance on these {count} classes, so it gets a fresh head for them")
        study = replace(study, options={**options, "classes": count}, classes=count)
    return study, notes


def _with_loss(path: Path, recipe: Options, options: Options, data: Path, group: str | None) -> tuple[Options, Job]:
    """Where the model's end does not tell, labels that are class numbers do."""

    def job_for(more: Options) -> Job:
        merged = {key: value for key, value in {**recipe, **_PLAIN}.items() if value is not None}
        kept = {key: value for key, value in options.items() if key not in _PLAIN}
        return pipeline.select(*pipeline.read(path, merged, {**kept, **more}))

    try:
        job = job_for({})
    except LossNeeded:
        job = None
    if job and job.terms:
        return options, job
    model = pipeline.read(path, recipe, options)[0]
    labels = Port("label", (1,), "int32", classes=model.graph.outputs[0].size)
    try:
        read_file(data, ports_of(model)[0], [labels], None, may_add=True, group=group)
        loss = "cross_entropy" if model.graph.outputs[0].size > 1 else "mse"
    except GradletError:
        loss = "mse"
    return {**options, "loss": loss}, job_for({"loss": loss})


def _recordings(path: Path, job: Job, data: Path, known: Sequence[str], group: str | None) -> Reading:
    if group is not None:
        raise GradletError(f"{data}: a folder of recordings has no {group!r} to group by; leave out --group")
    design = pipeline.design(job)
    with tempfile.TemporaryDirectory(prefix="gradlet-") as scratch:
        write_folder(Path(scratch), pipeline.emit(pipeline.link(design, pipeline.place(design), path)))
        return read_samples(open_folder(Path(scratch)), data, known or None, may_add=True)


def _are_new_classes(study: Study, job: Job, count: int) -> bool:
    data: Dataset = rows_of(study.data, np.linspace(0, len(study.data) - 1, _PROBED).astype(int))
    outputs = [sample[0] for sample in values_of(job.model.graph, job.model.graph.outputs, data.inputs)]
    return count < study.classes and 1 - study.error(np.array(outputs), data.targets[0]) < 1 / count + 0.1
