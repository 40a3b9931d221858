"""Number the labels that are given as text."""

import math
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from gradlet.artifact.manifest import Port
from gradlet.data.numerals import is_missing, is_number
from gradlet.data.values import BadValueError
from gradlet.errors import GradletError
from gradlet.ir import Array


def listing(names: Iterable[str], limit: int = 12) -> str:
    """Names for a message."""
    quoted = [repr(name[:40]) for name in names]
    if len(quoted) > limit:
        quoted[limit:] = ["..."]
    return ", ".join(quoted) or "nothing"


def number_labels(text: Array, port: Port, class_names: Sequence[str] | None) -> tuple[Array, tuple[str, ...] | None]:
    """The class numbers, and the names in their order: `class_names`, or else the labels sorted."""
    if text.dtype.kind == "S":
        text = np.char.decode(text, "utf-8", "replace")
    labels = [_normalized(label) for label in text.ravel().tolist()]
    per_sample = math.prod(text.shape[1:])

    def refusal(label: str, problem: str) -> BadValueError:
        return BadValueError(port, *divmod(labels.index(label), per_sample), problem)

    seen = list(dict.fromkeys(labels))
    known = None if class_names is None else tuple(_normalized(name) for name in class_names)
    numerals = [label for label in seen if label.isdecimal()]
    if numerals == seen and not any(is_number(name) for name in known or ()):
        return np.array([float(label) for label in labels]).reshape(text.shape), known
    for label in seen:
        if known is not None and label in known:
            continue
        if is_missing(label):
            raise refusal(label, f"the label is missing ({label!r}); fill it in or drop the sample")
        if known is not None:
            raise refusal(label, f"{label!r} is not one of the classes ({listing(known)}); correct it")
    if known is None and (clash := _clash(seen)):
        raise refusal(*clash)
    names = tuple(sorted(seen)) if known is None else known
    if len(set(names)) != len(names):
        raise GradletError(f"the class names ({listing(names)}) repeat a name; give each class its own")
    if port.classes is None and len(names) != 2:
        raise refusal(seen[-1], f"'{port.name}' takes numbers or exactly two names, but there are {listing(names)}")
    if port.classes is not None and len(names) > port.classes:
        raise refusal(
            min(seen, key=labels.count) if len(seen) < 100 else seen[port.classes],
            f"there are {len(names)} class names ({listing(names)}), but the model has {port.classes} classes; "
            f"correct the labels or compile with --classes {len(names)}",
        )
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers[label] for label in labels]).reshape(text.shape), names


def _normalized(label: str) -> str:
    return unicodedata.normalize("NFC", " ".join(str(label).split()))


def _clash(seen: list[str]) -> tuple[str, str] | None:
    """A label that is more likely a typo than a class of its own, and why."""
    numbers = [label for label in seen if is_number(label)]
    words = [label for label in seen if not is_number(label)]
    if numbers and words:
        odd = min(words, numbers, key=len)[0]
        return odd, f"the labels mix numbers ({numbers[0]}) and names ({words[0]!r}); use only one kind"
    spellings: dict[str, str] = {}
    for label in seen:
        # Single letters are classes of their own in handwriting data.
        if len(label) > 1 and (first := spellings.setdefault(label.casefold(), label)) != label:
            return label, f"{label!r} and {first!r} differ only in case; spell each class one way"
    return None
