"""One converted file of each rarer kind: it matches its reference, learns, verifies, and exports."""

import os

import numpy as np
import pytest

from gradlet.artifact.folder import open_folder
from gradlet.cli.main import main
from gradlet.formats import read_model
from gradlet.tools.export import export
from support import needs
from support.compiled import failures_of
from support.learning import quick_trainer, samples
from support.tflite_checks import run_model
from support.tflite_files import run_litert

EVERY_BUILD = os.environ.get("GRADLET_EVERY_BUILD")
PARAMETERS = {
    "data_dependent_if": 3,
    "flex_rnn": 5,
    "flex_stacked": 12,
    "mfcc_front": 1,
    "qat_unfolded": 6,
    "sparse_weights": 6,
    "stft_front": 4,
    "variable_weights": 2,
}
"""How many each has. A window and a mel matrix are none."""
NEEDS_FLEX = ("flex_rnn", "flex_stacked", "mfcc_front")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", PARAMETERS)
def test_it_matches_learns_and_exports(name, tmp_path):
    model, recorded = needs.corpus(f"frontier/{name}.tflite"), needs.recording(f"frontier/{name}.tflite")
    trainer = quick_trainer(model, tmp_path / "c", loss="mse", lr=1e-3, batch_size=1, target="cortex-m4")
    x = recorded["in0"]
    np.testing.assert_allclose(trainer.predict(x), recorded["out0"], rtol=0, atol=1e-4)
    assert len(trainer.weights()) == PARAMETERS[name]

    y = samples(trainer, len(x))[1]
    before = trainer.evaluate(x, y).loss
    for _ in range(3):
        trainer.train(x, y)
    assert trainer.evaluate(x, y).loss < before

    trainer.save(tmp_path / "learned.bin")
    export(open_folder(tmp_path / "c"), tmp_path / "learned.bin", out := tmp_path / "out.tflite")
    exported = run_model(read_model(out), x[0]) if name in NEEDS_FLEX else run_litert(out.read_bytes(), x[0])
    np.testing.assert_allclose(exported[0], trainer.predict(x[:1])[0], rtol=0, atol=1e-4)

    if EVERY_BUILD or name in ("data_dependent_if", "qat_unfolded"):
        assert not failures_of(tmp_path / "c", ["-O0"])
    if EVERY_BUILD:
        needs.qemu()
        assert main(["verify", str(tmp_path / "c"), "--on", "qemu"]) == 0
