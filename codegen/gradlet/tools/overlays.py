"""Playing a script in a board's small RAM. Buffers that no call needs together share it, and take turns on the PC."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from io import BytesIO

import numpy as np

from gradlet.ir import rounded_up
from gradlet.tools.players import BoardFull
from gradlet.tools.script import Command, Kind, Script, Step

_MARGIN, _CACHE_LINE = 32, 32
_LEAST_BOX, _FAIR_BOX, _MOST_BOX = 256, 4096, 32768
"""Each box that fills or runs empty costs a halt."""
_CALLS = (Command.CALL, Command.CALL_WHILE_AGAIN)
_KIND_BITS = 3


@dataclass(frozen=True)
class Layout:
    """Of the harness's memory: the inbox, the outbox, and the buffers."""

    box_size: int
    places: Mapping[int, range]
    """By number, with their margins."""


def lay_out(script: Script, memory_size: int) -> Layout:
    """Each buffer has one place for the whole script, since a sliced call keeps its pointers."""
    sizes = {number: rounded_up(size + 2 * _MARGIN, 8) for number, size in enumerate(_sizes(script))}
    rivals: defaultdict[int, set[int]] = defaultdict(set)
    has_room = sum(sizes.values()) + 2 * _FAIR_BOX <= memory_size
    calls = (needed for step, needed in zip(script.steps, _needs(script), strict=True) if step.command in _CALLS)
    for together in [set(sizes)] if has_room else ({script.state.number, *needed} for needed in calls):
        for number in together:
            rivals[number] |= together
    places: dict[int, range] = {}
    for number in sorted(sizes, key=lambda number: -sizes[number]):
        start = 0
        for taken in sorted((places[each] for each in rivals[number] & places.keys()), key=lambda place: place.start):
            if start + sizes[number] > taken.start:
                start = max(start, taken.stop)
        places[number] = range(start, start + sizes[number])
    top = max(place.stop for place in places.values())
    box = min((memory_size - top) // 2 // _CACHE_LINE * _CACHE_LINE, _MOST_BOX)
    if box < _LEAST_BOX:
        least = rounded_up(top, _CACHE_LINE) + 2 * _LEAST_BOX + _CACHE_LINE
        raise BoardFull(f"{script.folder.name}_harness has {memory_size:,} B of memory, and needs {least:,} B or more")
    return Layout(box, {number: range(each.start + 2 * box, each.stop + 2 * box) for number, each in places.items()})


class Overlays:
    """Turns a script's steps into the harness's, and the harness's answers into the script's."""

    def __init__(self, script: Script, layout: Layout, transact: Callable[[bytes], bytes]) -> None:
        """`transact` has the board play a request, and gives its answer."""
        self._script, self._places, self._transact = script, layout.places, transact
        self._sizes, self._needs = _sizes(script), list(_needs(script))
        self._present: set[int] = set()
        self._parked: dict[int, bytearray] = {}
        """What the others hold. It is empty until the board has answered."""
        self._request, self._answer = bytearray(), bytearray()
        self._readers: list[Callable[[BytesIO], object]] = []
        count = script.folder.weight_count
        self._traced, self._trace_kinds = np.zeros(count, np.float32), np.zeros(count, np.uint8)

    def play(self) -> bytes:
        for at, step in enumerate(self._script.steps):
            self._play(at, step)
        self._settle()
        return bytes(self._answer)

    def _play(self, at: int, step: Step) -> None:
        command, needed = step.command, self._needs[at]
        if command == Command.COPY and self._overlap(*needed):
            self._fetch(needed[1], at)
            self._parked[needed[0]] = self._read(needed[1])
            return
        for number in needed:
            self._fetch(number, at)
        if command in _CALLS:
            words = list(step.words[:2])
            for kind, word in _arguments(step):
                words += (kind, word) if kind == Kind.WORD else (kind, *self._named(word))
            self._send(Step(command, words), self._read_call)
        elif command == Command.READ_TRACES:
            self._readers.append(self._give_traces)
        elif command != Command.ALLOCATE:
            size = (
                self._sizes[needed[0]] if command == Command.READ else 4 * (command in (Command.DIGEST, Command.TIME))
            )
            words = [*(word for number in needed for word in self._named(number)), *step.words[len(needed) :]]
            self._send(Step(command, words, step.content), lambda answer: self._answer.extend(answer.read(size)))

    def _fetch(self, number: int, at: int) -> None:
        if number in self._present:
            return
        for other in [other for other in self._present if self._overlap(number, other)]:
            self._present.remove(other)
            if self._is_read_from(other, at):
                self._parked[other] = self._read(other)
        self._present.add(number)
        place, content = self._places[number], self._parked.pop(number, None)
        self._send(Step(Command.FILL, (place.start, len(place), 0xFF)))
        if content is not None and self._is_read_from(number, at):
            if not content:
                self._settle()
            self._send(Step(Command.WRITE, (*self._named(number), 0, len(content)), bytes(content)))

    def _is_read_from(self, number: int, start: int) -> bool:
        """Whether a step from there on may read what the buffer holds now."""
        for at in range(start, len(self._needs)):
            if number in self._needs[at]:
                step = self._script.steps[at]
                is_filled = step.command in (Command.FILL, Command.COPY) and step.words[0] == number
                return not (is_filled or (step.command == Command.WRITE and len(step.content) == self._sizes[number]))
        return False

    def _overlap(self, one: int, other: int) -> bool:
        return self._places[one].start < self._places[other].stop and self._places[other].start < self._places[one].stop

    def _named(self, number: int) -> tuple[int, int]:
        return self._places[number].start + _MARGIN, self._sizes[number]

    def _read(self, number: int) -> bytearray:
        content = bytearray()
        self._send(Step(Command.READ, self._named(number)), lambda got: content.extend(got.read(self._sizes[number])))
        return content

    def _send(self, step: Step, reader: Callable[[BytesIO], object] | None = None) -> None:
        self._request += step.packed
        self._readers += [reader] if reader else []

    def _settle(self) -> None:
        answer = BytesIO(self._transact(bytes(self._request)))
        for reader in self._readers:
            reader(answer)
        self._request, self._readers = bytearray(), []

    def _read_call(self, answer: BytesIO) -> None:
        while key := int.from_bytes(answer.read(4), "little"):
            (count,), (index, kind) = struct.unpack("<I", answer.read(4)), divmod(key, 2**_KIND_BITS)
            self._traced[index : index + count] = np.frombuffer(answer.read(4 * count), np.float32)
            self._trace_kinds[index : index + count] = kind
        self._answer += answer.read(8)

    def _give_traces(self, _: BytesIO) -> None:
        self._answer += self._traced.tobytes() + self._trace_kinds.tobytes()
        self._trace_kinds[:] = 0


def _sizes(script: Script) -> list[int]:
    return [step.words[0] for step in script.steps if step.command == Command.ALLOCATE]


def _arguments(step: Step) -> Iterator[tuple[int, int]]:
    return zip(step.words[2::2], step.words[3::2], strict=True)


def _needs(script: Script) -> Iterator[list[int]]:
    """The buffers of each step. A sliced job goes on with those that began it, and a timed call has its table."""
    held: list[int] = []
    timed: list[int] = []
    for step in script.steps:
        if step.command in _CALLS:
            passed = [word for kind, word in _arguments(step) if kind != Kind.WORD]
            function = script.functions[step.words[0]]
            if function.endswith("_begin"):
                held = [*dict.fromkeys([*held, *passed])]
            yield passed + timed + held * function.endswith(("_resume", "_abort"))
        elif step.command in (Command.ALLOCATE, Command.READ_TRACES):
            yield []
        else:
            if step.command == Command.TIME:
                timed = list(step.words)
            yield list(step.words[: 1 + (step.command == Command.COPY)])
