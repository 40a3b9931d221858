"""Adding what `profile` measured to a folder's report.html."""

import re
from contextlib import suppress

from gradlet.artifact.files import write_file
from gradlet.artifact.folder import REPORT, Folder
from gradlet.artifact.profile import Profile
from gradlet.emit.text import render
from gradlet.errors import GradletError

_MEASURED = re.compile(r"(?<=<!-- measured -->).*?(?=<!-- /measured -->)", re.DOTALL)


def add_profile(folder: Folder, profile: Profile) -> bool:
    """False if the report has no place for it, as in a folder of the first release, or cannot be written."""
    path, section = folder.path / REPORT, render("report/measured.html.j2", profile=profile)
    with suppress(OSError, UnicodeDecodeError, GradletError):
        page, places = _MEASURED.subn(lambda _: section, path.read_text("utf-8"), count=1)
        if places:
            write_file(path, page.encode())
            return True
    return False
