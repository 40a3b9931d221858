"""The statements of a tile's inner loop, and an order for them that keeps Helium's pipes busy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

_LONGEST_LEAD = 3
"""Macs by which a load of `a` may be early. Any more would take more core registers than there are."""


@dataclass(frozen=True)
class Mac:
    """One multiply-accumulate of a tile: a step along the sum, a row, and a quad of columns."""

    step: int
    row: int
    quad: int

    @property
    def starts_later_step(self) -> bool:
        return self.step > 0 and self.row == self.quad == 0


@dataclass(frozen=True)
class Action:
    """A mac, the load of an operand for it, or the move of that operand's pointers to its step."""

    kind: Literal["mac", "load a", "load b", "move a", "move b"]
    mac: Mac
    partner: Mac | None = None
    """The mac whose `a` comes in the same doubleword."""


def alternated(actions: Sequence[Action], gathers: bool) -> list[Action]:
    """The same macs in the same order, with one other action ahead of each as far as that goes.

    A mac holds its pipe for two cycles, and the second is free for any other instruction. A quad can be used as soon
    as its load has begun, and there is no register to hold it earlier. A scalar arrives a cycle later, so it is loaded
    at least one mac ahead. Gathers stay together, where they share their longer wait.
    """
    macs = [action for action in actions if action.kind == "mac"]
    slots: list[list[Action]] = [[] for _ in macs]
    places = {action.mac: number for number, action in enumerate(macs)}
    of_b, due = [action for action in actions if action.kind.endswith("b")], {}
    for action in of_b:
        ahead = sum(each.kind == "mac" for each in actions[: actions.index(action)])
        due[action] = ahead if gathers else places[action.mac]
        if action.kind == "load b":
            slots[due[action]].append(action)

    latest = len(macs)
    for action in reversed([action for action in actions if action.kind.endswith(" a")]):
        use = places[action.mac]
        empty = [n for n in range(max(use - _LONGEST_LEAD, 0), min(use, latest + 1)) if not slots[n]]
        # Failing that, the load of a quad gives it the time.
        latest = max(empty, default=min(latest, use if slots[use] else max(use - 1, 0)))
        slots[latest].insert(0, action)

    for number, action in enumerate(of_b):
        if action.kind == "move b":
            earliest = due[of_b[number - 1]] if number else 0
            if empty := [n for n in range(earliest, due[action]) if not slots[n]]:
                slots[empty[0]].append(action)
            else:
                slot = slots[due[action]]
                slot.insert(slot.index(of_b[number + 1]), action)
    return [action for slot, mac in zip(slots, macs, strict=True) for action in (*slot, mac)]
