"""The output folder: C, manifest, build files and report."""
