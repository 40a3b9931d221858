"""What firmware may define when it compiles a model: the layer hook, and the kernels' section."""

import re

from gradlet.targets.boards import BOARDS, COMPILER
from gradlet.targets.elf import read_elf
from support.firmware import cnn, compiled, cross_compiler, mlp, run, run_on_pc
from support.manual import blocks

LOGGING = """
static const char *const kinds[NET_OP_COUNT] = NET_OP_KINDS;
static const char letters[] = {[NET_PHASE_FORWARD] = 'f', [NET_PHASE_BACKWARD] = 'b', [NET_PHASE_UPDATE] = 'u'};

void on_layer(int op, int phase) {
    if (op >= 0) printf("%c%d:%s ", letters[phase], op, kinds[op]);
}

int main(void) {
    net_results results;
    net_init(&net_a);
    CHECK(!net_predict(&net_a, &net_scratch, net_given0, net_OUTPUTS(results)));
    puts("");
    CHECK(!net_train(&net_a, &net_scratch, net_SAMPLE, NULL, NULL));
}
"""


def test_the_hook_hears_each_op_and_phase(tmp_path):
    folder = compiled(tmp_path, mlp, train="last:1", batch_size=1)
    flags = ["-O0", "-Wall", "-Werror", "-DNET_LAYER_HOOK=on_layer"]
    predicted, trained = map(str.split, run_on_pc([folder], LOGGING, tmp_path, flags).splitlines())
    assert predicted == ["f0:FULLY_CONNECTED", "f1:FULLY_CONNECTED", "f2:SOFTMAX"]
    assert trained[:2] == predicted[:2] and trained[-1] == "u1:FULLY_CONNECTED"
    assert {word[:2] for word in trained} == {"f0", "f1", "f2", "b1", "u1"}


def test_the_kernels_and_all_that_they_call_go_in_their_section(tmp_path):
    folder, image = compiled(tmp_path, cnn, int8=True, target="cortex-m7", train="last:2"), tmp_path / "image.elf"
    flags = [*BOARDS["cortex-m7"].flags, *folder.manifest["cflags"], "-ffunction-sections", "-nostartfiles"]
    flags += ['-DNET_KERNEL_ATTRIBUTE=__attribute__((section(".itcm")))', "-Wl,--gc-sections,-e,net_train,-u,net_save"]
    run(COMPILER, *flags, "-Wl,--section-start=.itcm=0x100000", *folder.sources, "-o", image)
    elf = read_elf(image)
    (itcm,) = (section for section in elf.sections if section.name == ".itcm")
    placed = {name for name, place in elf.symbols.items() if 0 <= place.start - itcm.address < len(itcm.content)}
    kernels = set(re.findall(r"GRADLET_KERNEL \w+ (\w+)", (folder.path / "net_kernels.h").read_text()))
    assert len(kernels & placed) > 10 and kernels & elf.symbols.keys() <= placed
    assert any(name.startswith("gradlet_") for name in placed) and not any("_store_" in name for name in placed)
    listing = run("arm-none-eabi-objdump", "-d", "-j", ".itcm", image)
    assert set(re.findall(r"\tb[a-z.]*\t\w+ <([\w.]+)>", listing)) - placed <= {"memset", "memcpy"}


def test_the_manual_and_the_harness_compile_without_warnings(tmp_path):
    folder = compiled(tmp_path, mlp, name="kws", train="none")
    (tmp_path / "main.c").write_text("".join(blocks("docs/board.md", "c")))
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-fsyntax-only", "-I", folder.path]
    files = tmp_path / "main.c", folder.path / "board/kws_harness.c"
    for compiler in (cross_compiler("gcc", "cortex-m0plus"), cross_compiler("clang", "cortex-m55"), ["gcc"]):
        assert run(*compiler, *flags, "-DKWS_LAYER_HOOK=on_layer", *files) == ""
    assert max(len(line) for file in folder.path.glob("board/*") for line in file.read_text().splitlines()) <= 120
