import re
import runpy

import gradlet
from support import needs
from support.lessons import new_model

EXAMPLES = needs.ROOT / "examples"


def on_qemu(example, model, folder):
    needs.qemu()
    gradlet.compile(model, folder / "c", EXAMPLES / example / "recipe.toml", name=example, target="cortex-m4")
    return runpy.run_path(EXAMPLES / "on_qemu.py")["run"](folder / "c", EXAMPLES / example / "main.c", folder)


def test_the_machine_raises_one_alarm_when_its_bearing_rattles(tmp_path):
    runpy.run_path(EXAMPLES / "machine/simulate.py")["main"](tmp_path)
    assert on_qemu("machine", new_model(tmp_path, "36"), tmp_path) == "300 s: watching\n603 s: alarm\n"


def test_the_device_learns_words_from_its_microphone(spoken_words):
    printed = on_qemu("words", spoken_words / "words.onnx", spoken_words)
    learned, right, known, rejected, unknown = map(int, re.findall(r"\d+", printed))
    assert (learned, known, unknown) == (25, 100, 40) and right >= 90 and rejected >= 28
