"""The keys that choose a head and a way to learn, and which of them go together."""

import numbers
import os
import re
from collections.abc import Mapping

from gradlet.errors import GradletError
from gradlet.recipe.settings import Recipe
from gradlet.recipe.table import Table


def read_tap(table: Table) -> str | None:
    """A selection of ops, which may be given as their numbers."""
    value = table.values.get("tap")
    parts = value if isinstance(value, list | tuple) else [value]
    if value is not None and not (parts and all(isinstance(part, str) or _is_integer(part) for part in parts)):
        table.refuse("tap", 'the numbers of some ops, such as 6 or "0,2,4"')
    return None if value is None else ",".join(map(str, parts))


def read_pool(table: Table) -> tuple[int, ...] | None:
    value = table.values.get("pool")
    if value is None:
        return None
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if text in ("", "none"):
        return ()
    if not re.fullmatch(r"\s*-?[0-9]\s*(,\s*-?[0-9]\s*)*", text):
        table.refuse("pool", 'the axes to average away, such as 1 or "1,2", or "none"')
    return tuple(map(int, text.split(",")))


def read_path(table: Table, key: str) -> str | None:
    value = table.values.get(key)
    if value is not None and not (isinstance(value, str | os.PathLike) and os.fspath(value)):
        table.refuse(key, "the path of a data file")
    return None if value is None else str(os.fspath(value))


def read_carry(value: object) -> str | dict[str, str] | None:
    if isinstance(value, Mapping) and all(isinstance(each, str) for pair in value.items() for each in pair):
        return dict(value) or None
    if value is None or (isinstance(value, str) and value == "all"):
        return value
    raise GradletError(f'carry must be "all", or a table of names such as {{ h_out = "h_in" }}, not {value!r}')


def check_stream(recipe: Recipe, keeps_state: bool) -> None:
    if not keeps_state:
        if recipe.unroll > 1:
            raise GradletError("unroll needs a model that keeps state between calls; add `carry`, or remove the key")
        return
    on_single_samples = {
        recipe.feature_key: True,
        "factory": recipe.factory,
        "slice_cycles": recipe.slice_cycles,
        'batch_norm = "batch"': recipe.batch_norm == "batch",
        "novelty beside classes or gradients": recipe.novelty and (recipe.classes or not recipe.is_one_pass),
    }
    for key, is_set in on_single_samples.items():
        if key and is_set:
            raise GradletError(f"{key} works on single samples, and this model keeps state between calls; remove it")


def check_combination(recipe: Recipe) -> Recipe:
    if recipe.classes and recipe.values:
        raise GradletError("classes and values each ask for a fresh head; give one of them")
    if recipe.calibrate == "align" and not recipe.factory:
        raise GradletError('calibrate = "align" needs the samples to align to; add --factory FILE')
    if recipe.novelty and recipe.values and recipe.is_one_pass:
        raise GradletError("novelty does not go with values; compile a second model without values to watch the inputs")
    if recipe.batch_norm == "batch" and (key := "novelty" if recipe.novelty else recipe.calibrate and "calibrate"):
        raise GradletError(f'{key} works on one sample at a time, which batch_norm = "batch" cannot; use "frozen"')
    if recipe.is_one_pass:
        _check_one_pass(recipe)
    return recipe


def _check_one_pass(recipe: Recipe) -> None:
    reasons = {
        "spare_classes": (recipe.spare_classes, "a class may arrive at any time, so raise `classes` instead"),
        "replay": (recipe.replay, "its statistics forget nothing"),
        "dropout": (recipe.dropout, "it has no gradient"),
        "unroll": (recipe.unroll > 1, "it has no gradient"),
        "group": (recipe.group, "it has no optimizer"),
        'gradients = "exposed"': (recipe.gradients == "exposed", "it has no gradient"),
        'batch_norm = "batch"': (recipe.batch_norm == "batch", "it changes nothing ahead of the head"),
        f"train = {recipe.train!r}": (recipe.train not in ("none", "last:1"), "it fits the head alone"),
    }
    for key, (is_set, reason) in reasons.items():
        if is_set:
            raise GradletError(f'{key} has no meaning for method = "one_pass": {reason}; remove one of the two')
    if recipe.classes == 1:
        raise GradletError('method = "one_pass" needs 2 or more classes; to learn one kind of sample, use --novelty')


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
