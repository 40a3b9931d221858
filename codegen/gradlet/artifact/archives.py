"""Writing an .npz whose bytes depend on nothing but its arrays."""

import io
import zipfile
from collections.abc import Mapping

import numpy as np

from gradlet.ir import Array


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """np.savez cannot take every name, and stamps the archive with the system that wrote it."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member, content = zipfile.ZipInfo(f"{name}.npy"), io.BytesIO()
            member.create_system = 0
            np.save(content, array)
            archive.writestr(member, content.getvalue())
    return file.getvalue()
