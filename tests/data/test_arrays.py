import numpy as np
import pytest

from gradlet.artifact.manifest import Port
from gradlet.data import conform, make_dataset
from gradlet.errors import GradletError

IMAGE = Port("image", (1, 3, 4, 5), "float32")
PAIR = Port("pair", (1, 2), "float32")
INT8 = Port("audio", (1, 1), "int8", scale=0.5, zero_point=3)
LABEL = Port("label", (1,), "int32", classes=3)
SHARES = Port("shares", (1, 3), "float32", classes=3)


@pytest.mark.parametrize("shape", [(2, 1, 3, 4, 5), (2, 3, 4, 5), (2, 60), (3, 4, 5), (1, 3, 4, 5), (60,)])
def test_unit_axes_and_flat_rows_are_accepted(shape):
    values = np.arange(np.prod(shape))
    result = conform(np.asfortranarray(values.reshape(shape).astype(">f8")), IMAGE)
    assert result.flags.c_contiguous and result.dtype == np.float32
    np.testing.assert_array_equal(result, values.reshape(-1, 1, 3, 4, 5))


@pytest.mark.parametrize(
    ("values", "port", "expected"),
    [
        ([0.25, -0.25, 1.25, 0.2, 1e300, -99], INT8, [4, 2, 6, 3, 127, -128]),
        (np.int8([5, -7]), INT8, [5, -7]),
        (np.int64([5, -7]), INT8, [13, -11]),
        ([2.0, 0.0], LABEL, [2, 0]),
        ([0, 1, 0], LABEL, [0, 1, 0]),
        ([[0, 0, 1], [1, 0, 0]], LABEL, [2, 0]),
        ([2, 0], SHARES, [0, 0, 1, 1, 0, 0]),
        ([0.25, 0.25, 0.5], SHARES, [0.25, 0.25, 0.5]),
        ([[1, 0]], Port("map", (1, 3, 2), "float32", classes=3), [0, 1, 1, 0, 0, 0]),
    ],
)
def test_values_take_the_ports_type(values, port, expected):
    result = conform(values, port)
    assert result.dtype == port.dtype and result.shape[1:] == port.shape
    assert result.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("values", "port", "message"),
    [
        (np.zeros((2, 4, 5, 3)), IMAGE, "another order"),
        (np.zeros((2, 3)), PAIR, r"shape \[N, 2\]"),
        ([[1, 2], [3, np.nan]], PAIR, "sample 1: nan"),
        ([[1, 1e39]], PAIR, "too large"),
        ([[1, 2], [3]], PAIR, "equally sized"),
        ([[1, None]], PAIR, "real numbers"),
        ([0, np.inf], INT8, "sample 1: inf"),
        ([0, 1.5], LABEL, "sample 1: 1.5 is not a class"),
        ([0, 1, 3], LABEL, "sample 2: 3 is not a class"),
        ([-1], LABEL, "sample 0: -1"),
        ([[0, 1, 0], [1, 1, 0]], LABEL, "sample 1: 2 classes"),
        ([[0.2, 0.8, 0]], LABEL, "one-hot"),
        ([2**31], Port("token", (1,), "int32"), "whole number"),
    ],
)
def test_bad_values_are_refused(values, port, message):
    with pytest.raises(GradletError, match=message):
        conform(values, port)


def test_several_ports_take_a_sequence_or_a_mapping():
    for x in ([[[1, 2]], [1.0]], {"audio": [1.0], "pair": [[1, 2]]}):
        data = make_dataset(x, [2], [PAIR, INT8], [LABEL])
        assert [array.ravel().tolist() for array in data.inputs + data.targets] == [[1, 2], [5], [2]]


def test_the_sample_count_tells_a_one_hot_row_from_class_numbers():
    assert make_dataset([1, 2], [0, 1, 0], [PAIR], [LABEL]).targets[0].tolist() == [[1]]
    assert make_dataset([1, 2], [0, 1, 0], [PAIR], [SHARES]).targets[0].tolist() == [[[0, 1, 0]]]
    assert len(make_dataset(np.zeros((3, 2)), [0.0, 1.0, 0.0], [PAIR], [SHARES]).targets[0]) == 3


def test_counts_must_agree():
    with pytest.raises(GradletError, match="has 2 samples, but 'label' has 4"):
        make_dataset(np.zeros((2, 2)), [0] * 4, [PAIR], [LABEL])


def test_an_autoencoders_target_is_its_input_in_real_values():
    stored = Port("in", (1, 2), "int8", scale=0.5, zero_point=3)
    assert make_dataset(np.int8([[-128, 7]]), None, [stored], [PAIR]).targets[0].tolist() == [[[-65.5, 2]]]
