"""A folder's public functions, read from its header so that none can be overlooked."""

import re
from dataclasses import dataclass

from gradlet.artifact.folder import Folder


@dataclass(frozen=True)
class Prototype:
    returns: str
    parameters: tuple[str, ...]
    """Their types."""


def public_functions(folder: Folder) -> dict[str, Prototype]:
    """By their names without the prefix, in the header's order."""
    header = (folder.path / f"{folder.name}.h").read_text("utf-8", errors="replace")
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    return {
        name: Prototype(returns, tuple(re.sub(r"\w+$", "", each.strip()).strip() for each in parameters.split(",")))
        for returns, name, parameters in re.findall(rf"^(\w+) {folder.name}_(\w+)\(([^;]*)\);", code, re.MULTILINE)
    }
