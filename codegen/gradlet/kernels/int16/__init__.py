"""Kernels that only tensors of 16 bits need. They share the plain loops of `int8`."""
