"""Chooses what to train within a RAM limit, from the model's structure alone.

Per byte, the last layer teaches most; then biases, which keep no activations; then weights, the later the better.
"""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import replace

from gradlet import pipeline
from gradlet.errors import GradletError
from gradlet.ir import Model
from gradlet.link.extensions import overheads
from gradlet.memory.plan import TooLittleRam
from gradlet.recipe import Recipe
from gradlet.select.grammar import channel_axis
from gradlet.select.job import select_job
from gradlet.select.parameters import Parameter, is_fresh
from gradlet.train.programs import Design

_BIAS_SHARE = 0.75
"""Biases deep in a model bring large gradients with them, so at first they may fill only this much of the limit."""
_MOST_EXTRA_WORK = 0.5
"""Recomputation may add this much to a step."""
_SLICE_STEPS, _SLICE_MULTIPLE = 16, 4

Picks = dict[Parameter, str]
"""For each parameter, its role or a slice of it: the suffix of a term."""


def suggest(model: Model, recipe: Recipe) -> str:
    """A selection that compiles within `recipe.ram`. It leaves out what `recipe.freeze` names."""
    assert recipe.ram is not None
    search = _Search(model, recipe, recipe.ram)
    for picks in reversed(search.ever_larger()):
        try:
            pipeline.place(search.design(picks))
            return search.spelled(picks)
        except TooLittleRam as refusal:
            smallest = refusal.smallest
    raise GradletError(
        f"ram: {recipe.ram:,} B is too little to train anything; even --train {search.spelled(picks)} "
        f"needs {smallest:,} B, so use --ram {smallest} or more"
    )


class _Search:
    def __init__(self, model: Model, recipe: Recipe, ram: int) -> None:
        job = select_job(model, replace(recipe, train="all", ram=None))
        self.model, self.recipe, self.ram = model, replace(recipe, freeze="none"), ram
        self.parameters = job.parameters
        self.pool = [each.parameter for each in reversed(job.variables) if each.optimizer and not each.slice]
        """Last first."""
        if not self.pool:
            raise GradletError("--suggest found nothing to train; `gradlet inspect` lists each op's parameters")
        self._known: dict[tuple[str, int], bool] = {}

    def ever_larger(self) -> list[Picks]:
        """Each fits by a quick estimate, but for the first, which is the least that can be trained."""
        biases = [parameter for parameter in self.pool if parameter.role == "bias"]
        weights = [parameter for parameter in self.pool if parameter.role != "bias"]
        fresh = [parameter for parameter in self.pool if is_fresh(parameter.tensor)]
        steps = [_whole(fresh or biases[:1] or weights[:1])]
        if self.fits(everything := _whole(self.pool), self.ram):
            return [*steps, everything]
        head = [parameter for parameter in self.pool if weights and parameter.layer == weights[0].layer]
        steps.append(self.grown(steps[-1], head, self.ram))
        steps.append(self.grown(steps[-1], biases, int(self.ram * _BIAS_SHARE)))
        rank = {parameter: number for number, parameter in enumerate(weights, 1)}
        depth = min(parameter.op for parameter in steps[-1])
        by_worth = sorted(weights, key=lambda each: (each.op < depth, rank[each] * _rough_bytes(each)))
        steps.append(self.grown(steps[-1], by_worth, self.ram))
        steps.append(self.sliced(steps[-1], weights))
        steps.append(self.grown(steps[-1], biases, self.ram))
        return [next(equal) for _, equal in itertools.groupby(steps)]

    def grown(self, picks: Picks, wanted: Sequence[Parameter], ram: int) -> Picks:
        """With as many of the wanted parameters as fit, in their order."""
        missing = [parameter for parameter in wanted if parameter not in picks]
        return self.largest([picks | _whole(missing[: count + 1]) for count in range(len(missing))], ram) or picks

    def sliced(self, picks: Picks, weights: Sequence[Parameter]) -> Picks:
        """With some channels of the last weight that is not trained yet, and that the gradient reaches."""
        for weight in [each for each in weights if each not in picks and channel_axis(each, "in")][:2]:
            best, best_share = picks, 0.0
            # Some outputs of the last layer would be some classes only.
            for side in ("in",) if weight is weights[0] else ("in", "out"):
                _, channels = channel_axis(weight, side) or (0, 0)
                shares = [channels * step // _SLICE_STEPS for step in range(1, _SLICE_STEPS)]
                counts = {count // _SLICE_MULTIPLE * _SLICE_MULTIPLE or count for count in (channels // 32, *shares)}
                options = {n / channels: picks | {weight: f"{side}[0:{n}]"} for n in sorted(counts - {0})}
                options = {share: option for share, option in options.items() if share > best_share}
                if found := self.largest(list(options.values()), self.ram):
                    best, best_share = found, next(share for share, option in options.items() if option is found)
            if best_share:
                return best
        return picks

    def largest(self, options: Sequence[Picks], ram: int) -> Picks | None:
        """Each option needs more than the one before."""
        if not options or not self.fits(options[0], ram):
            return None
        return options[bisect.bisect_left(options, True, 1, key=lambda picks: not self.fits(picks, ram)) - 1]

    def fits(self, picks: Picks, ram: int) -> bool:
        key = self.spelled(picks), ram
        if key not in self._known:
            whole = sum(parameter.tensor.nbytes for parameter, suffix in picks.items() if suffix == parameter.role)
            try:
                self._known[key] = whole < ram and _fits(self.design(picks), ram)
            except GradletError:
                # No gradient reaches that far, or the file's weight cannot be sliced.
                self._known[key] = False
        return self._known[key]

    def design(self, picks: Picks) -> Design:
        return pipeline.design(pipeline.select(self.model, replace(self.recipe, train=self.spelled(picks))))

    def spelled(self, picks: Picks) -> str:
        """Neighbouring ops share a term, as in `3-9:bias,8:in[0:16],11`."""
        if picks == _whole(self.parameters):
            return "all"
        owned: dict[int, list[Parameter]] = {}
        for parameter in self.parameters:
            owned.setdefault(parameter.op, []).append(parameter)
        whole = {op for op, parameters in owned.items() if all(picks.get(each) == each.role for each in parameters)}
        terms = _ranges({op: op in whole for op in owned}, "")
        for role in ("bias", "weight"):
            having = {op: [each for each in parameters if each.role == role] for op, parameters in owned.items()}
            chosen = {op: any(picks.get(each) == role for each in some) for op, some in having.items() if some}
            terms += _ranges({op: is_chosen and op not in whole for op, is_chosen in chosen.items()}, f":{role}")
        terms += [(each.op, f"{each.op}:{suffix}") for each, suffix in picks.items() if suffix != each.role]
        return ",".join(term for _, term in sorted(terms))


def _ranges(is_chosen: dict[int, bool], suffix: str) -> list[tuple[int, str]]:
    runs = [list(run) for chosen, run in itertools.groupby(sorted(is_chosen), is_chosen.get) if chosen]
    return [(run[0], f"{run[0]}-{run[-1]}{suffix}" if run[1:] else f"{run[0]}{suffix}") for run in runs]


def _whole(parameters: Sequence[Parameter]) -> Picks:
    return {parameter: parameter.role for parameter in parameters}


def _rough_bytes(weight: Parameter) -> int:
    """The weight with some optimizer state, and the input that its gradient needs."""
    return 2 * weight.tensor.nbytes + weight.uses[0].node.inputs[0].nbytes


def _fits(design: Design, ram: int) -> bool:
    """By the peak of the training step, without placing anything."""
    extra = overheads(design)
    room = ram - design.state.nbytes - extra.state_bytes - extra.stack_bytes
    if room <= extra.least_arena_bytes:
        return False
    scheduler = pipeline.schedule(design, "train")
    return scheduler.can_reach(room - scheduler.stack_bytes, _MOST_EXTRA_WORK)
