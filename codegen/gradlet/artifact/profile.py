"""What `gradlet profile` found, as `--json` prints it. Keys are only ever added; docs/commands.md describes them."""

from typing import TypedDict


class CallCost(TypedDict):
    """A figure that is not known is None."""

    instructions: int | None
    cycles: int | None
    m4_cycles: int | None
    milliseconds: float | None
    stack_bytes: int | None


class LayerCost(TypedDict):
    op: int | None
    kind: str
    forward: int
    recompute: int
    backward: int
    update: int
    """These four are in the profile's `layer_unit`."""
    cycles: dict[str, int] | None
    milliseconds: float | None


class Profile(TypedDict):
    core: str
    cycle_model: str | None
    """On QEMU: the core whose model gave the cycles."""
    counter: str | None
    """On a board: "dwt" or "systick", whichever counted them."""
    clock_hz: int | None
    calls: dict[str, CallCost]
    layer_unit: str
    layers: list[LayerCost]
    """Of a training step, or with nothing trained of a prediction."""
    functions: list[str]
    code_bytes: int | None
    table_bytes: int | None
    """Both of an image that calls only `functions`. None on a board, where the PC has no cross-compiler."""
    constant_bytes: int
    """All arrays of NAME_constants.h, as `compile` counts them."""
