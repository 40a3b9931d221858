"""Kernels that are tuned for float32."""
