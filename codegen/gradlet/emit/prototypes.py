"""The public functions that a model's header declares."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Prototype:
    returns: str
    parameters: tuple[str, ...]
    """Their types."""


def prototypes_in(header: str, prefix: str) -> dict[str, Prototype]:
    """By their names without the prefix, in the header's order."""
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    return {
        name: Prototype(returns, tuple(re.sub(r"\w+$", "", each.strip()).strip() for each in parameters.split(",")))
        for returns, name, parameters in re.findall(rf"^(\w+) {prefix}_(\w+)\(([^;]*)\);", code, re.MULTILINE)
    }
