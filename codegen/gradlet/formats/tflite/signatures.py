"""Choosing among a file's signatures. The rest of this package finds the chosen one as subgraph 0."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from gradlet.errors import GradletError
from gradlet.formats.tflite.file import File, Table, callees, parse, reorder_subgraphs, text
from gradlet.ir import require

_DEFAULT, _UNNAMED = "serving_default", "main"
_MOST = 256


def signatures(file: File) -> dict[str, int]:
    """The subgraph of each, by name. The first subgraph can be chosen even if no signature names it."""
    found = {text(each.signatureKey): int(each.subgraphIndex) for each in file.tree.signatureDefs or []}
    require(len(found) <= _MOST, f"it has over {_MOST} signatures")
    exist = all(index < len(file.tree.subgraphs) for index in found.values())
    require(exist, "the subgraph of a signature does not exist, so the file is damaged")
    return found if 0 in found.values() else found | {_UNNAMED: 0}


def open_signature(content: bytes, wanted: str | None) -> tuple[File, str | None]:
    """The file with that signature's subgraph first, and the name to record, if there was a choice."""
    file = parse(content)
    choices = signatures(file)
    name = _default(file, choices) if wanted is None else wanted
    if name not in choices:
        problem = "it has several signatures" if name is None else f"it has no signature {name!r}"
        raise GradletError(f"{problem}; give --signature with one of {', '.join(map(repr, choices))}")
    file = replace(file, main=choices[name])
    reorder_subgraphs(file.tree, file.order())
    return file, name if len(choices) > 1 else wanted


def fingerprint(file: File, subgraph: int) -> bytes:
    """The file's own for its first subgraph. Ops are numbered within a subgraph, so any other needs one of its own."""
    whole = file.fingerprint()
    return hashlib.sha256(whole + subgraph.to_bytes(4, "little")).digest() if subgraph else whole


def input_aliases(file: File) -> dict[str, int]:
    """The chosen signature's short names for its input tensors."""
    own = (each for each in file.tree.signatureDefs or [] if each.subgraphIndex == 0)
    return {text(port.name): port.tensorIndex for each in own for port in each.inputs or []}


def reached_from(tree: Table, start: int) -> list[int]:
    """A subgraph, and all that it calls."""
    found, pending = {start: None}, [start]
    while pending:
        for operator in tree.subgraphs[pending.pop()].operators or []:
            called = callees(operator.builtinOptions or operator.builtinOptions2).values()
            fresh = {index: None for index in called if index not in found and 0 <= index < len(tree.subgraphs)}
            found |= fresh
            pending += fresh
    return list(found)


def _default(file: File, choices: dict[str, int]) -> str | None:
    """A file for on-device training has no serving_default, but only one signature that is there to predict."""
    if _DEFAULT in choices:
        return _DEFAULT
    named = [text(each.signatureKey) for each in file.tree.signatureDefs or []] or list(choices)
    candidates = named if len(named) == 1 else list(_predicting(file, choices))
    return candidates[0] if len(candidates) == 1 else None


def _predicting(file: File, choices: dict[str, int]) -> Iterator[str]:
    for name, index in choices.items():
        graph = file.tree.subgraphs[index]
        kinds = {file.operator_name(operator.opcodeIndex) for operator in graph.operators or []}
        has_inputs = graph.inputs is not None and len(graph.inputs)
        if has_inputs and kinds.isdisjoint(("ASSIGN_VARIABLE", "CUSTOM 'FlexSave'", "CUSTOM 'FlexSaveV2'")):
            yield name
