"""Where a selection picks something other than its words suggest. What it picks is released, and stays."""

import re
from collections.abc import Iterator

from gradlet.ops import Layer
from gradlet.select.grammar import Selector, matches, spell_ops, terms_of
from gradlet.select.job import Job
from gradlet.select.parameters import Parameter

_BATCH_NORM = re.compile(r"(?i)batch_?norm")


def notes_on_selections(job: Job, trained: list[Parameter]) -> Iterator[str]:
    for key, text in (("train", job.recipe.train), ("freeze", job.recipe.freeze)):
        for term in terms_of(text):
            if term.startswith("name="):
                yield from _on_folded_norms(job, key, term)
            elif key == "train" and term.startswith("last:"):
                yield from _on_unrolled_cells(job, term, trained)


def _on_folded_norms(job: Job, key: str, term: str) -> Iterator[str]:
    """A converter gives a layer the names of all that it folded into it, with semicolons between."""
    glob, folded = re.sub(r":(bias|weight|(in|out)\[.*\])$", "", term).removeprefix("name="), set()
    for parameter in Selector(job.model.ops, job.parameters).select(term, key):
        use = parameter.uses[0]
        names = [name for name in f"{use.source.name};{parameter.name}".split(";") if matches(glob, name)]
        is_layer = parameter.role == "weight" and isinstance(use.node.op, Layer)
        if is_layer and names and all(map(_BATCH_NORM.search, names)):
            folded.add(parameter.op)
    if folded:
        yield (
            f"{key}: {term!r} picks the convolution or dense layers of ops {spell_ops(folded)}, since the converter "
            f"folded those BatchNorms into them; for their offsets alone, write 'name={glob}:bias'"
        )


def _on_unrolled_cells(job: Job, term: str, trained: list[Parameter]) -> Iterator[str]:
    """The weights of an unrolled cell are each a layer, and their uses take turns."""
    weights = [each for each in job.parameters if each.ops[1:] and any(use.makes_layer for use in each.uses)]
    selector = Selector(job.model.ops, job.parameters)
    picked, frozen = selector.select(term, "train"), selector.select(job.recipe.freeze, "freeze")
    left = [
        weight
        for weight in weights
        if weight not in trained
        and weight not in frozen
        and any(other in picked and weight.op < other.op < weight.ops[-1] for other in weights)
    ]
    if left:
        first = min(weight.op for weight in left)
        count = len({each.layer for each in job.parameters if each.layer is not None and each.layer >= first})
        yield (
            f"train: {term!r} takes only part of an unrolled recurrent cell, and leaves its weights in ops "
            f"{spell_ops(weight.op for weight in left)} frozen; 'last:{count}' takes the whole cell"
        )
