"""The lower stage: a kernel for each node."""
