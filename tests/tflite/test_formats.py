"""`read_model` and `write_model` choose the format by the file's content."""

import numpy as np
import pytest

from gradlet.formats import read_model, write_model
from gradlet.formats.changes import Changes, Rewrite
from support.onnx_files import build
from support.tflite_files import Net


def dense(suffix):
    if suffix == ".onnx":
        return build("(float[1, 3] x) => (float[] y) { y = Gemm <transB = 1> (x, w) }", w=(2, 3)).SerializeToString()
    net = Net()
    return net.build(net.dense(net.input((1, 3)), 2), identifier=b"CIR0" if suffix == ".circle" else b"TFL3")


@pytest.mark.parametrize("suffix", [".tflite", ".circle", ".onnx"])
def test_a_model_keeps_its_file_and_is_written_in_the_same_format(tmp_path, suffix):
    path = tmp_path / "model.bin"
    path.write_bytes(dense(suffix))
    model = read_model(path)
    assert (model.content, model.suffix) == (path.read_bytes(), suffix)

    origin = model.graph.nodes[0].inputs[1].origin
    rewrite = Rewrite("w", origin.key, frozenset([origin.site]), np.ones((2, 3), np.float32))
    written, again = write_model(model, tmp_path, Changes([rewrite], [], None, [], None))
    assert (again.content, again.suffix) == (written.content, suffix)
    assert np.array_equal(again.graph.nodes[0].inputs[1].data, rewrite.values)
