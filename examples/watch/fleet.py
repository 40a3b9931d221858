"""Ten watches learn both arms together, and send only weights.

    python -m examples.watch.fleet DIR

Each wearer is one Flower client. The last third of every recording is pooled as the test set, and nothing trains on
it, not even the factory. The last line gives accuracies on it in percent, as means over the seeds: `alone` is the
mean of the ten watches that each train as long on their own, and `federated` is the model that they share.
"""

from __future__ import annotations

import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import gradlet
from examples.watch.network import accuracy, pretrain
from examples.watch.recordings import SUBJECTS, Windows, load_windows
from gradlet import fleet

if TYPE_CHECKING:
    from flwr.app import Context

SEEDS, ROUNDS, EPOCHS, RATE = (0, 1, 2), 20, 1, 0.002


def hold_out(windows: Windows) -> tuple[Windows, Windows]:
    """The start of each recording, and its last third."""
    _, recording = np.unique([windows.subject, windows.arm, windows.y], axis=1, return_inverse=True)
    late = np.zeros(len(windows), np.bool)
    for number in np.unique(recording):
        rows = np.flatnonzero(recording == number)
        late[rows[len(rows) - len(rows) // 3 :]] = True
    return windows[~late], windows[late]


def compare(folder: Path, train: Windows, test: Windows, seed: int, rounds: int = ROUNDS) -> dict[str, float]:
    compiled = folder / "c"
    gradlet.compile(pretrain(train, seed, folder / "watch.onnx"), compiled, target="cortex-m4", lr=RATE, seed=seed)
    trainer = gradlet.load(compiled)
    before, factory_weights = accuracy(trainer, test), fleet.get_weights(trainer)

    wearers = [train.of(subject) for subject in SUBJECTS]
    alone = []
    for own in wearers:
        trainer.reset()
        trainer.fit(own.x, own.y, epochs=rounds * EPOCHS)
        alone.append(accuracy(trainer, test))

    def own_windows(context: Context) -> tuple[Any, Any]:
        own = wearers[context.node_config["partition-id"]]
        return own.x, own.y

    strategy = fleet.FedAvg(compiled)
    result = fleet.simulate(
        lambda grid: strategy.start(grid, factory_weights, num_rounds=rounds),
        fleet.client(compiled, own_windows, epochs=EPOCHS),
        clients=len(SUBJECTS),
    )
    if strategy.rejected:
        sys.exit(f"not every watch took part: {strategy.rejected[0][2]}")
    fleet.set_weights(trainer, result.arrays)
    federated = accuracy(trainer, test)
    return {"before": before, "best alone": max(alone), "alone": float(np.mean(alone)), "federated": federated}


def main(folder: Path) -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    train, test = hold_out(load_windows())
    print(f"{len(SUBJECTS)} wearers, {len(train)} windows to train on and {len(test)} to test, {ROUNDS} rounds")
    runs = []
    for seed in SEEDS:
        runs.append(compare(folder.absolute() / f"seed{seed}", train, test, seed))
        print(f"seed {seed}:", ", ".join(f"{name} {value:.1f}%" for name, value in runs[-1].items()), flush=True)
    print(json.dumps({key: round(float(np.mean([run[key] for run in runs])), 1) for key in ("alone", "federated")}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
