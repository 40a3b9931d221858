"""Reading the manual's pages, whose listings the tests run."""

import re

from support import needs


def text(page):
    return (needs.ROOT / page).read_text("utf-8")


def blocks(page, language=r"\w+", heading=None):
    """The code blocks of a page, or of one of its sections."""
    part = text(page).split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text(page)
    return re.findall(rf"^```{language}\n(.*?)^```", part, re.DOTALL | re.MULTILINE)
