"""Lifetimes, placement, and fitting a RAM limit."""
