import ipaddress
import os
import subprocess
import sys

import numpy as np

from support import needs
from support.fleets import mean_after_one_round, only_array, samples_of

ROUNDS = 4


def test_ten_clients_beat_training_alone_while_three_others_fail(fleet, folder, trainer):
    psutil = needs.package("psutil")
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

    strategy, after, environment = fleet.FedAvg(folder), {}, dict(os.environ)
    earlier, processes, commands, addresses = psutil.Process().children(True), [], [], set()

    def server(grid):
        result = strategy.start(grid, fleet.get_weights(trainer), ROUNDS, 240, evaluate_fn=after.__setitem__)
        processes.extend(process for process in psutil.Process().children(True) if process not in earlier)
        for process in processes:
            if process.status() != psutil.STATUS_ZOMBIE:
                commands.append(" ".join(process.cmdline()))
                addresses.update(
                    end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end
                )
        return result

    result = fleet.simulate(server, app, clients=13)

    assert any("raylet" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands), "that process asks for cloud metadata"
    assert addresses and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)
    assert not [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    assert dict(os.environ) == environment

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
