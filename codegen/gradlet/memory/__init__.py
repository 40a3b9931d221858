"""The place stage: lifetimes, addresses in the arena, and fitting a RAM limit."""
