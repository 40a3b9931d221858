"""Times `gradlet compile` on every corpus model, and on chains of layers that grow tenfold.

python benchmarks/compile_time.py [CORPUS]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

OWN_CORPUS = Path(__file__).resolve().parents[1] / "tests" / "corpus"


def models_in(folder: Path) -> dict[Path, Path]:
    """Keyed by the path within the folder, so that a model that two folders hold is timed once."""
    paths = (path for path in folder.rglob("*") if path.suffix in (".tflite", ".circle", ".onnx"))
    return {path.relative_to(folder): path for path in paths}


def seconds(model: Path, *flags: str) -> float | None:
    """Processor time of the whole command, start-up included. None if the model is refused."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "gradlet", "compile", str(model), "-o", out, "--target", "cortex-m4", *flags]
        status = subprocess.run([*command, "--loss", "mse"], capture_output=True).returncode
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return None if status else after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def chain(path: Path, blocks: int) -> Path:
    """Residual blocks of a dense layer and a ReLU."""
    rng, nodes, weights = np.random.default_rng(0), [], []
    for n in range(blocks):
        for name, shape in ((f"w{n}", (8, 8)), (f"b{n}", (8,))):
            weights.append(numpy_helper.from_array(rng.normal(size=shape).astype(np.float32), name))
        nodes.append(helper.make_node("Gemm", [f"x{n}", f"w{n}", f"b{n}"], [f"z{n}"]))
        nodes.append(helper.make_node("Relu", [f"z{n}"], [f"r{n}"]))
        nodes.append(helper.make_node("Add", [f"x{n}", f"r{n}"], [f"x{n + 1}"]))
    first, last = (helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, 8]) for n in (0, blocks))
    onnx.save(helper.make_model(helper.make_graph(nodes, "chain", [first], [last], weights)), path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, nargs="?", help="a folder of models to time besides those of tests/corpus")
    corpus = parser.parse_args().corpus
    if corpus and not corpus.is_dir():
        parser.error(f"{corpus} is missing; tests/corpus/README.md says how to get the third-party models")
    found = models_in(OWN_CORPUS)
    if corpus:
        found |= models_in(corpus)
    models = sorted(found.values())
    times = {model.name: seconds(model) for model in models}
    timed = sorted(((time, name) for name, time in times.items() if time), reverse=True)
    print(f"{len(timed)} models; refused: {', '.join(name for name, time in times.items() if not time) or 'none'}")
    for time, name in (*timed[:5], timed[len(timed) // 2]):
        print(f"{time:6.2f} s  {name}")
    with tempfile.TemporaryDirectory() as scratch:
        for blocks in (1, 100, 1000):
            print(f"{seconds(chain(Path(scratch, 'chain.onnx'), blocks)):6.2f} s  a chain of {3 * blocks} ops")


if __name__ == "__main__":
    main()
