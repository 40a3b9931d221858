"""Cross-compiling, and running on QEMU."""
