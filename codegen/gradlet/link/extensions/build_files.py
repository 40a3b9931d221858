"""Files for build systems. None of them holds or copies C, so `DIR/*.c` stays the whole source."""

from __future__ import annotations

from collections.abc import Mapping

from gradlet.emit.text import render
from gradlet.link.extensions import Feature
from gradlet.link.module import Module
from gradlet.version import __version__

_PACKAGE_FILES = {
    "zephyr": ("zephyr/module.yml", "zephyr/CMakeLists.txt", "zephyr/Kconfig"),
    "arduino": ("library.properties", "library.json"),
}
_CLANG_FLAGS = ("-O", "-ffp-contract=")
"""How the advised flags start that Clang also knows."""


class BuildFiles(Feature):
    def files(self, unit: Module) -> Mapping[str, bytes]:
        templates = {"CMakeLists.txt": "CMakeLists.txt", f"{unit.name}.mk": "fragment.mk"}
        templates |= {name: name for package in unit.recipe.package for name in _PACKAGE_FILES[package]}
        flags = unit.target.cflags
        values = {
            "unit": unit,
            "version": __version__,
            "gcc_flags": flags,
            "clang_flags": [flag for flag in flags if flag.startswith(_CLANG_FLAGS)],
        }
        return {name: render(f"build_files/{template}.j2", **values).encode() for name, template in templates.items()}


FEATURE = BuildFiles()
