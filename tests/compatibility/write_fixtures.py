"""Writes what a release leaves with its users, for later releases to open. Run it under that release, once:

    python write_fixtures.py MODELS OUT

MODELS holds a model for each case below. Each case becomes OUT/CASE.zip, with the model, the recipe, the output folder,
a checkpoint, a replay memory, cached features, and what the release computed from them. It uses only the public API.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tomli_w

import gradlet

REPLAY = {"capacity": 9}
SGD = {"kind": "sgd", "lr": 0.05}
CASES = {
    "float": ("tied.onnx", {"train": "1-9", "dropout": {"last:1": 0.25}, "group": [{"match": "last:1", **SGD}]}),
    "int8": ("int8.tflite", {"train": "last:2", "optimizer": SGD, "batch_size": 1}),
    "slices": ("cnn.tflite", {"train": "3:out[2:5],5:in[0:2],5:in[4:7],6:bias", "replay": REPLAY | {"bits": 8}}),
    "int8_slices": ("int8.tflite", {"train": "1:in[0:4],3"}),
    "fresh_head": ("int8.tflite", {"train": "none", "classes": 5}),
    "spare_classes": ("cnn.tflite", {"train": "last:1", "spare_classes": 2}),
}


def samples(trainer, count):
    rng, (port,) = np.random.default_rng(0), trainer.manifest["inputs"]
    shape = (count, *port["shape"])
    x = rng.normal(size=shape) if port["dtype"] == "float32" else rng.integers(-128, 128, shape)
    return x.astype(port["dtype"]), np.arange(count) % 3


def flat(trainer):
    return np.concatenate([values.reshape(-1) for values in trainer.weights().values()])


def write(model, recipe, folder):
    shutil.copy(model, folder)
    (folder / "recipe.toml").write_text(tomli_w.dumps({"batch_size": 2, "replay": REPLAY} | recipe))
    gradlet.compile(model, folder / "c", folder / "recipe.toml", name="net")
    trainer = gradlet.load(folder / "c")
    x, y = samples(trainer, 12)
    if "spare_classes" in recipe:
        y[-2:] = trainer.add_class(x[-2:])
    trainer.train(x, y)
    trainer.save(folder / "checkpoint.bin")
    trainer.replay.add(x, y)
    trainer.replay.save(folder / "replay.bin")
    np.save(folder / "features.npy", trainer.extract(x))
    results = {"x": x, "y": y, "step": trainer.step, "saved": flat(trainer), "outputs": trainer.predict(x)}
    trainer.train(x[:4], y[:4])
    results |= {"resumed": flat(trainer), "counts": trainer.replay.counts()}
    trainer.replay.train()
    np.savez(folder / "results.npz", **results, replayed=flat(trainer))


if __name__ == "__main__":
    models, out = map(Path, sys.argv[1:])
    for case, (name, settings) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            write(models / name, settings, Path(scratch))
            shutil.make_archive(out / case, "zip", scratch)
