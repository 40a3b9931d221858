"""A folder's public functions, read from its header so that none can be overlooked."""

from gradlet.artifact.folder import Folder
from gradlet.emit.prototypes import Prototype, prototypes_in


def public_functions(folder: Folder) -> dict[str, Prototype]:
    return prototypes_in((folder.path / f"{folder.name}.h").read_text("utf-8", errors="replace"), folder.name)
