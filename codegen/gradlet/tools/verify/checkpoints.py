"""Trials of saving and loading. NumPy reads each record by docs/checkpoint-format.md, and so also sees the moments."""

import struct

import numpy as np

from gradlet.artifact.checkpoint import OPTIMIZER, WEIGHTS
from gradlet.artifact.records import HEADER_BYTES, Record, find_records
from gradlet.ir import rounded_up
from gradlet.link.extensions.sliced_save import SAVER_POINTERS, SAVER_WORDS
from gradlet.reference.float32 import ULP
from gradlet.reference.runner import Reference
from gradlet.tools.library import Status
from gradlet.tools.script import ERASE_SIZE, PROGRAM_SIZE, Flash, Reply
from gradlet.tools.verify.compare import GRADIENT_TOLERANCE, Claim
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import Trial, trial
from gradlet.tools.verify.twin import Twin

_COUNTERS = struct.Struct("<8xIIf")


def region_for(run: Trial, record_bytes: int, spare_units: int = 0) -> Flash:
    """The smallest that the header's macro allows, and some more erase units."""
    padded = rounded_up(HEADER_BYTES, PROGRAM_SIZE) + rounded_up(record_bytes - HEADER_BYTES, PROGRAM_SIZE)
    return Flash(run.script.buffer("flash", 2 * rounded_up(padded, ERASE_SIZE) + spare_units * ERASE_SIZE))


def newest_record(twin: Twin, dump: Reply, identity: str) -> Record | None:
    record = next(find_records(dump.arrays[0].tobytes()), None)
    if record and record.body is not None and record.identity.hex() == identity:
        return record
    twin.subject.verdict.fail("records", "flash holds no whole record of this model", twin.where)
    return None


def check_moments(run: Trial) -> None:
    if run.subject.has_flash and "save" in run.subject.functions and any(s.moments for s in run.twin.state.slots):
        _save(run, "save", _region(run))


def check_checkpoints(subject: Subject) -> None:
    """Enough saves to go round the region. Training after a load shows that the optimizer came back too."""
    # With a unit to spare, records wrap round the region's end.
    for spare_units in (0, 1) if subject.is_small else (1,):
        with trial(subject, "around checkpoints") as run:
            _go_round(run, _region(run, spare_units))


def _go_round(run: Trial, flash: Flash) -> None:
    saved = []
    with run.changing_nothing():
        run.expect(run.call("load", run.state, run.arena, flash), Status.NO_CHECKPOINT)
    run.scale_rate(0.75)
    for _ in range(3):
        _learn(run)
        saved.append(_save(run, "save", flash))
    run.init()
    _load(run, "load_previous", flash, saved[-2])
    _learn(run, flushes=False)
    _load(run, "load", flash, saved[-1])
    _learn(run)
    _save(run, "save", flash)
    _load(run, "load_previous", flash, saved[-1])
    _load(run, "load", flash, _save(run, "save_weights", flash), Status.WEIGHTS_ONLY)
    _save(run, "save", flash)
    if "save_begin" in run.subject.functions:
        _learn(run)
        _save_in_slices(run, flash)


def _save_in_slices(run: Trial, flash: Flash) -> None:
    """It must leave the same bytes as a plain save does in a copy of the region."""
    script = run.script
    saver = script.buffer("saver", 8 * SAVER_POINTERS + 4 * SAVER_WORDS)
    plain = Flash(script.buffer("plain flash", flash.region.nbytes))
    script.copy(flash.region, plain.region)
    saved = _save(run, "save", plain)
    with run.changing_nothing():
        run.expect(run.call("save_resume", run.state, saver), Status.BAD_ARGUMENT)
        run.expect(run.call("save_begin", run.state, saver, flash), Status.AGAIN)
        run.expect(script.call("load", run.state, run.arena, flash), Status.BUSY)
        run.expect(script.call("save_resume", run.state, run.arena), Status.BAD_ARGUMENT)
        run.expect(script.call("save_resume", run.state, saver, resumes=True))
    digests = [script.digest(each.region) for each in (flash, plain)]
    run.then(lambda: run.twin.expect("the digest of flash", *(int(each.arrays[0]) for each in digests)), "save_resume")
    _load(run, "load", flash, saved)


def _learn(run: Trial, flushes: bool = True) -> None:
    """Statistics get several samples, so that a flush after a load shows whether they came back."""
    for _ in range(3 if run.twin.state.statistics else 1):
        if "calibrate" in run.folder.recipe:
            run.observe(run.subject.sampler.ordinary())
        if run.folder.trained_count:
            run.train(run.subject.sampler.ordinary())
    if flushes:
        run.flush()


def _region(run: Trial, spare_units: int = 0) -> Flash:
    return region_for(run, run.folder.manifest["checkpoint"]["bytes"], spare_units)


def _save(run: Trial, function: str, flash: Flash) -> list[Reference]:
    """The list gets the twin's state as a load should give it."""
    twin, saved = run.twin, []
    with run.changing_nothing():
        run.expect(run.call(function, run.state, run.arena, flash))
    dump = run.script.read(flash.region)

    def check() -> None:
        if record := newest_record(twin, dump, run.folder.manifest["checkpoint"]["identity"]):
            sections, restored = record.sections(), Reference(run.subject.design)
            _check_sections(twin, sections.get(WEIGHTS, b""), sections.get(OPTIMIZER, b""), function == "save")
            kept = [slots.variable.tensor for slots in twin.state.slots]
            if function == "save":
                kept += [twin.state.step, twin.state.rate_scale, *(m for s in twin.state.slots for m in s.moments)]
                kept += twin.state.statistics.values()
                restored.history = twin.reference.history
            restored.values |= {tensor: twin.reference.values[tensor] for tensor in kept}
            saved.append(restored)

    run.then(check)
    return saved


def _load(run: Trial, function: str, flash: Flash, saved: list[Reference], status: Status = Status.OK) -> None:
    run.expect(run.call(function, run.state, run.arena, flash), status)
    run.then(lambda: run.twin.restore(saved))
    run.check_state()


def _check_sections(twin: Twin, weights: bytes, optimizer: bytes, has_optimizer: bool) -> None:
    state, values = twin.state, twin.reference.values
    moments = sum(moment.nbytes for slots in state.slots for moment in slots.moments)
    moments += sum(tensor.nbytes for tensor in state.statistics.values())
    sizes = sum(slots.variable.tensor.nbytes for slots in state.slots), has_optimizer * (_COUNTERS.size + moments)
    twin.expect("the size of the saved weights and optimizer", (len(weights), len(optimizer)), sizes)
    if (len(weights), len(optimizer)) != sizes:
        return
    if has_optimizer:
        counters = tuple(map(twin.counter, (state.step, state.seed, state.rate_scale)))
        twin.expect("the saved step, seed and rate factor", _COUNTERS.unpack_from(optimizer), counters)
    weight_offset, moment_offset = 0, _COUNTERS.size
    for name, slots in zip(twin.subject.names, state.slots, strict=True):
        variable, tensor = slots.variable, slots.variable.tensor
        found = np.frombuffer(weights, tensor.dtype, tensor.size, weight_offset)
        twin.compare("records", name, Claim(found, 4 * ULP), variable.in_source_layout(values[tensor]))
        weight_offset += tensor.nbytes
        for moment in slots.moments if has_optimizer else ():
            found = np.frombuffer(optimizer, np.float32, moment.size, moment_offset)
            # A moment may have cancelled to far less than the gradients that it was made of.
            claim = Claim(found, 0, GRADIENT_TOLERANCE * twin.peak_moments.get(moment, 0))
            twin.compare("records", f"{name}, moment {moment.name}", claim, variable.in_source_layout(values[moment]))
            moment_offset += moment.nbytes
