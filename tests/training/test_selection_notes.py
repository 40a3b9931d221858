"""Notes on selections that pick something other than their words suggest."""

import pytest

from gradlet.select.notes import notes_on
from support import needs
from support.compiled import design_of


def notes(name, **options):
    job = design_of(needs.corpus(f"exports/keras_{name}.tflite"), loss="mse", **options).job
    return [note for note in notes_on(job) if note.startswith(("train:", "freeze:"))]


def test_a_name_that_picks_folded_batch_norms_says_what_it_trains():
    (note,) = notes("conv_bn_relu6_dw", train="name=batch_norm*")
    assert "ops 0-2" in note and "'name=batch_norm*:bias'" in note
    assert notes("conv_bn_relu6_dw", freeze="name=batch_normalization_1")[0].startswith("freeze:")


@pytest.mark.parametrize(
    ("name", "train"),
    [
        ("conv_bn_relu6_dw", "name=conv2d*"),
        ("conv_bn_relu6_dw", "name=sequential"),
        ("conv_bn_relu6_dw", "name=batch_norm*:bias"),
        ("conv_relu_then_bn", "name=batch_normalization"),
        ("lstm_unrolled", "last:1"),
        ("lstm_unrolled", "last:3"),
        ("lstm_unrolled", "last:2,2"),
        ("shared_dense", "last:2"),
    ],
)
def test_a_selection_that_does_as_it_says_gets_none(name, train):
    assert not notes(name, train=train)


@pytest.mark.parametrize("name", ["lstm_unrolled", "gru_unrolled"])
def test_part_of_an_unrolled_cell_names_the_count_that_takes_it_whole(name):
    (note,) = notes(name, train="last:2")
    assert "ops 2 frozen" in note and "'last:3'" in note
