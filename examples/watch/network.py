"""The model that the watch leaves the factory with: three Conv1D layers, trained on right arms by gradlet itself."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import gradlet
from examples.watch.recordings import CHANNELS, CLASSES, FACTORY_SUBJECTS, RIGHT, WINDOW, Windows

KERNEL, STRIDE = 5, 2
CONVOLUTIONS = {"conv1": (16, CHANNELS, KERNEL), "conv2": (32, 16, KERNEL), "conv3": (32, 32, KERNEL)}
LAYERS = {**CONVOLUTIONS, "scores": (CLASSES, 32)}
EPOCHS = 15


def pretrain(windows: Windows, seed: int, path: Path) -> Path:
    """Writes an ONNX file trained on the right arms of the factory's subjects, from random weights."""
    factory = windows.of(*FACTORY_SUBJECTS, arm=RIGHT)
    with tempfile.TemporaryDirectory() as scratch:
        untrained, folder = Path(scratch, "watch.onnx"), Path(scratch, "c")
        onnx.save(make_model(random_weights(seed)), untrained)
        gradlet.compile(untrained, folder, lr=0.002, seed=seed)
        trainer = gradlet.load(folder)
        trainer.fit(factory.x, factory.y, epochs=EPOCHS)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(make_model(trainer.weights()), path)
    return path


def accuracy(trainer: gradlet.Trainer, windows: Windows) -> float:
    """In percent."""
    return 100 * float(np.mean(trainer.predict(windows.x).argmax(-1) == windows.y))


def random_weights(seed: int) -> dict[str, NDArray[np.float32]]:
    rng, weights = np.random.default_rng(seed), {}
    for layer, shape in LAYERS.items():
        bound = np.prod(shape[1:]) ** -0.5
        weights[f"{layer}.weight"] = rng.uniform(-bound, bound, shape).astype(np.float32)
        weights[f"{layer}.bias"] = np.zeros(shape[0], np.float32)
    return weights


def make_model(weights: Mapping[str, NDArray[np.float32]]) -> onnx.ModelProto:
    nodes = [helper.make_node("Transpose", ["window"], ["channels"], "channels", perm=[0, 2, 1])]
    for layer in CONVOLUTIONS:
        inputs = [nodes[-1].output[0], f"{layer}.weight", f"{layer}.bias"]
        nodes += [
            helper.make_node("Conv", inputs, [layer], layer, strides=[STRIDE], pads=[KERNEL // 2] * 2),
            helper.make_node("Relu", [layer], [f"{layer}.relu"], f"{layer}.relu"),
        ]
    nodes += [
        helper.make_node("GlobalAveragePool", nodes[-1].output, ["pooled"], "pool"),
        helper.make_node("Flatten", ["pooled"], ["features"], "flatten"),
        helper.make_node("Gemm", ["features", "scores.weight", "scores.bias"], ["scores"], "scores", transB=1),
        helper.make_node("Softmax", ["scores"], ["exercise"], "softmax"),
    ]
    graph = helper.make_graph(
        nodes,
        "watch",
        [helper.make_tensor_value_info("window", onnx.TensorProto.FLOAT, ["batch", WINDOW, CHANNELS])],
        [helper.make_tensor_value_info("exercise", onnx.TensorProto.FLOAT, ["batch", CLASSES])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
