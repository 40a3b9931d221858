import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gradlet
from gradlet.errors import GradletError
from support import needs
from support.firmware import compiled, cross_compiler, mlp, run
from support.manual import blocks

MAIN = """
#include <stdio.h>
#include "net.h"
static net_state state;
int main(void) { net_init(&state); printf("%d %d", NET_BATCH_SIZE, NET_OUTPUT_SIZE); return (int)net_step(&state); }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("packages"), mlp, train="last:1", package=["zephyr", "arduino"])


def test_packages_come_on_request_and_add_no_source(folder, tmp_path):
    plain = compiled(tmp_path, mlp)
    extra = set(folder.manifest["files"]) - set(plain.manifest["files"])
    assert extra == {"library.json", "library.properties", *(f"zephyr/{f.name}" for f in folder.path.glob("zephyr/*"))}
    assert sorted(folder.path.rglob("*.c")) == [folder.path / "board/net_harness.c", folder.path / "net.c"]
    build = json.loads((folder.path / "library.json").read_text())["build"]
    assert (build["srcFilter"], build["flags"]) == (["+<net.c>"], folder.manifest["cflags"])


@pytest.mark.parametrize("target", ["net.o", "objects/net.o"])
def test_make_gives_the_advised_flags_to_the_model_alone(folder, tmp_path, target):
    (tmp_path / "main.c").write_text(MAIN)
    (tmp_path / "objects").mkdir()
    (tmp_path / "Makefile").write_text(
        f"include {folder.path}/net.mk\nCFLAGS = -Os $(NET_INCLUDES)\nvpath %.c $(dir $(NET_SOURCES))\n"
        f"main: main.o {target}\nobjects/%.o: %.c\n\t$(CC) $(CFLAGS) -c $< -o $@\n"
    )
    lines = run("make", cwd=tmp_path).splitlines()
    flags = " ".join(folder.manifest["cflags"])
    assert [flags in line for line in lines if " -c " in line] == [False, True]
    assert run(tmp_path / "main") == "8 5"


def test_cmake_compiles_the_model_again_only_when_something_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    source, build = tmp_path / "my project", tmp_path / "my build"
    compiled(source, mlp, train="none")
    (source / "main.cpp").write_text(MAIN)
    (source / "recipe.toml").write_text("batch_size = 3")
    (source / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(user CXX)\nset(CMAKE_EXPORT_COMPILE_COMMANDS ON)\n"
        f'include("{needs.ROOT}/runtime_c/cmake/gradlet.cmake")\n'
        "gradlet_add_model(net MODEL net.tflite RECIPE recipe.toml OPTIONS --train none)\n"
        "add_executable(main main.cpp)\ntarget_link_libraries(main net)\n"
    )

    def built():
        run("cmake", "--build", build)
        return run(build / "main"), (build / "gradlet/net/net.c").stat().st_mtime_ns

    needs.tool("g++", "make")
    run("cmake", "-S", source, "-B", build)
    printed, written = built()
    assert printed == "3 5"
    commands = json.loads((build / "compile_commands.json").read_text())
    advised = {Path(entry["file"]).name: "-ffp-contract" in entry["command"] for entry in commands}
    assert advised == {"main.cpp": False, "net.c": True}
    (source / "recipe.toml").touch()
    assert built() == (printed, written)
    (source / "recipe.toml").write_text("batch_size = 4")
    assert built()[0] == "4 5"
    compiled(source, lambda net: net.dense(net.input((1, 2)), 7), train="none")
    assert built()[0] == "4 7"
    (source / "recipe.toml").write_text("batch_sise = 4")
    failed = subprocess.run(["cmake", "--build", build], capture_output=True, text=True)
    assert failed.returncode and "batch_sise" in failed.stderr


def test_arduino_builds_a_sketch_with_the_folder_as_a_library(folder, tmp_path):
    needs.tool("arduino-builder", "arduino-ctags", "arm-none-eabi-g++")
    core = tmp_path / "hardware/test/arm/cores/bare"
    core.mkdir(parents=True)
    (core / "Arduino.h").write_text("void setup(), loop();\n")
    (core / "main.cpp").write_text('#include "Arduino.h"\nint main() { setup(); for (;;) loop(); }\n')
    (core.parents[1] / "boards.txt").write_text("m4.name=M4\nm4.build.core=bare\nm4.build.board=M4\n")
    gcc = " ".join(cross_compiler("gcc", "cortex-m4")) + " -Os -fno-exceptions"
    compiling = f'{gcc} -c {{includes}} "{{source_file}}" -o "{{object_file}}"'
    (core.parents[1] / "platform.txt").write_text(
        f"name=test\nversion=1.0.0\nrecipe.c.o.pattern={compiling}\nrecipe.cpp.o.pattern={compiling}\n"
        f'recipe.preproc.macros={gcc} -E -xc++ {{includes}} "{{source_file}}" -o "{{preprocessed_file_path}}"\n'
        'tools.ctags.pattern=arduino-ctags -u --language-force=c++ -f - --fields=KSTtzns "{source_file}"\n'
        'recipe.ar.pattern=arm-none-eabi-ar rcs "{archive_file_path}" "{object_file}"\n'
        f'recipe.c.combine.pattern={gcc} -nostartfiles -e main {{object_files}} "{{archive_file_path}}" '
        '-o "{build.path}/image.elf"\n'
    )
    shutil.copytree(folder.path, tmp_path / "libraries/net")
    for name in ("sketch", "build", "tools"):
        (tmp_path / name).mkdir()
    (tmp_path / "sketch/sketch.ino").write_text(
        "#include <net.h>\nnet_state state;\nvoid setup() { net_init(&state); }\nvoid loop() {}\n"
    )
    paths = ["-hardware", "hardware", "-tools", "tools", "-libraries", "libraries", "-build-path", tmp_path / "build"]
    printed = run("arduino-builder", *paths, "-verbose", "-fqbn", "test:arm:m4", "sketch/sketch.ino", cwd=tmp_path)
    assert "Using library net at version" in printed
    assert " T net_train\n" in run("arm-none-eabi-nm", tmp_path / "build/image.elf")


def test_only_a_model_with_checkpoints_gets_the_flash_ports(folder, tmp_path):
    ports = {file.name: file.read_text() for file in (needs.ROOT / "runtime_c/ports").iterdir()}
    assert {file.name: file.read_text() for file in folder.path.glob("ports/*")} == ports
    assert [line for text in ports.values() for line in text.splitlines() if len(line) > 120] == []
    assert not (compiled(tmp_path, mlp, train="none").path / "ports").exists()


def test_macros_put_frozen_and_initial_weights_in_sections(folder, tmp_path):
    def sizes(**sections):
        macros = [f'-DNET_{kind}_ATTRIBUTE=__attribute__((section("{name}")))' for kind, name in sections.items()]
        run(*cross_compiler("gcc", "cortex-m4"), *macros, "-c", *folder.sources, "-o", tmp_path / "net.o")
        rows = map(str.split, run("arm-none-eabi-size", "-A", tmp_path / "net.o").splitlines())
        return {row[0]: int(row[1]) for row in rows if row and row[0] in sections.values()}

    apart = sizes(WEIGHTS=".fast", INITIAL_WEIGHTS=".slow")
    assert apart[".slow"] == 4 * folder.weight_count
    assert apart[".fast"] >= 4 * 24 * 18
    assert sizes(WEIGHTS=".both") == {".both": sum(apart.values())}


def test_the_manual_names_the_target_that_zephyr_gets(tmp_path):
    compiled(tmp_path, mlp, name="kws", package=["zephyr"])
    (example,) = (block for block in blocks("docs/build-systems.md", "cmake") if "section(" in block)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(app C)\nset(CONFIG_GRADLET_KWS y)\n"
        "macro(zephyr_library_named name)\nadd_library(${name} STATIC)\nset(current ${name})\nendmacro()\n"
        "macro(zephyr_library_sources)\ntarget_sources(${current} PRIVATE ${ARGV})\nendmacro()\n"
        "macro(zephyr_include_directories)\nendmacro()\nmacro(zephyr_library_compile_options)\nendmacro()\n"
        f"add_subdirectory(kws/zephyr)\n{example}"
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    run("cmake", "--build", tmp_path / "build")
    assert "\n.qspi " in run("size", "-A", tmp_path / "build/kws/zephyr/libgradlet_kws.a")


def built_by_cmake(folder, scratch, before, link, after="", options=()):
    """Builds a library that uses the model, and returns the model's compile command."""
    (scratch / "user.c").write_text(f'#include "{folder.name}.h"\nvoid user(void) {{ {folder.name}_init(0); }}\n')
    (scratch / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.20)\nproject(user C)\n{before}\nadd_subdirectory({folder.name})\n"
        f"add_library(user STATIC user.c)\ntarget_link_libraries(user {link})\n{after}\n"
    )
    run("cmake", "-S", scratch, "-B", scratch / "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *options)
    run("cmake", "--build", scratch / "build")
    commands = json.loads((scratch / "build/compile_commands.json").read_text())
    return next(entry["command"] for entry in commands if entry["file"].endswith(f"/{folder.name}.c"))


@pytest.mark.parametrize(
    ("name", "link", "before", "after"),
    [
        ("test", "test", "", ""),
        ("test", "test", "enable_testing()", ""),
        ("test", "gradlet_test", "", "enable_testing()"),
        ("package", "package", "", "include(CPack)"),
        ("preinstall", "gradlet_preinstall", "", ""),
        ("debug", "gradlet_debug", "", ""),
    ],
)
def test_a_name_that_cmake_reserves_keeps_its_c_prefix(tmp_path, name, link, before, after):
    folder = compiled(tmp_path, mlp, name=name, train="none")
    assert folder.name == name
    assert "-ffp-contract=off" in built_by_cmake(folder, tmp_path, before, link, after)


@pytest.mark.parametrize("identity", ["", "set(CMAKE_C_COMPILER_ID GNU)"])
def test_cmake_takes_a_forced_compiler(tmp_path, identity):
    needs.qemu()
    (tmp_path / "toolchain.cmake").write_text(
        "set(CMAKE_SYSTEM_NAME Generic)\nset(CMAKE_C_COMPILER arm-none-eabi-gcc)\nset(CMAKE_C_COMPILER_FORCED TRUE)\n"
        f'{identity}\nset(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m4 -mthumb")\n'
    )
    options = [f"-DCMAKE_TOOLCHAIN_FILE={tmp_path}/toolchain.cmake"]
    command = built_by_cmake(compiled(tmp_path, mlp, train="none"), tmp_path, "", "net", options=options)
    assert "-mcpu=cortex-m4" in command and "-ffp-contract=off" in command


@pytest.mark.parametrize("place", ["old net", "a b/c d e/net", ".", "{here}/my net"])
def test_make_finds_a_folder_whose_path_has_spaces(folder, tmp_path, place):
    place = place.format(here=tmp_path)
    shutil.copytree(folder.path, tmp_path / place, dirs_exist_ok=True)
    (tmp_path / "net").mkdir()
    for other in ["net/net.mk", *(f"{number}.d" for number in range(20))]:
        (tmp_path / other).touch()
    (tmp_path / "main.c").write_text(MAIN)
    fragment = f"{place}/net.mk".removeprefix("./").replace(" ", "\\ ")
    (tmp_path / "Makefile").write_text(
        f"include *.d {fragment}\nmain: main.c $(NET_SOURCES) $(NET_HEADERS)\n"
        "\t@$(CC) $(NET_INCLUDES) main.c $(NET_SOURCES) -o $@\n\t@ls $(NET_HEADERS)\n"
    )
    headers = [(tmp_path / line).resolve() for line in run("make", "-s", cwd=tmp_path).splitlines()]
    assert sorted(headers) == sorted((tmp_path / place).resolve().glob("*.h"))
    assert run(tmp_path / "main") == "8 5"


@pytest.mark.parametrize("name", ["aux", "CON", "nul", "Com1", "lpt9"])
def test_no_file_is_named_after_a_windows_device(tmp_path, name):
    folder = compiled(tmp_path, mlp, name=name, train="none")
    assert [source.name for source in folder.sources] == [f"model_{name}.c"]
    with pytest.raises(GradletError, match=f"device on Windows.*use 'model_{name}'"):
        gradlet.compile(tmp_path / f"{name}.tflite", tmp_path / "named", name=name)
