"""The selection grammar: `last:5`, `0-3:bias`, `name=dense*`, `27:in[0:12]`."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from gradlet.errors import GradletError
from gradlet.ir import Source
from gradlet.ops import Layer
from gradlet.select.parameters import Parameter

_SUFFIX = re.compile(r"(?P<base>.+?)(?::(?P<role>bias|weight)|:(?P<side>in|out)\[(?P<a>\d{0,9}):(?P<b>\d{0,9})\])?")
_GRAMMAR = "all, none, last:N, last-ops:N, 7, 0-3 or name=GLOB, then perhaps :bias, :weight, :in[A:B] or :out[A:B]"


@dataclass(frozen=True)
class Channels:
    """Some of a weight's input or output channels."""

    side: str
    chosen: frozenset[int]

    def runs(self) -> list[range]:
        starts = sorted(channel for channel in self.chosen if channel - 1 not in self.chosen)
        lasts = sorted(channel for channel in self.chosen if channel + 1 not in self.chosen)
        return [range(start, last + 1) for start, last in zip(starts, lasts, strict=True)]


Selection = dict[Parameter, Channels | None]
"""None stands for the whole parameter."""


def channel_axis(parameter: Parameter, side: str) -> tuple[int, int] | None:
    """The axis of a weight, as its layer reads it, that counts a side's channels; and how many those are."""
    node = parameter.uses[0].node
    if parameter.role != "weight" or not isinstance(node.op, Layer):
        return None
    x, weight = node.inputs[:2]
    axis = node.op.weight_axes[side] % weight.rank
    return axis, x.shape[-1] if node.op.is_depthwise and side == "in" else weight.shape[axis]


def matches(glob: str, name: str) -> bool:
    """Whether some run of whole /- or ;-separated parts of a name fits the glob."""
    forms = (f"{before}{glob}{after}" for before in ("", "*[/;]") for after in ("", "[/;]*"))
    return any(fnmatch.fnmatchcase(name, form) for form in forms) or name == glob


@dataclass(frozen=True)
class Selector:
    ops: Sequence[Source]
    parameters: Sequence[Parameter]

    def select(self, text: str, key: str) -> Selection:
        """`key` is what the user called this selection, for messages."""
        selection: Selection = {}
        for term in terms_of(text):
            for parameter, channels in self._term(term, key).items():
                if parameter in selection:
                    earlier = selection[parameter]
                    channels = earlier and channels and _combined(parameter, earlier, channels, key)
                selection[parameter] = _whole_if_complete(parameter, channels)
        return selection

    def select_ops(self, text: str, key: str) -> set[int]:
        """Ops named by position are taken as they are. `all` and `last:N` stand for their layers."""
        chosen: set[int] = set()
        for term in terms_of(text):
            indices = self._ops(term, key)
            if indices is None:
                indices = {use.source.index for p in self._term(term, key) for use in p.uses if use.makes_layer}
            if not indices:
                _refuse(key, term, "selects no op; `gradlet inspect` lists them")
            chosen |= indices
        return chosen

    def _term(self, term: str, key: str) -> Selection:
        parts = _SUFFIX.fullmatch(term)
        if not parts:
            _refuse(key, term, f"is not a term; write {_GRAMMAR}")
        found = [p for p in self._base(parts["base"], key) if parts["role"] in (None, p.role)]
        selection: Selection = dict.fromkeys(found)
        if side := parts["side"]:
            selection = {}
            for parameter in found:
                if layout := channel_axis(parameter, side):
                    start, stop = int(parts["a"] or 0), int(parts["b"] or layout[1])
                    if not start < stop <= layout[1]:
                        _refuse(key, term, f"does not fit the {layout[1]} {side}put channels of op {parameter.op}")
                    selection[parameter] = Channels(side, frozenset(range(start, stop)))
        if not selection:
            what = "dense or convolution weight" if side else parts["role"] or "parameter"
            cure = ", and the recipe key add_bias gives layers one" if what == "bias" and key == "train" else ""
            _refuse(key, term, f"selects no {what}; `gradlet inspect` lists each op's parameters{cure}")
        return selection

    def _base(self, base: str, key: str) -> list[Parameter]:
        if base == "all":
            return list(self.parameters)
        if count := re.fullmatch(r"last:([0-9]{1,9})", base):
            layers = sorted({parameter.layer for parameter in self.parameters if parameter.layer is not None})
            if not 1 <= int(count[1]) <= len(layers):
                _refuse(key, base, f"needs a count from 1 to {len(layers)}, the number of layers with weights")
            chosen = set(layers[-int(count[1]) :])
            return [parameter for parameter in self.parameters if parameter.layer in chosen]
        indices = self._ops(base, key)
        if indices is None:
            _refuse(key, base, f"is not a term; write {_GRAMMAR}")
        glob = base.removeprefix("name=") if base.startswith("name=") else None
        return [p for p in self.parameters if indices.intersection(p.ops) or (glob and matches(glob, p.name))]

    def _ops(self, base: str, key: str) -> set[int] | None:
        total = len(self.ops)
        if base.startswith("name="):
            return {op.index for op in self.ops if matches(base.removeprefix("name="), op.name)}
        if count := re.fullmatch(r"last-ops:([0-9]{1,9})", base):
            if not 1 <= int(count[1]) <= total:
                _refuse(key, base, f"needs a count from 1 to {total}, the number of ops")
            return set(range(total - int(count[1]), total))
        if span := re.fullmatch(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?", base):
            first, last = int(span[1]), int(span[2] or span[1])
            if not first <= last < total:
                _refuse(key, base, f"is not among this model's ops, 0 to {total - 1}")
            return set(range(first, last + 1))
        return None


def without(selection: Selection, frozen: Selection) -> Selection:
    remaining: Selection = {}
    for parameter, channels in selection.items():
        if parameter not in frozen:
            remaining[parameter] = channels
        elif (removed := frozen[parameter]) is not None:
            channels = channels or Channels(removed.side, frozenset(range(_channel_count(parameter, removed.side))))
            _combined(parameter, channels, removed, "freeze")
            if left := channels.chosen - removed.chosen:
                remaining[parameter] = Channels(removed.side, left)
    return remaining


def spell_ops(indices: Iterable[int]) -> str:
    """A selection of these ops, such as `3-5,9`."""
    runs = Channels("", frozenset(indices)).runs()
    return ",".join(str(run.start) if len(run) == 1 else f"{run.start}-{run[-1]}" for run in runs)


def terms_of(text: str) -> list[str]:
    return [term for term in map(str.strip, text.split(",")) if term != "none"]


def _channel_count(parameter: Parameter, side: str) -> int:
    layout = channel_axis(parameter, side)
    assert layout
    return layout[1]


def _combined(parameter: Parameter, first: Channels, second: Channels, key: str) -> Channels:
    if first.side != second.side:
        raise GradletError(f"{key}: op {parameter.op} is sliced by both inputs and outputs; use one of the two")
    return Channels(first.side, first.chosen | second.chosen)


def _whole_if_complete(parameter: Parameter, channels: Channels | None) -> Channels | None:
    return None if channels and len(channels.chosen) == _channel_count(parameter, channels.side) else channels


def _refuse(key: str, term: str, problem: str) -> NoReturn:
    raise GradletError(f"{key}: {term!r} {problem}")
