"""ESPHome's microWakeWord, from sound to a decision."""

import numpy as np
import pytest

from gradlet.artifact.folder import open_folder
from gradlet.artifact.manifest import Port
from gradlet.tools.players import qemu_player
from gradlet.tools.script import Script
from gradlet.tools.verify import TRACING, verify
from support import needs
from support.compiled import run, trainer_for
from support.tflite_files import stream_litert

FRONT_END = {"preset": "micro_wake_word"}


@pytest.fixture
def model():
    return needs.corpus("../frontier/hey_jarvis.tflite")


@pytest.fixture
def speech():
    return dict(np.load(needs.corpus("../frontier/hey_jarvis.stream.npz")))


def test_it_fires_on_the_wake_word_and_not_on_the_sentence(model, speech, tmp_path):
    trainer = trainer_for(model, tmp_path, front_end=FRONT_END, train="none")
    assert np.array_equal(trainer.stream().predict(speech["in0"]), speech["out0"])
    inputs = trainer.prepare(speech["pcm"])
    assert inputs.shape == (144, 3, 40) and np.abs(inputs.astype(int) - speech["in0"][:, 0]).max() <= 1
    heard = trainer.stream().predict(inputs).ravel() / 256
    assert heard[:100].max() < 0.02 and (heard[100:] > 0.97).sum() >= 10


@pytest.mark.parametrize("core", ["m4", "m55"])
def test_each_core_streams_bit_for_bit(model, speech, tmp_path, core):
    needs.qemu()
    trainer = trainer_for(model, tmp_path, front_end=FRONT_END, train="last:3", unroll=3, target=f"cortex-{core}")
    script = Script(folder := open_folder(tmp_path))
    stream, front_end = (script.buffer(name, folder.manifest[name]["bytes"]) for name in ("stream", "front_end"))
    script.add("init"), script.call("stream_reset", stream), script.call("front_end_reset", front_end)
    heard = [
        script.call("stream_predict", script.state, stream, script.arena, x, *folder.outputs) for x in speech["in0"]
    ]
    fed = [
        script.call("front_end_feed", front_end, piece, len(piece), Port("taken", (), "uint32"), *folder.inputs)
        for piece in np.split(speech["pcm"], range(800, len(speech["pcm"]), 480))[:144]
    ]
    with qemu_player(folder, TRACING) as play:
        play(script)
        verdict = verify(folder, play)
    assert np.array_equal([reply.arrays[0] for reply in heard], speech["out0"])
    assert np.array_equal([reply.arrays[1][0] for reply in fed], trainer.prepare(speech["pcm"]))
    assert not verdict.failures and not verdict.skipped


@pytest.mark.parametrize(
    "recipe",
    [
        {"train": "last:3", "unroll": 4, "lr": 0.003},
        {"classes": 1, "tap": 38, "lr": 0.03, "batch_size": 144},
        {"method": "one_pass", "classes": 2},
    ],
    ids=str,
)
def test_it_learns_to_fire_on_the_sentence_and_its_export_streams_alike(model, speech, tmp_path, capsys, recipe):
    trainer, x = trainer_for(model, tmp_path / "c", **recipe), speech["in0"]
    y = (np.arange(len(x)) < 80).astype(np.int32)
    before = trainer.stream().evaluate(x, y)
    for _ in range(15):
        trainer.stream().train(x, y)
        trainer.flush()
    assert trainer.stream().evaluate(x, y).accuracy > max(0.75, before.accuracy + 0.1)
    trainer.save(tmp_path / "k")
    assert run(capsys, "export", tmp_path / "c", "--checkpoint", tmp_path / "k", "-o", tmp_path / "m.tflite")[0] == 0
    exported = stream_litert((tmp_path / "m.tflite").read_bytes(), x)
    np.testing.assert_allclose(exported, trainer.stream().predict(x), rtol=0, atol=1e-4)
