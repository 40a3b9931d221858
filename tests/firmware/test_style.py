"""The generated C as a reviewer reads it. tests/kernels looks at the arithmetic."""

import re

import pytest

import gradlet
from gradlet.emit.columns import wrapped
from support import needs

EVERYTHING = {
    "train": "last:2",
    "spare_classes": 2,
    "replay": {"capacity": 8, "bits": 8},
    "keep_if_better": "accuracy",
    "slice_cycles": 200_000,
    "self_test": True,
    "package": ["zephyr"],
}
JOBS = {
    "exports/keras_conv_bn_relu6_dw.tflite": {"target": "cortex-m55", **EVERYTHING},
    "exports/keras_int8_int8_io.tflite": {"target": "cortex-m4", "optimizer": "sgd", "batch_size": 1},
    "exports/keras_int8_conv1d_har.tflite": {"target": "cortex-m55", "gradients": "exposed"},
    "exports/keras_two_in_two_out.tflite": {"loss": "mse", "keep_if_better": "loss"},
    "exports/torch_training_mode_legacy.onnx": {"batch_norm": "batch", "optimizer": "lamb"},
    "bench/gru.onnx": {"target": "cortex-m0plus", "loss": "mse", "slice_cycles": 200_000},
}


@pytest.fixture(scope="module", params=JOBS)
def folder(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("style")
    gradlet.compile(needs.corpus(request.param), out, JOBS[request.param], name="a_model_with_quite_a_long_name")
    return out


def test_every_file_names_its_licence_and_keeps_to_120_columns(folder):
    for file in (*folder.glob("*.[ch]"), *folder.glob("*.mk"), *folder.rglob("CMakeLists.txt")):
        lines = file.read_text().splitlines()
        assert "SPDX-License-Identifier: MIT" in lines[0], file.name
        assert [line for line in lines if len(line) > 120 and file.suffix in (".c", ".h")] == [], file.name


def test_constants_and_buffers_are_named_after_their_ops(folder):
    (source,), (constants,) = folder.glob("*.c"), folder.glob("*_constants.h")
    symbols = re.findall(r"static const \w+ \w+_long_name_(\w+)\[", constants.read_text())
    places = re.findall(r"arena->\w+(?:\s+\+\s+(\w+))?", source.read_text())
    assert any(re.fullmatch(r"op\d+_weight\w*", symbol) for symbol in symbols)
    assert places and all(re.match(r"(op\d+|step)_[a-z]", name) for name in (*symbols, *places))


def test_the_calls_hold_no_leftover_arithmetic(folder):
    (source,) = folder.glob("*.c")
    code = re.sub(r"/\*.*?\*/", "", source.read_text(), flags=re.DOTALL)
    assert re.findall(r".*(?: [*/%] 1(?:u|\.0f)?| [-+]=? 0u?)(?![\w.]).*", code) == []


@pytest.mark.parametrize(
    ("line", "broken"),
    [
        ("    if (f(A)) return B;", ["    if (f(A)) {", "        return B;", "    }"]),
        ("int A(void) { return B; }", ["int A(void) {", "    return B;", "}"]),
        ("    f(A, g(1, B));", ["    f(A,", "            g(1, B));"]),
        ("#define A(x) (x + B)", ["#define A(x) (x + \\", "        B)"]),
        ("    A(); /* B */", ["    /* B */", "    A();"]),
        ("/* A B */", ["/* A", " * B */"]),
    ],
)
def test_a_long_line_is_broken_where_a_person_would(line, broken):
    def lengthened(text):
        return text.replace("A", "a" * 60).replace("B", "b" * 60)

    assert wrapped(lengthened(line)).split("\n") == list(map(lengthened, broken))
