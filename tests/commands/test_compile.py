import json
import subprocess
import sys

import pytest

import gradlet
from support.compiled import failures_of, run, small_cnn
from support.tflite_files import Net


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    return small_cnn(tmp_path_factory.mktemp("model") / "cnn.tflite")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_same_inputs_give_the_same_bytes_in_any_process(cnn, tmp_path):
    for seed in ("1", "2"):
        command = [sys.executable, "-m", "gradlet", "compile", cnn, "-o", tmp_path / seed, "--target", "cortex-m55"]
        subprocess.run(command, check=True, capture_output=True, env={"PYTHONHASHSEED": seed})
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    assert not any(str(tmp_path.parent).encode() in content for content in contents(tmp_path / "1").values())


def test_compiling_again_removes_only_what_gradlet_wrote(cnn, tmp_path):
    gradlet.compile(cnn, tmp_path, name="old")
    (tmp_path / "main.c").write_text("mine")
    manifest = gradlet.compile(tmp_path / "source/model.tflite", tmp_path, name="new")
    assert set(contents(tmp_path)) == {*manifest["files"], "manifest.json", "main.c"}
    assert not list(tmp_path.glob("old*")) and failures_of(tmp_path) == []


@pytest.mark.parametrize("name", ["cnn.c", "manifest.json", "source"])
def test_a_users_file_is_never_replaced(cnn, tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    status, _, error = run(capsys, "compile", cnn, "-o", tmp_path)
    assert (status, contents(tmp_path)) == (2, {name: b"mine"}) and name in error


def test_bad_input_gets_status_2_and_one_message_and_writes_nothing(cnn, tmp_path, capsys):
    net = Net()
    x = net.dense(net.input((1, 4)), 4)
    unsupported = net.save(tmp_path / "odd.tflite", net.op("HASHTABLE_SIZE", [net.op("UNIQUE", [x])]))
    net = Net()
    logits = net.save(tmp_path / "logits.tflite", net.dense(net.input((1, 4)), 4))
    (tmp_path / "cut.tflite").write_bytes(cnn.read_bytes()[:900])
    (tmp_path / "lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "empty.circle").touch()
    gradlet.compile(cnn, tmp_path / "earlier")
    before = contents(tmp_path)
    for arguments, words in [
        ([unsupported], ["odd.tflite", "UNIQUE", "HASHTABLE_SIZE"]),
        ([logits], ["--loss"]),
        ([tmp_path / "cut.tflite"], ["cut.tflite"]),
        ([tmp_path / "lfs.onnx"], ["git lfs pull"]),
        ([tmp_path / "empty.circle"], ["empty"]),
        ([tmp_path / "absent.onnx"], ["absent.onnx"]),
        ([tmp_path], ["directory"]),
        ([cnn, "--train", "name=nothing"], ["name=nothing"]),
        ([cnn, "--ram", "100"], ["ram"]),
        ([cnn, "--batch-size", "many"], ["--batch-size"]),
        ([cnn, "--recipe", tmp_path / "absent.toml"], ["absent.toml"]),
    ]:
        for out in ("earlier", "new"):
            status, printed, error = run(capsys, "compile", *arguments, "-o", tmp_path / out)
            assert (status, printed) == (2, "") and all(word in error for word in words), error
            assert "internal error" not in error and error.count("gradlet:") == 1
    assert contents(tmp_path) == before and not (tmp_path / "new").exists()


def test_no_name_breaks_out_of_the_c_or_the_report(tmp_path):
    names = [
        "a/b::c",
        "*/ int x = ; /*",
        "new\nline",
        "slash\\",
        "{{ 7 * 7 }}",
        "größe 語",
        "while",
        "??/",
        "<script>",
        "",
    ]
    net = Net()
    x = net.input((1, 3), name="*/ #error")
    for name in names:
        x = net.dense(x, 3, name=name)
    manifest = gradlet.compile(net.save(tmp_path / "int.tflite", net.softmax(x)), tmp_path / "out")
    assert failures_of(tmp_path / "out", ["-std=c99", "-Werror=comment", "-Werror=trigraphs"]) == []
    assert "*/ int x = ; /*/weight" in [parameter["name"] for parameter in manifest["parameters"]]
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert "<script>" not in report and "&lt;script&gt;" in report and "{{ 7 * 7 }}" in report


def test_with_nothing_trained_no_loss_is_needed(tmp_path):
    net = Net()
    manifest = gradlet.compile(
        net.save(tmp_path / "m.tflite", net.dense(net.input((1, 3)), 2)), tmp_path / "out", train="none"
    )
    assert (manifest["targets"], manifest["parameters"]) == ([], []) and failures_of(tmp_path / "out") == []


def test_inspect(cnn, capsys):
    status, printed, _ = run(capsys, "inspect", cnn, "--train", "3:bias,6", "--json", "--optimizer", "sgd")
    found = json.loads(printed)
    roles = [op["role"] for op in found["ops"]]
    assert status == 0 and roles[:7] == [*["frozen"] * 3, "trained", "passes gradient", "passes gradient", "trained"]
    assert found["ops"][0]["forward_macs"] == 8 * 8 * 6 * 27 and found["ops"][6]["state_bytes"] == 2 * 4 * (28 + 4)
    assert found["trained_parameters"] == 8 + 28 + 4
    assert "between a trained op and the loss" in run(capsys, "inspect", cnn, "--train", "3")[1]


def test_inspect_never_needs_a_loss_and_tells_of_a_missing_bias(tmp_path, capsys):
    net = Net()
    status, printed, _ = run(
        capsys, "inspect", net.save(tmp_path / "m.tflite", net.dense(net.input((1, 3)), 2, bias=False))
    )
    assert status == 0 and "op 0: it has no bias" in printed


def test_inspect_takes_a_model_without_parameters(tmp_path, capsys):
    net = Net()
    status, printed, _ = run(capsys, "inspect", net.save(tmp_path / "m.tflite", net.tanh(net.input((1, 3)))))
    assert status == 0 and "0 of 0 parameters" in printed
