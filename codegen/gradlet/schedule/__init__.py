"""The schedule stage: the order of the calls, what is computed again or in strips, and a buffer for each tensor."""
