"""A long life of a device, as a firmware would lead it: 300 samples, with predictions, saves and reboots between."""

import numpy as np

from gradlet.artifact.manifest import Port
from gradlet.tools.script import Flash, Script, vector_port, written_ports

SAMPLES = 300
TOLERANCE = 1e-3


def draw(port, rng, spread, live):
    if port.dtype == "int32":
        return rng.integers(0, live or port.classes, port.shape).astype(np.int32)
    if port.dtype == "int8":
        return rng.normal(0, 40 * spread, port.shape).clip(-128, 127).astype(np.int8)
    return rng.normal(0, spread, port.shape).astype(np.float32)


def long_run(folder, play):
    """Everything that the calls returned or filled."""
    script, rng, manifest = Script(folder), np.random.default_rng(2024), folder.manifest
    script.work_per_call = 1000
    state, arena, functions = script.state, script.arena, script.functions
    flash = Flash(script.buffer("flash", (manifest["checkpoint"]["bytes"] // 256 + 2) * 256 * 3))
    metrics, live, reads = script.buffer("metrics", 256), manifest.get("classes", {}).get("first_spare"), []
    script.fill(metrics, 0)
    script.add("init")
    personalising = Personalising(script) if "replay_add" in functions else None
    for number in range(SAMPLES):
        spread = rng.choice([0.3, 1, 1, 1, 3, 10])
        inputs, targets = ([draw(p, rng, spread, live) for p in ports] for ports in (folder.inputs, folder.targets))
        ports = written_ports(folder, "train")
        given = [script.holding(("given", n), array) for n, array in enumerate(inputs + targets)]
        written = [script.holding(("written", n), port) for n, port in enumerate(ports)]
        if "train_begin" in functions and number % 2:
            script.call("train_begin", state, arena, *given, *written)
            script.call("train_resume", state, arena, resumes=True)
        else:
            script.call("train", state, arena, *given, *written)
        script.call("metrics_add", metrics, *given[len(inputs) :], *written)
        reads += [script.read(buffer, port) for buffer, port in zip(written, ports, strict=True)]
        if personalising:
            personalising.see(number, inputs, targets)
        if number % 10 == 0:
            script.add("predict", *inputs)
            script.add("evaluate", *inputs, *targets)
        if number % 37 == 36:
            script.call("flush", state, arena)
            script.call("save", state, arena, flash)
            script.add("init")
            script.call("load", state, arena, flash)
            script.call("step", state)
            script.call("get_weights", state, 0, folder.weight_count, vector_port(folder.weight_count))
    means = [script.call(f"metrics_{metric}", metrics, 0) for metric in ("loss", "accuracy", "mae")]
    play(script)
    results = [np.array([reply.result for reply in script.replies if reply not in means])]
    results += [np.float32(reply.real) for reply in means]
    return results + [array for reply in script.replies + reads for array in reply.arrays]


class Personalising:
    def __init__(self, script):
        self.script, self.manifest = script, script.folder.manifest
        self.features = script.buffer("features", self.manifest["features"]["bytes"])
        self.replay = script.buffer("replay", self.manifest["replay"]["bytes"])
        self.flash = Flash(script.buffer("replay flash", (self.manifest["replay"]["record_bytes"] // 256 + 2) * 512))
        script.call("replay_init", self.replay)

    def see(self, number, inputs, targets):
        script, features, replay = self.script, self.features, self.replay
        state, arena, spare = script.state, script.arena, self.manifest["classes"]["first_spare"]
        script.call("extract", state, arena, *inputs, features)
        script.call("replay_add", replay, features, int(targets[0].item()))
        script.call("predict_features", state, arena, features, *written_ports(script.folder, "predict"))
        if number % 50 == 20:
            script.call("add_class", state, arena, spare, 1, features)
            script.call("replay_add", replay, features, spare)
        if number % 50 == 45:
            script.call("remove_class", state, spare)
            script.call("replay_forget", replay, spare)
            script.call("replay_save", state, arena, replay, self.flash)
            script.call("replay_load", state, arena, replay, self.flash)
        if number % 25 == 24:
            script.copy(state, before := script.buffer("before", state.nbytes))
            script.call("replay_train", state, arena, replay, Port("loss", (), "float32"))
            script.call("keep_if_better", state, arena, before, 1, features, *targets, Port("kept", (), "int32"))
            script.call("replay_count", replay, 0)


def differs(found, expected):
    """Any status or integer, or a float by more than 0.1% of its tensor's largest."""
    for one, other in zip(found, expected, strict=True):
        allowed = TOLERANCE * np.abs(other).max() if other.dtype.kind == "f" else 0
        with np.errstate(all="ignore"):
            if not (np.array_equal(one, other, equal_nan=True) or (np.abs(one.astype(float) - other) <= allowed).all()):
                return True
    return False
