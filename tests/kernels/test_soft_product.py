"""The multiplication that Cortex-M0 kernels use, against the PC's own."""

import numpy as np

from gradlet.targets.toolchain import run_tool, runtime_file
from support import needs

PROGRAM = """
#include <stdio.h>
#include "gradlet_math.h"
int main(void) {
    FILE *in = fopen("pairs", "rb"), *out = fopen("products", "wb");
    for (float pair[2]; fread(pair, 8, 1, in);) {
        const float product = gradlet_soft_product(pair[0], pair[1]);
        fwrite(&product, 4, 1, out);
    }
    return fclose(out);
}
"""


def test_every_bit_is_right(tmp_path):
    needs.tool("gcc")
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 1 << 32, (4, 200_000, 2), np.uint32)
    bits[1] &= 0xFFFFF800  # short fractions, whose products often lie halfway
    bits[2] |= 0x007FFFF8  # carries into the exponent
    bits[3, :, 0] |= 0x007FFFF8
    bits[3, :, 1] &= 0xFF800007
    pairs = bits.reshape(-1, 2).view(np.float32)
    pairs.tofile(tmp_path / "pairs")
    for name in ("gradlet_port.h", "gradlet_math.h"):
        (tmp_path / name).write_bytes(runtime_file(name))
    (tmp_path / "main.c").write_text(PROGRAM)
    run_tool(["gcc", "-O1", "main.c", "-o", "main"], tmp_path)
    run_tool([tmp_path / "main"], tmp_path)
    with np.errstate(all="ignore"):
        expected = pairs[:, 0] * pairs[:, 1]
    found, is_number = np.fromfile(tmp_path / "products", np.float32), ~np.isnan(expected)
    assert np.isnan(found[~is_number]).all()
    assert found[is_number].tobytes() == expected[is_number].tobytes()
