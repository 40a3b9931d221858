"""Pruned layers: the note, and `keep_zeros`."""

import numpy as np
import pytest

from gradlet.reference.runner import Reference
from gradlet.reference.samples import draw_sample
from gradlet.select.notes import notes_on
from support import needs
from support.compiled import design_of, failures_of, trainer_for
from support.tflite_files import Net

PRUNED = "frontier/pruned_zeros.tflite"


def notes(model, **options):
    return [note for note in notes_on(design_of(model, **options).job) if "keep_zeros" in note]


def pruned_int8(path):
    net = Net(int8=True)
    y = net.softmax(net.dense(net.input((1, 24)), 4))
    weight = next(tensor for tensor in net.tree.subgraphs[0].tensors if list(tensor.shape) == [4, 24])
    buffer = net.tree.buffers[weight.buffer]
    buffer.data = np.frombuffer(bytes(buffer.data), np.uint8) * (np.arange(96) % 3 == 0)
    return net.save(path, y)


def test_a_pruned_layer_gets_a_note_and_a_dense_one_none():
    (note,) = notes(needs.corpus(PRUNED), loss="mse", train="last:2")
    assert note.startswith("ops 1-2 are pruned")
    assert not notes(needs.corpus(PRUNED), loss="mse", keep_zeros=True)
    for name in ("exports/keras_mlp_softmax.tflite", "exports/keras_int8_int8_io.tflite"):
        assert not notes(needs.corpus(name), loss="mse")
        assert "no effect" in notes(needs.corpus(name), loss="mse", keep_zeros=True)[0]


@pytest.mark.parametrize("is_int8", [False, True])
def test_zeros_stay_in_the_c_and_the_rest_learns(tmp_path, is_int8):
    model = pruned_int8(tmp_path / "m.tflite") if is_int8 else needs.corpus(PRUNED)
    options = {"optimizer": "sgd", "batch_size": 1, "lr": 0.3} if is_int8 else {"optimizer": "adamw"}
    trainer = trainer_for(model, tmp_path / "c", loss="cross_entropy", keep_zeros=True, **options)
    before, rng = trainer.weights(), np.random.default_rng(0)
    trainer.fit(rng.normal(size=(40, 24 if is_int8 else 33)).astype(np.float32), rng.integers(0, 4, 40), epochs=3)
    weights = [(old, trainer.weights()[name]) for name, old in before.items() if old.ndim == 2]
    for old, new in weights:
        assert (old == 0).mean() > 0.6 and not new[old == 0].any()
        assert (new != old)[old != 0].mean() > 0.3
    assert weights and not failures_of(tmp_path / "c")


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": {"kind": "lamb", "clip_norm": 0.1, "weight_decay": 0.1}},
        {"optimizer": "sgd", "train": "0:in[3:20],1:out[2:9]"},
        {"spare_classes": 2, "train": "last:1"},
    ],
)
def test_it_holds_with_clipping_slices_and_spare_classes(options):
    reference = Reference(
        design_of(needs.corpus(PRUNED), loss="cross_entropy", keep_zeros=True, batch_size=1, **options)
    )
    before, rng = reference.weights(), np.random.default_rng(0)
    for _ in range(4):
        reference.run("train", draw_sample(reference, rng))
    for old, new in zip(before, reference.weights(), strict=True):
        kept = slice(4 if "spare_classes" in options else None)
        assert old.ndim < 2 or (not new[kept][old[kept] == 0].any() and (new != old).any())
