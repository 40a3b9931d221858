"""Federated training on Flower. Only the names below are public."""

import os
from importlib.util import find_spec

from gradlet.errors import GradletError

if find_spec("flwr") is None:
    raise GradletError("gradlet.fleet needs Flower; install it with: pip install 'gradlet[fleet]'")

# Ahead of the imports, because Flower reads the first of these as it loads.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"

from gradlet.fleet.clients import client
from gradlet.fleet.exchange import get_weights, set_weights, update
from gradlet.fleet.guard import FedAvg
from gradlet.fleet.simulation import simulate

__all__ = ["FedAvg", "client", "get_weights", "set_weights", "simulate", "update"]
