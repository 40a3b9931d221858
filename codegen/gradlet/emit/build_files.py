"""Files for build systems. None of them holds or copies C, so `DIR/*.c` stays the whole source."""

from gradlet.emit.text import render
from gradlet.link.module import Module

_PACKAGE_FILES = {
    "zephyr": ("zephyr/module.yml", "zephyr/CMakeLists.txt", "zephyr/Kconfig"),
    "arduino": ("library.properties", "library.json"),
}
_CLANG_FLAGS = ("-O", "-ffp-contract=")
"""How the advised flags start that Clang also knows."""


def render_build_files(module: Module) -> dict[str, str]:
    templates = {"CMakeLists.txt": "CMakeLists.txt", f"{module.name}.mk": "fragment.mk"}
    templates |= {name: name for package in module.recipe.package for name in _PACKAGE_FILES[package]}
    gcc_flags = module.target.cflags
    clang_flags = [flag for flag in gcc_flags if flag.startswith(_CLANG_FLAGS)]
    return {
        name: render(f"build_files/{template}.j2", module=module, gcc_flags=gcc_flags, clang_flags=clang_flags)
        for name, template in templates.items()
    }
