"""Times `gradlet train` on the float keyword spotter, beside PyTorch on one thread. It needs `pip install torch`.

python benchmarks/training_on_the_pc.py CORPUS
"""

import argparse
import contextlib
import io
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.cli.main import main as command_line
from gradlet.ir import Array
from gradlet.targets.cores import TARGETS

SAMPLES, EPOCHS, RATE = 240, 10, 1e-5


def network(weights: list[Array]) -> Any:
    """The keyword spotter, from each layer's weight and bias in turn, in TFLite's layouts."""
    layers = [nn.ZeroPad2d((1, 1, 4, 5)), nn.Conv2d(1, 64, (10, 4), stride=2), nn.ReLU()]
    for _ in range(4):
        layers += [nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.ReLU(), nn.Conv2d(64, 64, 1), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12))
    for parameter, values in zip(model.parameters(), weights, strict=True):
        if values.ndim == 4:
            is_depthwise = len(values) == 1
            values = values.transpose((3, 0, 1, 2) if is_depthwise else (0, 3, 1, 2))
        parameter.data.copy_(torch.from_numpy(values))
    return model


def pytorch_seconds(folder: Path, x: Array, y: Array) -> float:
    """Processor time of its training loop alone, from the folder's weights and with its recipe."""
    trainer = gradlet.load(folder)
    model, images = network(list(trainer.weights().values())), torch.from_numpy(x).reshape(-1, 1, 49, 10)
    with torch.no_grad():
        np.testing.assert_allclose(model(images[:4]).softmax(1), trainer.predict(x[:4]).reshape(4, -1), atol=1e-4)
    recipe, labels = open_folder(folder).recipe, torch.from_numpy(y).long()
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[recipe["optimizer"]["kind"]]
    optimizer = kind(model.parameters(), lr=RATE)
    start = time.process_time()
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(recipe["batch_size"]):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return time.process_time() - start


def gradlet_seconds(folder: Path, data: Path) -> tuple[float, float]:
    """Processor time of the command, with its reading and scoring; and apart from that, of the C compiler."""
    before = os.times()
    with contextlib.redirect_stdout(io.StringIO()):
        if status := command_line(["train", str(folder), "--data", str(data), "--epochs", str(EPOCHS)]):
            raise SystemExit(status)
    user, system, compiler_user, compiler_system, _ = np.subtract(os.times(), before)
    return user + system, compiler_user + compiler_system


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="the folder that holds public/ and data/")
    parser.add_argument("--target", choices=TARGETS, default="cortex-m4")
    parser.add_argument("--optimizer", choices=("sgd", "adam"), default="adam")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3, help="the two take turns, so that both meet the same load")
    arguments = parser.parse_args()
    model = arguments.corpus / "public/mlperf_kws_fp32_reconverted.tflite"
    clips = arguments.corpus / "data/fsdd_mfcc.npz"
    for path in (model, clips):
        if not path.is_file():
            parser.error(f"{path} is missing; tests/corpus/README.md says how to get it")
    with np.load(clips) as data:
        chosen = np.random.default_rng(0).permutation(len(data["y"]))[:SAMPLES]
        x, y = data["x"][chosen].astype(np.float32), data["y"][chosen]

    torch.set_num_threads(1)
    options = {key: getattr(arguments, key) for key in ("target", "optimizer", "batch_size")}
    ratios, per_sample = [], 1000 / (SAMPLES * EPOCHS)
    with tempfile.TemporaryDirectory() as scratch:
        folder, samples = Path(scratch, "kws"), Path(scratch, "samples.npz")
        gradlet.compile(model, folder, lr=RATE, **options)
        np.savez(samples, x=x, y=y)
        for _ in range(arguments.rounds):
            (ours, build), theirs = gradlet_seconds(folder, samples), pytorch_seconds(folder, x, y)
            ratios.append(ours / theirs)
            print(
                f"gradlet {ours * per_sample:.2f} ms a sample, after a C build of {build:.1f} s; "
                f"PyTorch {theirs * per_sample:.2f} ms",
                flush=True,
            )
    ratio = statistics.median(ratios)
    print(f"gradlet takes {ratio:.2f} times as long as PyTorch {torch.__version__}; the aim is 1 or less")
    return int(ratio > 1)


if __name__ == "__main__":
    raise SystemExit(main())
