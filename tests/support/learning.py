"""Models that have learned something, for the tests of checkpoints and export."""

from dataclasses import replace

import numpy as np
import onnx

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.tools.trainer import Trainer


def quick_trainer(model, out, **options):
    """Built without optimisation, which takes a fraction of the time. `model` is a path or an ONNX model."""
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, path := out.with_suffix(".onnx"))
        model = path
    gradlet.compile(model, out, **options)
    folder = open_folder(out)
    return Trainer(replace(folder, manifest={**folder.manifest, "cflags": ["-O0", "-ffp-contract=off"]}))


def samples(trainer, count, seed=0):
    """Random inputs and targets, for a model with one of each."""
    rng = np.random.default_rng(seed)
    (x,), (y,) = trainer.manifest["inputs"], trainer.manifest["targets"]
    shape = (count, *x["shape"])
    inputs = rng.normal(size=shape) if x["dtype"] == "float32" else rng.integers(-128, 128, shape)
    targets = rng.integers(0, y.get("classes", 2), (count, *y["shape"]))
    return inputs.astype(x["dtype"]), targets.astype(y["dtype"])
