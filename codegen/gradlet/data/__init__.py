"""Training data: arrays and files, made to fit a model's inputs and targets."""

from gradlet.data.dataset import Dataset, make_dataset
from gradlet.data.files import read_dataset
from gradlet.data.values import conform

__all__ = ["Dataset", "conform", "make_dataset", "read_dataset"]
