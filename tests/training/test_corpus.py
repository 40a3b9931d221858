"""Every float model of the corpus, unedited, through the generated C."""

import numpy as np
import pytest

from gradlet.reference.runner import Reference
from gradlet.select.losses import LossNeeded
from support import needs
from support.compiled import assert_matches_finite_differences, design_of, trainer_for

PATTERNS = [f"{folder}/*.{suffix}" for folder in ("public", "exports") for suffix in ("tflite", "circle", "onnx")]
MODELS = [name for name in needs.corpus_models(*PATTERNS) if "int8" not in name]
# LiteRT quantises these files' activations on the fly. The reader's tests hold their dequantised graphs to LiteRT.
DYNAMIC_RANGE = ("hybrid", "dynamic_range")


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_every_gradient(name, tmp_path):
    model, options = needs.corpus(name), {"gradients": "exposed"}
    try:
        design = design_of(model, **options)
    except LossNeeded:
        options["loss"] = "mse"
        design = design_of(model, **options)
    options["dropout"] = {str(op.index): 0 for op in design.job.model.ops if op.kind == "Dropout"}
    trainer, rng = trainer_for(model, tmp_path, **options), np.random.default_rng(0)
    ports = trainer.manifest["inputs"]
    io = needs.recording(name)
    inputs = [io.get(f"in{n}", rng.normal(size=(1, *port["shape"])).astype("f")) for n, port in enumerate(ports)]

    found = trainer.predict(inputs if len(inputs) > 1 else inputs[0])
    if io and not any(word in name for word in DYNAMIC_RANGE):
        expected = [io[f"out{n}"] for n in range(len(trainer.manifest["outputs"]))]
    else:
        rows = (Reference(design).run("predict", sample) for sample in zip(*inputs, strict=True))
        expected = [np.stack(column) for column in zip(*rows, strict=True)]
    for output, wanted in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        size = np.abs(wanted).max()
        np.testing.assert_allclose(output, wanted, rtol=0, atol=min(2e-4 * size, 1e-4 if "mlperf" in name else 1))

    kinds = [loss["kind"] for loss in trainer.manifest["losses"]]
    # The second likeliest class: far enough from certain, either way, for float32 to hold its gradient.
    targets = [
        np.argsort(y[0], -1)[..., -2] if kind == "cross_entropy" else rng.uniform(size=y[0].shape)
        for kind, y in zip(kinds, expected, strict=True)
    ]

    def objective(outputs):
        return sum(map(_loss, kinds, outputs, targets))

    assert_matches_finite_differences(model, trainer, [x[0] for x in inputs], targets, objective, **options)


def _loss(kind, y, target):
    if kind == "cross_entropy":
        chosen = np.take_along_axis(y, target[..., None], -1)
        return -np.mean(chosen if y.max() <= 0 else np.log(chosen))
    if kind == "binary_cross_entropy":
        return -np.mean(target * np.log(y) + (1 - target) * np.log1p(-y))
    return np.mean((y - target) ** 2)
