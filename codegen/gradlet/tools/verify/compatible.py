"""Trials of `load_compatible`, on records that NumPy makes up for an earlier firmware."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gradlet.artifact.checkpoint import MODEL, OPTIMIZER, WEIGHTS, CheckpointLayout, Key
from gradlet.artifact.records import FORMAT, Record, find_records
from gradlet.artifact.routes import Heir, Kind, Mark, Route
from gradlet.ir import Array
from gradlet.link.extensions.checkpoint import layout_of
from gradlet.link.routes import heir_of
from gradlet.reference.float32 import ULP
from gradlet.tools.legacy import legacy_of
from gradlet.tools.library import Status
from gradlet.tools.script import Flash
from gradlet.tools.verify.checkpoints import region_for
from gradlet.tools.verify.compare import OUTPUT_TOLERANCE, Claim, largest
from gradlet.tools.verify.samples import Sample
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import Trial, trial

_TITLE = "on an earlier firmware's checkpoint"
_THRESHOLD = Key(1 << 20, "variance", 0, None, "float32", 1, True, False)
"""No firmware holds it or needs it, so it makes any record another's."""
_MOST_KEYS = 48
_COUNTERS_BYTES = 20


def check_compatible(subject: Subject) -> None:
    heir = heir_of(subject.design.job, layout_of(subject.design.job))
    tensors = {key: _made_up(subject, key) for key in (*_earlier_keys(heir), _THRESHOLD)}
    with trial(subject, _TITLE) as run:
        stranger = _record(replace(heir.layout, fingerprint=bytes(32)), tensors)
        with run.changing_nothing():
            _load(run, _holding(run, None), Status.NO_CHECKPOINT)
            _load(run, flash := _holding(run, stranger), Status.WRONG_MODEL)
        run.expect(run.call("save", run.state, run.arena, flash))
        with run.changing_nothing():
            _load(run, flash, Status.OK)
        _check_tensors(run, heir, tensors)
    if heir.statistics and heir.routes:
        _check_statistics(subject, heir)


def _earlier_keys(heir: Heir) -> Iterator[Key]:
    """Without the spare classes, and with narrower slices."""
    routes = [route for route in heir.routes if Mark.UNTIED not in route.marks and not route.key.is_tied]
    has_folds = any(route.fold for route in routes)
    own = list({(route.key.op, route.key.role, route.key.ordinal): route for route in routes}.values())
    for route in sorted(own, key=lambda route: (route.key.op, route.key.role != "weight"))[-_MOST_KEYS:]:
        key, width = route.key, route.key.size // route.shape[0]
        if route.kind is Kind.ROWS:
            yield from () if has_folds or key.ordinal else [replace(key, size=heir.classes * width)]
        elif key.role == "weight" and not key.is_fresh and not key.cut and route.shape[-1] > 1:
            yield replace(
                key, cut=(len(route.shape) - 1, 1, route.shape[-1]), size=key.size - key.size // route.shape[-1]
            )
        else:
            yield key


def _made_up(subject: Subject, key: Key) -> Array:
    return (subject.sampler.rng.uniform(0.5, 1, key.size) * (1 if key.dtype == "float32" else 100)).astype(key.dtype)


def _record(layout: CheckpointLayout, tensors: Mapping[Key, Array], optimizer: bytes = b"") -> Record:
    layout = replace(layout, keys=tuple(tensors))
    sections = {MODEL: layout.description, WEIGHTS: b"".join(values.tobytes() for values in tensors.values())}
    sections |= {OPTIMIZER: optimizer} if optimizer else {}
    return Record(FORMAT, 1, layout.identity, packed_sections(sections))


def packed_sections(sections: Mapping[bytes, bytes]) -> bytes:
    return b"".join(tag + struct.pack("<I", len(data)) + data + bytes(-len(data) % 4) for tag, data in sections.items())


def _holding(run: Trial, record: Record | None) -> Flash:
    """Few keys are larger than the firmware's own, and a unit more holds those."""
    flash = region_for(run, run.folder.manifest["checkpoint"]["bytes"], spare_units=4)
    run.script.fill(flash.region)
    if record:
        run.script.write(flash.region, record.packed())
    return flash


def _load(run: Trial, flash: Flash, status: Status) -> None:
    run.expect(run.call("load_compatible", run.state, run.arena, flash), status)


def _check_tensors(run: Trial, heir: Heir, tensors: Mapping[Key, Array]) -> None:
    twin, record = run.twin, _record(heir.layout, tensors)
    legacy = legacy_of(record, heir)
    run.init(is_calibrated=False)
    _load(run, _holding(run, record), Status.WRONG_MODEL if legacy.refusal else Status.WEIGHTS_ONLY)
    reply = run.read_weights()

    def check() -> None:
        variables = [slots.variable for slots in twin.state.slots]
        stored = [each.in_source_layout(twin.reference.values[each.tensor]).reshape(-1) for each in variables]
        for (key, values), is_taken in zip(tensors.items(), legacy.taken, strict=False):
            for route in heir.routes_for(key) if is_taken else ():
                _put(route, route.indices(key), values, stored)
        found = twin.split(reply.arrays[0])
        for name, each, values, got in zip(run.subject.names, variables, stored, found, strict=True):
            expected = each.in_source_layout(each.tensor.decode(each.in_stored_layout(values)))
            twin.compare("weights", name, Claim(got, 8 * ULP), expected)

    run.then(check, "load_compatible")


def _put(route: Route, indices: Array, values: Array, stored: list[Array]) -> None:
    if not (fold := route.fold):
        stored[route.tensor][indices[indices >= 0]] = values[indices >= 0]
        return
    weight, bias = stored[route.tensor : route.tensor + 2]
    real, width = values.astype(np.float64) - fold.zero_point, weight.size // bias.size
    if fold.positions is not None:
        weight[fold.positions[indices]] = real * fold.factors[fold.positions[indices] // width]
        return
    real, offsets = real * fold.factors[indices], fold.offsets[indices]
    if route.kind is Kind.BIAS:
        bias[indices] += real - offsets
    else:
        bias[indices] = (bias[indices] - offsets) * real + offsets
        weight.reshape(-1, width)[indices] *= real[:, None]


def _check_statistics(subject: Subject, heir: Heir) -> None:
    """A head that never saw its last class must come back from the record of a head that lacks that class."""
    with trial(subject, _TITLE) as run:
        target = subject.sampler.arguments.targets[0]
        for label in range(8):
            labels = np.full(target.shape, label % min(heir.classes - 1, 3), target.dtype)
            run.train(Sample(subject.sampler.ordinary().inputs, [labels]))
        run.flush()
        weights, flash = run.read_weights(), _holding(run, None)
        run.expect(run.call("save", run.state, run.arena, flash))
        dump = run.script.read(flash.region)
    if subject.verdict.has_failed:
        return
    record = _without_last_class(heir, next(find_records(dump.arrays[0].tobytes())).sections())
    with trial(subject, _TITLE) as run:
        _load(run, _holding(run, record), Status.OK)
        found, expected = run.read_weights(), weights.arrays[0]
        claim = (0, OUTPUT_TOLERANCE * largest(expected[np.abs(expected) < 1e6]))
        run.then(
            lambda: run.twin.compare("weights", "head", Claim(found.arrays[0], *claim), expected), "load_compatible"
        )


def _without_last_class(heir: Heir, sections: Mapping[bytes, bytes]) -> Record:
    tensors, at = {}, 0
    for key in heir.layout.keys:
        size = key.size - key.size // heir.classes * (heir.routes_for(key)[0].kind is Kind.ROWS)
        tensors[replace(key, size=size)] = np.frombuffer(sections[WEIGHTS], key.dtype, size, at)
        at += key.nbytes
    saved, at = sections[OPTIMIZER], _COUNTERS_BYTES
    optimizer = heir.optimizer_identity(heir.classes - 1) + saved[8:at]
    for words, each in heir.statistics:
        optimizer += saved[at : at + 4 * (words - each)]
        at += 4 * words
    return _record(heir.layout, tensors, optimizer)
