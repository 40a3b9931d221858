"""`export --frozen`: the layers ahead of the cached features as a model file, for an NPU or another runtime."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gradlet import pipeline
from gradlet.artifact.files import write_file
from gradlet.artifact.folder import Folder
from gradlet.errors import GradletError
from gradlet.formats import write_body
from gradlet.formats.changes import Body
from gradlet.ir import Array, Builder, Graph, Order, Tensor, downstream, upstream
from gradlet.ops import Transpose
from gradlet.passes.layout_view import long_axes
from gradlet.passes.sampling import values_of
from gradlet.select.added import is_added_op
from gradlet.select.job import Job
from gradlet.tools.added_nodes import anchors_of
from gradlet.tools.export import check_destination, drawn
from gradlet.tools.features import require_setting
from gradlet.tools.jobs import job_of
from gradlet.train.features import FeatureCut

_SPREADS = (0.3, 1, 10)
"""Of the made-up inputs, so that a tensor ahead of a clamp is told from the one behind it."""


@dataclass(frozen=True)
class Frozen:
    features: Sequence[Tensor]
    notes: Sequence[str]
    nbytes: int


def export_frozen(folder: Folder, out: Path) -> Frozen:
    require_setting(folder, "features" in folder.manifest, "cache_features = true")
    check_destination(folder, out)
    job = job_of(folder)
    cut, rng = pipeline.design(job).cut, np.random.default_rng(0)
    assert cut
    inputs = [np.array([drawn(x, rng, spread) for spread in _SPREADS]) for x in cut.prefix.inputs]
    try:
        wanted = _values(cut.prefix, cut.prefix.outputs, inputs)
        written, model = write_body(job.model, folder.model.parent, _body(job, cut, inputs, wanted))
        if not all(map(_agree, wanted, _values(model.graph, model.graph.outputs, inputs))):
            raise GradletError("the file would not give the features that `extract` does; report this")
    except GradletError as error:
        raise GradletError(f"cannot export the frozen layers of {folder.path}: {error}") from None
    write_file(out, written.content)
    return Frozen(cut.features, written.notes, len(written.content))


def _body(job: Job, cut: FeatureCut, inputs: Sequence[Array], wanted: Sequence[Array]) -> Body:
    """Simplifying has merged ops and moved axes, so each feature is found in the source file by its values."""
    graph, builder, outputs = job.model.graph, Builder(), {}
    if all(node.op.moves_data for node in cut.prefix.nodes):
        raise GradletError("nothing is frozen ahead of what it trains or calibrates; train less, such as last:1")
    for feature, made, values in zip(cut.features, cut.prefix.outputs, wanted, strict=True):
        tensor, order = _twin(job, cut, made, inputs, values)
        outputs[feature.name] = tensor if order == tuple(sorted(order)) else builder.add(Transpose(order), tensor)
    ahead = upstream((*graph.nodes, *builder.nodes), outputs.values())
    added = [node for node in graph.nodes if is_added_op(node.source) and node.output in ahead]
    nodes = [*added, *builder.nodes]
    return Body(anchors_of(job, graph, nodes, outputs.values()), nodes, outputs)


def _twin(job: Job, cut: FeatureCut, made: Tensor, inputs: Sequence[Array], wanted: Array) -> tuple[Tensor, Order]:
    """The tensor of the job's model that holds a feature, and the order of axes in which the C has it."""
    graph, maker = job.model.graph, cut.prefix.producers().get(made)
    source, producers, varying = maker and maker.source, graph.producers(), downstream(graph.nodes, graph.inputs)
    added = (node.output for node in graph.nodes if is_added_op(node.source))
    alike = [
        tensor
        for tensor in dict.fromkeys((*graph.inputs, *job.model.named.values(), *added))
        if tensor in varying and (tensor.size, tensor.dtype, tensor.quant) == (made.size, made.dtype, made.quant)
    ]
    alike.sort(key=lambda tensor: (producers[tensor].source if tensor in producers else None) != source)
    for tensor, values in zip(alike, _values(graph, alike, inputs), strict=True):
        for order in _orders(tensor):
            if np.ptp(wanted) and _agree(wanted, values.transpose(0, *(axis + 1 for axis in order))):
                return tensor, order
    raise GradletError(
        f"no tensor of the file holds the features, which come from inside {source}; "
        "train whole layers, with no channel slice, or choose the cut with --tap"
    )


def _orders(tensor: Tensor) -> Iterator[Order]:
    """The one that it has comes first."""
    for moved in map(iter, itertools.permutations(long_axes(tensor.shape))):
        yield tuple(axis if extent == 1 else next(moved) for axis, extent in enumerate(tensor.shape))


def _values(graph: Graph, tensors: Sequence[Tensor], inputs: Sequence[Array]) -> list[Array]:
    """Of each tensor, for all samples."""
    with np.errstate(all="ignore"):
        samples = list(values_of(replace(graph, inputs=graph.inputs[: len(inputs)]), tensors, inputs))
    return [np.nan_to_num(np.array(each, float)) for each in zip(*samples, strict=True)]


def _agree(wanted: Array, found: Array) -> bool:
    wanted, found = (each.reshape(len(each), -1) for each in (wanted, found))
    reach = 1e-5 * np.abs(wanted).max(1, keepdims=True)
    return wanted.shape == found.shape and bool((np.abs(wanted - found) <= reach).all())
