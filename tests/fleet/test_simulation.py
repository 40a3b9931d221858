import ast
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import gradlet
from support.fleets import by_node, listings, mean_after_one_round, only_array, own_samples, samples_of

ROUNDS = 4


def test_ten_clients_beat_training_alone_while_three_others_fail(fleet, folder, trainer):
    from flwr.app import Message
    from flwr.clientapp import ClientApp

    def data(context):
        if (node := context.node_config["partition-id"]) == 10:
            raise ConnectionError("out of range")
        return samples_of(min(node, 9))

    honest, app = fleet.client(folder, data, epochs=2), ClientApp()

    @app.train()
    def train(message, context):
        if (node := context.node_config["partition-id"]) <= 10:
            return honest(message, context)
        [(identity, array)] = message.content["arrays"].items()
        fault = (identity, array.numpy() * np.nan) if node == 11 else ("0" * 32, array.numpy())
        return Message(fleet.update(*fault, 1000), reply_to=message)

    strategy, after, start = fleet.FedAvg(folder), {}, fleet.get_weights(trainer)
    result = fleet.simulate(lambda grid: strategy.start(grid, start, ROUNDS, evaluate_fn=after.__setitem__), app, 13)

    for reason in ("out of range", "not finite", "another model"):
        assert [round_ for round_, _, why in strategy.rejected if reason in why] == [1, 2, 3, 4]
    assert len(strategy.rejected) == 3 * ROUNDS
    np.testing.assert_allclose(only_array(after[1]), mean_after_one_round(trainer, range(10), 2), 0, 1e-6)

    pooled = [np.concatenate(parts) for parts in zip(*map(samples_of, range(20, 25)), strict=True)]
    alone = []
    for node in range(10):
        trainer.reset()
        trainer.fit(*samples_of(node), epochs=2 * ROUNDS)
        alone.append(trainer.evaluate(*pooled).accuracy)
    fleet.set_weights(trainer, result.arrays)
    assert trainer.evaluate(*pooled).accuracy > max(alone)


def query(node, **config):
    from flwr.app import ConfigRecord, Message, RecordDict

    return Message(RecordDict({"config": ConfigRecord(config)}), node, "query")


def test_a_round_goes_on_without_a_node_that_hangs_or_exits(fleet, folder, trainer):
    from flwr.app import Message

    def good(message, context):
        [(identity, array)] = message.content["arrays"].items()
        return Message(fleet.update(identity, np.full(array.shape, context.node_id), 1), reply_to=message)

    release = threading.Event()
    nodes = by_node(good, lambda *_: release.wait(), lambda *_: sys.exit("flat battery"), good)
    strategy, start = fleet.FedAvg(folder), fleet.get_weights(trainer)
    try:
        result = fleet.simulate(lambda grid: strategy.start(grid, start, 1, timeout=2), nodes, 4)
    finally:
        release.set()
    np.testing.assert_array_equal(only_array(result.arrays), (0 + 3) / 2)
    assert strategy.rejected == [(1, 2, "the client failed: SystemExit: flat battery")]


def test_nodes_have_their_own_messages_and_a_failure_keeps_the_context(fleet):
    from flwr.app import ConfigRecord, Message

    def counting(message, context):
        state = context.state.setdefault("state", ConfigRecord({"total": 0}))
        state["total"] += message.content["config"].pop("add")
        if state["total"] < 0:
            raise ValueError("below zero")
        message.content["config"].update({**state, **context.node_config})
        return Message(message.content, reply_to=message)

    def server(grid):
        shared = query(0, add=2).content
        grid.send_and_receive([Message(shared, node, "query") for node in grid.get_node_ids()])
        assert dict(shared["config"]) == {"add": 2}
        failures = grid.send_and_receive([query(1, add=-5), query(7, add=0)])
        assert [reply.error.reason for reply in failures] == ["ValueError: below zero", "there is no node 7"]
        return [dict(reply.content["config"]) for reply in grid.send_and_receive([query(0, add=1), query(1, add=5)])]

    assert fleet.simulate(server, counting, 2) == [
        {"total": 3, "partition-id": 0, "num-partitions": 2},
        {"total": 7, "partition-id": 1, "num-partitions": 2},
    ]


def test_a_server_can_push_messages_and_pull_each_reply_once(fleet):
    from flwr.app import Message

    release = threading.Event()

    def echo(message, context):
        release.wait()
        return Message(message.content, reply_to=message)

    def server(grid):
        ids = grid.push_messages(query(node) for node in range(3))
        assert grid.pull_messages(ids) == []
        release.set()
        replies = []
        while len(replies) < 3:
            replies += grid.pull_messages(ids)
        assert grid.pull_messages(ids) == []
        return ids, {reply.metadata.src_node_id: reply.metadata.reply_to_message_id for reply in replies}

    ids, answered = fleet.simulate(server, echo, 3)
    assert answered == dict(enumerate(ids)) and len(set(ids)) == 3


def test_one_of_flowers_own_strategies_runs_too(fleet, folder, trainer):
    from flwr.serverapp.strategy import FedAvg

    strategy, start = FedAvg(fraction_evaluate=0.0), fleet.get_weights(trainer)
    result = fleet.simulate(lambda grid: strategy.start(grid, start, 1), fleet.client(folder, own_samples), 3)
    np.testing.assert_allclose(only_array(result.arrays), mean_after_one_round(trainer, range(3)), 0, 1e-6)


def test_a_failing_server_drops_waiting_messages_and_ends_the_threads(fleet):
    started, release, earlier = [], threading.Event(), set(threading.enumerate())

    def blocking(message, context):
        started.append(context.node_id)
        release.wait()

    def server(grid):
        grid.push_messages(query(node) for node in range(9))
        raise LookupError("the server's own")

    with pytest.raises(LookupError, match="the server's own"):
        fleet.simulate(server, blocking, 9)
    release.set()
    for thread in set(threading.enumerate()) - earlier:
        thread.join(30)
        assert not thread.is_alive()
    assert set(started) <= {0, 1}


def test_ctrl_c_ends_python_while_a_client_hangs(fleet):
    script = """
import signal, time
from gradlet import fleet
from flwr.app import Message, RecordDict
signal.signal(signal.SIGINT, signal.default_int_handler)
def hang(message, context):
    print(flush=True)
    time.sleep(600)
fleet.simulate(lambda grid: grid.send_and_receive([Message(RecordDict(), 0, "query")]), hang, 1)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == -signal.SIGINT
        finally:
            process.kill()


WATCHED = """
import json, os, sys
seen = {"ray": [], "network": [], "switches": None}

class Watcher:
    def find_spec(self, name, path, target=None):
        if name.split(".")[0] == "ray":
            seen["ray"].append(name)
            raise ImportError(name)

def audit(event, arguments):
    if event == "import" and arguments[0].split(".")[0] == "flwr" and seen["switches"] is None:
        seen["switches"] = {name: value for name, value in os.environ.items() if name.startswith("FLWR_")}
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        seen["network"].append(event)
        raise OSError(event)

sys.meta_path.insert(0, Watcher())
sys.addaudithook(audit)
exec(sys.argv[1])
print(json.dumps(seen))
"""


def test_the_manuals_simulation_uses_neither_ray_nor_the_network(fleet, model, trainer, tmp_path):
    gradlet.compile(model, tmp_path / "build" / "watch", lr=0.01)
    for node in range(10):
        x, y = samples_of(node)
        np.savez(tmp_path / f"wearer{node}.npz", x=x, y=y)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FLWR_")}
    command = [sys.executable, "-c", WATCHED, listings("Simulate a fleet on the PC")[0]]
    seen = json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))
    assert seen["ray"] == seen["network"] == []
    assert seen["switches"] == {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    }
    before = trainer.evaluate(*samples_of(20)).loss
    trainer.load(tmp_path / "fleet.ckpt")
    assert trainer.evaluate(*samples_of(20)).loss < before / 2


def is_public(module, name):
    """Flower's own rule: a name is public if `__all__` leads to it from the top package."""
    parts = [*module.split("."), name]
    return all(
        parts[depth] in getattr(importlib.import_module(".".join(parts[:depth])), "__all__", ())
        for depth in range(1, len(parts))
    )


def test_task_identity_is_the_only_private_name_taken_from_flower(fleet):
    sources = Path(fleet.__file__).parent.glob("*.py")
    nodes = [node for source in sources for node in ast.walk(ast.parse(source.read_text()))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("flwr")]
    private = {each.name for node in imports for each in node.names if not is_public(node.module, each.name)}
    assert private == {"TaskIdentity"}


def test_only_the_fleet_needs_flower():
    script = """
import sys
sys.modules["flwr"] = None
import gradlet, gradlet.cli.main
try:
    import gradlet.fleet
except gradlet.GradletError as error:
    print(error)
"""
    assert "pip install 'gradlet[fleet]'" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_the_watch_example_tests_on_the_end_of_every_recording(fleet):
    from examples.watch.fleet import hold_out
    from examples.watch.recordings import load_windows

    windows = load_windows()
    train, test = hold_out(windows)
    assert len({x.tobytes() for x in (*train.x, *test.x)}) == len(train) + len(test) == len(windows) == 1833
    assert len(set(zip(test.subject, test.arm, test.y, strict=True))) == 140
    whole, late = (part.x[(part.subject == 7) & (part.arm == 1) & (part.y == 0)] for part in (windows, test))
    np.testing.assert_array_equal(late, whole[7:])
