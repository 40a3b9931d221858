"""NumPy's run of a design's programs, which the generated C is compared with."""
