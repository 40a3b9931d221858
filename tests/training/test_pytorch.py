"""Twenty steps of the generated C against PyTorch's, which pytorch_runs/make_runs.py recorded."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.compiled import trainer_for

FOLDER = Path(__file__).with_name("pytorch_runs")
with np.load(FOLDER / "runs.npz") as stored:
    RUNS = dict(stored)


@pytest.mark.parametrize("case", [key.removesuffix("/setup") for key in RUNS if key.endswith("/setup")])
def test_losses_and_final_weights(case, tmp_path):
    run = {key.removeprefix(f"{case}/"): array for key, array in RUNS.items() if key.startswith(f"{case}/")}
    network, recipe = json.loads(run["setup"].item())
    trainer = trainer_for(FOLDER / f"{network}.onnx", tmp_path, recipe)
    inputs, targets = ([array for key, array in run.items() if key[0] == letter] for letter in "xy")
    for step, losses in enumerate(run["losses"]):
        metrics = trainer.train([x[step] for x in inputs], [y[step] for y in targets])
        np.testing.assert_allclose(metrics.losses, losses, rtol=0, atol=1e-5)
    assert trainer.step == 20
    final = {key.removeprefix("final/"): array for key, array in run.items() if key.startswith("final/")}
    assert trainer.weights().keys() == final.keys()
    for name, found in trainer.weights().items():
        np.testing.assert_allclose(found, final[name], rtol=0, atol=1e-5, err_msg=name)
