"""A fleet inside this process: Flower's Grid interface over two threads, with no network."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from copy import deepcopy
from queue import SimpleQueue
from types import SimpleNamespace
from typing import TypeVar

from flwr.app import Context, Message, Metadata, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from gradlet.errors import GradletError
from gradlet.fleet.exchange import error_reply

T = TypeVar("T")
_THREADS = 2
_RUN_ID = 1


def simulate(server: Callable[[Grid], T], client: ClientApp, clients: int) -> T:
    """Calls `server` with a grid of `clients` nodes that run `client`, two at a time, and returns what it returns."""
    if not isinstance(clients, int) or clients < 1:
        raise GradletError(f"clients must be a whole number of 1 or more, not {clients!r}")
    # The one name from outside Flower's public API. Newer releases make no Message until it says who the sender is.
    with contextlib.suppress(ModuleNotFoundError):
        from flwr.supercore.task_identity import TaskIdentity

        TaskIdentity.run_id = TaskIdentity.task_id = _RUN_ID
        TaskIdentity.node_id = clients  # the first number that no node has
    with contextlib.closing(_LocalGrid(client, clients)) as grid:
        return server(grid)


class _Delivery(Message):
    """A node's own copy of a message, with an id for the reply to refer to."""

    def __init__(self, message: Message) -> None:
        sent = message.metadata
        super().__init__(deepcopy(message.content), sent.dst_node_id, sent.message_type)
        kept = ("run_id", "src_node_id", "dst_node_id", "group_id", "created_at", "ttl", "message_type")
        fields = {name: getattr(sent, name) for name in kept}
        self._with_id = Metadata(message_id=uuid.uuid4().hex, reply_to_message_id="", **fields)

    @property
    def metadata(self) -> Metadata:
        return self._with_id


class _LocalGrid(Grid):
    run = SimpleNamespace(run_id=_RUN_ID)

    def __init__(self, client: ClientApp, clients: int) -> None:
        self._client = client
        self._contexts = {
            node: Context(_RUN_ID, node, {"partition-id": node, "num-partitions": clients}, RecordDict(), {})
            for node in range(clients)
        }
        self._replies: dict[str, Future[Message | None]] = {}
        self._queue: SimpleQueue[tuple[Message, Future[Message | None]] | None] = SimpleQueue()
        # Daemons, unlike an executor's threads, so that a client that hangs cannot keep Python from exiting.
        for _ in range(_THREADS):
            threading.Thread(target=self._work, name="gradlet-fleet", daemon=True).start()

    def close(self) -> None:
        for reply in self._replies.values():
            reply.cancel()
        for _ in range(_THREADS):
            self._queue.put(None)

    def set_run(self, run: SimpleNamespace) -> None:
        self.run = run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        deliveries = [_Delivery(message) for message in messages]
        for delivery in deliveries:
            reply = self._replies[delivery.metadata.message_id] = Future()
            self._queue.put((delivery, reply))
        return [delivery.metadata.message_id for delivery in deliveries]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        done = [key for key in dict.fromkeys(message_ids) if key in self._replies and self._replies[key].done()]
        return [reply for key in done if (reply := self._replies.pop(key).result()) is not None]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        message_ids = self.push_messages(messages)
        pending = {self._replies[key] for key in message_ids}
        start = time.monotonic()
        # In short waits, because a long one can miss Ctrl-C.
        while pending and (timeout is None or time.monotonic() - start < timeout):
            pending = wait(pending, 0.05).not_done
        return self.pull_messages(message_ids)

    def _work(self) -> None:
        for message, reply in iter(self._queue.get, None):
            if reply.set_running_or_notify_cancel():
                reply.set_result(self._answer(message))

    def _answer(self, message: Message) -> Message | None:
        """A client that raises leaves its context as it was."""
        node = message.metadata.dst_node_id
        if node not in self._contexts:
            return error_reply(message, f"there is no node {node}")
        try:
            context = deepcopy(self._contexts[node])
            reply = deepcopy(self._client(message, context))
        except BaseException as error:  # SystemExit too, or the thread would end and the round would wait for it.
            logging.getLogger("flwr").exception("node %d failed", node)
            return error_reply(message, f"{type(error).__name__}: {error}")
        self._contexts[node] = context
        return reply
