"""Index expressions and cuts: what they fold to, and that folding keeps their values."""

import math
import random
import re

import numpy as np
import pytest

from gradlet.kernels.index import Index, least, past, ravel, unravel, variable
from gradlet.kernels.units import Cut

i, j = variable("i"), variable("j")


class CInt(int):
    """Divides as C does, towards zero."""

    def __rtruediv__(self, dividend):
        return math.trunc(dividend / int(self))

    def __rmod__(self, dividend):
        return int(math.fmod(dividend, self))


def value_of(expression, **variables):
    code = re.sub(r"([/%]) (\d+)", r"\1 CInt(\2)", str(expression))
    return eval(code, {"CInt": CInt, "gradlet_min": min, "gradlet_max": max}, variables)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (i * 1 + 0, "i"),
        (i // 1 - 0, "i"),
        (i % 1 + j * 0, "0"),
        ((i + 2) * 3 * 4 - 24, "i * 12"),
        ((i + j) * 2 - 1, "(i + j) * 2 - 1"),
        (5 - i, "5 - i"),
        ((i - 1) // 2 % 3, "(i - 1) / 2 % 3"),
        (least(3, 4), "3"),
        (past(i, 0), "i"),
    ],
)
def test_folding(expression, text):
    assert str(expression) == text


def test_folding_keeps_the_value():
    rng = random.Random(0)
    steps = [
        lambda x, y, n: x + n,
        lambda x, y, n: n - x,
        lambda x, y, n: x * (n - 2),
        lambda x, y, n: x + y * n,
        lambda x, y, n: x - (y + 1) * n,
        lambda x, y, n: x // (n + 1) if isinstance(x, Index) else x / CInt(n + 1),
        lambda x, y, n: x % (n + 1) if isinstance(x, Index) else x % CInt(n + 1),
    ]
    for _ in range(3000):
        built, expected = i, 17
        for step in rng.choices(steps, k=5):
            n = rng.randrange(5)
            built, expected = step(built, j, n), step(expected, 5, n)
        assert value_of(built, i=17, j=5) == expected, str(built)


@pytest.mark.parametrize("shape", [(1,), (2, 3, 4), (1, 5, 1, 2), (3, 1, 1)])
def test_unravel_and_ravel(shape):
    for position, coordinates in enumerate(np.ndindex(shape)):
        assert tuple(value_of(each, i=position) for each in unravel(i, shape)) == coordinates
        assert value_of(ravel(unravel(i, shape), shape), i=position) == position


@pytest.mark.parametrize("grain", [1, 4])
def test_an_even_cut_covers_each_item_once_in_the_fewest_units(grain):
    for count, most in np.ndindex(40, 12):
        cut, limit = Cut.even(count + 1, most, grain), max(most, 1) * grain
        spans = [range(*(value_of(end, i=unit) for end in cut.span(i))) for unit in range(cut.units)]
        assert [item for span in spans for item in span] == list(range(count + 1))
        assert cut.each % grain == 0 and cut.each <= limit and (cut.units - 1) * limit <= count
