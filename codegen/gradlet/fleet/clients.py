"""A Flower client that trains with a folder's generated C, as a device would."""

import functools
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from gradlet.api import load
from gradlet.artifact.folder import MANIFEST, open_folder
from gradlet.errors import GradletError
from gradlet.fleet.exchange import ARRAYS, METRICS, SAMPLES, error_reply, get_weights, identity_of, set_weights
from gradlet.tools.trainer import Trainer

Data = Callable[[Context], tuple[Any, Any]]


def client(folder: str | os.PathLike[str], data: Data, *, epochs: int = 1) -> ClientApp:
    """Each round, takes the server's weights and fits them to the `(x, y)` that `data` gives for this node."""
    path = Path(folder).absolute()
    identity_of((opened := open_folder(path)).manifest)
    if opened.is_one_pass:
        raise GradletError(f'{path} has method = "one_pass", whose heads cannot be averaged; use "gradient" in a fleet')
    if not callable(data):
        raise GradletError("data must be a function that takes Flower's Context and returns (x, y)")
    if not isinstance(epochs, int) or epochs < 1:
        raise GradletError(f"epochs must be a whole number of 1 or more, not {epochs!r}")

    def train(message: Message, context: Context) -> Message:
        try:
            return Message(_train(path, data, epochs, message.content, context), reply_to=message)
        except GradletError as error:
            return error_reply(message, str(error))

    app = ClientApp()
    app.train()(train)
    return app


def _train(folder: Path, data: Data, epochs: int, content: RecordDict, context: Context) -> RecordDict:
    trainer = _built(folder, (folder / MANIFEST).stat().st_mtime_ns, threading.get_ident())
    key = f"gradlet.{identity_of(trainer.manifest)}"
    # Nodes share a trainer, so each keeps its optimizer and step between rounds as a checkpoint in its context.
    with tempfile.TemporaryDirectory(prefix="gradlet-") as scratch:
        checkpoint = Path(scratch, "checkpoint")
        trainer.reset()
        if isinstance(saved := context.state.config_records.get(key, ConfigRecord()).get("checkpoint"), bytes):
            checkpoint.write_bytes(saved)
            trainer.load(checkpoint)
        set_weights(trainer, next(iter(content.array_records.values()), None))
        metrics = trainer.fit(*data(context), epochs=epochs)[-1].train
        trainer.save(checkpoint)
        context.state[key] = ConfigRecord({"checkpoint": checkpoint.read_bytes()})
    scores = MetricRecord({SAMPLES: metrics.samples, "loss": metrics.loss})
    return RecordDict({ARRAYS: get_weights(trainer), METRICS: scores})


@functools.lru_cache(maxsize=8)
def _built(folder: Path, written_at: int, thread: int) -> Trainer:
    """The C is built once for each thread, which needs a state of its own, and again if the folder is rewritten."""
    return load(folder)
