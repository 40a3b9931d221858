"""The integer arithmetic of quantised ops, as LiteRT's reference kernels do it."""

from gradlet.integer.reference import exact

__all__ = ["exact"]
