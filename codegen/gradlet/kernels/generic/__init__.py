"""Kernels that are plain loops, for any core."""
