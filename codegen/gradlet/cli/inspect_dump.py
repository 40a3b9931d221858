"""`gradlet inspect` on a checkpoint or a dump of flash: its records, with no folder to compare them to."""

import json
from pathlib import Path
from typing import Any

from gradlet.artifact.checkpoint import OPTIMIZER, WEIGHTS
from gradlet.artifact.intel_hex import Image
from gradlet.artifact.names import unpacked_names
from gradlet.artifact.records import FORMAT, MAGIC, Record, broken_headers, find_records
from gradlet.artifact.samples import REPLAY
from gradlet.cli.table import print_table
from gradlet.tools.checkpoint_files import read_image

_FIELDS = ("offset", "address", "sequence", "kind", "identity", "step", "bytes", "damage")
_KINDS = {OPTIMIZER: "checkpoint", WEIGHTS: "weights", REPLAY: "replay"}


def as_dump(path: Path) -> Image | None:
    """None for what may be a model, which can have any name."""
    if path.suffix.lower() in (".tflite", ".circle", ".onnx") or not path.is_file():
        return None
    image = read_image(path)
    is_erased = image.content[:4] in (b"\xff" * 4, bytes(4))
    has_headers = image.content.startswith(MAGIC) or any(find_records(image.content)) or broken_headers(image.content)
    return image if image.starts or is_erased or has_headers else None


def list_records(image: Image, as_json: bool) -> None:
    found = [_described(record) for record in find_records(image.content)]
    found += [{"offset": offset, "damage": "broken header"} for offset in broken_headers(image.content)]
    entries: list[dict[str, Any]] = [
        dict.fromkeys(_FIELDS) | entry | {"address": image.address(entry["offset"])} for entry in found
    ]
    if as_json:
        print(json.dumps({"records": entries}, indent=2))
        return
    if entries:
        place = "address" if image.starts else "offset"
        rows = [
            [f"{entry[place]:#010x}", *("" if entry[key] is None else entry[key] for key in _FIELDS[2:])]
            for entry in entries
        ]
        print_table([place, *_FIELDS[2:]], rows)
    damaged = sum(entry["damage"] is not None for entry in entries)
    summary = f"{len(entries)} record{'s, newest first' * (len(entries) > 1)}, {damaged} damaged"
    print(f"{summary if entries else 'no records'}, in {len(image.content):,} B")


def _described(record: Record) -> dict[str, Any]:
    sections, damage = record.sections(), record.damage
    kind = next((name for tag, name in _KINDS.items() if tag in sections), None)
    if record.format != FORMAT:
        kind = f"format {record.format}"
    elif record.body is not None and WEIGHTS in sections and unpacked_names(record.behind) is None:
        damage = "broken names"
    return {
        "offset": record.offset,
        "sequence": record.sequence,
        "kind": kind,
        "identity": record.identity.hex(),
        "step": int.from_bytes(sections[OPTIMIZER][8:12], "little") if kind == "checkpoint" else None,
        "bytes": record.length,
        "damage": damage,
    }
