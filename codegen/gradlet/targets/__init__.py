"""The cores that gradlet tunes for, and the compilers and emulated boards that run their code."""
