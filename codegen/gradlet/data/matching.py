"""Find a training table's columns in a validation table, or in that of a later run."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gradlet.data.columns import Layout, find_layout
from gradlet.data.dataset import Ports
from gradlet.data.headings import names_label, normalized
from gradlet.data.table import Table
from gradlet.data.wording import listing
from gradlet.errors import GradletError


def match_layout(table: Table, training: Layout, inputs: Ports, targets: Ports) -> Layout:
    if any(table.header) and any(training.table.header):
        return _by_name(table, training)
    return _by_position(table, training, inputs, targets).noting(
        "its inputs are taken to be in the training table's order; give both a header to match them by name"
    )


def in_learned_order(layout: Layout, learned: Sequence[str]) -> Layout:
    """`learned` names the columns that fed the inputs in earlier runs, if that is known."""
    names = layout.input_names
    theirs, ours = list(map(_key, learned)), list(map(_key, names))
    if theirs == ours or sum(map(len, layout.inputs)) == 1:
        return layout
    if not learned:
        return layout.noting(f"the model is taken to expect the order {listing(names, 4)}")
    if sorted(theirs) != sorted(ours) or len(set(ours)) < len(ours):
        guess = f"its inputs are taken, from left to right, for the checkpoint's {listing(learned, 4)}"
        if set(theirs) & set(ours) != {name for name, other in zip(theirs, ours, strict=False) if name == other}:
            raise GradletError(
                f"the checkpoint learned from the columns {listing(learned)}, but it has {listing(names)}; "
                "give them the same names"
            )
        return layout.noting(guess)
    fed = [column for own in layout.inputs for column in own]
    by_name = dict(zip(ours, fed, strict=True))
    place = {column: column for column in layout.used} | dict(zip(fed, map(by_name.__getitem__, theirs), strict=True))
    return replace(layout.moved(layout.table, place), guesses=layout.guesses)


def _by_position(table: Table, training: Layout, inputs: Ports, targets: Ports) -> Layout:
    theirs = sorted(training.used) if len(table.columns) == len(training.used) else training.table.columns
    if any(table.header) or len(table.columns) != len(theirs):
        return find_layout(table, inputs, targets)
    same = training.moved(table, dict(zip(theirs, table.columns, strict=True)))
    # Labels show where they are, but real targets look like inputs.
    if all(port.classes for port in targets):
        with suppress(GradletError):
            own = find_layout(table, inputs, targets)
            return same if own.targets == same.targets else own
    return same


def _key(name: str) -> str:
    """A name without its case and spacing. A sign or a unit still counts."""
    return re.sub(r"[\s_]+|(?<=\w)[-.](?=[^\W\d])", "", unicodedata.normalize("NFKC", name)).casefold()


def _by_name(table: Table, training: Layout) -> Layout:
    theirs, ours = training.table.header, table.header
    used = sorted(training.used)
    if len({_key(theirs[column]) for column in used}) == len({theirs[column] for column in used}):
        theirs, ours = [_key(name) for name in theirs], [_key(name) for name in ours]
    wanted = {theirs[column] for column in used}
    sources = [column for column in training.table.columns if theirs[column] in wanted]
    found = [column for column in table.columns if ours[column] in wanted]
    if [theirs[column] for column in sources] == [ours[column] for column in found]:
        return training.moved(table, dict(zip(sources, found, strict=True)))

    place = {}
    for column in used:
        matches = [other for other in found if ours[other] == theirs[column]]
        if len(matches) > 1 or (matches and theirs.count(theirs[column]) > 1):
            raise GradletError(
                f"several columns are named {training.table.header[column]!r}, here or in the training table, "
                "so they cannot be matched; give each its own name"
            )
        if matches:
            place[column] = matches[0]
    missing = [column for column in used if column not in place]
    spare = [column for column in table.columns if column not in found]
    labels = [column for column in spare if names_label(table.header[column]) or normalized(ours[column]) == "y"]
    if training.targets == [missing] and len(missing) == len(labels) == 1:
        note = f"{table.header[labels[0]]!r} is taken for the training table's {training.table.header[missing[0]]!r}"
        return training.moved(table, {**place, missing[0]: labels[0]}).noting(note)
    if missing:
        others = f", but has {listing(table.header[column] for column in spare)}" if spare else ""
        raise GradletError(
            f"it lacks the training table's {listing(training.table.header[column] for column in missing)}{others}; "
            "give both tables the same column names"
        )
    return training.moved(table, place)
