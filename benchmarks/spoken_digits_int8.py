"""Teaches MLPerf's int8 keyword spotter the spoken digits, beside the same weights trained in float.

    python benchmarks/spoken_digits_int8.py CORPUS [--optimizer sgd]

Exits with 1 unless the int8 mean is 92% or more, and at most 2 points below the float mean.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import gradlet

# The hybrid file holds the int8 model's weights, which gradlet dequantises and trains as float32.
MODELS = {"int8": "public/mlperf_kws_int8.tflite", "float": "public/mlperf_kws_hybrid.tflite"}
CLIPS = "data/fsdd_mfcc.npz"
SEEDS = (0, 1, 2)
EPOCHS = 10


def accuracy(model: Path, data: dict[str, Any], optimizer: str, seed: int) -> float:
    is_test = data["is_test"]
    recipe: dict[str, Any] = {"classes": 10, "train": "last:5", "seed": seed}
    if optimizer == "sgd":
        rate = {"kind": "polynomial", "start": 0.01, "end": 0.0, "steps": EPOCHS * int((~is_test).sum())}
        recipe |= {"batch_size": 1, "optimizer": {"kind": "sgd", "lr": rate}}
    with tempfile.TemporaryDirectory() as out:
        gradlet.compile(model, out, recipe)
        trainer = gradlet.load(out)
        trainer.fit(data["x"][~is_test], data["y"][~is_test], epochs=EPOCHS)
        score = trainer.evaluate(data["x"][is_test], data["y"][is_test]).accuracy
    assert score is not None
    return 100 * score


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the folder that holds public/ and data/fsdd_mfcc.npz")
    parser.add_argument("--optimizer", choices=["adam", "sgd"], default="adam", help="sgd: batch 1, 0.01 falling to 0")
    options = parser.parse_args()
    for file in (*MODELS.values(), CLIPS):
        if not (options.corpus / file).is_file():
            parser.error(f"{options.corpus / file} is missing; tests/corpus/README.md says how to get it")
    data = dict(np.load(options.corpus / CLIPS))
    means = {}
    for name, file in MODELS.items():
        scores = [accuracy(options.corpus / file, data, options.optimizer, seed) for seed in SEEDS]
        means[name] = statistics.mean(scores)
        print(f"{name:6}{means[name]:.1f}%  ({', '.join(f'{score:.1f}' for score in scores)})", flush=True)
    return int(means["int8"] < max(92, means["float"] - 2))


if __name__ == "__main__":
    sys.exit(main())
