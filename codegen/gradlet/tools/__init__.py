"""What works on a compiled folder: training, verifying, profiling and exporting."""
