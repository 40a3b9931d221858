"""The routes of a job: each key under which an earlier firmware may have saved one of its tensors."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradlet.artifact.checkpoint import CheckpointLayout, Key
from gradlet.artifact.routes import Heir, Kind, Mark, Route, place_of
from gradlet.ir import Graph, Shape, Tensor
from gradlet.link.folds import fold_of
from gradlet.select.biases import with_biases, without_bias
from gradlet.select.head import BIAS_KEY, LIVE_KEY, WEIGHT_KEY, last_layer
from gradlet.select.job import Job
from gradlet.select.novelty import GAINS, PROTOTYPES
from gradlet.select.parameters import Parameter, find_parameters, is_fresh

_BY_CLASS = (WEIGHT_KEY, BIAS_KEY, LIVE_KEY, PROTOTYPES, GAINS)
_STATISTICS_BY_CLASS = ("counts", "means")


def heir_of(job: Job, layout: CheckpointLayout) -> Heir:
    recipe, groups = job.recipe, job.edited.groups
    rows = next((each.tensor.size for each in job.variables if each.parameter.key == BIAS_KEY), 0)
    classes = rows - (recipe.spare_classes or 0)
    if recipe.is_one_pass and (not groups or groups.has_modes):
        return Heir(layout, (), 0, 0, tuple((words, 0) for _, words in layout.statistics))
    sizes = layout.statistics if recipe.is_one_pass else ()
    statistics = tuple((words, words // rows * (name in _STATISTICS_BY_CLASS)) for name, words in sizes)
    routes = sorted(_routes(job, layout, rows), key=lambda route: place_of(route.key))
    return Heir(layout, tuple(routes), classes, classes * bool(recipe.classes or job.edited.head), statistics)


def _routes(job: Job, layout: CheckpointLayout, rows: int) -> Iterator[Route]:
    graph = _unreserved(job)
    # Only ties and folds depend on what counts as a parameter, so the other routes need no guess.
    stored = Counter(tensor.origin.key for tensor in graph.consumers() if tensor.origin and tensor.is_real)
    needs_guess = job.edited.unreserved or max(stored.values(), default=0) > 1
    untied = find_parameters(graph, lambda _: False) if needs_guess else []
    is_shared = any(parameter.sharing for parameter in untied)
    tied = [each for each in find_parameters(graph, lambda _: True) if each.sharing] if is_shared else []
    tied_of = {constant: parameter for parameter in tied for constant in _constants(parameter)}
    counts = Counter((parameter.op, parameter.role) for parameter in untied)
    doubtful = {(each.op, each.role) for each in untied if each.sharing and counts[each.op, each.role] > 1}

    for number, (variable, key) in enumerate(zip(job.variables, layout.keys, strict=True)):
        parameter = variable.parameter
        if key.is_fresh:
            is_needed = job.recipe.calibrate == "standardize" and variable.name.startswith("calibration/")
            by_class = parameter.key in _BY_CLASS
            shape: Shape = (rows, key.size // rows) if by_class else (key.size,)
            yield Route(key, shape, number, Kind.ROWS if by_class else Kind.COPY, Mark(is_needed))
            continue
        shape, shared = parameter.tensor.shape or (1,), tied_of.get(parameter.tensor)
        marks = Mark.DOUBTFUL if (key.op, key.role) in doubtful else Mark.NONE
        share, uses = len(_constants(parameter)), len(_constants(shared or parameter))
        yield Route(key, shape, number, Kind.COPY, marks, share, uses if key.is_tied else share)
        if shared and not key.is_tied:
            yield Route(replace(_key_of(shared), cut=key.cut), shape, number, Kind.COPY, Mark.UNTIED, share, uses)
    if job.edited.unreserved:
        yield from _folds(job, graph, [*untied, *tied])


def _unreserved(job: Job) -> Graph:
    """Without spare classes, and with the bias that an earlier recipe may have added to the classifier."""
    model = job.edited.unreserved
    if not model:
        return job.model.graph
    assert job.classifier and job.classifier.layer.source
    lacking = without_bias(model.graph, find_parameters(model.graph))
    return with_biases(model, lacking.keys() & {job.classifier.layer.source.index}).graph


def _folds(job: Job, graph: Graph, parameters: Sequence[Parameter]) -> Iterator[Route]:
    assert job.classifier and job.classifier.layer.source
    layer, kept = last_layer(graph, "spare_classes", job.classifier.layer.source.index), job.model.graph.consumers()
    keys = [variable.parameter.key for variable in job.variables]
    number = keys.index(WEIGHT_KEY)
    assert keys[number + 1] == BIAS_KEY
    for parameter in parameters:
        constants = _constants(parameter)
        gone = [constant for constant in constants if constant not in kept and not is_fresh(constant)]
        found = fold_of(graph, layer, gone[0]) if len(gone) == 1 else None
        # Biases and gains are folded in the record's order, which a tied one need not keep.
        if found and (found[0] is Kind.WEIGHT or parameter.sharing != "tied"):
            shape, uses = parameter.tensor.shape or (1,), len(constants) if parameter.sharing == "tied" else 1
            yield Route(_key_of(parameter), shape, number, found[0], uses=uses, fold=found[1])


def _constants(parameter: Parameter) -> list[Tensor]:
    return list(dict.fromkeys(use.constant for use in parameter.uses))


def _key_of(parameter: Parameter) -> Key:
    place, tensor = (parameter.op, parameter.role, parameter.ordinal, None), parameter.tensor
    return Key(*place, tensor.dtype, tensor.size, False, parameter.sharing == "tied")
