"""The checkpoint record, as the PC reads and writes it."""
