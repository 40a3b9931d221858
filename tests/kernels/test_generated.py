"""What a reviewer of the generated kernels reads: their names, their arithmetic, and the runtime's headers."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

import gradlet
from gradlet.emit.kernels import render_kernel
from gradlet.link.functions import Functions
from gradlet.ops.window import Window
from gradlet.targets.toolchain import runtime_file
from support import int8_nodes, int8_training_nodes
from support.float_cases import RELU, convolution, dense, same
from support.kernel_cases import CORES, cases
from support.kernel_runs import call_of

INTEGER, ONE, ZERO = (rf"(?<![\w.]){digits}u?(?![\w.])" for digits in (r"\d+", "1", "0"))
LEFTOVERS = [
    rf"[*/%] {ONE}",
    rf"[-+*] {ZERO}",
    rf"(?<![/%] ){ZERO} [+*/%]|(?<![\w.])0 - |(?<![-+/%] )(?<![<>]{{2}} ){ONE} \*",
    rf"(?<![/%] ){INTEGER} [*/%] {INTEGER}",
    rf"(?<![-+*/%] ){INTEGER} (?:[-+<>]|[<>=!]=|>>) {INTEGER}(?! \*)",
    rf"gradlet_m(?:in|ax)\(-?{INTEGER}, -?{INTEGER}\)",
    rf"\b(?:if|while) \(!?{INTEGER}\)",
    r"for \(int (\w+) = (\d+); \1 [<>] \2;",
    r"\* 1\.0f",
]
MODELS = sorted(
    path
    for path in (Path(__file__).parents[1] / "corpus").glob("*/*")
    if path.suffix in (".tflite", ".onnx") and path.parent.name in ("exports", "bench")
)


def leftovers(code):
    code = re.sub(r"/\*.*?\*/", "", code, flags=re.DOTALL)
    return [line.strip() for line in code.splitlines() if any(re.search(pattern, line) for pattern in LEFTOVERS)]


def names_of(nodes, target="cortex-m4"):
    functions = Functions("kws")
    return [functions.name_of(call_of(node, target)) for node in nodes]


@pytest.mark.parametrize(
    "code",
    [
        *("i % 1u", "i / 1", "i * 1", "1 * i", "i + 0", "i - 0", "0 + i", "0 * 4", "k = 3 / 3", "x * 0", "(2 * 8)"),
        *("(0 < 4 ? 0 : 4)", "if (1) {", "for (int k = 0; k > 0; k--)", "for (int j = 1; j < 1; j++)", "y[4 + 2]"),
    ],
)
def test_the_scan_finds_a_leftover(code):
    assert leftovers(code)


def test_the_kernels_of_the_test_cases_have_no_leftovers():
    functions = defaultdict(lambda: Functions("test"))
    for node, target in cases():
        functions[target].name_of(call_of(node, target))
    code = "\n".join(render_kernel(f) for target, some in functions.items() for f in some.all)
    assert not sorted(set(leftovers(code)))


@pytest.mark.parametrize("number", range(0, len(MODELS), 2), ids=lambda number: MODELS[number].name)
def test_the_kernels_of_models_have_no_leftovers(number, tmp_path):
    options = {"optimizer": "sgd", "batch_size": 1} if number % 4 else {}
    gradlet.compile(MODELS[number], tmp_path, name="net", target=CORES[number % 3], loss="mse", **options)
    assert not sorted(set(leftovers((tmp_path / "net_kernels.h").read_text())))


def test_names_tell_type_op_and_shape():
    conv = convolution((1, 49, 10, 2), 64, same((49, 10), (3, 3), (2, 2)))
    assert names_of([conv[""], conv["-dw"], dense(1, 64, 12)["-dx"], int8_training_nodes.nodes()["vector dw"]]) == [
        "kws_f32_conv_3x3s2_25x5x64",
        "kws_f32_conv_dw_3x3s2_25x5x64",
        "kws_f32_dense_dx_64x12",
        "kws_i8_conv_dw_200x6",
    ]


def test_a_suffix_only_breaks_a_tie():
    nodes = [dense(1, 64, 12, clamp=clamp)[""] for clamp in (None, RELU, None)]
    assert names_of(nodes) == ["kws_f32_dense_64x12", "kws_f32_dense_64x12_v2", "kws_f32_dense_64x12"]


def test_a_name_is_true_of_every_caller():
    any_size = [int8_nodes.conv((1, side, side, 8), 16, 3, bias=False) for side in (6, 9)]
    assert names_of(any_size) == ["kws_i8_conv_3x3_8x16"] * 2
    alike = [convolution((1, *size, 8), 8, Window((1, 1)))[""] for size in ((2, 6), (3, 4))]
    assert names_of(alike) == ["kws_f32_conv_1x1_2x6x8", "kws_f32_conv_1x1_3x4x8"]


def test_the_kernels_headers_have_a_licence_and_fit_the_page():
    names = {name for node, target in cases() for name in call_of(node, target).kernel.headers}
    for name in (names | {"gradlet_math.h"}) - {"gradlet.h", "gradlet_tensors.h"}:
        lines = runtime_file(name).decode().splitlines()
        assert lines[0] == "/* SPDX-License-Identifier: MIT */", name
        assert max(map(len, lines)) <= 120, name
