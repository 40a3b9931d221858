"""The primitives, a module per family. Each op has a shape rule, a NumPy reference and a gradient rule."""
