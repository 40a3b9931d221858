"""Flower's simulation engine, kept to this machine: loopback only, no telemetry, and no process left behind."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, TypeVar
from unittest.mock import patch

from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from gradlet.errors import GradletError

T = TypeVar("T")

_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_TRACING_ENABLED": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    # Despite its name it counts on Linux too. At 1, Ray finds its address by a route to 8.8.8.8 and listens there.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Flower uses none of the workers that Ray starts ahead, and on a busy machine its own would starve at nice 15.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",
}
_RAY_OPTIONS = {
    "address": "local",
    "_node_ip_address": "127.0.0.1",
    "include_dashboard": False,
    "num_cpus": 2,
    "object_store_memory": 80 << 20,
}


def simulate(server: Callable[[Grid], T], client: ClientApp, clients: int) -> T:
    """Calls `server` with a grid of `clients` nodes that run `client`, two at a time, and returns what it returns."""
    if not isinstance(clients, int) or clients < 1:
        raise GradletError(f"clients must be a whole number of 1 or more, not {clients!r}")
    if not (find_spec("ray") and find_spec("psutil")):
        raise GradletError("Flower's simulation engine is missing; install it with: pip install 'gradlet[fleet]'")
    results: list[T] = []
    processes: list[Any] = []
    stopped = threading.Event()

    def main(grid: Grid, context: Context) -> None:
        pull = grid.pull_messages

        def pull_unless_stopped(message_ids: Any) -> Any:
            # After Ctrl-C or a crash of the engine, this thread would wait out every round's timeout.
            if stopped.is_set():
                raise GradletError("the simulation has stopped")
            return pull(message_ids)

        # A strategy samples from the nodes that it finds, so a first round could otherwise miss some.
        while len(list(grid.get_node_ids())) < clients and not stopped.wait(0.01):
            pass
        try:
            with patch.object(grid, "pull_messages", pull_unless_stopped):
                results.append(server(grid))
        finally:
            processes.extend(_processes_using(scratch))

    app = ServerApp()
    app.main()(main)
    # The name is short because Ray's socket paths, which start with it, may have 107 bytes.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as scratch, _confined(scratch):
        from flwr.simulation import run_simulation

        config: dict[str, Any] = {
            "init_args": {**_RAY_OPTIONS, "_temp_dir": scratch},
            "client_resources": {"num_cpus": 1, "num_gpus": 0},
        }
        logging.getLogger("flwr").addFilter(_concerns_the_caller)
        try:
            with _interrupt_sets(stopped):
                run_simulation(app, client, clients, backend_config=config)
        finally:
            stopped.set()
            _end([*processes, *_processes_using(scratch)])
    return results[0]


@contextlib.contextmanager
def _confined(scratch: str) -> Iterator[None]:
    """The environment reaches Ray's processes. This one may have read it already, so its modules are set too."""
    with patch.dict(os.environ, _ENVIRONMENT, FLWR_HOME=scratch):
        import ray
        from flwr.supercore import telemetry

        if ray.is_initialized():
            raise GradletError("Ray is running already, with settings of its own; call ray.shutdown() first")
        # Never put back: Flower sends its last event from a thread that outlives the run.
        telemetry.FLWR_TELEMETRY_ENABLED = "0"
        with (
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
            patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            # Even with the dashboard and usage statistics off, this process asks cloud metadata addresses where it is.
            patch("ray._private.node.Node.start_api_server"),
            # So does the detection of a TPU.
            patch("ray._private.accelerators.get_all_accelerator_resource_names", return_value=[]),
            # The autoscaler has nothing to scale, and would export metrics.
            patch("ray._private.node.Node.start_monitor"),
        ):
            yield


@contextlib.contextmanager
def _interrupt_sets(stopped: threading.Event) -> Iterator[None]:
    """Holds back a first Ctrl-C until the engine has stopped: shut down under a running client, Ray exits Python."""
    usual = signal.default_int_handler
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is not usual:
        yield
        return

    def stop(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        stopped.set()

    signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if stopped.is_set():
            raise KeyboardInterrupt from None


def _concerns_the_caller(record: logging.LogRecord) -> bool:
    return "`run_simulation` function is deprecated" not in record.getMessage()


def _processes_using(scratch: str) -> list[Any]:
    """This process's children that name the run's folder, and all below them."""
    import psutil

    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if any(scratch in argument for argument in child.cmdline()):
                found += [child, *child.children(recursive=True)]
    return found


def _end(processes: list[Any]) -> None:
    """Ray's own shutdown does not wait for its workers and agents."""
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=1)
