"""Kernel choice, a module per family."""
