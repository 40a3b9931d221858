"""Training runs recorded from onert and MindSpore."""

import numpy as np
import pytest

from support import needs
from support.compiled import design_of, trainer_for

ONERT_RUNS = [
    "cce_mean_adam_-1",
    "cce_mean_adam_2",
    "cce_mean_sgd_-1",
    "cce_sum_sgd_-1",
    "mse_mean_sgd_-1",
    "mse_sum_adam_-1",
]
SCHEDULE = {"kind": "polynomial", "start": 0.01, "end": 0.0001, "steps": 20, "power": 1.0, "warmup": 10}
LAMB_CASES = [f"{data}{rate}" for data in ("", "literal_") for rate in ("dynamic", "constant", "group")]
LAMB_CASES += ["edge_constant", "clamp_constant"]


@pytest.mark.parametrize("run", ONERT_RUNS)
def test_onert(run, tmp_path):
    golden = np.load(needs.corpus(f"golden/onert/mlp_{run}.npz"))
    loss, reduction, optimizer, count = run.split("_")
    recipe = {
        "batch_size": 4,
        "train": "all" if count == "-1" else f"last-ops:{count}",
        "loss": [{"kind": {"cce": "soft_cross_entropy"}.get(loss, loss), "reduction": reduction}],
        "optimizer": {"kind": optimizer, "lr": float(golden["lr"])}
        | ({"epsilon_mode": "keras"} if optimizer == "adam" else {}),
    }
    trainer = trainer_for(needs.corpus("golden/onert/mlp.circle"), tmp_path, recipe)
    batches = zip(golden["x"].reshape(10, 4, -1), golden["y"].reshape(10, 4, -1), strict=True)
    losses = [trainer.train(x, y).loss * (4 if reduction == "sum" else 1) for x, y in batches]
    np.testing.assert_allclose(losses, golden["loss"].reshape(-1), rtol=0, atol=1e-5)
    weights = trainer.weights()
    assert len(weights) == (4 if count == "-1" else 2)
    for name, found in weights.items():
        layer, role = name.split("_")[-2:]
        np.testing.assert_allclose(found, golden[f"final_{layer}.{role}"], rtol=0, atol=1e-5)


def test_circle_training_metadata_gives_the_defaults():
    model = needs.corpus("golden/onert/mlp_plus.circle")
    recipe = design_of(model).recipe
    assert (recipe.batch_size, recipe.train, recipe.loss[0].kind) == (4, "1-2", "soft_cross_entropy")
    assert (recipe.optimizer.kind, recipe.optimizer.epsilon_mode, recipe.loss[0].reduction) == ("adam", "keras", "sum")
    assert recipe.optimizer.lr.start == pytest.approx(0.01)
    overridden = design_of(model, {"batch_size": 2, "train": "0"}, batch_size=3, optimizer="sgd").recipe
    assert (overridden.batch_size, overridden.train, overridden.optimizer.kind) == (3, "0", "sgd")


@pytest.mark.parametrize("case", LAMB_CASES)
def test_mindspore_lamb(case, tmp_path):
    stored = np.load(needs.corpus("golden/lamb_mindspore.npz"))
    golden = {field: stored[f"{case}_{field}"] for field in ("W0", "b0", "x", "label", "W", "b")}
    recipe = {"loss": "soft_cross_entropy", "batch_size": 1, "optimizer": {"kind": "lamb", "lr": 0.02}}
    if case.endswith("dynamic"):
        recipe["optimizer"]["lr"] = SCHEDULE
    elif case.endswith("group"):
        recipe["group"] = [{"match": "all:weight", "lr": SCHEDULE, "weight_decay": 0.9}]
    trainer = trainer_for(needs.corpus("golden/lamb_dense.tflite"), tmp_path, recipe)
    weight, bias = trainer.weights()
    trainer.set_weights({weight: golden["W0"].T, bias: golden["b0"]})
    tolerance = 2e-4 if case.startswith("clamp") else 5e-6
    for step in range(30):
        trainer.train(golden["x"][step], golden["label"][step])
        np.testing.assert_allclose(trainer.weights()[weight].T, golden["W"][step], rtol=0, atol=tolerance)
        np.testing.assert_allclose(trainer.weights()[bias], golden["b"][step], rtol=0, atol=tolerance)
