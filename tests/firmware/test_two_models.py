import subprocess

import pytest

from support import needs
from support.firmware import cnn, compiled, mlp, run, run_on_qemu


def test_two_models_share_an_arena_and_learn_as_each_does_alone(tmp_path):
    code = """
    static union { ears_arena ears; eyes_arena eyes; } shared;
    static ears_results heard;
    static eyes_results seen;
    int main(void) {
        float first[2];
        ears_init(&ears_a), ears_init(&ears_b), eyes_init(&eyes_a), eyes_init(&eyes_b);
        for (int i = 0; i < 9; i++) {
            CHECK(!ears_train(&ears_a, &shared.ears, ears_SAMPLE, ears_RESULTS(heard)));
            gradlet_status status = eyes_train_begin(&eyes_a, &shared.eyes, eyes_SAMPLE, eyes_RESULTS(seen));
            while (status == GRADLET_AGAIN) status = eyes_train_resume(&eyes_a, &shared.eyes);
            CHECK(!status);
            if (!i) first[0] = heard.losses[0], first[1] = seen.losses[0];
        }
        CHECK(heard.losses[0] < first[0] && seen.losses[0] < first[1]);
        for (int i = 0; i < 9; i++) CHECK(!ears_train(&ears_b, &ears_scratch, ears_SAMPLE, NULL, NULL));
        for (int i = 0; i < 9; i++) CHECK(!eyes_train(&eyes_b, &eyes_scratch, eyes_SAMPLE, NULL, NULL));
        CHECK(!memcmp(&ears_a, &ears_b, sizeof ears_a) && !memcmp(&eyes_a, &eyes_b, sizeof eyes_a));
        puts("passed");
    }
    """
    ears = compiled(tmp_path, mlp, name="ears", target="cortex-m4", batch_size=2)
    eyes = compiled(tmp_path, cnn, name="eyes", target="cortex-m4", batch_size=3, slice_cycles=30_000)
    assert run_on_qemu([ears, eyes], code, tmp_path, ["-O1"]) == "passed\n"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_private_headers_of_another_version_do_not_get_in_the_way(tmp_path):
    ours, theirs = (compiled(tmp_path, mlp, name=name) for name in ("ours", "theirs"))
    for header in theirs.path.glob("gradlet_*.h"):
        header.write_text("#error a private header of another version\n")
    (tmp_path / "user.c").write_text('#include "theirs.h"\n#include "ours.h"\n')
    command = ["gcc", "-fsyntax-only", "-I", theirs.path, "-I", ours.path]
    assert run(*command, *ours.sources, tmp_path / "user.c") == ""


@pytest.mark.parametrize("order", [("old", "later"), ("later", "old")])
def test_folders_whose_shared_types_differ_stop_with_a_message(tmp_path, order):
    needs.tool("gcc")
    old, later = (compiled(tmp_path, mlp, name=name, train="none") for name in ("old", "later"))
    edit(later.path / "gradlet.h", "#define GRADLET_ABI 1", "#define GRADLET_ABI 2")
    edit(later.path / "later.h", "GRADLET_ABI != 1", "GRADLET_ABI != 2")
    (tmp_path / "user.c").write_text("".join(f'#include "{name}.h"\n' for name in order))
    command = ["gcc", "-fsyntax-only", "-I", old.path, "-I", later.path, tmp_path / "user.c"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode
    assert f'#error "{order[1]}.h needs GRADLET_ABI' in done.stderr
    assert "compile both with the same gradlet" in done.stderr
