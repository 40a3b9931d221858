"""Seeded random jobs of every kind, on which `verify` must raise no false alarm.

From tests/, `python -m support.random_recipes 200` runs that many.
"""

import sys
import tempfile
from multiprocessing import Pool
from pathlib import Path

import numpy as np

import gradlet
from support import needs
from support.compiled import design_of, failures_of
from support.plans import chain, funnel, signal
from support.random_graphs import random_model, random_selection

OWN_MODELS = sorted(
    n for n in needs.OWN_FILES if n.startswith("exports/") and n.endswith((".tflite", ".onnx", ".circle"))
)
LOSSES = ["cross_entropy", "soft_cross_entropy", "binary_cross_entropy", "mse", "mae", "huber"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_model(rng, folder):
    path, int8 = folder / "model.tflite", bool(rng.random() < 0.75)
    makers = [
        lambda: random_model(path, int(rng.integers(1 << 30))),
        lambda: needs.corpus(pick(rng, OWN_MODELS)),
        lambda: chain(path, pick(rng, [2, 4]), int8, int(rng.integers(3, 12))),
        lambda: funnel(path, int8, int(rng.integers(9, 20))),
        lambda: signal(path),
    ]
    return makers[rng.choice(len(makers), p=[0.3, 0.42, 0.13, 0.13, 0.02])]()


def draw_optimizer(rng):
    start, steps = float(10 ** rng.uniform(-5, -0.5)), pick(rng, [1, 3, 20, 1000, 100_000])
    schedules = [
        {"kind": "constant"},
        {"kind": "cosine", "steps": steps, "end": pick(rng, [0, start / 10])},
        {"kind": "polynomial", "steps": steps, "power": pick(rng, [0.5, 1, 2]), "cycle": pick(rng, [True, False])},
        {"kind": pick(rng, ["step", "exponential"]), "steps": steps, "factor": pick(rng, [0.1, 0.5, 0.97])},
    ]
    kinds = [
        {"kind": "sgd"},
        {"kind": "sgd"},
        {"kind": "sgd", "momentum": 0.9, "nesterov": pick(rng, [True, False]), "weight_decay": pick(rng, [0, 0.01])},
        {"kind": "adam", "epsilon_mode": pick(rng, ["keras", "pytorch"]), "weight_decay": pick(rng, [0, 0.01])},
        {"kind": "adamw"},
        {"kind": "lamb", "weight_decay": pick(rng, [0, 0.1])},
    ]
    clips = pick(rng, [{}, {}, {}, {"clip_norm": pick(rng, [0.1, 5.0])}, {"clip_value": pick(rng, [0.01, 1.0])}])
    return (
        pick(rng, kinds) | clips | {"lr": pick(rng, schedules) | {"start": start, "warmup": pick(rng, [0, 0, 2, 50])}}
    )


def draw_recipe(rng, model):
    recipe = {
        "optimizer": draw_optimizer(rng),
        "batch_size": pick(rng, [1, 1, 2, 8, 100]),
        "seed": int(rng.integers(99)),
    }
    recipe["target"] = pick(rng, ["portable", "cortex-m0plus", "cortex-m4", "cortex-m7", "cortex-m55"])
    options = {
        "loss": (0.4, [{"kind": pick(rng, LOSSES), "reduction": pick(rng, ["mean", "sum"]), "weight": 0.5}]),
        "classes": (0.15, int(rng.integers(2, 30))),
        "gradients": (0.12, "exposed"),
        "dropout": (0.2, {"last:1": 0.3}),
        "slice_cycles": (0.2, pick(rng, [10_000, 100_000])),
        "batch_norm": (0.05, "batch"),
        "self_test": (0.1, True),
        "cache_features": (0.1, True),
        "spare_classes": (0.15, int(rng.integers(1, 4))),
        "keep_if_better": (0.12, pick(rng, ["loss", "accuracy"])),
        "replay": (0.15, {"capacity": int(rng.integers(2, 40)), "bits": pick(rng, [8, 32])}),
    }
    recipe |= {key: value for key, (chance, value) in options.items() if rng.random() < chance}
    selection = random_selection(design_of(model, loss="mse", train="none").job.parameters, rng)
    return recipe | {"train": pick(rng, ["all", "all", "last:1", "last:2", selection])}


def compile_random_job(seed, folder):
    """Draws until the compiler accepts the combination."""
    rng = np.random.default_rng(seed)
    while True:
        model = draw_model(rng, folder)
        try:
            gradlet.compile(model, folder / "out", recipe := draw_recipe(rng, model))
            return model, recipe
        except gradlet.GradletError:
            continue


def false_alarms(seed):
    with tempfile.TemporaryDirectory() as scratch:
        job = compile_random_job(seed, Path(scratch))
        return [(seed, job, failure) for failure in failures_of(Path(scratch, "out"))[:1]]


if __name__ == "__main__":
    seeds, alarms = range(*map(int, sys.argv[1:])), 0
    with Pool() as pool:
        for found in pool.imap_unordered(false_alarms, seeds):
            for alarm in found:
                alarms += 1
                print(*alarm, flush=True)
    print(f"{alarms} false alarms on {len(seeds)} random recipes")
    sys.exit(alarms > 0)
