"""From a checkpoint to a model file in the source's format."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gradlet.artifact.checkpoint import OPTIMIZER
from gradlet.artifact.files import write_file
from gradlet.artifact.folder import MANIFEST, Folder
from gradlet.errors import GradletError
from gradlet.formats import write_model
from gradlet.formats.carry import with_carry
from gradlet.formats.changes import Changes, Labels, NewBias, Rewrite
from gradlet.ir import Array, Graph, Shape, Tensor
from gradlet.ir.execute import execute
from gradlet.passes.modes import with_running_averages, without_dropout
from gradlet.select.biases import is_added_bias
from gradlet.select.job import Job
from gradlet.select.novelty import THRESHOLD
from gradlet.select.parameters import Parameter, is_fresh
from gradlet.select.spares import with_spares_silenced
from gradlet.select.variables import Variable
from gradlet.tools.added_nodes import head_of, in_file, preludes_of
from gradlet.tools.checkpoint_files import read_checkpoint, stored_names, stored_weights
from gradlet.tools.class_names import filled, named_output, names_in_model
from gradlet.tools.jobs import job_of

_FORMATS = {".tflite": "TFLite", ".circle": "Circle", ".onnx": "ONNX"}


@dataclass(frozen=True)
class Movement:
    """How far a tensor's real values are from the source file's. A fresh classifier has none to be far from."""

    name: str
    shape: Shape
    largest: float | None
    relative: float | None
    """The change's norm over the old values'; None if those are all zero."""


@dataclass(frozen=True)
class Exported:
    step: int | None
    """None for a checkpoint of weights alone."""
    movements: Sequence[Movement]
    notes: Sequence[str]
    nbytes: int


def export(folder: Folder, checkpoint: Path, out: Path) -> Exported:
    check_destination(folder, out, checkpoint)
    record, damaged = read_checkpoint(checkpoint, folder)
    job = job_of(folder)
    learned = dict(zip(job.variables, stored_weights(record, job, checkpoint), strict=True))
    wholes = with_spares_silenced(_whole_values(learned))
    trained = job.model.graph.reading(
        {use.constant: replace(use.constant, data=values) for each, values in wholes.items() for use in each.uses}
    )
    names = stored_names(record, checkpoint).classes
    try:
        added = head_of(job, trained), preludes_of(job, trained)
        changes = Changes(_rewrites(wholes, job), _new_biases(wholes), *added, _labels(folder, job, names))
        written, model = write_model(job.model, folder.model.parent, changes)
        _check_agreement(trained, with_carry(model, job.recipe.carry).graph, written.is_rounded)
    except GradletError as error:
        raise GradletError(f"cannot export {folder.path}: {error}") from None
    write_file(out, written.content)
    notes = list(written.notes)
    if names and not named_output(folder):
        notes.append("the class names are left out, since no one output is known to be theirs")
    if job.recipe.novelty and job.terms[0].target:
        threshold = next(values.item() for each, values in wholes.items() if each.key == THRESHOLD)
        detail = "" if job.recipe.is_one_pass else f": it is the loss over {threshold:.6g}"
        notes.append(f"the file has no output for novelty{detail}")
    if job.recipe.carry == "all" and folder.model.suffix == ".onnx":
        notes.append("as in the source file, the recurrent layers start afresh at each call of an ONNX runtime")
    if damaged:
        notes.append(f"{checkpoint} also holds {damaged} newer but damaged checkpoints")
    counters = record.sections().get(OPTIMIZER, b"")[8:12]
    step = struct.unpack("<I", counters)[0] if len(counters) == 4 else None
    movements = [_movement(variable, wholes[variable.parameter]) for variable in job.variables]
    return Exported(step, movements, notes, len(written.content))


def check_destination(folder: Folder, out: Path, *checkpoints: Path) -> None:
    suffix = folder.model.suffix
    if out.suffix.lower() in _FORMATS and out.suffix.lower() != suffix:
        raise GradletError(f"cannot write {out}: export keeps the source's format, {_FORMATS[suffix]}; end in {suffix}")
    if out.is_dir():
        raise GradletError(f"cannot write {out}: it is a folder; name a {suffix} file")
    needed = (*checkpoints, *(folder.path / name for name in (MANIFEST, *folder.manifest["files"])))
    if out.exists() and any(path.exists() and path.samefile(out) for path in needed):
        raise GradletError(f"cannot write {out}: it is the checkpoint or a file of {folder.path}; choose another name")


def _part(variable: Variable) -> tuple[slice, ...]:
    cut = variable.slice
    return (*[slice(None)] * cut.axis, slice(cut.indices.start, cut.indices.stop)) if cut else ()


def _whole_values(learned: Mapping[Variable, Array]) -> dict[Parameter, Array]:
    """Slices are put back among the channels that stayed in flash."""
    wholes: dict[Parameter, Array] = {}
    for variable, values in learned.items():
        parameter = variable.parameter
        wholes.setdefault(parameter, np.array(parameter.tensor.data))[_part(variable)] = values
    return wholes


def _rewrites(wholes: Mapping[Parameter, Array], job: Job) -> list[Rewrite]:
    names = {variable.parameter: variable.name for variable in job.variables if not variable.slice}
    rewrites = []
    for parameter, values in wholes.items():
        origins = [use.constant.origin for use in parameter.uses if use.constant.origin]
        if not (is_fresh(parameter.tensor) or is_added_bias(parameter.tensor)):
            sites = frozenset(origin.site for origin in origins)
            rewrites.append(Rewrite(names.get(parameter, parameter.name), origins[0].key, sites, values))
    return rewrites


def _new_biases(wholes: Mapping[Parameter, Array]) -> list[NewBias]:
    added = (parameter for parameter in wholes if is_added_bias(parameter.tensor))
    return [NewBias(bias.name, bias.uses[0].source, wholes[bias], bias.tensor.quant) for bias in added]


def _labels(folder: Folder, job: Job, learned: tuple[str, ...]) -> Labels | None:
    """None if there are no names, or the file has them already."""
    output, in_model = named_output(folder), names_in_model(folder)
    names = learned or in_model
    if not output or not names or (names == in_model and not (job.classifier or job.edited.head)):
        return None
    return Labels(
        in_file(output.position, job.model.carried_outputs),
        filled(names, output.classes),
        output.target.classes is None,
    )


def _check_agreement(trained: Graph, written: Graph, is_rounded: bool) -> None:
    """A file can share constants in ways that a writer cannot undo. Better to refuse than to write another model."""
    rng, tolerance = np.random.default_rng(0), 5e-2 if is_rounded else 1e-5
    sample = [drawn(tensor, rng) for tensor in trained.inputs]
    for wanted, found in zip(_predict(trained, sample), _predict(written, sample), strict=True):
        reach = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        if wanted.shape != found.shape or not np.allclose(found, wanted, 0, reach, equal_nan=True):
            raise GradletError(
                "the file would not predict what the trained model does, because of how it shares its constants; "
                "compile with `tie` selecting them, or report this"
            )


def drawn(tensor: Tensor, rng: np.random.Generator, spread: float = 1) -> Array:
    """Plain integers may be indices, of which only 0 is always safe."""
    return tensor.encode(rng.normal(0, spread, tensor.shape) if tensor.is_real else np.zeros(tensor.shape))


def _predict(graph: Graph, sample: Sequence[Array]) -> list[Array]:
    graph = with_running_averages(without_dropout(graph)).pruned()
    with np.errstate(all="ignore"):
        values = execute(graph, dict(zip(graph.inputs, sample, strict=True)))
    return [np.asarray(values[output], np.float64) for output in graph.outputs]


def _movement(variable: Variable, whole: Array) -> Movement:
    tensor = variable.parameter.tensor
    if is_fresh(tensor):
        return Movement(variable.name, variable.shape, None, None)
    before, after = (tensor.decode(np.asarray(each)).astype(float)[_part(variable)] for each in (tensor.data, whole))
    size = float(np.linalg.norm(np.ravel(before)))
    relative = float(np.linalg.norm(np.ravel(after - before))) / size if size else None
    return Movement(variable.name, variable.shape, float(np.abs(after - before).max()), relative)
