"""Training an ONNX file in the generated C, and running what is exported in onnxruntime."""

import numpy as np
import onnx

from gradlet.artifact.folder import open_folder
from gradlet.tools.export import export
from support.learning import quick_trainer, samples
from support.onnx_files import run_onnxruntime


def outputs_of(model, x):
    """onnxruntime's for one input, with a ZipMap's as an array."""
    is_double = model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.DOUBLE
    outputs = run_onnxruntime(model, [x.astype(float) if is_double else x])
    return [np.array([list(row.values()) for row in y]) if isinstance(y, list) else y for y in outputs]


def train_and_export(model, folder, atol=2e-5, labels=None, **options):
    """Checks that the file predicts what the C now does and did not before. Returns the trainer and the file."""
    settings = {} if "method" in options else {"lr": 0.03, "batch_size": 2}
    trainer = quick_trainer(model, folder / "c", **(settings | options))
    x, y = samples(trainer, 8)
    y %= 3  # The others may be spare.
    x = np.abs(x) % 100 if x.dtype == np.int64 else x

    def predictions():
        found = (trainer.predict(each) for each in x[:3])
        return [list(each) if isinstance(each, list | tuple) else [each] for each in found]

    before = predictions()
    trainer.fit(x, y, epochs=1)
    trainer.save(folder / "learned.bin")
    export(open_folder(folder / "c"), folder / "learned.bin", folder / "out.onnx")
    exported, after = onnx.load(folder / "out.onnx"), predictions()
    assert max(np.abs(new[-1] - old[-1]).max() for new, old in zip(after, before, strict=True)) > 2 * atol
    for sample, ours in zip(x, after, strict=False):
        for found, wanted in zip(outputs_of(exported, sample), ours, strict=True):
            if labels and wanted.dtype == np.int64:
                assert found.tolist() == [labels[index] for index in wanted]
            else:
                np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=atol)
    return trainer, exported
