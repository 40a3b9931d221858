"""One run of the C. Each method writes down some calls, and what the twin will check once they have been played."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from gradlet.artifact.manifest import Port
from gradlet.ir import Array
from gradlet.reference.runner import Reference
from gradlet.tools.library import Status
from gradlet.tools.players import Crashed
from gradlet.tools.script import Argument, Buffer, Reply, Script, vector_port, written_ports
from gradlet.tools.verify.samples import Sample, stacked
from gradlet.tools.verify.subject import Subject, is_calibration
from gradlet.tools.verify.twin import Lost, Twin

_STEP_OFFSET, _PENDING_OFFSET = 0, 4
"""Every release's state starts with these two words."""


@dataclass(frozen=True)
class Snapshot:
    """A copy of the state, and once the trial is being judged, of its twin."""

    buffer: Buffer
    twin: list[Reference]


@dataclass(frozen=True)
class _Check:
    function: str
    run: Callable[[], object]
    starts_over: bool = False
    """It gives the twin a whole state, so it runs even if the twin is lost."""


class Trial:
    def __init__(self, subject: Subject, title: str) -> None:
        self.subject, self.title, self.folder = subject, title, subject.folder
        self.script, self.twin = Script(subject.folder), Twin(subject)
        self.script.work_per_call = subject.work
        self.state, self.arena = self.script.state, self.script.arena
        self._checks: list[_Check] = []
        self._examples: dict[str, Sequence[Argument]] = {}
        self._function = ""

    def call(self, function: str, *arguments: Argument, optional: int = 0) -> Reply:
        """A function's first call is also made with NULL for each pointer in turn, but for the last `optional` ones."""
        self._function, self._examples[function] = function, arguments
        prototype = self.subject.functions[function]
        if function not in self.subject.misused:
            self.subject.misused.add(function)
            for index, kind in enumerate(prototype.parameters[: len(arguments) - optional]):
                if "*" in kind:
                    misused = self.script.call(function, *arguments[:index], None, *arguments[index + 1 :])
                    if prototype.returns == "gradlet_status":
                        self.expect(misused, Status.BAD_ARGUMENT)
        # A function that gives nothing, such as replay_init, is judged by the calls that follow it.
        self.then(lambda: None)
        return self.script.call(function, *arguments)

    def then(self, check: Callable[[], object], function: str = "") -> None:
        """It runs after the play, once the twin has followed all before it. By default it judges the last call."""
        self._checks.append(_Check(function or self._function, check))

    def expect(self, reply: Reply, status: Status = Status.OK) -> None:
        self.then(lambda: self.twin.expect_status(reply, status))

    def expect_result(self, reply: Reply, value: int) -> None:
        self.then(lambda: self.twin.expect(f"the result of {reply.function}", reply.result, value))

    @contextmanager
    def changing_nothing(self) -> Iterator[None]:
        before = self.script.digest(self.state)
        yield
        after = self.script.digest(self.state)
        self.then(lambda: self._expect_same(before, after))

    def init(self, is_calibrated: bool = True) -> None:
        self.script.fill(self.state, 0x55)
        self.call("init", self.state)
        self._start_over(lambda: self.twin.init(is_calibrated))
        for slots, entry in zip(self.twin.state.slots, self.folder.manifest["parameters"], strict=True):
            if is_calibrated and is_calibration(slots):
                self.script.call("set_weights", self.state, entry["offset"], entry["size"], slots.variable.initial)

    def read_weights(self) -> Reply:
        count = self.folder.weight_count
        return self.call("get_weights", self.state, 0, count, vector_port(count), optional=not count)

    def snapshot(self, name: str) -> Snapshot:
        snapshot = Snapshot(self.script.buffer(name, self.state.nbytes), [])
        self.script.copy(self.state, snapshot.buffer)
        self.then(lambda: snapshot.twin.append(self.twin.reference.copy()))
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        self.script.copy(snapshot.buffer, self.state)
        self._start_over(lambda: self.twin.restore(snapshot.twin))

    def check_state(self) -> None:
        """Judges what the last call left."""
        function, weights = self._function, self.read_weights()
        self.then(lambda: self.twin.check_weights(weights), function)
        self._check_step()

    def jump_to(self, step: int) -> None:
        """As if that many updates had been made."""
        self.script.write(self.state, struct.pack("<I", step), _STEP_OFFSET)
        self.then(lambda: self.twin.set_counter(self.twin.state.step, step))

    def skip_samples(self, pending: int) -> None:
        """As if the batch had that many samples so far."""
        self.script.write(self.state, struct.pack("<I", pending), _PENDING_OFFSET)
        self.then(lambda: self.twin.set_counter(self.twin.state.pending, pending))

    def set_statistic(self, name: str, value: float) -> None:
        """Its first element. The statistics end the state."""
        statistics = list(self.twin.state.statistics)
        behind = sum(self.twin.state.statistics[each].nbytes for each in statistics[statistics.index(name) :])
        self.script.write(self.state, struct.pack("<f", value), self.state.nbytes - behind)
        self.then(lambda: self.twin.set_statistic(name, value))

    def scale_rate(self, factor: float) -> None:
        self.call("scale_rate", self.state, float(factor))
        self.then(lambda: self.twin.set_counter(self.twin.state.rate_scale, factor))

    def set_weights(self, weights: Sequence[Array]) -> None:
        """In two pieces, the second of which starts inside a tensor."""
        vector = np.concatenate([array.reshape(-1) for array in weights]).astype(np.float32)
        cut = (len(vector) + 2) // 3
        for start, stop in ((cut, len(vector)), (0, cut)):
            if start < stop:
                self.expect(self.call("set_weights", self.state, start, stop - start, vector[start:stop]))
        self.then(lambda: self.twin.adopt([np.asarray(array, float) for array in weights]))
        self.check_state()

    def answer(self, function: str, sample: Sample) -> Reply:
        """Predict, evaluate or novelty."""
        written, is_scored = written_ports(self.folder, function), function == "evaluate"
        route, arguments = sample.route(function), sample.arguments(is_scored)
        with self.changing_nothing():
            reply = self.call(route, self.state, self.arena, *arguments, *written, optional=len(written) * is_scored)
            self.then(lambda: self.twin.answered(route, sample, reply))
        return reply

    def observe(self, sample: Sample) -> None:
        """A sample without targets passes NULL for them."""
        absent: list[Array | None] = [None] * len(self.folder.targets)
        targets, before = [*sample.targets] or absent, self.script.digest(self.state)
        reply = self.call("observe", self.state, self.arena, *sample.inputs, *targets, optional=len(targets))
        after, has_program = self.script.digest(self.state), "observe_targets" in self.subject.design.programs
        program = "observe_targets" if sample.targets and has_program else "observe"
        self.then(lambda: None if self.twin.gathered(program, sample, reply) else self._expect_same(before, after))

    def train(self, sample: Sample, sliced: bool = False, quiet: bool = False) -> Reply:
        """`quiet` passes NULL for the outputs and losses. A whole batch is filled up with ordinary samples."""
        if self.folder.takes_batches:
            others = (self.subject.sampler.ordinary() for _ in range(self.folder.recipe["batch_size"] - 1))
            sample = stacked([*others, sample])
        written = [None if quiet else port for port in written_ports(self.folder, "train")]
        before = self.script.digest(self.state)
        if sliced:
            reply, results = self._train_in_slices(sample, written)
        else:
            function, arguments = sample.route(self.folder.train_function), sample.arguments()
            reply, results = (
                self.call(function, self.state, self.arena, *arguments, *written, optional=len(written)),
                [],
            )
        after, traces, function = self.script.digest(self.state), self.script.traces(), self._function
        weights = self.read_weights()

        def check() -> None:
            reply.arrays += [result.arrays[0] for result in results]
            if not self.twin.trained(sample, reply, traces, weights):
                self._expect_same(before, after)

        self.then(check, function)
        self._check_step()
        return reply

    def flush(self, function: str = "flush", sliced: bool = False) -> None:
        """Or apply_gradients, which updates even if nothing is pending. `sliced` counts if the folder can do that."""
        if sliced and "flush_begin" in self.subject.functions:
            self.expect(self.call("flush_begin", self.state, self.arena), Status.AGAIN)
            reply = self.script.call("train_resume", self.state, self.arena, resumes=True)
        else:
            reply = self.call(function, self.state, self.arena)
        weights = self.read_weights()

        def check() -> None:
            if function != "flush" or (self.twin.state.trained and self.twin.counter(self.twin.state.pending)):
                self.twin.applied(reply, weights)
            if function == "flush":
                self.twin.flushed(reply, weights)

        self.then(check, function)
        self._check_step()

    def play(self) -> None:
        """Stops at the first failure, since what follows it would only fail too."""
        verdict, is_lost = self.subject.verdict, False
        if verdict.has_failed:
            return
        try:
            self.subject.play(self.script)
        except Crashed as crash:
            return verdict.fail("run", str(crash), self.title)
        for check in self._checks:
            self.twin.where = f"{self.folder.name}_{check.function}, {self.title}"
            if is_lost and not check.starts_over:
                continue
            try:
                check.run()
                is_lost = False
                verdict.called.add(check.function)
            except Lost:
                is_lost = True
            if verdict.has_failed:
                break

    def _start_over(self, reset: Callable[[], object]) -> None:
        self._checks.append(_Check(self._function, reset, starts_over=True))

    def _check_step(self) -> None:
        reply, twin = self.call("step", self.state), self.twin
        self.then(lambda: twin.expect("the step", reply.result % 2**32, int(twin.counter(twin.state.step))))

    def _expect_same(self, before: Reply, after: Reply) -> None:
        if before.arrays[0] != after.arrays[0]:
            self.subject.verdict.fail("status", "the state changed, and must not", self.twin.where)

    def _train_in_slices(self, sample: Sample, written: Sequence[Port | None]) -> tuple[Reply, list[Reply]]:
        script = self.script
        given = [script.holding(("given", n), array) for n, array in enumerate(sample.arguments())]
        filled = [script.holding(("filled", n), port) if port else None for n, port in enumerate(written)]
        self.expect(script.call("train_resume", self.state, self.arena), Status.BAD_ARGUMENT)
        begun = self.call("train_begin", self.state, self.arena, *given, *filled, optional=len(filled))
        self.expect(begun, Status.AGAIN)
        for function, arguments in self._examples.items():
            if arguments[0] is self.state and self.subject.functions[function].returns == "gradlet_status":
                self.expect(script.call(function, *arguments, resumes=True), Status.BUSY)
        self.expect(script.call("train_resume", self.state, given[0], resumes=True), Status.BAD_ARGUMENT)
        reply, self._function = script.call("train_resume", self.state, self.arena, resumes=True), "train_resume"
        return reply, [script.read(buffer, port) for buffer, port in zip(filled, written, strict=True) if buffer]


@contextmanager
def trial(subject: Subject, title: str) -> Iterator[Trial]:
    """Starts from init, and is played and judged at the end of the block."""
    begun = Trial(subject, title)
    begun.init()
    yield begun
    begun.play()
