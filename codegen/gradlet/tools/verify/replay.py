"""Trials of the replay memory. Its record shows what it holds, and an epoch must equal the same calls made by hand."""

import copy
import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gradlet.artifact.folder import SOURCE
from gradlet.artifact.manifest import Port
from gradlet.artifact.samples import MEANING, REPLAY, ReplayLayout
from gradlet.ir import Array
from gradlet.link.extensions.cache import feature_layout
from gradlet.link.replay_layout import replay_layout
from gradlet.link.replay_seeds import make_seeds
from gradlet.ops import mix
from gradlet.recipe.settings import SEEDS_FILE
from gradlet.reference.float32 import ULP
from gradlet.tools.library import Status
from gradlet.tools.script import Buffer, Reply
from gradlet.tools.verify.checkpoints import newest_record, region_for
from gradlet.tools.verify.compare import GRADIENT_TOLERANCE, OUTPUT_TOLERANCE, Claim, largest
from gradlet.tools.verify.features import with_parts
from gradlet.tools.verify.samples import Sample
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import Trial, trial
from gradlet.tools.verify.twin import Lost

_EPOCH_SAMPLES = 5
"""Besides the seeds."""
_MOST_OFFERS = 2000


class _Memory:
    """The twin of runtime_c/gradlet_replay.h: for each class, its samples' bytes in their order in RAM."""

    def __init__(self, layout: ReplayLayout, seed: int) -> None:
        self.layout, self.seed = layout, seed
        self.held: list[list[bytes]] = [[] for _ in range(layout.classes)]
        self.offered = [0] * layout.classes

    def add(self, label: int, sample: bytes) -> None:
        own = self.held[label]
        self.offered[label] += 1
        if sum(map(len, self.held)) >= self.layout.capacity:
            drawn = _mix(self.seed, label, self.offered[label])
            fullest = max((label, *range(len(self.held))), key=lambda c: len(self.held[c]))
            if own and len(self.held[fullest]) <= len(own) + 1:
                if drawn % self.offered[label] < len(own):
                    own[drawn % self.offered[label]] = sample
                return
            self._remove(fullest, drawn % len(self.held[fullest]))
        for later in self.held[label + 1 :]:
            later[:] = later[1:] + later[:1]
        own.append(sample)

    def forget(self, label: int) -> None:
        while self.held[label]:
            self._remove(label, len(self.held[label]) - 1)
        self.offered[label] = 0

    def _remove(self, label: int, index: int) -> None:
        own = self.held[label]
        own[index] = own[-1]
        own.pop()
        for later in self.held[label + 1 :]:
            later[:] = later[-1:] + later[:-1]


class _Replay:
    """A trial's memory, in the C and in its twin."""

    def __init__(self, run: Trial, seeds: Sequence[Sequence[bytes]]) -> None:
        self.run, self.seeds, self.entry = run, seeds, run.folder.manifest["replay"]
        self.layout = _layout(run.subject)
        self.buffer: Buffer = run.script.buffer("replay", self.entry["bytes"])
        self.init()

    def init(self) -> None:
        self.run.call("replay_init", self.buffer)
        self.memory = _Memory(self.layout, self.run.folder.recipe["seed"])

    def add(self, label: int, sample: Sample) -> None:
        self.run.expect(self.run.call("replay_add", self.buffer, *sample.arguments(False), label))
        self.memory.add(label, self.layout.packed(sample.inputs))

    def check_counts(self) -> None:
        counts = [0, *(len(held) + len(seeds) for held, seeds in zip(self.memory.held, self.seeds, strict=True)), 0]
        for label, count in enumerate(counts, -1):
            self.run.expect_result(self.run.call("replay_count", self.buffer, label), count)

    def transfer(self, function: str, status: Status = Status.OK) -> Reply:
        run, flash = self.run, region_for(self.run, self.entry["record_bytes"])
        with run.changing_nothing():
            run.expect(run.call(function, run.state, run.arena, self.buffer, flash), status)
        return run.script.read(flash.region)

    def check_contents(self) -> None:
        self.check_counts()
        dump, memory = self.transfer("replay_save"), copy.deepcopy(self.memory)
        self.run.then(lambda: self._compare_record(dump, memory))

    def _compare_record(self, dump: Reply, memory: _Memory) -> None:
        twin = self.run.twin
        record = newest_record(twin, dump, self.entry["identity"])
        section = io.BytesIO(record.sections().get(REPLAY, b"") if record else b"")
        size = 8 * len(memory.held) + self.layout.sample_bytes * sum(map(len, memory.held))
        meaning = np.frombuffer(record.sections().get(MEANING, b"") if record else b"", "<u4").tolist()
        twin.expect("the saved meaning of the inputs", meaning, self.layout.meaning)
        twin.expect("the size of the saved memory", len(section.getvalue()), size)
        if len(section.getvalue()) != size:
            return
        for held, offered in zip(memory.held, memory.offered, strict=True):
            twin.expect("a class's saved counts", struct.unpack("<II", section.read(8)), (len(held), offered))
            for sample in held:
                parts = map(self.layout.unpacked, (section.read(len(sample)), sample))
                for found, expected in zip(*parts, strict=True):
                    twin.compare("replay", "samples", Claim(found, OUTPUT_TOLERANCE), expected)


def check_replay(subject: Subject, cached: Sequence[Sample]) -> None:
    layout, seeds = _layout(subject), _seeds(subject)
    cached = [subject.sampler.ordinary() for _ in cached] if layout.is_raw else cached
    cached = [_on_grid(subject, layout, sample) for sample in cached]
    if subject.has_flash:
        _check_memory(subject, seeds, cached)
    _check_epoch(subject, seeds, cached)


def _check_memory(subject: Subject, seeds: Sequence[Sequence[bytes]], cached: Sequence[Sample]) -> None:
    rng = subject.sampler.rng
    with trial(subject, "filling its replay memory") as run:
        replay = _Replay(run, seeds)
        classes, capacity = replay.layout.classes, replay.layout.capacity
        replay.transfer("replay_load", Status.NO_CHECKPOINT)
        for label in (-1, classes):
            run.expect(run.call("replay_add", replay.buffer, *cached[0].arguments(False), label), Status.BAD_LABEL)
            run.expect(run.call("replay_forget", replay.buffer, label), Status.BAD_LABEL)
        # One class fills it, and the others then take room from that.
        offers = min(capacity + 4, _MOST_OFFERS)
        for label in [classes // 2] * offers + rng.integers(classes, size=min(offers + 12, 64)).tolist():
            replay.add(label, cached[int(rng.integers(len(cached)))])
        replay.check_contents()
        run.expect(run.call("replay_forget", replay.buffer, 0))
        replay.memory.forget(0)
        replay.check_contents()
        saved = replay.memory
        replay.init()
        replay.add(0, cached[0])
        replay.transfer("replay_load")
        replay.memory = saved
        replay.check_contents()


def _check_epoch(subject: Subject, seeds: Sequence[Sequence[bytes]], cached: Sequence[Sample]) -> None:
    with trial(subject, "training from its replay memory") as run:
        twin, replay = run.twin, _Replay(run, seeds)
        layout, target = replay.layout, subject.sampler.arguments.targets[0]
        live = subject.folder.manifest.get("classes", {}).get("first_spare", layout.classes)
        if not any(seeds[:live]):
            run.expect(
                run.call("replay_train", run.state, run.arena, replay.buffer, None, optional=1), Status.BAD_ARGUMENT
            )
        for label, sample in zip((layout.classes - 1, 0, 0, live // 2, 0), cached[:_EPOCH_SAMPLES], strict=False):
            replay.add(label, sample)
        replay.check_counts()
        run.jump_to(step := 3)
        start = run.read_weights()
        reply = run.call("replay_train", run.state, run.arena, replay.buffer, Port("loss", (), "float32"), optional=1)
        learned = run.read_weights()

        run.init()
        run.jump_to(step)
        usable = [[*held, *seeded] for held, seeded in zip(replay.memory.held, seeds, strict=True)]
        order = _epoch(
            [len(each) * (label < live) for label, each in enumerate(usable)], run.folder.recipe["seed"], step
        )
        replies = []
        for number, (label, index) in enumerate(order, 1):
            labels = [np.full(target.shape, label, target.dtype)]
            replies.append(run.train(_sample(subject, layout, usable[label][index], labels)))
            if run.folder.exposes_gradients and number % run.folder.recipe["batch_size"] == 0:
                run.flush()
        run.flush()
        by_hand = run.read_weights()

        def check() -> None:
            if any(each.result for each in replies):
                raise Lost
            twin.expect_status(reply, Status.OK if replies else Status.BAD_ARGUMENT)
            if replies:
                weights = [term.weight for term in subject.design.recipe.loss]
                mean = np.mean([each.arrays[-1] @ weights for each in replies])
                twin.compare("replay", "loss", Claim(reply.arrays[0], GRADIENT_TOLERANCE), np.array(mean))
            found, expected = (each.arrays[0].astype(float) - start.arrays[0] for each in (learned, by_hand))
            slack = 8 * ULP * largest(start.arrays[0])
            twin.compare("replay", "weights", Claim(found, 10 * GRADIENT_TOLERANCE, slack), expected)

        run.then(check, "replay_train")


def _epoch(counts: Sequence[int], seed: int, step: int) -> Iterator[tuple[int, int]]:
    """The class and the index of each sample, in the order of training."""
    key = _mix(seed, 1, step)
    for turn in range(max(counts)):
        for place in range(len(counts)):
            label = _shuffled(_mix(key ^ 0xFFFFFFFF, turn), len(counts), place)
            if count := counts[label]:
                yield label, _shuffled(_mix(key, label, turn // count), count, turn % count)


def _shuffled(key: int, count: int, index: int) -> int:
    bits = count.bit_length()
    while True:
        for drawn in mix(key, range(3)).tolist():
            index = (index * (drawn >> 8 | 1) + drawn) % 2**bits
            index ^= index >> (bits + 1) // 2
        if index < count:
            return index


def _mix(key: int, *counters: int) -> int:
    for counter in counters:
        key = int(mix(key, counter)[0])
    return key


def _layout(subject: Subject) -> ReplayLayout:
    return replay_layout(subject.design, feature_layout(subject.design))


def _seeds(subject: Subject) -> list[list[bytes]]:
    """By class."""
    design, layout = subject.design, _layout(subject)
    assert design.recipe.replay
    if not design.recipe.replay.seeds:
        return [[] for _ in range(layout.classes)]
    settings = replace(design.recipe.replay, seeds=str(subject.folder.path / SOURCE / SEEDS_FILE))
    seeds = make_seeds(replace(design, job=replace(design.job, recipe=replace(design.recipe, replay=settings))), layout)
    assert seeds
    rows = [row.tobytes() for row in seeds.packed.reshape(seeds.count, -1)]
    return [rows[start:stop] for start, stop in zip(seeds.starts, seeds.starts[1:], strict=False)]


def _on_grid(subject: Subject, layout: ReplayLayout, sample: Sample) -> Sample:
    """With values that lie well inside the memory's 8-bit steps, so that no build rounds one the other way."""
    return _sample(subject, layout, layout.packed(sample.inputs), sample.targets)


def _sample(subject: Subject, layout: ReplayLayout, stored: bytes, targets: Sequence[Array]) -> Sample:
    parts = layout.unpacked(stored)
    return Sample(parts, targets) if layout.is_raw else with_parts(subject, parts, targets)
