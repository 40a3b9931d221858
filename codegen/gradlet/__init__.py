"""Compile a trained network to C that keeps learning on Arm Cortex-M."""
