"""Breaking long lines of C, so that templates need not know how long a model's names are."""

import itertools
import re
import textwrap

COLUMNS = 120
_CONTINUATION = " " * 8
_BREAKS = ("; ", ", ", " = ", " += ", " ? ", " : ", " || ", " && ", " + ", " - ", " * ", "(", "] ")
"""What a line may end after. At the same depth of brackets, earlier ones are preferred."""
_TOKENS = re.compile(r'"[^"]*"|".*|[][(){} ]')
_DEPTH_CHANGES = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
_ENDS_IN_COMMENT = re.compile(r"(\s*)(\S.*?) +(/\*.*\*/)")


def wrapped(code: str) -> str:
    lines = (line if len(line) <= COLUMNS else "\n".join(_broken(line)) for line in code.split("\n"))
    return "\n".join(lines)


def _broken(line: str) -> list[str]:
    indent = line[: len(line) - len(line.lstrip())]
    if line.lstrip().startswith(("/* ", "* ")):
        margin = f"{indent} * " if line.lstrip()[0] == "/" else f"{indent}* "
        # No line may start with the end of the comment, which would leave a lone star ahead of it.
        words = line.replace(" */", "\0*/")
        lines = textwrap.wrap(words, COLUMNS, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False)
        return [each.replace("\0", " ") for each in lines]
    if parts := _ENDS_IN_COMMENT.fullmatch(line):
        comment, code = wrapped(indent + parts[3]), wrapped(indent + parts[2])
        # The compiler looks for this one just ahead of the next case.
        return [code, comment] if "fall through" in comment else [comment, code]
    if block := _as_block(line):
        return [wrapped(f"{block[0]} {{"), wrapped(f"{indent}    {block[1]}"), f"{indent}}}"]
    joiner = " \\" if line.startswith("#") else ""
    lines, start = [], len(indent)
    while len(line) > COLUMNS and (end := _best_break(line, start, COLUMNS - len(joiner))):
        lines.append(line[:end].rstrip() + joiner)
        line, start = indent + _CONTINUATION + line[end:], len(indent + _CONTINUATION)
    return [*lines, line]


def _as_block(line: str) -> tuple[str, str] | None:
    """The head and the body of a function, condition or loop that is on one line."""
    if function := re.fullmatch(r"(\w.*?\)) \{ (.*;) \}", line):
        return function[1], function[2]
    if re.match(r"\s*(if|for|while) \(.*;$", line):
        depths = itertools.accumulate((character == "(") - (character == ")") for character in line)
        end = next((at for at, depth in enumerate(depths, 1) if not depth and line[at - 1] == ")"), len(line))
        return (line[:end], line[end + 1 :]) if line[end + 1 :] else None
    return None


def _best_break(line: str, start: int, limit: int) -> int | None:
    """The outermost place that leaves a line at least half full, and of those the last."""
    depth, options = 0, []
    for token in _TOKENS.finditer(line, start, limit + 1):
        at = token.end()
        depth += _DEPTH_CHANGES.get(token[0], 0)
        is_break = token[0] in " (" and line.endswith(_BREAKS, start, at)
        if is_break and len(line[:at].rstrip()) <= limit and line[at:].strip("{ "):
            rank = next(rank for rank, text in enumerate(_BREAKS) if line.endswith(text, start, at))
            options.append((at < (start + limit) // 2, depth, rank, -at))
    return -min(options)[-1] if options else None
