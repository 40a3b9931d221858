import numpy as np
import pytest

import gradlet
from support.firmware import mlp
from support.fleets import by_node, mean_after_one_round, only_array, own_samples, samples_of, vector_of
from support.tflite_files import Net


def answering(content):
    from flwr.app import Message

    return lambda message, context: Message(content, reply_to=message)


def run(fleet, folder, trainer, *nodes, rounds=1, **options):
    strategy = fleet.FedAvg(folder, **options)
    trainer.reset()
    start = fleet.get_weights(trainer)
    result = fleet.simulate(lambda grid: strategy.start(grid, start, rounds), by_node(*nodes), len(nodes))
    return result, strategy.rejected


def identity(trainer):
    return trainer.manifest["checkpoint"]["identity"]


def test_a_round_is_the_sample_weighted_mean_in_any_order_of_arrival(fleet, folder, trainer):
    nodes = [fleet.client(folder, own_samples, epochs=2)] * 10
    (first, rejected), (second, _) = (run(fleet, folder, trainer, *nodes) for _ in range(2))
    assert not rejected
    np.testing.assert_allclose(only_array(first.arrays), mean_after_one_round(trainer, range(10), 2), 0, 1e-6)
    assert only_array(first.arrays).tobytes() == only_array(second.arrays).tobytes()


def test_a_node_keeps_its_optimizer_between_rounds(fleet, folder, trainer):
    result, _ = run(fleet, folder, trainer, fleet.client(folder, own_samples), rounds=3)
    trainer.fit(*samples_of(0), epochs=3)
    np.testing.assert_array_equal(only_array(result.arrays), vector_of(trainer))


def spoil(fleet, name, good, fault):
    from flwr.app import Array, ArrayRecord, MetricRecord

    content = fleet.update(name, good, 1000)
    array = content["arrays"][name]
    match fault:
        case "nan" | "inf":
            return fleet.update(name, [*good[:-1], float(fault)], 1000)
        case "overflow":
            return fleet.update(name, [*good[:-1], 1e39], 1000)
        case "short":
            return fleet.update(name, good.tobytes()[:-4], 1000)
        case "matrix":
            return fleet.update(name, good[None], 1000)
        case "float64":
            content["arrays"][name] = Array(good.astype(np.float64))
        case "cut bytes" | "no bytes":
            data = array.data[: -9 if fault == "cut bytes" else 0]
            content["arrays"][name] = Array(array.dtype, array.shape, array.stype, data)
        case "extra array":
            content["arrays"]["more"] = array
        case "empty record":
            content["arrays"] = ArrayRecord()
        case "arrays" | "metrics":
            del content[fault]
        case "no count":
            content["metrics"] = MetricRecord()
        case "nan loss":
            content["metrics"]["loss"] = float("nan")
        case _:
            content["metrics"]["num-examples"] = fault
    return content


FAULTS = {
    "not finite": ["nan", "inf", "overflow", "nan loss"],
    "float32 values": ["short", "matrix", "float64"],
    "readable": ["cut bytes", "no bytes"],
    "another model": ["extra array"],
    "no weights": ["empty record"],
    "one of each": ["arrays", "metrics"],
    "count of samples": ["no count", 0, -3, 2**32, float("nan"), float("inf"), [5]],
}


@pytest.mark.parametrize(("fault", "reason"), [(fault, reason) for reason in FAULTS for fault in FAULTS[reason]])
def test_a_bad_update_is_left_out(fleet, folder, trainer, fault, reason):
    name, ones = identity(trainer), np.ones_like(vector_of(trainer))
    contents = [spoil(fleet, name, 9 * ones, fault), fleet.update(name, ones, 3), fleet.update(name, 5 * ones, 1)]
    result, [(round_, node, why)] = run(fleet, folder, trainer, *map(answering, contents))
    np.testing.assert_array_equal(only_array(result.arrays), 2 * ones)
    assert (round_, node) == (1, 0) and reason in why


def test_identity_follows_the_constants_and_the_trained_set_alone(fleet, model, folder, trainer, tmp_path):
    net = Net(1)
    variants = [
        gradlet.compile(model, tmp_path / "a", name="other", target="cortex-m0plus", optimizer="sgd"),
        gradlet.compile(net.save(tmp_path / "watch.tflite", mlp(net)), tmp_path / "b"),
        gradlet.compile(model, tmp_path / "c", train="last:1"),
    ]
    ones = np.ones_like(vector_of(trainer))
    contents = [fleet.update(each["checkpoint"]["identity"], n * ones, 1) for n, each in enumerate(variants, 1)]
    result, rejected = run(fleet, folder, trainer, *map(answering, contents))
    np.testing.assert_array_equal(only_array(result.arrays), ones)
    assert sorted(node for _, node, why in rejected if "another model" in why) == [1, 2]
    with pytest.raises(gradlet.GradletError, match="another model"):
        fleet.set_weights(trainer, contents[1]["arrays"])
    assert (vector_of(trainer) != 2).all()


def test_nodes_that_drop_out_do_not_stop_the_round(fleet, folder, trainer):
    x, y = samples_of(0)
    good, silent = fleet.client(folder, own_samples), lambda message, context: None
    empty, broken = fleet.client(folder, lambda _: (x[:0], y[:0])), fleet.client(folder, lambda _: (x * np.nan, y))
    result, rejected = run(fleet, folder, trainer, good, silent, empty, broken, good)
    np.testing.assert_allclose(only_array(result.arrays), mean_after_one_round(trainer, [0, 4]), 0, 1e-6)
    assert sorted(node for _, node, why in rejected if "the client failed" in why) == [2, 3]


def test_a_round_without_a_good_update_keeps_the_weights(fleet, folder, trainer):
    from flwr.app import Message

    steps = iter([1, np.nan, 1])

    def adding(message, context):
        sent = only_array(message.content["arrays"])
        return Message(fleet.update(identity(trainer), sent + next(steps), 1), reply_to=message)

    result, rejected = run(fleet, folder, trainer, adding, rounds=3)
    np.testing.assert_array_equal(only_array(result.arrays), vector_of(trainer) + 1 + 1)
    assert [round_ for round_, _, _ in rejected] == [2]


def test_replies_may_differ_in_their_metrics_and_record_names(fleet, folder, trainer):
    from flwr.app import RecordDict

    first, second, third = (fleet.update(identity(trainer), vector_of(trainer), count) for count in (1, 3, 0))
    first["metrics"].update({"loss": 4.0, "volts": 3.1, "counts": [1, 2]})
    second["metrics"].update({"loss": 8.0, "counts": [1]})
    renamed = RecordDict({"a": second["arrays"], "m": second["metrics"]})
    result, rejected = run(fleet, folder, trainer, *map(answering, [first, renamed, third]), fraction_evaluate=1.0)
    assert dict(result.train_metrics_clientapp[1]) == dict(result.evaluate_metrics_clientapp[1]) == {"loss": 7.0}
    assert [node for _, node, _ in rejected] == [2, 2]


def test_bad_arguments_are_named(fleet, model, folder, tmp_path):
    gradlet.compile(model, tmp_path / "frozen", train="none")
    for call, message in [
        (lambda: fleet.FedAvg(tmp_path / "frozen"), "trains nothing"),
        (lambda: fleet.client(tmp_path / "frozen", own_samples), "trains nothing"),
        (lambda: fleet.client(tmp_path, own_samples), "manifest.json"),
        (lambda: fleet.client(folder, samples_of(0)), "data must be a function"),
        (lambda: fleet.client(folder, own_samples, epochs=0), "epochs"),
        (lambda: fleet.simulate(print, fleet.client(folder, own_samples), 0), "clients"),
        (lambda: fleet.update("a", b"12345", 1), "four for each"),
        (lambda: fleet.update(b"a", b"1234", 1), "identity"),
        (lambda: fleet.update("a", b"1234", 1.5), "samples"),
    ]:
        with pytest.raises(gradlet.GradletError, match=message):
            call()
