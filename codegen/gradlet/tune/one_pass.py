"""One-pass candidates. NumPy takes every tap's features once, and solves as the C would."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet import ops
from gradlet.errors import GradletError
from gradlet.ir import Array, Builder, Graph, Loop, Model, downstream
from gradlet.passes.sampling import values_of
from gradlet.recipe import Recipe
from gradlet.select.taps import Taps, find_taps, output_of
from gradlet.tune.study import Options, Outcome, Study

_MOST_TAPS, _MOST_FEATURES, _WIDEST = 12, 1024, 256


@dataclass(frozen=True, eq=False)
class Features:
    """One candidate's, for the data and then for the two halves of the factory's samples."""

    options: Options
    columns: int
    floor: float
    rows: Array


def candidates(study: Study) -> list[Options]:
    """Each layer's output, averaged over all but its channels, or keeping one more axis."""
    model, recipe = study.read({"method": "one_pass"})
    model = replace(model, graph=model.graph.pruned())
    taps: list[Options] = [{}] if study.settles("tap") else [{}, *({"tap": op} for op in _layer_ends(model))]
    found: dict[tuple[object, ...], Options] = {}
    for tap in taps:
        if default := _taps(model, recipe, tap):
            axes = default.taps[0].pooled
            pools = [] if study.settles("pool") else [[each for each in axes if each != kept] for kept in axes]
            for options in (tap, *({**tap, "pool": pool} for pool in pools)):
                if (own := _taps(model, recipe, options)) and (options is tap or own.size <= _MOST_FEATURES):
                    found.setdefault(tuple((each.tensor, each.pooled) for each in own.taps), options)
    return [{"method": "one_pass", **options} for options in found.values()]


def _layer_ends(model: Model) -> list[int]:
    """The ops whose output the next layer or pooling reads, at most rearranged. Of many, an even choice."""
    graph, producers = model.graph, model.graph.producers()
    behind_layers = downstream(
        graph.nodes, (y for node in graph.nodes if node.op.is_layer or isinstance(node.op, Loop) for y in node.outputs)
    )
    ends = set()
    for node in graph.nodes:
        if node.op.is_layer or isinstance(node.op, ops.Pool | ops.Reduce | Loop):
            maker = producers.get(node.inputs[0])
            while maker and (
                maker.source == node.source or isinstance(maker.op, ops.Reshape | ops.Transpose | ops.Pad)
            ):
                maker = producers.get(maker.inputs[0])
            if maker and maker.source and maker.output in behind_layers and output_of(model, maker.source.index):
                ends.add(maker.source.index)
    ordered = sorted(ends)
    return (
        sorted({ordered[n] for n in np.linspace(0, len(ordered) - 1, _MOST_TAPS).round().astype(int)}) if ends else []
    )


def _taps(model: Model, recipe: Recipe, options: Options) -> Taps | None:
    tap = options.get("tap", recipe.tap)
    pool = tuple(options["pool"]) if "pool" in options else recipe.pool
    try:
        taps = find_taps(model, replace(recipe, tap=None if tap is None else str(tap), pool=pool))
    except GradletError:
        if options or not recipe.tap:
            return None
        raise
    return taps if taps.width <= _WIDEST or (not options and taps.width <= 4 * _WIDEST) else None


def extract(study: Study, wanted: Sequence[Options], inputs: Sequence[Array]) -> list[Features]:
    model, recipe = study.read({"method": "one_pass"})
    model, builder = replace(model, graph=model.graph.pruned()), Builder()
    taps = [found for options in wanted if (found := _taps(model, recipe, _without_method(options)))]
    outputs = [each.add_features(builder) for each in taps]
    graph = Graph(model.graph.inputs, (), (*model.graph.nodes, *builder.nodes))
    columns = zip(*values_of(graph, outputs, inputs), strict=True)
    return [
        Features(options, own.columns, own.floor, np.concatenate(rows).astype(np.float32))
        for options, own, rows in zip(wanted, taps, columns, strict=True)
    ]


def _without_method(options: Options) -> Options:
    return {key: value for key, value in options.items() if key != "method"}


def combinations(features: Sequence[Features], outcomes: Sequence[Outcome]) -> Iterator[Features]:
    """Of the three best taps that are averaged whole."""
    ranked = [each for _, each in sorted(zip(outcomes, features, strict=True), key=lambda pair: pair[0].merit)]
    best = [each for each in ranked if set(each.options) == {"method", "tap"} and each.columns == 1][:3]
    for chosen in (*itertools.combinations(best, 2), *itertools.combinations(best, 3)):
        parts = sorted(chosen, key=lambda each: each.options["tap"])
        rows = np.concatenate([part.rows for part in parts], 1)
        if rows.shape[1] <= _WIDEST:
            yield Features(
                {"method": "one_pass", "tap": ",".join(str(part.options["tap"]) for part in parts)},
                1,
                parts[0].floor,
                rows,
            )


def simulate(study: Study, features: Features) -> Outcome:
    rows, targets = features.rows.astype(float), study.data.targets[0]
    own, factory, old = np.split(rows, np.cumsum([len(study.data), len(study.factory or ())]))
    errors, old_errors = [], []
    for episode in study.episodes:
        x, y = own[episode.learned], targets[episode.learned]
        head = _classifier(study, features, x, y, factory) if study.classes else _regression(features, x, y)
        if head is None or not np.isfinite(rows).all():
            return Outcome(features.options, math.inf, None, math.inf)
        errors.append(study.error(own[episode.tested] @ head[0].T + head[1], targets[episode.tested]))
        if study.old:
            old_errors.append(study.error(old @ head[0].T + head[1], study.old.targets[0]))
    return Outcome(
        features.options, float(np.mean(errors)), float(np.mean(old_errors)) if old_errors else None, math.inf
    )


def _classifier(study: Study, features: Features, x: Array, y: Array, factory: Array) -> tuple[Array, Array] | None:
    groups = ops.Groups(study.classes, features.columns, x.shape[1] // features.columns, False, features.floor)
    known = ops.Summary.of(groups, factory, study.factory.targets[0].reshape(-1)) if study.factory else None
    fit = ops.Discriminant.of(ops.Summary.of(groups, x, y.reshape(-1)), known)
    return fit.head() if fit else None


def _regression(features: Features, x: Array, y: Array) -> tuple[Array, Array] | None:
    samples, size = np.concatenate([x, y.reshape(len(y), -1)], 1), x.shape[1]
    centre, values = samples.mean(0), samples.shape[1] - size
    square = np.asarray(np.linalg.qr(np.pad(samples - centre, [(0, size), (0, 0)]), mode="r"))
    factor = square[np.triu_indices(size, m=size + values)]
    inputs = np.zeros((values, size)), np.zeros(values), np.array([len(x)]), centre, np.zeros_like(centre), factor
    solver = ops.FitLeastSquares("NO_FIT", features.floor)
    if solver.refuses(*inputs):
        return None
    weight, bias = solver.evaluate(*inputs)
    return weight, bias
