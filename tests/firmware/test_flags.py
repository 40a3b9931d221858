"""The flags that firmware is built with change no result, and no call outgrows NAME_STACK_BYTES under them."""

import functools
import itertools
import os
import re

import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.tools.players import qemu_player
from gradlet.tools.verify import TRACING, verify
from support import needs
from support.every_call import make_every_call
from support.firmware import cnn, compiled, cross_compiler, lstm, run

M0PLUS, M4, M55 = CORES = ("cortex-m0plus", "cortex-m4", "cortex-m55")
MODELS = {
    "float": (cnn, {"batch_size": 2}),
    "int8": (cnn, {"int8": True, "batch_size": 1, "optimizer": "sgd"}),
    "recurrent": (lstm, {"optimizer": {"kind": "lamb", "clip_norm": 1.0}, "gradients": "exposed"}),
}
EXTENSIONS = {
    "train": "last:2",
    "spare_classes": 2,
    "replay": {"capacity": 8, "bits": 8},
    "keep_if_better": "accuracy",
    "slice_cycles": 200_000,
    "publish": True,
    "self_test": True,
}
CALLBACK_BYTES = 32
"""The stack of the tests' flash callbacks and their memcpy, which NAME_STACK_BYTES leaves out."""

PIC = "-fPIC -msingle-pic-base -mpic-register="
GUARDED = "-O0 -ffixed-r9 -fstack-protector-all"
PROFILED = f"-Og -finstrument-functions --coverage -fno-omit-frame-pointer {PIC}r10"
EVERY_BUILD = [
    *(f"{compiler} -O{level}" for compiler in ("gcc", "clang") for level in "0g1s3"),
    *(
        f"{compiler} -O2 {flag}"
        for compiler in ("gcc", "clang")
        for flag in ("-fstack-protector-all", "-finstrument-functions", "-ffixed-r9", "-mno-unaligned-access")
    ),
    *(f"gcc -O2 {flag}" for flag in ("--coverage", "-pg", "-flto", f"{PIC}r9", f"{PIC}r10", "-fno-omit-frame-pointer")),
    *(f"{compiler} {GUARDED}" for compiler in ("gcc", "clang")),
    f"gcc {PROFILED}",
    "gcc -Os -ffixed-r9 -ffixed-r10 -fno-omit-frame-pointer",
    "gcc -O0 -flto",
    "clang -O2",
]
CASES = [
    *((model, core, f"gcc {GUARDED}") for model in ("float", "int8") for core in CORES),
    *(("int8", core, f"gcc {PROFILED}") for core in (M4, M55)),
    ("float", M4, "gcc -Og"),
    ("recurrent", M55, "gcc -Og -finstrument-functions"),
    ("extensions", M4, "gcc -O0"),
    ("int8", M4, "gcc -Os -mno-unaligned-access"),
    ("int8", M55, "clang -O2 -ffixed-r9"),
    ("int8", M55, f"clang {GUARDED}"),
    ("float", M4, "clang -O2"),
    ("float", M0PLUS, "clang -O1"),
    ("float", M55, "clang -O0 -mfpu=fpv5-d16"),
    ("float", M55, "clang -O2 -mfpu=fpv5-d16"),
]
if os.environ.get("GRADLET_EVERY_BUILD"):
    CASES = list(itertools.product([*MODELS, "extensions"], CORES, EVERY_BUILD))


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def make(model, core):
        scratch = tmp_path_factory.mktemp(model)
        if model in MODELS:
            build, recipe = MODELS[model]
            return compiled(scratch, build, target=core, **recipe)
        source = needs.corpus("exports/keras_conv_bn_relu6_dw.tflite")
        gradlet.compile(source, scratch, EXTENSIONS, name="net", target=core)
        return open_folder(scratch)

    return make


@pytest.fixture(scope="module")
def advised_results(folder_of, tmp_path_factory):
    """The build that the other tests hold to NumPy."""

    @functools.cache
    def make(model, core):
        return make_every_call(folder_of(model, core), tmp_path_factory.mktemp("advised"), "gcc", ["-O2"]).results

    return make


@pytest.mark.parametrize(("model", "core", "build"), CASES, ids=str)
def test_every_call_gives_the_same_bits_within_its_stack(folder_of, advised_results, tmp_path, model, core, build):
    folder, (compiler, *flags) = folder_of(model, core), build.split()
    outcome = make_every_call(folder, tmp_path, compiler, flags)
    assert outcome.results == advised_results(model, core)
    assert dict(outcome.results)["flush"] != dict(outcome.results)["evaluate"], "nothing was learned"

    if compiler == "gcc" or ("-O0" not in flags and core != M0PLUS):
        assert outcome.allowed == folder.manifest["memory"]["stack_bytes"]
    own = {call: used - CALLBACK_BYTES * ("save" in call or "load" in call) for call, used in outcome.stack.items()}
    if "--coverage" not in flags:
        assert {call: used for call, used in own.items() if used > outcome.allowed} == {}

    # An interrupt may come at any instruction, so a reserved register must not even be borrowed.
    listing = run("arm-none-eabi-objdump", "-d", "-marmv8.1-m.main", "-Mreg-names-std", outcome.code)
    for register in re.findall(r"-ffixed-(r\d+)", build):
        assert re.findall(rf".*\b{register}\b.*", listing) == []


def test_a_debug_build_passes_verify(folder_of):
    needs.qemu()
    folder = folder_of("int8", M4)
    with qemu_player(folder, [*TRACING, *GUARDED.split(), "-finstrument-functions"]) as play:
        verdict = verify(folder, play)
    assert verdict.findings and not verdict.failures


@pytest.mark.parametrize(
    ("core", "cpu"), [(M4, "cortex-m23 -mfloat-abi=soft"), (M55, "cortex-m55+nofp -mfloat-abi=softfp")]
)
def test_clang_gets_no_instruction_that_the_core_lacks(folder_of, tmp_path, core, cpu):
    command = [*cross_compiler("clang", M0PLUS), *f"-mcpu={cpu}".split(), "-O1"]
    run(*command, "-c", *folder_of("int8", core).sources, "-o", tmp_path / "net.o")
    assert " T net_train\n" in run("arm-none-eabi-nm", tmp_path / "net.o")


def test_no_assembly_breaks_the_rules_of_the_port_header():
    for path in (*needs.ROOT.glob("runtime_c/*.h"), *needs.ROOT.glob("templates/kernels/**/*.j2")):
        code = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        assert re.findall(r"\b(?:naked|r7|r9|r10|r11)\b", code) == [], path.name
