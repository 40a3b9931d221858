"""Small jobs for learning in one pass."""

import numpy as np

from gradlet.cli.main import main
from support.compiled import trainer_for


def new_model(folder, widths):
    path = folder / f"net_{widths.replace('-', '_')}.onnx"
    assert main(["new", widths, "-o", str(path)]) == 0
    return path


def one_pass_trainer(folder, width, **recipe):
    """On the inputs themselves."""
    return trainer_for(new_model(folder, str(width)), folder / "c", method="one_pass", **recipe)


def blobs(labels, seed, width=8, spread=1.0):
    """Classes under one noise, which is wide along a few directions that tell nothing."""
    world, y = np.random.default_rng(0), np.array(labels, np.int32)
    centres, mixing = world.normal(0, 1, (8, width)), world.normal(0, 2, (2, width))
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, 0.3, (len(y), width)) + rng.normal(size=(len(y), 2)) @ mixing
    return (centres[y] + spread * noise).astype(np.float32), y


def accuracy(trainer, x, y):
    return np.mean(trainer.predict(x).argmax(-1) == y)
