"""How much flash a record needs."""

from gradlet.artifact.records import HEADER_BYTES
from gradlet.ir import rounded_up


def smallest_region(record_bytes: int, erase_size: int, program_size: int) -> int:
    """What a header's REGION_BYTES macros give. `record_bytes` is with the record's header, as in the manifest."""
    length = rounded_up(HEADER_BYTES, program_size) + rounded_up(record_bytes - HEADER_BYTES, program_size)
    return 2 * rounded_up(length, rounded_up(HEADER_BYTES, erase_size))
