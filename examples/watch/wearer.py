"""A model that has seen only right arms learns new wearers' left arms from ten windows of each exercise.

The recipe and the epochs were chosen on the factory's subjects alone. docs/performance.md gives the method.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np

import gradlet
from examples.watch.network import accuracy, pretrain
from examples.watch.recordings import CLASSES, FACTORY_SUBJECTS, LEFT, NEW_SUBJECTS, RIGHT, Windows, load_windows

SEEDS = (0, 1, 2)
WINDOWS_PER_CLASS, SEEDS_PER_CLASS, EPOCHS = 10, 20, 15
HEADINGS = ("left_before", "left_after", "right_before", "right_after", "left_no_replay", "right_no_replay")


def adapt(windows: Windows, seed: int, out: Path) -> dict[str, float]:
    """Accuracies in percent, on windows that neither the factory nor the watch trained on."""
    model, factory = pretrain(windows, seed, out / "watch.onnx"), windows.of(*FACTORY_SUBJECTS, arm=RIGHT)
    np.savez(out / "factory.npz", x=factory.x, y=factory.y)
    replay = {
        "capacity": CLASSES * WINDOWS_PER_CLASS,
        "bits": 8,
        "seeds": out / "factory.npz",
        "seeds_per_class": SEEDS_PER_CLASS,
    }
    gradlet.compile(model, out / "c", {"train": "last:2", "replay": replay}, lr=0.003, seed=seed)
    watch = gradlet.load(out / "c")
    few, left = windows.of(*NEW_SUBJECTS, arm=LEFT).split(WINDOWS_PER_CLASS, np.random.default_rng(seed))
    right = windows.of(*NEW_SUBJECTS, arm=RIGHT)

    def scores(when: str) -> dict[str, float]:
        return {f"left_{when}": accuracy(watch, left), f"right_{when}": accuracy(watch, right)}

    found, features = scores("before"), watch.extract(few.x)
    watch.replay.add(features, few.y)
    watch.replay.train(EPOCHS)
    found |= scores("after")

    # For comparison: as many samples again, but all from the left arm.
    watch.reset()
    watch.fit(features, few.y, epochs=EPOCHS * sum(watch.replay.counts()) // len(few))
    return found | scores("no_replay")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, nargs="?", default=Path("build/wearer"), help="where the models and C go")
    out, windows, runs = parser.parse_args().out, load_windows(), []
    print("seed", *(f"{heading:>16}" for heading in HEADINGS), flush=True)
    for seed in SEEDS:
        runs.append(adapt(windows, seed, out / f"seed{seed}"))
        print(f"{seed:4}", *(f"{runs[-1][heading]:16.1f}" for heading in HEADINGS), flush=True)
    means = {heading: round(float(np.mean([run[heading] for run in runs])), 1) for heading in HEADINGS}
    print("mean", *(f"{mean:16.1f}" for mean in means.values()))
    print(json.dumps({heading: means[heading] for heading in HEADINGS[:4]}))


if __name__ == "__main__":
    main()
