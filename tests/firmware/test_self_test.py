import re
import shutil

import pytest

from gradlet.artifact.folder import open_folder
from support.firmware import cnn, compiled, cross_compiler, lstm, mlp, run, run_on_pc, run_on_qemu

CALL = "net_self_test(&net_a, &net_scratch, net_SAMPLE, net_OUTPUTS(r))"
MAIN = f"""
static net_results r;
int main(void) {{
    printf("%d", {CALL});
    net_init(&net_b);
    CHECK(!memcmp(&net_a, &net_b, sizeof net_a));
}}
"""
CONSTANTS, PREDICTION, LOSS, UPDATE, GUARD = "-2", "-3", "-4", "-5", "-6"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("sound"), mlp, self_test=True)


def test_a_sound_build_passes_unless_the_fpu_rounds_another_way(tmp_path):
    code = f"""
    static net_results r;
    int main(void) {{
        for (unsigned mode = 0; mode < 5; mode++) {{ /* the last is flush-to-zero, which does no harm */
            __asm volatile("vmsr fpscr, %0" : : "r"(mode << 22));
            printf("%d ", {CALL});
        }}
    }}
    """
    folder = compiled(tmp_path, mlp, self_test=True, target="cortex-m4")
    assert run_on_qemu([folder], code, tmp_path).split() == ["0", "-1", "-1", "-1", "0"]


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "expected"),
    [
        ("net_constants.h", r"(= \{\n +-?\d\.\d{5})(\d)", lambda m: f"{m[1]}{(int(m[2]) + 5) % 10}", CONSTANTS),
        ("net.c", r"(net_run_predict\((?s:.*?))\bnet_\w+\(.*state->op0_weight.*", r"\1", PREDICTION),
        ("net.c", r"(net_run_train\((?s:.*?))\bnet_f32_cross_entropy_\d+\(.*", r"\1", LOSS),
        ("net.c", r"state->rate_scale = factor", "state->rate_scale = 0.7f * factor", UPDATE),
        ("net.c", r"\? GRADLET_DIVERGED : status", "? 1 : GRADLET_OK", GUARD),
    ],
)
def test_a_fault_is_caught_and_named(sound, tmp_path, file, pattern, replacement, expected):
    broken = shutil.copytree(sound.path, tmp_path / "broken")
    text, count = re.subn(pattern, replacement, (broken / file).read_text(), count=1)
    assert count
    (broken / file).write_text(text)
    assert run_on_pc([open_folder(broken)], MAIN, tmp_path, ["-O0"]) == expected


@pytest.mark.parametrize("recipe", [{}, {"int8": True, "batch_size": 1, "optimizer": {"kind": "sgd"}}])
def test_leaving_out_any_call_that_learning_needs_is_caught(tmp_path, recipe):
    folder, calls = compiled(tmp_path, cnn, self_test=True, **recipe), []

    def optional(call):
        calls.append(call[1])
        return f"if (omitted != {len(calls)}) {call[0]}"

    head, marker, rest = folder.sources[0].read_text().partition("gradlet_status net_run_train")
    rest = re.sub(r"(?m)^ +net_([fiu]\d+_\w+)\(", optional, rest)
    folder.sources[0].write_text(f"extern int omitted;\n{head}{marker}{rest}")
    code = f"""
    #include <sys/wait.h>
    #include <unistd.h>
    static net_results r;
    int omitted;
    int main(void) {{
        for (int status; omitted <= {len(calls)}; omitted++) {{
            if (!fork()) _exit({CALL}); /* a kernel may crash on what was never written */
            wait(&status);
            printf("%d ", status);
        }}
    }}
    """
    whole, *statuses = run_on_pc([folder], code, tmp_path, ["-O0"]).split()
    missed = [call for call, status in zip(calls, statuses, strict=True) if status == "0"]
    assert whole == "0" and len(calls) > 20
    # The test asks train for no predictions, and any key rounds as well as another.
    assert len(missed) <= 3 and all(re.search("softmax|copy|random_key", call) for call in missed), missed


@pytest.mark.parametrize(
    ("build", "recipe"),
    [
        (lstm, {"optimizer": {"kind": "lamb", "lr": {"kind": "constant", "start": 1e-6, "warmup": 9}}}),
        (mlp, {"optimizer": {"kind": "sgd"}, "batch_size": 1, "dropout": {"1": 0.3}, "loss": [{"kind": "mse"}]}),
        (mlp, {"gradients": "exposed", "train": "all:bias"}),
    ],
)
def test_other_recipes_pass(tmp_path, build, recipe):
    assert run_on_pc([compiled(tmp_path, build, self_test=True, **recipe)], MAIN, tmp_path, ["-O0"]) == "0"


def test_a_model_that_only_predicts_is_tested_too(tmp_path):
    folder = compiled(tmp_path, cnn, self_test=True, train="none")
    assert run_on_pc([folder], MAIN.replace("net_SAMPLE", "net_given0"), tmp_path, ["-O0"]) == "0"


def test_it_takes_little_flash_and_none_unless_called(sound, tmp_path):
    gcc = [*cross_compiler("gcc", "cortex-m4"), "-Os", "-ffunction-sections", "-fdata-sections"]
    for name, folder in (("with.o", sound), ("without.o", compiled(tmp_path, mlp))):
        run(*gcc, "-c", *folder.sources, "-o", name, cwd=tmp_path)

    def flash(name, *functions):
        kept = [f"-Wl,-u,net_{function}" for function in ("predict", "train", "flush", *functions)]
        run(*gcc, name, "-nostartfiles", "-Wl,--gc-sections,-e,net_init", *kept, "-o", "image", cwd=tmp_path)
        return int(run("arm-none-eabi-size", tmp_path / "image").splitlines()[1].split()[0])

    assert flash("with.o") <= flash("without.o") < flash("with.o", "self_test") < flash("without.o") + 2048
