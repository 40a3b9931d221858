"""The generated C under each compiler, target and level of optimisation."""

import functools
import itertools
import re

import pytest

from gradlet.targets.cores import TARGETS
from gradlet.tools.players import qemu_player
from gradlet.tools.verify import TRACING, verify
from support import needs
from support.firmware import (
    advised,
    cnn,
    compiled,
    cross_compiler,
    lstm,
    mlp,
    newlib_headers,
    run,
    run_on_pc,
    run_on_qemu,
)


def separable(net):
    """Unlike in `cnn`, the depthwise layer's input gradient passes straight through a ReLU."""
    x = net.depthwise(net.conv(net.input((1, 6, 6, 3)), 16, activation="relu"), activation="relu")
    return net.softmax(net.dense(net.mean(net.conv(x, 8, size=1, activation="relu")), 5))


WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Wvla"]
MODELS = {
    "float": (cnn, {"batch_size": 2}),
    "int8": (cnn, {"int8": True, "batch_size": 1, "optimizer": {"kind": "sgd"}}),
    "separable": (separable, {"int8": True}),
    "recurrent": (lstm, {"optimizer": {"kind": "lamb", "clip_norm": 1.0}, "gradients": "exposed"}),
}
ALLOWED = re.compile(
    r"mem(cpy|set|move|cmp)|__aeabi_mem(cpy|set|clr|move)[48]?"
    r"|__aeabi_(f(add|r?sub|mul|div|cmp\w+|2u?[il]z)|u?[il]2f|u?idiv(mod)?|u?ldivmod|lmul|llsl|llsr|lasr)"
    r"|__(clz|ctz|popcount)[sd]i2|__gnu_thumb1_case_\w+|__aeabi_unwind_cpp_pr0"
)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def make(model, target):
        build, recipe = MODELS[model]
        extras = {"slice_cycles": 30_000, "self_test": True}
        return compiled(tmp_path_factory.mktemp(model), build, target=target, **recipe, **extras)

    return make


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("model", "target"),
    [*itertools.product(["float", "int8"], TARGETS), ("recurrent", "cortex-m55"), ("separable", "cortex-m55")],
)
def test_no_warning(folder_of, model, target, compiler):
    folder = folder_of(model, target)
    command = [*cross_compiler(compiler, target), *advised(folder, compiler), "-std=c99", *WARNINGS]
    assert run(*command, "-fsyntax-only", *folder.sources) == ""


@pytest.mark.parametrize(("machine", "root"), [("x86_64", "sqrtps"), ("aarch64", "fsqrt\tv")])
def test_each_kind_of_pc_gets_vectors(folder_of, machine, root):
    command = ["clang", f"--target={machine}-none-elf", "-isystem", newlib_headers(), "-std=c99", *WARNINGS, "-Werror"]
    assert root in run(*command, "-S", *folder_of("float", "cortex-m0plus").sources, "-o", "-")


@pytest.mark.parametrize(
    ("model", "compiler", "target"),
    [("float", "gcc", "cortex-m55"), ("int8", "gcc", "cortex-m0plus"), ("int8", "clang", "cortex-m4")],
)
def test_an_object_needs_no_library_and_has_no_writable_data(folder_of, tmp_path, model, target, compiler):
    folder = folder_of(model, target)
    command = [*cross_compiler(compiler, target), *advised(folder, compiler), "-std=c99", *WARNINGS]
    run(*command, "-c", *folder.sources, "-o", tmp_path / "net.o")
    symbols = [line.split()[-2:] for line in run("arm-none-eabi-nm", tmp_path / "net.o").splitlines()]
    assert ["T", "net_train"] in symbols
    assert [name for kind, name in symbols if kind == "U" and not ALLOWED.fullmatch(name)] == []
    assert [name for kind, name in symbols if kind in "bBdDC" or (kind in "TR" and not name.startswith("net_"))] == []


@pytest.mark.parametrize(
    ("model", "target", "level"),
    [
        ("float", "cortex-m4", "-Os"),
        ("float", "cortex-m4", "-Ofast"),
        ("float", "cortex-m55", "-O0"),
        ("int8", "cortex-m4", "-O0"),
        ("int8", "cortex-m55", "-Os"),
    ],
)
def test_results_are_right_at_every_level(folder_of, model, target, level):
    needs.qemu()
    folder = folder_of(model, target)
    with qemu_player(folder, [*TRACING, level]) as play:
        verdict = verify(folder, play)
    assert verdict.findings and not verdict.failures


@pytest.mark.parametrize(("model", "compiler"), [("float", "clang"), ("int8", "gcc")])
def test_the_self_test_passes_under_fast_maths_with_helium(folder_of, tmp_path, model, compiler):
    code = """
    static net_results r;
    int main(void) { printf("%d", net_self_test(&net_a, &net_scratch, net_SAMPLE, net_OUTPUTS(r))); }
    """
    flags = ["-Ofast", "-ffp-contract=fast"]
    assert run_on_qemu([folder_of(model, "cortex-m55")], code, tmp_path, flags, compiler) == "0"


def test_the_header_is_good_cpp(folder_of, tmp_path):
    folder = folder_of("recurrent", "cortex-m55")
    (tmp_path / "user.cpp").write_text('#include "net.h"\n#include "net.h"\nvoid f(net_state *s) { net_init(s); }\n')
    for compiler, standard in (("gcc", "c++98"), ("gcc", "c++20"), ("clang", "c++11")):
        command = [*cross_compiler(compiler, "cortex-m55"), f"-std={standard}", *WARNINGS, "-pedantic"]
        run(*command, "-I", folder.path, "-c", "user.cpp", cwd=tmp_path)
        assert " U net_init\n" in run("arm-none-eabi-nm", tmp_path / "user.o")


GUARDS = """
static net_results r;
static const uint32_t spoilers[] = {0x7FC00000u, 0xFF800001u, 0x7F800000u, 0xFF800000u};
#define TRAIN net_train(&net_a, &net_scratch, net_SAMPLE, net_RESULTS(r))
#define UNCHANGED !memcmp(&net_a, &net_b, sizeof net_a)
static int refuses(float *value, uint32_t bits) {
    const float kept = *value;
    memcpy(value, &bits, 4);
    const int refused = TRAIN == GRADLET_NOT_FINITE && UNCHANGED;
    *value = kept;
    return refused;
}
int main(void) {
    net_init(&net_a), net_init(&net_b);
    for (int i = 0; i < 4; i++) {
        for (int at = 0; at < NET_INPUT_SIZE; at++) CHECK(refuses(net_given0 + at, spoilers[i]));
        CHECK(refuses(net_given2 + 2, spoilers[i]));
        memcpy(r.losses, spoilers + i, 4);
        CHECK(net_set_weights(&net_a, 0, 1, r.losses) == GRADLET_NOT_FINITE && UNCHANGED);
    }
    CHECK(refuses(net_given2, 0x7F000000u)); /* a finite target whose loss is not */
    for (int label = -1; label <= 5; label += 6) {
        net_given1[0] = label;
        CHECK(TRAIN == GRADLET_BAD_LABEL && UNCHANGED);
    }
    net_given1[0] = 0;
    CHECK(TRAIN == GRADLET_OK && !UNCHANGED);
    gradlet_status status = GRADLET_OK;
    memcpy(net_a.op1_bias, spoilers, 4);
    for (int i = 0; i < 2 && !status; i++) status = TRAIN;
    CHECK(status == GRADLET_DIVERGED);
    puts("passed");
}
"""


def two_heads(net):
    scores = mlp(net)
    return scores, net.dense(net.dense(net.inputs[0], 4, "relu"), 3)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(("target", "runner"), [("cortex-m4", run_on_pc), ("cortex-m55", run_on_qemu)])
def test_guards_hold_under_fast_maths(tmp_path, target, runner, compiler):
    losses = [{"kind": "cross_entropy"}, {"kind": "mse", "output": 1}]
    folder = compiled(tmp_path, two_heads, target=target, loss=losses, batch_size=1, optimizer={"kind": "sgd"})
    assert runner([folder], GUARDS, tmp_path, ["-Ofast"], compiler) == "passed\n"


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
def test_no_two_runtime_headers_define_one_name(tmp_path, target):
    headers = {path.name: path.read_text() for path in (needs.ROOT / "runtime_c").glob("gradlet*.h")}
    variants = set(re.findall(r'#(?:if |el).*\n(?:#define.*\n)*#include "(.*)"', "".join(headers.values())))
    (tmp_path / "all.c").write_text("".join(f'#include "{name}"\n' for name in sorted(set(headers) - variants)))
    command = [*cross_compiler("gcc", target), "-std=c99", *WARNINGS, "-I", needs.ROOT / "runtime_c"]
    assert run(*command, "-fsyntax-only", tmp_path / "all.c") == ""
