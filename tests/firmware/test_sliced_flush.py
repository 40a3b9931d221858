"""`flush` in time slices, and aborting. GRADLET_EVERY_BUILD=1 meters more shapes of solver."""

import os
import re

import numpy as np
import pytest

import gradlet
from gradlet import GradletError
from gradlet.api import compile_module
from gradlet.artifact.folder import open_folder
from gradlet.tools.profile import PLUGIN_OPTIONS, build_plugin
from support import needs
from support.firmware import compiled, lstm, mlp, run_on_pc, run_on_qemu
from support.lessons import blobs, new_model

ONE_PASS = {"method": "one_pass"}
FLUSHES = {
    "classes": ("8", ONE_PASS | {"classes": 3, "novelty": 0.1, "factory": True}),
    "modes": ("5", ONE_PASS | {"novelty": 0.1, "calibrate": "standardize"}),
    "values": ("18", ONE_PASS | {"values": 2}),
    "autoencoder": ("6-2-6", {"loss": "mse", "novelty": 0.1, "batch_size": 7}),
}
if os.environ.get("GRADLET_EVERY_BUILD"):
    FLUSHES |= {
        "two classes of one": ("1", ONE_PASS | {"classes": 2}),
        "many classes": ("3", ONE_PASS | {"classes": 200}),
        "wide classes": ("64", ONE_PASS | {"classes": 4, "novelty": 0.1}),
        "wide modes": ("40", ONE_PASS | {"novelty": 0.1}),
        "mode of one": ("1", ONE_PASS | {"novelty": 0.1}),
        "wide values": ("100", ONE_PASS | {"values": 1}),
        "many values": ("2", ONE_PASS | {"values": 60}),
        "exposed": ("6-9-6", {"loss": "mse", "gradients": "exposed", "calibrate": "standardize"}),
    }

FLUSH = """
__attribute__((naked, noinline)) static void begin(void) { __asm volatile("mov r11, r11\\n bx lr"); }
__attribute__((naked, noinline)) static void end(void) { __asm volatile("mov r10, r10\\n bx lr"); }
static net_state before, after;

static void draw(int number) {
    static uint32_t random = 1;
    for (int i = 0; i < NET_INPUT_SIZE; i++) {
        random = random * 1664525u + 1013904223u;
        net_given0[i] = (float)(random >> 8) / 16777216.0f + (float)(number % 3 * 4 * (i % 2));
    }
    TARGET;
}

int main(void) {
    net_init(&net_a);
    PREPARE;
    for (int number = 0; number < 40; number++) {
        draw(number);
        CHECK(!net_train(&net_a, &net_scratch, net_SAMPLE UNWANTED));
        OBSERVE;
    }
    before = after = net_a;
    CHECK(!net_flush(&after, &net_scratch) && memcmp(&before, &after, sizeof after));
    memset(&net_scratch, 0xFF, sizeof net_scratch);
    int slices = 0, dropped = 0, finished = 0;
    gradlet_status status = net_flush_begin(&net_a, &net_scratch);
    for (; status == GRADLET_AGAIN; slices++) {
        CHECK(net_flush(&net_a, &net_scratch) == GRADLET_BUSY);
        begin();
        status = net_train_resume(&net_a, &net_scratch);
        end();
    }
    CHECK(!status && !memcmp(&net_a, &after, sizeof after));

    /* Wherever it is aborted, another flush ends at the same state. */
    for (int left = 1; left <= slices; left += 1 + left * 2 / 3) {
        net_a = before;
        CHECK(net_flush_begin(&net_a, &net_scratch) == GRADLET_AGAIN);
        for (int n = left; n < slices; n++) CHECK(net_train_resume(&net_a, &net_scratch) == GRADLET_AGAIN);
        status = net_train_abort(&net_a, &net_scratch);
        dropped += !status, finished += status == GRADLET_AGAIN;
        CHECK(status || !IS_ONE_STAGE || !memcmp(&net_a, &before, sizeof before));
        while (status == GRADLET_AGAIN) begin(), status = net_train_abort(&net_a, &net_scratch), end();
        CHECK(!status && !net_flush(&net_a, &net_scratch) && !memcmp(&net_a, &after, sizeof after));
    }
    printf("%d %d %d", slices, dropped, finished);
}
"""


def least_for_flush(model, out, recipe):
    """Compiles at the smallest limit that gives `flush_begin`, by what the compiler itself says."""
    with pytest.raises(GradletError) as refusal:
        gradlet.compile(model, out, recipe, slice_cycles=1)
    limit = int(re.search(r"smallest that works is (\d+)", str(refusal.value))[1])
    notes = compile_module(model, out, recipe, {"slice_cycles": limit}).report.notes
    if more := re.search(r"smallest slice_cycles for it is (\d+)", str(notes)):
        gradlet.compile(model, out, recipe, slice_cycles=(limit := int(more[1])))
    return limit


def flushing_program(folder):
    recipe, unwanted = folder.recipe, ", NULL" * (len(folder.outputs) + 1)
    observe = f"CHECK(!net_observe(&net_a, &net_scratch, net_given0{', NULL' * len(folder.targets)}))"
    target, is_autoencoder = "", "novelty" in recipe and not folder.is_one_pass
    for port in folder.targets:
        value = f"number % {min(port.classes, 3)}" if port.classes else "net_given0[i % NET_INPUT_SIZE]"
        target = f"for (int i = 0; i < {port.size}; i++) net_given1[i] = {value}"
    lesson = f"for (int n = 0; n < 9; n++) {{ draw(n); {observe}; }} net_flush(&net_a, &net_scratch)"
    macros = {
        "TARGET": target,
        "UNWANTED": unwanted,
        "PREPARE": lesson * ("calibrate" in recipe),
        "OBSERVE": f"for (int n = 0; n < 2; n++) {{ draw(n); {observe}; }}" * ("calibrate" in recipe or is_autoencoder),
        "IS_ONE_STAGE": int(folder.is_one_pass and "calibrate" not in recipe),
    }
    return "".join(f"#define {name} {text}\n" for name, text in macros.items()) + FLUSH


@pytest.fixture(scope="module")
def metering(tmp_path_factory):
    needs.qemu()
    build_plugin(scratch := tmp_path_factory.mktemp("metering"))
    return scratch


@pytest.mark.parametrize("job", FLUSHES)
def test_a_sliced_flush_gives_the_same_bits_within_even_the_smallest_limit(tmp_path, metering, job):
    widths, recipe = FLUSHES[job]
    recipe = recipe | {"name": "net", "target": "cortex-m4"}
    if "factory" in recipe:
        x, y = blobs([0, 1, 2] * 6, 0)
        np.savez(tmp_path / "factory.npz", x=x, y=y)
        recipe["factory"] = str(tmp_path / "factory.npz")
    model = new_model(tmp_path, widths)
    limit = least_for_flush(model, tmp_path / "out", recipe)
    folder = open_folder(tmp_path / "out")
    printed = run_on_qemu([folder], flushing_program(folder), metering, options=PLUGIN_OPTIONS)
    slices, dropped, finished = map(int, printed.split())
    regions = (metering / "counts").read_text().split("--\n")[:-1]
    costs = [sum(int(row.split()[2]) for row in rows.splitlines()) for rows in regions]
    assert len(costs) >= slices > 10 and max(costs) <= limit
    assert dropped and (finished or not folder.is_one_pass)


def test_the_tightest_limits_compile_without_a_sliced_flush_and_say_so(tmp_path):
    model, recipe = new_model(tmp_path, "8"), ONE_PASS | {"classes": 3, "name": "net"}
    with pytest.warns(UserWarning, match="no net_flush_begin.* smallest slice_cycles for it is"):
        gradlet.compile(model, tmp_path / "out", recipe, slice_cycles=2000)
    assert "flush_begin(" not in (tmp_path / "out/net.h").read_text()
    with pytest.raises(GradletError) as refusal:
        gradlet.compile(new_model(tmp_path, "24"), tmp_path / "out", recipe, slice_cycles=9000, ram=1)
    least, model = int(re.search(r"use --ram (\d+)", str(refusal.value))[1]), new_model(tmp_path, "24")
    with pytest.warns(UserWarning, match="no net_flush_begin.* allow 136 B more"):
        gradlet.compile(model, tmp_path / "out", recipe, slice_cycles=9000, ram=least)
    gradlet.compile(model, tmp_path / "out", recipe, slice_cycles=9000, ram=least + 136)
    assert "flush_begin(" in (tmp_path / "out/net.h").read_text()


ABORTS = """
static net_state before, after;
static net_arena other;
static net_results r;
int main(void) {
    int dropped = 0, finished = 0;
    net_init(&before);
    for (int step = 0; step < 2; step++, before = after) {
        after = before;
        CHECK(!net_train(&after, &net_scratch, net_SAMPLE, NULL, NULL));
        for (int count = 0;; count++) {
            net_a = before;
            gradlet_status status = net_train_begin(&net_a, &net_scratch, net_SAMPLE, NULL, NULL);
            for (int n = 0; n < count && status == GRADLET_AGAIN; n++) status = net_train_resume(&net_a, &net_scratch);
            if (!status) break;
            CHECK(net_train_abort(&net_a, &other) == GRADLET_BAD_ARGUMENT);
            const gradlet_status first = status = net_train_abort(&net_a, &net_scratch);
            for (int n = 0; status == GRADLET_AGAIN; n++) {
                status = n % 2 ? net_train_resume(&net_a, &net_scratch) : net_train_abort(&net_a, &net_scratch);
            }
            CHECK(!status && !memcmp(&net_a, first ? &after : &before, sizeof after));
            dropped += !first, finished += !!first;
        }
    }
    CHECK(dropped > 2 && finished > 2);

    net_a = after, net_a.busy = UINT32_MAX - 1; /* a sliced save */
    CHECK(net_train_resume(&net_a, &net_scratch) == GRADLET_BAD_ARGUMENT);
    CHECK(net_train(&net_a, &net_scratch, net_SAMPLE, NULL, NULL) == GRADLET_BUSY);
    CHECK(!net_predict(&net_a, &other, net_given0, r.y0));
    CHECK(!net_train_abort(&net_a, &other) && !memcmp(&net_a, &after, sizeof after));
    CHECK(!net_train_abort(&net_a, &other) && !memcmp(&net_a, &after, sizeof after));
    puts("passed");
}
"""


@pytest.mark.parametrize(
    ("build", "recipe"),
    [
        (lstm, {"batch_size": 2, "slice_cycles": 3000}),
        (mlp, {"batch_size": 1, "optimizer": "sgd", "slice_cycles": 3000}),
        (mlp, {"method": "one_pass", "classes": 3, "slice_cycles": 5000}),
    ],
)
def test_a_step_aborted_after_any_slice_leaves_the_state_of_before_or_after(tmp_path, build, recipe):
    assert run_on_pc([compiled(tmp_path, build, **recipe)], ABORTS, tmp_path, ["-O0"]) == "passed\n"
