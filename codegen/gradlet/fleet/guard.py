"""Flower's FedAvg, shielded from replies that would spoil the mean or end the run."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy

from gradlet.artifact.folder import open_folder
from gradlet.errors import GradletError
from gradlet.fleet.exchange import ARRAYS, METRICS, checked_vector, identity_of

# Flower waits for two nodes by default, for ever if the fleet has shrunk to one.
_DEFAULTS = {"min_train_nodes": 1, "min_evaluate_nodes": 1, "min_available_nodes": 1, "fraction_evaluate": 0.0}


class FedAvg(strategy.FedAvg):
    """Averages the updates that fit the model in `folder`. `options` are those of Flower's FedAvg."""

    def __init__(self, folder: str | os.PathLike[str], **options: Any) -> None:
        self._manifest = open_folder(Path(folder)).manifest
        self._identity = identity_of(self._manifest)
        self.rejected: list[tuple[int, int, str]] = []
        """The round, the node and the reason, for each reply that was left out."""
        super().__init__(**{**_DEFAULTS, **options})

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        accepted = self._accepted(server_round, replies, with_weights=True)
        # Rounding depends on the order of the sum, which must not be the order of arrival.
        accepted.sort(key=lambda reply: reply.content.array_records[ARRAYS][self._identity].data)
        arrays, metrics = super().aggregate_train(server_round, accepted)
        return arrays, metrics

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return super().aggregate_evaluate(server_round, self._accepted(server_round, replies, with_weights=False))

    def _accepted(self, server_round: int, replies: Iterable[Message], with_weights: bool) -> list[Message]:
        accepted = []
        for reply in replies:
            try:
                reply.content = self._checked(reply, with_weights)
                accepted.append(reply)
            except GradletError as error:
                self.rejected.append((server_round, reply.metadata.src_node_id, str(error)))
                logging.getLogger("flwr").warning("round %d goes on without node %d: %s", *self.rejected[-1])
        _keep_shared_metrics([reply.content.metric_records[METRICS] for reply in accepted])
        return accepted

    def _checked(self, reply: Message, with_weights: bool) -> RecordDict:
        """The reply's records under the same names as every other's, as Flower requires."""
        if reply.has_error():
            raise GradletError(f"the client failed: {reply.error.reason}")
        arrays, metrics = list(reply.content.array_records.values()), list(reply.content.metric_records.values())
        if len(metrics) != 1 or (with_weights and len(arrays) != 1):
            raise GradletError(f"the reply has {len(arrays)} array and {len(metrics)} metric records, not one of each")
        samples = metrics[0].get(self.weighted_by_key)
        if not isinstance(samples, int | float) or not 0 < samples < 2**32:
            raise GradletError(f"{self.weighted_by_key} is {samples!r:.40}, not a count of samples above 0")
        if not all(np.isfinite(np.array(value, float)).all() for value in metrics[0].values()):
            raise GradletError("a metric is not finite")
        content = RecordDict({METRICS: MetricRecord(dict(metrics[0]))})
        if with_weights:
            checked_vector(self._manifest, arrays[0])
            content[ARRAYS] = arrays[0]
        return content


def _keep_shared_metrics(records: list[MetricRecord]) -> None:
    """Flower ends the run if replies differ in their metrics, as a gateway's and a PC's may."""
    forms = [{(key, np.shape(value)) for key, value in record.items()} for record in records]
    shared = set.intersection(*forms) if forms else set()
    for record, form in zip(records, forms, strict=True):
        for key, _ in form - shared:
            del record[key]
