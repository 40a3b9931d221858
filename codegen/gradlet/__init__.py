"""Compile a trained network to C that keeps learning on Arm Cortex-M. Only the names below are public."""

from gradlet.api import compile, load
from gradlet.errors import GradletError
from gradlet.tools.trainer import Epoch, Metrics, Trainer
from gradlet.version import __version__

__all__ = ["Epoch", "GradletError", "Metrics", "Trainer", "__version__", "compile", "load"]
