"""The cores that gradlet tunes for. The C of any target also builds, untuned, for any other core and for the PC."""

from dataclasses import dataclass, replace

LANES = 4
"""Floats in a quad. Every instruction set has the operations of runtime_c/gradlet_quad.h on those."""
QUAD_HEADERS = ("gradlet_quad.h", "gradlet_quad_scalar.h", "gradlet_quad_helium.h", "gradlet_quad_pc.h")
SMOOTH_HEADERS = (*QUAD_HEADERS, "gradlet_smooth_steps.h", "gradlet_smooth.h", "gradlet_softmax.h")
"""For the smooth activations, and all else that is made from the exponential."""


@dataclass(frozen=True)
class InstructionSet:
    """All that a kernel may know about its target. The defaults are for plain C, with floats in software."""

    float_lanes: int = 0
    byte_lanes: int = 1
    """How many floats, and how many bytes, one arithmetic instruction takes."""
    load_reach: int = 255
    """The largest offset, in floats, that the load of a quad holds."""
    tile_heights: tuple[int, ...] = (1,)
    """For float tiles of 1, 2, ... quads across: the most rows whose sums fit in registers."""
    unrolls: tuple[int, ...] = (1,)
    branch_cost: int = 4
    int8_slowdown: int = 3
    """Of the tiled int8 layers, against their cycles with the DSP extension."""
    int8_headers: tuple[str, ...] = ("gradlet_int8.h", "gradlet_int8_dsp.h")
    is_thumb1: bool = False
    """It has eight handy registers, and no product of 64 bits or that adds."""
    dual_issues: bool = False
    """A load is free beside a product. On other cores loads are cheapest in a row."""
    is_frugal: bool = False
    """Of kernels that give the same bits, take the one with the least scratch and the shortest units."""
    pauses: bool = False
    """Solvers must be able to stop at the end of a time slice."""

    @property
    def has_vectors(self) -> bool:
        return self.float_lanes > 1

    @property
    def has_dsp(self) -> bool:
        return self.byte_lanes > 1


PLAIN = InstructionSet()
FPU = replace(PLAIN, float_lanes=1, tile_heights=(5, 2, 1, 1, 1, 1), unrolls=(1, 2, 3, 4, 5, 8))
DSP = replace(FPU, byte_lanes=4, int8_slowdown=1)
HELIUM = replace(
    DSP,
    float_lanes=4,
    byte_lanes=16,
    load_reach=127,
    tile_heights=(6, 3, 1, 1, 1, 1, 1),
    branch_cost=2,
    int8_headers=(*DSP.int8_headers, "gradlet_int8_helium.h"),
)


@dataclass(frozen=True)
class Target:
    name: str
    isa: InstructionSet
    cflags: tuple[str, ...] = ("-O2", "-ffp-contract=off")
    """The advised GCC optimisation flags, without CPU flags."""


_CORES = {
    "m0plus": replace(PLAIN, is_thumb1=True),
    "m3": PLAIN,
    "m4": DSP,
    "m7": replace(DSP, dual_issues=True),
    "m33": DSP,
    "m55": HELIUM,
    "m85": HELIUM,
}
TARGETS = {"portable": Target("portable", FPU)} | {
    f"cortex-{core}": Target(f"cortex-{core}", isa) for core, isa in _CORES.items()
}
