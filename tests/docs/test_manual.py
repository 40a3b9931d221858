"""The manual's commands, C and generated pages still hold."""

import re
import runpy
import shlex
import subprocess
import tomllib
from dataclasses import fields

import pytest

import gradlet
from gradlet.api import read_job
from gradlet.ir import limits
from gradlet.recipe import Recipe
from support import needs
from support.compiled import run, small_cnn

PAGES = [needs.ROOT / "README.md", *sorted(needs.ROOT.glob("docs/*.md"))]
MAIN = """
int main(void) {
    static float image[DIGITS_INPUT_SIZE] = {1, 0, 1};
    float before[DIGITS_OUTPUT_SIZE], after[DIGITS_OUTPUT_SIZE];
    start();
    int failed = read_digit(image, before);
    for (int i = 0; i < 2 * DIGITS_BATCH_SIZE; i++) failed |= learn_digit(image, 7);
    return failed || read_digit(image, after) || after[7] <= before[7];
}
"""


def text(page):
    return (needs.ROOT / page).read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def test_the_readmes_commands_and_c(tmp_path, monkeypatch, capsys):
    needs.qemu()
    monkeypatch.chdir(tmp_path)
    runpy.run_path(needs.ROOT / "examples/digits/make_model.py")["main"](tmp_path)
    commands = [
        line for block in blocks("README.md", "sh") for line in block.splitlines() if line.startswith("gradlet ")
    ]
    assert len(commands) == 6
    for command in commands:
        status, _, error = run(capsys, *shlex.split(command)[1:])
        assert status == 0, f"{command}: {error}"
    (tmp_path / "main.c").write_text("".join(blocks("README.md", "c")) + MAIN)
    subprocess.run(
        ["gcc", "-std=c99", "-Wall", "-Werror", "-Idigits", "main.c", *tmp_path.glob("digits/*.c")], check=True
    )
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


def test_the_quick_starts_c_compiles(tmp_path):
    gradlet.compile(small_cnn(tmp_path / "kws.tflite"), tmp_path)
    source = "".join(blocks("docs/quick-start.md", "c"))
    built = subprocess.run(["gcc", "-Werror", "-fsyntax-only", f"-I{tmp_path}", "-xc", "-"], input=source, text=True)
    assert built.returncode == 0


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+\.\w+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
