"""Federated training on Flower. Only the names below are public."""

from importlib.util import find_spec

from gradlet.errors import GradletError

if find_spec("flwr") is None:
    raise GradletError("gradlet.fleet needs Flower; install it with: pip install 'gradlet[fleet]'")

from gradlet.fleet.clients import client
from gradlet.fleet.engine import simulate
from gradlet.fleet.exchange import get_weights, set_weights, update
from gradlet.fleet.guard import FedAvg

__all__ = ["FedAvg", "client", "get_weights", "set_weights", "simulate", "update"]
