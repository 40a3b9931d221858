"""Sizes past which a file is taken to be damaged. All lie far above what a microcontroller can hold."""

MAX_FILE_BYTES = 256 << 20
MAX_CONSTANT_BYTES = 32 << 20
MAX_NODES = 100_000
MAX_ELEMENTS = 1 << 25
MAX_FOLDED_ELEMENTS = 1 << 26
MAX_RANK = 8
MAX_TRIPS = 1 << 16
