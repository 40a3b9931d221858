"""Number the labels that are given as text."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from gradlet.artifact.manifest import Port
from gradlet.data.numerals import is_missing, is_number
from gradlet.data.values import BadValueError
from gradlet.data.wording import listing
from gradlet.ir import Array


class DefaultNames(tuple[str, ...]):
    """A model file's. Training data that shares none of them, and has no room beside them, takes their place."""


def number_labels(
    text: Array, port: Port, class_names: Sequence[str] | None, may_add: bool
) -> tuple[Array, tuple[str, ...] | None]:
    """The class numbers, and the names in their order: `class_names`, and then any others, sorted."""
    if text.dtype.kind == "S":
        text = np.char.decode(text, "utf-8", "replace")
    labels = [_normalized(label) for label in text.ravel().tolist()]
    per_sample = math.prod(text.shape[1:])

    def refusal(label: str, problem: str) -> BadValueError:
        return BadValueError(port, *divmod(labels.index(label), per_sample), problem)

    seen = list(dict.fromkeys(labels))
    given = tuple(class_names or ())
    known = [_normalized(name) for name in given]
    if all(label.isdecimal() for label in seen) and not shadow_numbers(known):
        return np.array([float(label) for label in labels]).reshape(text.shape), given or None
    new = [label for label in seen if not label or label not in known]
    free = (port.classes or 2) - len(known)
    if isinstance(class_names, DefaultNames) and may_add and new == seen and len(new) > free:
        return number_labels(text, port, None, may_add)
    for label in new:
        if is_missing(label):
            raise refusal(label, f"the label is missing ({label!r}); fill it in or drop the sample")
        if known and (not may_add or is_number(label)):
            raise refusal(label, f"{label!r} is not one of the classes ({listing(given)}); correct it")
    if clash := _clash(new, known):
        raise refusal(*clash)
    for label in seen:
        if known.count(label) > 1:
            raise refusal(label, f"several classes are named {label!r}; give class numbers")
    if known and new and len(new) > free:
        raise refusal(
            min(new[:100], key=labels.count),
            f"the known classes are {listing(given)}, and the model has {max(free, 0) or 'no'} more for "
            f"{listing(new)}; correct the labels, or compile with --classes {len(known) + len(new)} and start afresh",
        )
    names = (*given, *sorted(new))
    if port.classes is None and len(names) != 2:
        raise refusal(seen[-1], f"'{port.name}' takes numbers or exactly two names, but there are {listing(names)}")
    if port.classes is not None and len(names) > port.classes:
        raise refusal(
            min(seen, key=labels.count) if len(seen) < 100 else seen[-1],
            f"there are {len(names)} class names ({listing(names)}), but the model has {port.classes} classes; "
            f"correct the labels or compile with --classes {len(names)}",
        )
    numbers = {_normalized(name): number for number, name in enumerate(names)}
    return np.array([numbers[label] for label in labels]).reshape(text.shape), names


def default_names(labels: Sequence[str], classes: int) -> DefaultNames:
    """A model file's labels, if they can number that many classes."""
    # Under labels such as "1", "2" and "3", a table of class numbers would be read as names.
    if len(labels) != classes or shadow_numbers(labels):
        return DefaultNames()
    return DefaultNames(trimmed([unnamed(n) if label in ("", str(n)) else label for n, label in enumerate(labels)]))


def unnamed(number: int) -> str:
    """Holds a class's place in a list of names."""
    return f"class {number}"


def trimmed(names: list[str]) -> tuple[str, ...]:
    """The places at the end are free for new names."""
    while names and names[-1] == unnamed(len(names) - 1):
        names.pop()
    return tuple(names)


def shadow_numbers(class_names: Sequence[str]) -> bool:
    """Whether a class is named like a number that is not its own. A label such as 1 is then a name."""
    return any(is_number(name) and name != str(number) for number, name in enumerate(class_names))


def _normalized(label: str) -> str:
    return unicodedata.normalize("NFC", " ".join(str(label).split()))


def _clash(new: list[str], known: list[str]) -> tuple[str, str] | None:
    """A new label that is more likely a typo than a class of its own, and why."""
    numbers = [label for label in new if is_number(label)]
    words = [label for label in new if not is_number(label)]
    if numbers and words:
        odd = min(words, numbers, key=len)[0]
        return odd, f"the labels mix numbers ({numbers[0]}) and names ({words[0]!r}); use only one kind"
    spellings = {_bare(name): name for name in known}
    for label in new:
        if (first := spellings.setdefault(_bare(label), label)) != label:
            how = "case" if first.casefold() == label.casefold() else "how they are typed"
            return label, f"{label!r} and {first!r} differ only in {how}; spell each class one way"
    return None


def _bare(label: str) -> str:
    bare = unicodedata.normalize("NFKC", label).lstrip("# ").rstrip(".") or label
    # Single letters are classes of their own in handwriting data.
    return bare.casefold() if len(bare) > 1 else bare
