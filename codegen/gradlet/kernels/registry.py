"""Importing this registers every kernel."""

import importlib

MODULES = (
    "f32.convolutions",
    "generic.elementwise",
    "int8.depthwise",
    "int8.depthwise_gradients",
    "int8.elementwise",
    "int8.gradients",
    "int8.layers",
    "int8.plain",
    "int8.pools",
    "int8.tiling",
    "int8.updates",
    "f32.lanewise",
    "generic.learning",
    "generic.movement",
    "generic.optimizers",
    "f32.pools",
    "f32.products",
    "generic.reduce",
    "generic.rows",
    "f32.vectors",
)
for _module in MODULES:
    importlib.import_module(f"gradlet.kernels.{_module}")
