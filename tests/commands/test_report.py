"""report.html: its figures are those of the header, the manifest and the commands."""

import json
import re

import pytest

import gradlet
from gradlet.targets.toolchain import host_compiler, run_tool
from support import needs
from support.compiled import run
from support.tflite_files import Net

OPTIONS = {"name": "m", "target": "cortex-m4", "train": "last:2", "classes": 3}
ASSERTION = '#include "m.h"\n_Static_assert({}, "regions");'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    gradlet.compile(needs.corpus("exports/keras_int8_int8_io.tflite"), out, replay={"capacity": 6}, **OPTIONS)
    return out


def cells(page, start):
    row = re.search(rf"<tr>{start}.*?</tr>", page, re.DOTALL)[0]
    return [cell.strip().replace(",", "") for cell in re.split("<[^>]*>", row)[2:-1]]


def test_it_shows_the_quantisation_and_the_identity(folder):
    page, manifest = (folder / "report.html").read_text(), json.loads((folder / "manifest.json").read_text())
    (port,) = manifest["inputs"]
    assert float(cells(page, "<td>input")[-2]) == pytest.approx(port["scale"], 1e-7)
    assert cells(page, "<td>input")[-1] == str(port["zero_point"]) and manifest["checkpoint"]["identity"] in page


def test_its_regions_are_those_of_the_headers_macros(folder):
    page = (folder / "report.html").read_text()
    geometries = [(int(kib) * 1024, unit) for kib, unit in re.findall(r"(\d+) KiB, (\d+) B", page)]
    macros = {"checkpoint": "M_REGION_BYTES", "weights": "M_WEIGHTS_REGION_BYTES", "replay": "M_REPLAY_REGION_BYTES"}
    checks = [
        f"{macro}({erase}, {program}) == {size}"
        for row, macro in macros.items()
        for (erase, program), size in zip(geometries, cells(page, f"<td>{row}")[2:], strict=True)
    ]
    run_tool([*host_compiler(), "-fsyntax-only", "-I", folder, "-xc", "-"], typed=ASSERTION.format(" && ".join(checks)))
    assert len(checks) == 12


def test_each_ops_constants_are_as_inspect_says_and_add_up_to_what_compile_says(tmp_path, capsys):
    model, flags = needs.corpus("exports/keras_int8_int8_io.tflite"), ("--train", "last:2", "--classes", 3)
    total = re.search(r"flash +([\d,]+) B", run(capsys, "compile", model, "-o", tmp_path, *flags)[1])[1]
    page, ops = (tmp_path / "report.html").read_text(), json.loads(run(capsys, "inspect", model, "--json", *flags)[1])
    listed = {op["index"]: op["flash_bytes"] for op in ops["ops"] if op["outputs"]}
    assert listed == {op: int(cells(page, f'<td class="n">{op}<td>')[-3] or 0) for op in listed}
    rest = int(cells(page, '<td><td colspan="6">')[-3]) if "and the rest" in page else 0
    assert sum(listed.values()) + rest == int(total.replace(",", "")) == int(cells(page, "<th><th colspan")[-3])
    assert rest < 100


def test_a_long_name_keeps_its_end(tmp_path):
    net = Net()
    model = net.save(tmp_path / "m.tflite", net.dense(net.input((1, 2)), 2, name="block/" * 20 + "dense_7"))
    gradlet.compile(model, tmp_path / "c", loss="mse")
    assert re.search(r">block/block/…[a-z/]*dense_7<", (tmp_path / "c/report.html").read_text("utf-8"))


def test_profile_puts_its_time_and_code_size_in_place_of_the_bounds(folder, capsys):
    needs.qemu()
    bound = re.search(r"([\d,]+) cycles for <code>train", (folder / "report.html").read_text())[1]
    found = json.loads(run(capsys, "profile", folder, "--clock", "64MHz", "--json")[1])
    page, train = (folder / "report.html").read_text(), found["calls"]["train"]
    assert cells(page, "<td>train<")[2:4] == [str(train["cycles"]), f"{train['milliseconds']:.3f}"]
    assert f"{found['code_bytes']:,} B of code" in page and "at most" not in page
    assert train["cycles"] <= int(bound.replace(",", ""))
