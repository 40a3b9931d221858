"""The emit stage: every file of an output folder, as bytes."""

import json

from gradlet.artifact.folder import MANIFEST, REPORT
from gradlet.emit.columns import wrapped
from gradlet.emit.harness import render_harness
from gradlet.emit.kernels import render_kernel
from gradlet.emit.text import render
from gradlet.kernels.kernel import Kernel
from gradlet.link.module import Extension, Module
from gradlet.targets.toolchain import runtime_file

_CORE_HEADERS = ("gradlet_port.h", "gradlet_math.h", "gradlet_tensors.h")
_FLASH_PORTS = ("nrf52", "rp2040", "stm32", "stm32_cache", "stm32_layout", "zephyr")
"""They are headers that the user includes, so no build sees them until then."""


def render_folder(module: Module) -> dict[str, bytes]:
    users: list[Kernel | Extension] = [*(function.kernel for function in module.functions), *module.extensions]
    headers = [*dict.fromkeys([*_CORE_HEADERS, *(header for user in users for header in user.headers)])]
    texts = {name: wrapped(code) for name, code in _render_c(module, headers).items()}
    texts |= _render_build_files(module)
    texts[REPORT] = render("report/page.html.j2", module=module, **vars(module.report))
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    ports = [f"ports/gradlet_{port}.h" for port in _FLASH_PORTS if "checkpoint" in module.manifest]
    files |= {name: runtime_file(name) for name in ("gradlet.h", *headers, *ports)}
    files |= module.sources
    files |= render_harness(module, files)
    manifest = {**module.manifest, "files": sorted(files)}
    return files | {MANIFEST: (json.dumps(manifest, indent=2) + "\n").encode()}


def _render_c(module: Module, headers: list[str]) -> dict[str, str]:
    definitions = [render_kernel(function) for function in module.functions]
    most_statements = max((code.count(";") for code in definitions), default=0)
    values = {"headers": headers, "most_statements": most_statements}
    files = {}
    for ending in ("h", "c"):
        sections = [
            render(f"extensions/{each.template}.{ending}.j2", module=module, **vars(each)) for each in module.extensions
        ]
        files[f"{module.name}.{ending}"] = render(f"model.{ending}.j2", module=module, sections=sections, **values)
    files[f"{module.name}_kernels.h"] = render("model_kernels.h.j2", module=module, definitions=definitions)
    files[f"{module.name}_constants.h"] = render("model_constants.h.j2", module=module)
    return files


_PACKAGE_FILES = {
    "zephyr": ("zephyr/module.yml", "zephyr/CMakeLists.txt", "zephyr/Kconfig"),
    "arduino": ("library.properties", "library.json"),
}
_CLANG_FLAGS = ("-O", "-ffp-contract=")
"""How the advised flags start that Clang also knows."""


def _render_build_files(module: Module) -> dict[str, str]:
    """None of them holds or copies C, so `DIR/*.c` stays the whole source."""
    templates = {"CMakeLists.txt": "CMakeLists.txt", f"{module.name}.mk": "fragment.mk"}
    templates |= {name: name for package in module.recipe.package for name in _PACKAGE_FILES[package]}
    gcc_flags = module.target.cflags
    clang_flags = [flag for flag in gcc_flags if flag.startswith(_CLANG_FLAGS)]
    return {
        name: render(f"build_files/{template}.j2", module=module, gcc_flags=gcc_flags, clang_flags=clang_flags)
        for name, template in templates.items()
    }
