"""The manual's commands, C and generated pages still hold."""

import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import soundfile

import gradlet
from gradlet.api import read_job
from gradlet.artifact.folder import open_folder
from gradlet.artifact.manifest import Manifest, Memory, ParameterEntry
from gradlet.ir import limits
from gradlet.recipe import Recipe
from gradlet.tools.samples import read_samples
from support import needs
from support.compiled import images, run, small_cnn
from support.lessons import new_model
from support.manual import blocks, text
from support.tflite_files import Net

PAGES = [needs.ROOT / "README.md", *sorted(needs.ROOT.glob("docs/*.md")), *sorted(needs.ROOT.glob("examples/*/*.md"))]
SOURCE_PATH = re.compile(r"\b(?:benchmarks|codegen|docs|examples|runtime_c|templates|tests)/[\w/.-]*\w")


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Runs a page's gradlet and compiler commands in an empty folder, and gives their number."""
    monkeypatch.chdir(tmp_path)

    def run_commands(page):
        lines = "".join(blocks(page, "sh")).splitlines()
        commands = [shlex.split(line) for line in lines if line.startswith(("gradlet ", "arm-none-eabi-gcc "))]
        for command in commands:
            if command[0] == "gradlet":
                status, _, error = run(capsys, *command[1:])
                assert status == 0, f"{command}: {error}"
            else:
                subprocess.run(command, check=True)
        return len(commands)

    return run_commands


def run_python(page, **names):
    exec("".join(blocks(page, "python")), names)
    return names


def run_c(page, name):
    """Builds the page's listings with the `main` that mains/ has for it, which asserts what the page promises."""
    main = (Path(__file__).with_name("mains") / Path(page).with_suffix(".c").name).read_text()
    Path("main.c").write_text("".join(blocks(page, "c")) + main)
    subprocess.run(["gcc", "-std=c99", "-Wall", "-Werror", f"-I{name}", "main.c", f"{name}/{name}.c"], check=True)
    subprocess.run(["./a.out"], check=True)


def make_digits(folder):
    runpy.run_path(needs.ROOT / "examples/digits/make_model.py")["main"](folder)


def make_classifier(folder):
    """A small model in place of the keyword spotter, and the data files that the pages name."""
    small_cnn(folder / "kws.tflite")
    x, y = images(40)
    for name in ("words", "held_out", "factory"):
        np.savez(folder / f"{name}.npz", x=x, y=y)
    return x, y


def test_the_readme(tmp_path, follow):
    make_classifier(tmp_path)
    assert follow("README.md") == 1
    header = (tmp_path / "kws/kws.h").read_text()
    functions = re.findall(r"`(kws_\w+)`", text("README.md"))
    assert functions and all(f" {function}(" in header for function in functions)


def test_getting_started(tmp_path, follow, spoken_words):
    page = "docs/quick-start.md"
    needs.qemu()
    shutil.copytree(spoken_words, tmp_path, dirs_exist_ok=True)
    (tmp_path / "words.toml").write_text(recipe := blocks(page, "toml")[0])
    assert tomllib.loads(recipe) == tomllib.loads(text("examples/words/recipe.toml"))
    assert follow(page) == 5
    run_c(page, "words")
    trainer = gradlet.load("words")
    trainer.load("learned.bin")
    known, unknown = (read_samples(open_folder(Path("words")), Path(name)).data for name in ("test", "unknown"))
    assert trainer.evaluate(known).accuracy > 0.95
    assert np.mean(trainer.novelty(known.inputs[0]) > 1) < 0.1 and np.mean(trainer.novelty(unknown.inputs[0]) > 1) > 0.7


def test_fine_tuning(tmp_path, follow):
    needs.qemu()
    make_digits(tmp_path)
    assert follow("docs/fine-tuning.md") == 5
    run_c("docs/fine-tuning.md", "digits")


def test_running_the_frozen_layers_elsewhere(tmp_path, follow):
    make_classifier(tmp_path)
    (tmp_path / "head.toml").write_text(blocks("docs/npu.md", "toml")[0])
    assert follow("docs/npu.md") == 2
    run_c("docs/npu.md", "kws")
    sections = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    subprocess.run(["gcc", "-O1", *sections, "-Ikws", "main.c", "kws/kws.c"], check=True)
    linked = set(re.findall(r"kws_op(\d+)_", subprocess.check_output(["nm", "a.out"], text=True)))
    assert linked == {"6"}


def test_fitting_values_in_one_pass(tmp_path, follow):
    x = np.random.default_rng(0).integers(20_000, 30_000, (30, 4))
    np.savetxt("log.csv", np.c_[x, x @ [0.01, 0, -0.02, 0.03]], delimiter=",", header="a,b,c,d,y", comments="")
    assert follow("docs/one-pass.md") == 4


def test_streaming(tmp_path, follow):
    page = "docs/streams.md"
    (tmp_path / "wake.toml").write_text(blocks(page, "toml")[1])
    shutil.copy(needs.corpus("../frontier/hey_jarvis.tflite"), tmp_path / "wake.tflite")
    for name, pitch in (("other", 0.1), ("word", 0.3)):
        (tmp_path / "takes" / name).mkdir(parents=True)
        for take in range(4):
            soundfile.write(f"takes/{name}/{take}.wav", 0.3 * np.sin(pitch * np.arange(4000 + 900 * take)), 16_000)
    assert follow(page) == 2
    assert run_python(page, pcm=np.zeros(16_000, np.int16))["scores"].shape == (32, 1)
    run_c(page, "wake")


def test_the_front_end(tmp_path, follow):
    page = "docs/signals.md"
    gradlet.compile(new_model(tmp_path, "48"), "kws", tomllib.loads(blocks(page, "toml")[0]), name="kws", train="none")
    gradlet.compile(new_model(tmp_path, "490"), "kws", front_end={"preset": "mlperf_kws"}, name="kws", train="none")
    run_c(page, "kws")


def test_teaching_new_words(tmp_path, follow):
    page, (x, y) = "docs/personalising.md", make_classifier(tmp_path)
    (tmp_path / "words.toml").write_text(blocks(page, "toml")[0])
    assert follow(page) == 3
    names = run_python(page, x=x[:10] + 3, held_back_x=x, held_back_y=y)
    assert names["trainer"].live_classes == [0, 1, 2, 3, 4]
    assert names["trainer"].replay.counts()[4] == 10
    run_c(page, "kws")


def test_watching_a_machine(tmp_path, follow):
    page, net = "docs/anomalies.md", Net()
    net.save(tmp_path / "pump.tflite", net.dense(net.dense(net.input((1, 16)), 4), 16))
    healthy = (0.5 + np.random.default_rng(0).normal(0, 0.05, (300, 16))).astype(np.float32)
    np.savez(tmp_path / "normal.npz", x=healthy[:200])
    (tmp_path / "fan.toml").write_text(blocks(page, "toml")[0])
    assert follow(page) == 4
    alarms = run_python(page, windows=[*healthy[200:], healthy[0] + 2 * np.eye(16)[3]])["alarms"]
    assert alarms[-1] and alarms.mean() < 0.1
    run_c(page, "fan")


def test_fitting_in_ram(tmp_path, follow):
    shutil.copy(needs.corpus("public/mlperf_kws_fp32_reconverted.tflite"), tmp_path / "kws.tflite")
    assert follow("docs/memory.md") == 3


def test_keeping_what_it_learned(tmp_path, follow):
    make_classifier(tmp_path)
    gradlet.compile("kws.tflite", "kws")
    assert follow("docs/checkpoints.md") == 2
    run_c("docs/checkpoints.md", "kws")


def test_updating_the_firmware(tmp_path, follow, capsys):
    page = "docs/updates.md"
    make_classifier(tmp_path)
    (tmp_path / "next.toml").write_text(blocks(page, "toml")[0])
    assert follow(page) == 2
    assert run(capsys, *blocks(page, "sh")[0].splitlines()[1].split()[1:])[1].endswith(blocks(page, "text")[0])
    run_c(page, "kws")


def test_putting_it_in_firmware(tmp_path, follow):
    needs.tool("arm-none-eabi-gcc")
    make_classifier(tmp_path)
    (tmp_path / "kws.toml").write_text(blocks("docs/firmware.md", "toml")[0])
    assert follow("docs/firmware.md") == 2
    run_c("docs/firmware.md", "kws")


def test_predicting_while_it_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_classifier(tmp_path)
    gradlet.compile("kws.tflite", "kws", tomllib.loads(blocks("docs/concurrency.md", "toml")[0]))
    run_c("docs/concurrency.md", "kws")


def test_the_python_reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = make_classifier(tmp_path)
    assert run_python("docs/commands.md", x=x, y=y, x_test=x, y_test=y)["trainer"].step == 50


def test_the_manifest_reference_has_every_key():
    keys = [*Manifest.__annotations__, *ParameterEntry.__annotations__, *Memory.__annotations__]
    assert [key for key in keys if f"`{key}`" not in text("docs/commands.md")] == []


def test_the_recipe_reference_has_every_key_and_a_valid_example(tmp_path):
    assert [
        field.name for field in fields(Recipe) if not re.search(rf"`\[*{field.name}\]*`", text("docs/recipe.md"))
    ] == []
    example = tomllib.loads(blocks("docs/recipe.md", "toml")[0])
    assert read_job(small_cnn(tmp_path / "m.tflite"), example, {})[1].optimizer.lr.warmup == 10


def test_the_op_table_is_current():
    assert runpy.run_path(needs.ROOT / "docs/make_op_table.py")["page"]() == text("docs/ops.md")


def test_the_stated_limits_are_the_real_ones():
    for limit in (
        limits.MAX_FILE_BYTES >> 20,
        limits.MAX_NODES,
        limits.MAX_ELEMENTS,
        limits.MAX_RANK,
        limits.MAX_TRIPS,
    ):
        assert f"| {limit:,} " in text("docs/models.md")


def anchors(page):
    headings = re.findall(r"^#+ (.+)", text(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(needs.ROOT)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+\.\w+)(?:#([\w-]+))?", text(page))
    assert [target for target, _ in links if not (page.parent / target).exists()] == []
    assert [
        (target, anchor) for target, anchor in links if anchor and anchor not in anchors(page.parent / target)
    ] == []


def test_the_measurements_name_files_that_exist():
    paths = SOURCE_PATH.findall(text("docs/performance.md"))
    assert paths and [path for path in paths if not (needs.ROOT / path).exists()] == []
