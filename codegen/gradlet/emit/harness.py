"""The folder board/: the harness that `verify` and `profile` drive in the user's own firmware."""

import hashlib
from collections.abc import Mapping

from gradlet.emit.columns import wrapped
from gradlet.emit.prototypes import prototypes_in
from gradlet.emit.text import render
from gradlet.link.module import Module
from gradlet.targets.toolchain import runtime_file

PROTOCOL = 1
"""Raise it when a harness that was written earlier can no longer be driven in the same way."""
_HEADERS = ("gradlet_commands.h", "gradlet_harness.h", "gradlet_link.h", "gradlet_player.h", "gradlet_timing.h")


def harness_file(name: str, ending: str = "c") -> str:
    return f"board/{name}_harness.{ending}"


def render_harness(module: Module, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Its stamp is a digest of the model, the recipe and the C among `files`, and tells one compile from another."""
    made = {f"board/{header}": runtime_file(f"harness/{header}") for header in _HEADERS}
    code = {name: content for name, content in files.items() if name.endswith((".c", ".h")) and "/" not in name}
    digest = hashlib.sha256()
    for _, content in sorted({**code, **module.sources, **made}.items()):
        digest.update(content)
    values = {
        "name": module.name,
        "macro": module.macro,
        "weight_count": module.weight_count,
        "functions": prototypes_in(files[f"{module.name}.h"].decode(), module.name),
        "protocol": PROTOCOL,
        "stamp": [f"0x{digest.hexdigest()[at : at + 8]}u" for at in (0, 8)],
    }
    for ending in "ch":
        made[harness_file(module.name, ending)] = wrapped(render(f"harness/board.{ending}.j2", **values)).encode()
    return made
