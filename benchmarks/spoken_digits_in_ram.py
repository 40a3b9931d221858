"""Teaches the float keyword spotter the spoken digits in 128 KiB, with the selection that `inspect --suggest` makes.

python benchmarks/spoken_digits_in_ram.py CORPUS
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

import gradlet
from gradlet.api import read_job
from gradlet.tools.suggest import suggest

EPOCHS = 10
SEEDS = (0, 1, 2)
LEAST_ACCURACY = 0.88


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="the folder that holds public/ and data/")
    parser.add_argument("--ram", default="128KiB")
    arguments = parser.parse_args()
    model = arguments.corpus / "public/mlperf_kws_fp32_reconverted.tflite"
    clips = arguments.corpus / "data/fsdd_mfcc.npz"
    for path in (model, clips):
        if not path.is_file():
            parser.error(f"{path} is missing; tests/corpus/README.md says how to get it")
    options = {"classes": 10, "ram": arguments.ram}
    with np.load(clips) as data:
        x, y, is_test = data["x"], data["y"], data["is_test"].astype(bool)

    selection = suggest(*read_job(model, None, options))
    print(f"--train '{selection}'")
    accuracies = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            memory = gradlet.compile(model, folder, train=selection, seed=seed, **options)["memory"]
            trainer = gradlet.load(folder)
            trainer.fit(x[~is_test], y[~is_test], epochs=EPOCHS)
            accuracies.append(trainer.evaluate(x[is_test], y[is_test]).accuracy or 0.0)
        ram = memory["state_bytes"] + memory["arena_bytes"] + memory["stack_bytes"]
        print(f"seed {seed}: {accuracies[-1]:.1%} after {EPOCHS} epochs, in {ram:,} B", flush=True)
    mean = statistics.mean(accuracies)
    print(f"mean {mean:.1%}; the aim is {LEAST_ACCURACY:.0%} or more")
    return int(mean < LEAST_ACCURACY)


if __name__ == "__main__":
    raise SystemExit(main())
