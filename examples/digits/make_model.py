"""Makes a digit reader, and data from a device whose camera sits one pixel off.

    python examples/digits/make_model.py DIR

writes DIR/digits.onnx, which was trained on centred images, and DIR/train.npz and DIR/test.npz, which hold other
images moved one pixel to the left. The images are the UCI handwritten digits (Alpaydin and Kaynak) that
scikit-learn ships.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

FACTORY_SAMPLES, DEVICE_SAMPLES = 1000, 400


def pretrain(images: NDArray[np.float32], labels: NDArray[np.int32]) -> onnx.ModelProto:
    network = MLPClassifier((32,), learning_rate_init=0.01, tol=1e-3, random_state=0).fit(images, labels)
    names = ["hidden.weight", "scores.weight", "hidden.bias", "scores.bias"]
    arrays = [array.astype(np.float32) for array in (*network.coefs_, *network.intercepts_)]
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["image", "hidden.weight", "hidden.bias"], ["hidden"], "hidden"),
            helper.make_node("Relu", ["hidden"], ["features"], "relu"),
            helper.make_node("Gemm", ["features", "scores.weight", "scores.bias"], ["scores"], "scores"),
            helper.make_node("Softmax", ["scores"], ["digit"], "softmax"),
        ],
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("digit", onnx.TensorProto.FLOAT, ["batch", 10])],
        list(map(numpy_helper.from_array, arrays, names)),
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main(folder: Path) -> None:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.images[order] / 16).astype(np.float32), digits.target[order].astype(np.int32)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(pretrain(images[:FACTORY_SAMPLES].reshape(-1, 64), labels[:FACTORY_SAMPLES]), folder / "digits.onnx")

    moved = np.pad(images[FACTORY_SAMPLES:, :, 1:], ((0, 0), (0, 0), (0, 1))).reshape(-1, 64)
    labels = labels[FACTORY_SAMPLES:]
    np.savez(folder / "train.npz", x=moved[:DEVICE_SAMPLES], y=labels[:DEVICE_SAMPLES])
    np.savez(folder / "test.npz", x=moved[DEVICE_SAMPLES:], y=labels[DEVICE_SAMPLES:])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
