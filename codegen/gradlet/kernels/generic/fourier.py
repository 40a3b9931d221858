"""The Fourier transform of real rows."""

from gradlet.ir import Node, Tensor, constant
from gradlet.kernels.kernel import Kernel, Params, dims
from gradlet.ops.fourier import RealFft, bin_places, is_fast_length, turns
from gradlet.targets.cores import InstructionSet


class FourierParams(Params):
    size: int
    bins: int


def real_fft(node: Node, op: RealFft, isa: InstructionSet) -> Kernel:
    """A unit is a row, or for a length without an FFT one bin."""
    (x,), writes = node.inputs, {"y": node.output}
    size, bins = x.shape[-1], node.output.shape[-2]
    params, rows = FourierParams(size, bins), x.size // size
    if not is_fast_length(size):
        reads = {"x": x, "turns": constant(turns(size, size), "turns")}
        return Kernel("generic/dft", reads, writes, params, rows * bins, 80 + 28 * size, dims(size))
    tables = {"turns": turns(size, 3 * size // 4), "places": bin_places(size, range(bins))}
    reads = {"x": x} | {name: constant(table, name) for name, table in tables.items()}
    cycles, work = 300 + size * (30 + 4 * size.bit_length()), {"work": Tensor("work", (size,))}
    return Kernel("generic/fft", reads, writes, params, rows, cycles, dims(size), ("gradlet_spectra.h",), work)
