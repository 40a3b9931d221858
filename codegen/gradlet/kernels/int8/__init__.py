"""Kernels for quantised tensors, forward and backward."""
