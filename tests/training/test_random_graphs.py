"""Seeded properties of random graphs under random selections. `verify` fills the arena with NaN before every call."""

import os

import numpy as np
import pytest

import gradlet
from gradlet import pipeline
from gradlet.artifact.folder import write_folder
from gradlet.targets.cores import TARGETS
from support.compiled import assert_matches_finite_differences, design_of, failures_of, trainer_for
from support.plans import plan_without_reuse
from support.random_graphs import random_model, random_optimizer, random_selection

SEEDS = range(int(os.environ.get("GRADLET_SEEDS", "16")))


def setup_for(seed, tmp_path):
    model, rng = random_model(tmp_path / "model.tflite", seed), np.random.default_rng(seed)
    return model, rng, random_selection(design_of(model).job.parameters, rng)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_c_follows_numpy(seed, tmp_path):
    model, rng, selection = setup_for(seed, tmp_path)
    recipe = {"optimizer": random_optimizer(rng), "batch_size": int(rng.choice([1, 1, 3])), "train": selection}
    recipe |= {"target": str(rng.choice(list(TARGETS))), "dropout": {"last:2": 0.3} if seed % 3 == 0 else {}}
    gradlet.compile(model, tmp_path / "out", recipe)
    assert failures_of(tmp_path / "out") == []


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_match_finite_differences(seed, tmp_path):
    model, rng, selection = setup_for(seed + 1000, tmp_path)
    recipe = {"train": selection, "gradients": "exposed"}
    trainer = trainer_for(model, tmp_path / "out", recipe)
    x = rng.normal(size=trainer.manifest["inputs"][0]["shape"]).astype(np.float32)
    label = int(np.argmin(trainer.predict(x)))
    assert_matches_finite_differences(model, trainer, [x], label, lambda outputs: -np.log(outputs[0][0, label]), recipe)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_the_sanitizers_find_nothing_in_a_plan_that_reuses_nothing(seed, tmp_path, monkeypatch):
    model, rng, selection = setup_for(seed + 2000, tmp_path)
    design = design_of(model, {"optimizer": random_optimizer(rng), "train": selection, "target": "cortex-m4"})
    write_folder(tmp_path / "out", pipeline.emit(pipeline.link(design, plan_without_reuse(design), model)))
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    assert failures_of(tmp_path / "out", ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]) == []
