"""Running the candidates on every core, and choosing among them."""

import math
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Never

import numpy as np
from tqdm import tqdm

from gradlet import pipeline
from gradlet.errors import GradletError
from gradlet.schedule.calls import calls
from gradlet.tune import gradient, one_pass
from gradlet.tune.study import Options, Outcome, Study

_SHOWN_ONE_PASS, _CHUNKS = 6, 8
_THREAD_LIMITS = {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}


@dataclass(frozen=True)
class Ranking:
    outcomes: Sequence[Outcome]
    """The winner, and then the others by merit."""
    tried: int
    refusals: Sequence[str]


def search(study: Study) -> Ranking:
    recipe = study.read({})[1]
    is_free = not study.settles("method")
    solves = recipe.is_one_pass or (is_free and _allows(study, {"method": "one_pass"}))
    descends = not recipe.is_one_pass and not (recipe.novelty and study.classes)
    with _workers() as pool, tqdm(desc="candidates", total=0, leave=False, disable=None) as bar:
        results, tried = list[Outcome | str](), 0
        in_c = gradient.candidates(study) if descends else []
        if solves and recipe.calibrate == "standardize":
            in_c.append({"method": "one_pass"})
        elif solves:
            ranked = sorted(_solved(study, pool, bar), key=lambda outcome: outcome.merit)
            tried += len(ranked)
            while ranked and len(_outcomes(results)) < _SHOWN_ONE_PASS:
                results += pool.map(_priced, [study] * 2, [each for each in ranked[:2] if each.merit < math.inf])
                del ranked[:2]
        bar.total = bar.n + len(in_c)
        best = min((outcome.merit for outcome in _outcomes(results)), default=math.inf)
        for count, found in pool.map(_best_of_build, [study] * len(in_c), in_c, [best] * len(in_c)):
            results.append(found)
            tried += count
            bar.update()
    outcomes, refusals = _outcomes(results), [each for each in results if isinstance(each, str)]
    if not outcomes:
        raise GradletError(
            f"no candidate can learn from these samples within the limits: {[*refusals, 'they are all alike'][0]}"
        )
    winner = _chosen(outcomes, study)
    return Ranking(
        [winner, *sorted((each for each in outcomes if each is not winner), key=lambda each: each.merit)],
        tried,
        refusals,
    )


def _outcomes(results: Sequence[Outcome | str]) -> list[Outcome]:
    return [each for each in results if isinstance(each, Outcome)]


def _allows(study: Study, options: Options) -> bool:
    try:
        study.read(options)
    except GradletError:
        return False
    return not study.settles("optimizer", "lr", "train")


@contextmanager
def _workers() -> Iterator[Executor]:
    """Each is one thread, in a fresh process: NumPy's own threads would fight over the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    added = _THREAD_LIMITS - os.environ.keys()
    os.environ.update(dict.fromkeys(added, "1"))
    pool = ProcessPoolExecutor(min(cores, _CHUNKS), multiprocessing.get_context("spawn"))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        for name in added:
            del os.environ[name]


def _solved(study: Study, pool: Executor, bar: "tqdm[Never]") -> list[Outcome]:
    wanted, sets = one_pass.candidates(study), [study.data, *filter(None, (study.factory, study.old))]
    inputs = [np.concatenate(arrays) for arrays in zip(*(each.inputs for each in sets), strict=True)]
    chunks = list(zip(*(np.array_split(array, min(_CHUNKS, len(array))) for array in inputs), strict=True))
    bar.total = len(chunks) + len(wanted)
    parts = []
    for part in pool.map(one_pass.extract, [study] * len(chunks), [wanted] * len(chunks), chunks) if wanted else ():
        parts.append(part)
        bar.update()
    features = [replace(own[0], rows=np.concatenate([each.rows for each in own])) for own in zip(*parts, strict=True)]
    outcomes = list(pool.map(one_pass.simulate, [study] * len(features), features))
    bar.update(len(wanted))
    joined = list(one_pass.combinations(features, outcomes))
    return outcomes + list(pool.map(one_pass.simulate, [study] * len(joined), joined))


def _best_of_build(study: Study, options: Options, bar: float) -> tuple[int, Outcome | str]:
    outcomes = gradient.simulate(study, options, bar)
    if isinstance(outcomes, str):
        return 0, outcomes
    best = _chosen(outcomes, study)
    return len(outcomes), _priced(study, best) if best.merit < math.inf else "training diverges at every rate"


def _priced(study: Study, outcome: Outcome) -> Outcome | str:
    """With its RAM, and the cycles of a lesson by the kernels' own bounds. Or else why it cannot be compiled."""
    try:
        model, recipe = study.read(outcome.options)
        # The factory's samples cost flash alone, and take long to run.
        recipe = recipe if recipe.calibrate == "align" else replace(recipe, factory=None)
        plan = pipeline.place(pipeline.design(pipeline.select(model, recipe)))
    except GradletError as error:
        return str(error)
    samples = len(study.episodes[0].learned)
    runs = {"train": samples * recipe.epochs, "apply": recipe.epochs * -(-samples // recipe.batch_size), "solve": 1}
    if "extract" in plan.routines:
        runs |= {"extract": samples, "train_features": runs.pop("train")}
    steps = (
        (runs.get(name, 0) * times, call.kernel)
        for name, routine in plan.routines.items()
        for call, times in calls(routine.steps)
    )
    return replace(
        outcome, ram=plan.ram_bytes, cycles=sum(times * kernel.units * kernel.cycles for times, kernel in steps)
    )


def _chosen(outcomes: Sequence[Outcome], study: Study) -> Outcome:
    """Of those that the data cannot tell from the best: the one that changes the model least, or else is cheapest."""
    best = min(outcome.merit for outcome in outcomes)
    keeps_head = [
        each for each in outcomes if each.change < math.inf and each.merit <= 1.25 * best + 0.002 * bool(study.classes)
    ]
    if keeps_head:
        return min(keeps_head, key=lambda each: each.change)
    # A lead within two standard errors of an accuracy, and within a point, is not worth more RAM.
    noise = 2 * math.sqrt(best * max(1 - best, 0) / len(study.data)) if study.classes else 0.0
    ram = min(each.ram for each in outcomes if each.merit <= best + max(0.1 * best, min(noise, 0.01)))
    small = [each for each in outcomes if each.ram <= ram]
    close = (each for each in small if each.merit <= 1.1 * min(other.merit for other in small))
    return min(close, key=lambda each: (each.ram, each.cycles, each.merit, each.options.get("epochs", 0)))
