"""Planting a fault in a folder's C."""

import re


def plant(folder, file, pattern, replacement, count=1):
    text, found = re.subn(pattern, replacement, (folder / file).read_text(), count=count, flags=re.DOTALL)
    assert found, f"{file} has nothing like {pattern}"
    (folder / file).write_text(text)


def plant_at_start(folder, function, statement):
    """`function` has the folder's prefix."""
    plant(folder, f"{function.split('_')[0]}.c", rf"\n\w+ {function}\([^;{{]*\{{", rf"\g<0> {statement}")
