"""Turns the data that examples/digits/make_model.py wrote to DIR into DIR/samples.h, a stand-in for a camera.

python examples/firmware/make_samples.py DIR
"""

import sys
from pathlib import Path

import numpy as np
from jinja2 import Template


def main(folder: Path) -> None:
    sets = {}
    for name in ("train", "test"):
        with np.load(folder / f"{name}.npz") as data:
            sets[name] = list(zip(np.rint(data["x"] * 16).astype(int).tolist(), data["y"].tolist(), strict=True))
    template = Template(Path(__file__).with_name("samples.h.j2").read_text(), trim_blocks=True)
    (folder / "samples.h").write_text(template.render(sets=sets))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
