"""The emit stage: every file of an output folder, as bytes."""

from __future__ import annotations

import json
from pathlib import Path

import tomli_w

from gradlet.artifact.folder import MANIFEST, RECIPE, SOURCE
from gradlet.emit.kernels import render_kernel
from gradlet.emit.text import render
from gradlet.errors import GradletError
from gradlet.formats import read_content
from gradlet.link.extensions import features
from gradlet.link.manifest import manifest_of
from gradlet.link.module import Module
from gradlet.targets.toolchain import runtime_file
from gradlet.version import __version__

_CORE_HEADERS = ("gradlet_port.h", "gradlet_math.h", "gradlet_tensors.h")


def render_folder(unit: Module, model_path: Path) -> dict[str, bytes]:
    chosen = features(unit.design)
    parts = [(feature.template, feature.values(unit)) for feature in chosen if feature.template]
    headers = [
        *dict.fromkeys(
            [
                *_CORE_HEADERS,
                *(h for f in unit.functions.all for h in f.kernel.headers),
                *(h for f in chosen for h in f.headers),
            ]
        )
    ]
    state_words = [member for feature in chosen for member in feature.state_words(unit.design).items()]
    shared = {"unit": unit, "version": __version__, "state_words": state_words}

    def with_features(ending: str) -> bytes:
        sections = [render(f"extensions/{template}.{ending}.j2", unit=unit, **values) for template, values in parts]
        return render(f"model.{ending}.j2", **shared, headers=headers, sections=sections).encode()

    files = {f"{unit.name}.h": with_features("h"), f"{unit.name}.c": with_features("c")}
    files[f"{unit.name}_kernels.h"] = render(
        "model_kernels.h.j2", **shared, definitions=[render_kernel(f, unit.target) for f in unit.functions.all]
    ).encode()
    files[f"{unit.name}_constants.h"] = render("model_constants.h.j2", **shared).encode()
    files |= {name: runtime_file(name) for name in ("gradlet.h", *headers)}
    manifest = manifest_of(unit)
    for feature in chosen:
        files |= feature.files(unit)
        manifest |= feature.manifest(unit)
    manifest["model"], sources = _sources(unit, model_path)
    files |= sources
    manifest["files"] = sorted(files)
    return files | {MANIFEST: (json.dumps(manifest, indent=2) + "\n").encode()}


def _sources(unit: Module, model_path: Path) -> tuple[str, dict[str, bytes]]:
    """What `verify`, `train` and `export` work from, and the model's own path among it."""
    content = read_content(model_path)
    model = f"{SOURCE}/model.{ {b'TFL3': 'tflite', b'CIR0': 'circle'}.get(content[4:8], 'onnx') }"
    files = {model: content, RECIPE: tomli_w.dumps(unit.recipe.as_table()).encode(errors="replace")}
    for name in unit.design.job.model.companions:
        if (path := f"{SOURCE}/{Path(name).as_posix()}") in files:
            raise GradletError(f"{model_path}: its external data is named {name!r}, which gradlet needs; rename it")
        files[path] = (model_path.parent / name).read_bytes()
    return model, files
