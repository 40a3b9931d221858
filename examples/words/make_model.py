"""Makes a small keyword spotter, and recordings of a user who teaches it words of their own.

    python -m examples.words.make_model DIR

writes DIR/words.onnx, which knows other words in other voices, and the folders DIR/learn, DIR/test and DIR/unknown.
main.c reads the same recordings from DIR/learn.raw, DIR/test.raw and DIR/unknown.raw.
All speech is synthesised by espeak-ng, so it is more regular than a person's.
"""

import io
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import soundfile
import soxr
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import gradlet

RATE, FRAMES, COEFFICIENTS, KERNEL = 16_000, 49, 10, 5
FACTORY_WORDS: tuple[str, ...] = ("yes", "no", "up", "down", "left", "right", "stop", "go", "happy", "house")
FACTORY_WORDS += ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
FACTORY_VOICES = [f"{accent}+{voice}" for accent in ("en-us", "en-gb") for voice in ("m1", "m2", "m4", "f1", "f2")]
USER_VOICE = "en-gb-scotland+f4"
USER_WORDS, OTHER_WORDS = ("lights", "kettle", "window", "music", "door"), ("garden", "paper", "orange", "table")
SHAPES = {"conv1": (32, COEFFICIENTS, KERNEL), "conv2": (48, 32, KERNEL), "conv3": (48, 48, KERNEL)}
SHAPES["scores"] = (len(FACTORY_WORDS), 48, 1)
Samples = NDArray[np.float32]


def spoken(word: str, voice: str, rng: np.random.Generator) -> Samples:
    """At a random speed and pitch."""
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(rng.integers(130, 200)), "-p", str(rng.integers(30, 70))]
    samples, rate = soundfile.read(io.BytesIO(subprocess.check_output([*command, word])), dtype="float32")
    return np.trim_zeros(np.asarray(soxr.resample(np.trim_zeros(samples), rate, RATE), np.float32))[:RATE]


def recorded(speech: Samples, rng: np.random.Generator) -> Samples:
    """One second, with the word at a random time and level over some noise."""
    second, start = rng.normal(0, rng.uniform(0.001, 0.01), RATE), rng.integers(0, RATE - len(speech) + 1)
    second[start : start + len(speech)] += speech * rng.uniform(0.2, 0.9)
    return second.astype(np.float32)


def make_model(weights: Mapping[str, Samples]) -> onnx.ModelProto:
    nodes = [helper.make_node("Transpose", ["mfcc"], ["channels"], "channels", perm=[0, 2, 1])]
    for layer, (*_, size) in SHAPES.items():
        if layer == "scores":
            nodes.append(helper.make_node("GlobalAveragePool", nodes[-1].output, ["pooled"], "pool"))
        inputs, stride = [nodes[-1].output[0], f"{layer}.weight", f"{layer}.bias"], 2 if layer == "conv1" else 1
        nodes.append(helper.make_node("Conv", inputs, [layer], layer, strides=[stride], pads=[size // 2] * 2))
        kind = "Flatten" if layer == "scores" else "Relu"
        nodes.append(helper.make_node(kind, [layer], [f"{layer}.out"], f"{layer}.out"))
    graph = helper.make_graph(
        [*nodes, helper.make_node("Softmax", nodes[-1].output, ["word"], "softmax")],
        "words",
        [helper.make_tensor_value_info("mfcc", onnx.TensorProto.FLOAT, ["batch", FRAMES, COEFFICIENTS])],
        [helper.make_tensor_value_info("word", onnx.TensorProto.FLOAT, ["batch", len(FACTORY_WORDS)])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def pretrain(rng: np.random.Generator) -> onnx.ModelProto:
    """From random weights, by gradlet itself."""
    weights = {}
    for layer, shape in SHAPES.items():
        weights[f"{layer}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        weights[f"{layer}.bias"] = np.zeros(shape[0], np.float32)
    said = [(spoken(word, voice, rng), n) for n, word in enumerate(FACTORY_WORDS) for voice in FACTORY_VOICES] * 5
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(make_model(weights), untrained := Path(scratch, "words.onnx"))
        gradlet.compile(untrained, Path(scratch, "c"), front_end={"preset": "mlperf_kws"})
        trainer = gradlet.load(Path(scratch, "c"))
        trainer.fit(np.array([trainer.prepare(recorded(speech, rng))[0] for speech, _ in said]), [n for _, n in said])
        return make_model(trainer.weights())


def takes(words: Sequence[str], count: int, rng: np.random.Generator) -> Iterator[tuple[str, Samples]]:
    for word in words:
        yield from ((f"{word}/{n}.wav", recorded(spoken(word, USER_VOICE, rng), rng)) for n in range(count))


def main(folder: Path) -> None:
    if not shutil.which("espeak-ng"):
        sys.exit("this example synthesises its speech with espeak-ng; install it, as by `apt-get install espeak-ng`")
    rng = np.random.default_rng(0)
    for part, words, count in (("learn", USER_WORDS, 5), ("test", USER_WORDS, 20), ("unknown", OTHER_WORDS, 10)):
        raw = b""
        for name, samples in takes(words, count, rng):
            (folder / part / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / part / name, samples, RATE)
            label = np.int32(sorted(words).index(Path(name).parent.name))
            raw += label.tobytes() + soundfile.read(folder / part / name, dtype="int16")[0].tobytes()
        (folder / f"{part}.raw").write_bytes(raw)
    onnx.save(pretrain(rng), folder / "words.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
