"""Predictions on published weights. GRADLET_EVERY_BUILD=1 interrupts more cores and builds."""

import os
from pathlib import Path

import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.targets.boards import BOARDS, cross_compile, emulate
from gradlet.tools.players import host_player
from gradlet.tools.verify import TRACING
from gradlet.tools.verify.publishing import check_publishing
from gradlet.tools.verify.subject import Subject
from support import needs
from support.faults import plant
from support.firmware import PRELUDE, compiled, cross_compiler, declarations, run, run_on_pc
from support.lessons import new_model

SGD = {"batch_size": 1, "optimizer": {"kind": "sgd", "lr": 0.05}}
BUILDS = [("cortex-m4", False, "gcc -O3 -flto")]
if os.environ.get("GRADLET_EVERY_BUILD"):
    BUILDS += [
        (core, int8, build)
        for core, int8 in (("cortex-m0plus", True), ("cortex-m4", True), ("cortex-m55", False), ("cortex-m55", True))
        for build in ("gcc -O0", "gcc -Os -flto", "clang -O2")
    ]


def small(net):
    return net.softmax(net.dense(net.dense(net.input((1, 12)), 10, "relu"), 5))


def interrupted(folder, scratch, build):
    """What interrupts.c counts. Under -icount, QEMU interrupts at any instruction, and alike in every run."""
    needs.qemu()
    target, (compiler, *flags) = folder.manifest["target"], build.split()
    flags.append("-ffp-contract=off")
    (scratch / "main.c").write_text(
        PRELUDE + declarations(folder) + Path(__file__).with_name("interrupts.c").read_text()
    )
    run(*cross_compiler(compiler, target), *flags, "-c", *folder.sources, "-o", scratch / "net.o")
    image = cross_compile(BOARDS[target], [*flags, "-I", folder.path, scratch / "main.c", scratch / "net.o"], scratch)
    printed = emulate(BOARDS[target], image, ["-icount", "shift=6,sleep=off"], timeout=300)
    print(printed)
    return {key: int(value) for key, value in (pair.split("=") for pair in printed.split())}


@pytest.mark.parametrize(("core", "int8", "build"), BUILDS)
def test_an_interrupt_always_predicts_from_a_whole_published_state(tmp_path, core, int8, build):
    counts = interrupted(compiled(tmp_path, small, int8, classes=5, publish=True, target=core, **SGD), tmp_path, build)
    assert counts["wrong"] == counts["torn"] == 0
    assert counts["changes"] > 900 and counts["predictions"] > 1000 and counts["inside"] > 200
    assert 0 < counts["overtaken"] < 200


def test_a_single_copy_would_be_caught(tmp_path):
    folder = compiled(tmp_path, small, publish=True, target="cortex-m4", **SGD)
    (source,) = folder.sources
    source.write_text(source.read_text().replace("copies[turn % 2]", "copies[0]"))
    counts = interrupted(folder, tmp_path, "gcc -O2")
    assert counts["wrong"] > 20 and counts["torn"] > 0


def test_the_keyword_spotter_publishes_in_46_000_bytes_and_with_no_further_kernel(tmp_path):
    model, recipe = needs.corpus("public/mlperf_kws_int8.tflite"), {"classes": 10, "train": "last:5", "name": "kws"}
    sizes = gradlet.compile(model, tmp_path / "with", recipe, publish=True, target="cortex-m4")["published"]
    assert sizes["bytes"] + sizes["arena_bytes"] <= 46_000
    (tmp_path / "sizes.c").write_text(
        f'#include "with/kws.h"\n_Static_assert(sizeof(kws_published) == {sizes["bytes"]} && '
        f'sizeof(kws_predict_arena) == {sizes["arena_bytes"]}, "");'
    )
    run("gcc", "-fsyntax-only", tmp_path / "sizes.c")
    gradlet.compile(model, tmp_path / "without", recipe, target="cortex-m4")
    assert "publish" not in (tmp_path / "without/kws.h").read_text()
    for name in ("kws_kernels.h", "kws_constants.h"):
        assert (tmp_path / "with" / name).read_text() == (tmp_path / "without" / name).read_text()


def test_only_a_whole_and_sound_state_is_published(tmp_path):
    code = """
    static net_published p;
    static net_predict_arena small;
    static net_results first, found, direct;
    static int gives(const net_results *r) {
        return !net_predict_published(&p, &small, net_given0, found.y0) && !memcmp(found.y0, r->y0, sizeof r->y0);
    }
    int main(void) {
        CHECK(net_predict_published(&p, &small, net_given0, found.y0) == GRADLET_NO_CHECKPOINT);
        net_init(&net_a);
        net_publish(&net_a, &p);
        CHECK(!net_predict(&net_a, &net_scratch, net_given0, first.y0) && gives(&first));

        gradlet_status status = net_train_begin(&net_a, &net_scratch, net_SAMPLE, NULL, NULL);
        for (; status == GRADLET_AGAIN; status = net_train_resume(&net_a, &net_scratch)) {
            net_publish(&net_a, &p);
            CHECK(gives(&first));
        }
        CHECK(!status && !net_predict(&net_a, &net_scratch, net_given0, direct.y0) && !gives(&direct));

        net_b = net_a, memset(net_b.op0_weight + 7, 0xFF, 4);
        net_publish(&net_b, &p);
        CHECK(gives(&first));
        net_b = net_a, net_b.op0_bias[3] = 1e13f;
        net_publish(&net_b, &p);
        CHECK(gives(&first));

        net_b = net_a, net_b.busy = UINT32_MAX - 1; /* a sliced save */
        p.turns[0] = p.turns[1] = UINT32_MAX;
        net_publish(&net_b, &p);
        CHECK(gives(&direct) && p.turns[1] == 2);
        puts("passed");
    }
    """
    folder = compiled(tmp_path, small, publish=True, slice_cycles=2500, **SGD)
    assert run_on_pc([folder], code, tmp_path, ["-O0", "-Wall", "-Wextra", "-Wconversion"]) == "passed\n"


def tried(path):
    folder = open_folder(path)
    with host_player(folder, [*TRACING, "-O0"]) as play:
        check_publishing(subject := Subject(folder, play))
    return subject.verdict


def test_a_stream_runs_on_published_weights_as_on_the_state(tmp_path):
    model = needs.ROOT / "tests/training/pytorch_runs/stream_gru.onnx"
    gradlet.compile(model, tmp_path, carry={"next": "state"}, loss="cross_entropy", unroll=2, publish=True)
    verdict = tried(tmp_path)
    assert not verdict.failures and "stream_predict_published" in verdict.called


def test_novelty_does_too_and_verify_sees_a_stale_copy(tmp_path):
    recipe = {"method": "one_pass", "novelty": 0.1, "calibrate": "standardize", "publish": True}
    gradlet.compile(new_model(tmp_path, "4"), out := tmp_path / "out", recipe, name="net")
    verdict = tried(out)
    assert not verdict.failures and "novelty_published" in verdict.called
    plant(out, "net.c", r"(run_novelty_published\(&published->copies\[)turn % 2", r"\g<1>1")
    assert "net_novelty_published" in tried(out).failures[0].where


def test_a_model_that_learns_nothing_publishes_too(tmp_path):
    folder = compiled(tmp_path, small, publish=True, train="none")
    run("gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-fsyntax-only", *folder.sources)
