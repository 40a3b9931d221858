"""Running a compiled model on the PC."""
