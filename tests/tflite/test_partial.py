"""Reading up to a tap, in a file that has unsupported ops behind it."""

import numpy as np
import pytest

from gradlet.artifact.folder import open_folder
from gradlet.errors import GradletError
from gradlet.formats import read_model
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import ReadOptions
from gradlet.tools.export import export
from support import needs
from support.learning import quick_trainer, samples
from support.tflite_checks import kinds
from support.tflite_files import Net, run_litert, unpack
from support.tflite_kinds import custom
from support.tflite_loops import below, while_loop, with_variables

SKIPPING = ReadOptions(skips_unsupported=True)


def detector(path):
    """Ops: 0 and 1 dense, 2 a custom op, 3 a loop that holds another, 4 dense."""

    def step(body, count, x):
        return body.add(count, 1), custom(body, "Inner", [x], x.shape)

    net = Net()
    h = net.dense(net.dense(net.input((1, 4)), 5, "relu"), 3)
    boxes = custom(net, "Detect", [h], h.shape)
    return net.save(path, boxes, net.dense(while_loop(net, [net.constant(0), boxes], below(2), step)[1], 2))


def test_the_advised_tap_trains_and_exports_without_the_rest(tmp_path):
    model = detector(tmp_path / "m.tflite")
    with pytest.raises(GradletError, match=r"(?s)'Detect': op 2.*'Inner': inside op 3.*--tap 1,"):
        read_model(model)
    assert list(read_model(model, SKIPPING).unread) == [2, 3, 4]
    trainer = quick_trainer(model, tmp_path / "c", tap="1", classes=2, batch_size=1)
    x, y = samples(trainer, 2)
    trainer.train(x, y)
    trainer.save(tmp_path / "learned.bin")
    export(open_folder(tmp_path / "c"), tmp_path / "learned.bin", out := tmp_path / "out.tflite")
    np.testing.assert_allclose(run_litert(out.read_bytes(), x[0]), trainer.predict(x[:1]), atol=1e-6)
    tree = unpack(out.read_bytes())
    assert len(tree.subgraphs) == 1 and not any(code.customCode for code in tree.operatorCodes)


def test_no_tap_is_advised_ahead_of_every_layer(tmp_path):
    net = Net()
    y = net.dense(custom(net, "Mfcc", [net.tanh(net.input((1, 4)))], (1, 4)), 2)
    with pytest.raises(GradletError) as refusal:
        read_model(net.save(tmp_path / "m.tflite", y))
    assert "--tap" not in str(refusal.value)


@pytest.mark.parametrize("name", ["flex_rnn", "data_dependent_if", "stft_front", "variable_weights"])
def test_a_file_that_reads_whole_is_the_same(name):
    whole, skipping = (read_model(needs.corpus(f"frontier/{name}.tflite"), each) for each in (None, SKIPPING))
    assert not skipping.unread and kinds(skipping.graph) == kinds(whole.graph)
    assert (skipping.output_names, list(skipping.named)) == (whole.output_names, list(whole.named))


def test_a_variable_whose_update_is_unread_is_not_taken_for_a_constant():
    net = Net()
    y = with_variables(net)
    net.tree.operatorCodes[net.graph.operators[4].opcodeIndex].deprecatedBuiltinCode = 27
    model = read_tflite(net.build(y, net.tanh(net.inputs[0])), SKIPPING)
    assert model.ops[3].kind == "READ_VARIABLE" and "SVDF" in model.unread[3]
    assert kinds(model.graph.pruned()) == ["Map"]
