"""The deployment that docs/fleet.md shows: a SuperLink, two SuperNodes and `flwr run`, all on loopback."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sysconfig
import time

import numpy as np

import gradlet
from support import needs
from support.fleets import listings, own_samples, samples_of, vector_of


def on_free_ports(*texts):
    """The texts with a free port for each that the manual names, and those ports."""
    named = re.findall(r"--port (\d+)", "".join(texts))
    with contextlib.ExitStack() as stack:
        free = {port: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for port in named}
    return [re.sub("|".join(named), lambda match: str(free[match[0]]), text) for text in texts], list(free.values())


@contextlib.contextmanager
def running(script, folder):
    with subprocess.Popen(["sh", "-c", script], cwd=folder, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until_listening(process, port):
    deadline = time.monotonic() + 120
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert process.poll() is None and time.monotonic() < deadline, f"nothing listens on port {port}"
        time.sleep(0.1)


def test_a_deployment_learns_the_same_weights_as_a_simulation(fleet, model, folder, trainer, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    needs.tool("flwr", "flower-superlink", "flower-supernode")
    deploy, project, config, switches, services, run = listings("Deploy on Flower's runtime")
    (config, services), ports = on_free_ports(config, services)
    files = {
        "app/watch.py": listings("Simulate a fleet on the PC")[0],
        "app/deploy.py": deploy,
        "app/pyproject.toml": project,
        "flower/config.toml": config,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    gradlet.compile(model, tmp_path / "build" / "watch", lr=0.01)
    for node in range(2):
        x, y = samples_of(node)
        np.savez(tmp_path / f"wearer{node}.npz", x=x, y=y)

    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(running(f"{switches}exec {line}", tmp_path)) for line in services.splitlines()]
        for process, port in zip(processes, ports, strict=True):
            wait_until_listening(process, port)
        subprocess.run(["sh", "-c", f"{switches}exec {run}"], cwd=tmp_path, check=True, timeout=300)

    # Two rounds, so the optimizer's state must have survived between a SuperNode's client processes.
    start = fleet.get_weights(trainer)
    result = fleet.simulate(
        lambda grid: fleet.FedAvg(folder).start(grid, start, 2), fleet.client(folder, own_samples), 2
    )
    fleet.set_weights(trainer, result.arrays)
    simulated = vector_of(trainer)
    trainer.reset()
    trainer.load(tmp_path / "fleet.ckpt")
    np.testing.assert_array_equal(vector_of(trainer), simulated)
