"""The flags that `inspect` and `compile` share. Each is a recipe key, which is where its value is checked."""

import argparse
from pathlib import Path
from typing import Any

from gradlet.ops import LOSSES, OPTIMIZER_KEYS
from gradlet.recipe.settings import METHODS, PACKAGES
from gradlet.targets.cores import TARGETS

_FLAGS: dict[str, dict[str, Any]] = {
    "name": {"help": "prefix of files, symbols and macros (default: the file's stem)"},
    "target": {"help": f"{', '.join(TARGETS)} (default: portable)"},
    "train": {"metavar": "SEL", "help": "what learns, such as last:2 or all:bias,11 (default: all)"},
    "freeze": {"metavar": "SEL", "help": "what is taken out of --train"},
    "classes": {"metavar": "N", "type": int, "help": "replace the last layer by a fresh one with N classes"},
    "values": {"metavar": "N", "type": int, "help": "a fresh linear head with N outputs, for regression"},
    "tap": {"metavar": "OPS", "help": "the ops that a fresh head reads, such as 6 or 0,2,4; later ones are dropped"},
    "pool": {"metavar": "AXES", "help": "the axes of a tap to average away, or none (default: all but the channels)"},
    "method": {"help": f"{' or '.join(METHODS)} (default: gradient)"},
    "factory": {"metavar": "FILE", "help": "labelled samples from before shipping, whose classes are kept"},
    "novelty": {"metavar": "SHARE", "type": float, "help": "score novelty, with this share of false alarms"},
    "loss": {"metavar": "KIND", "action": "append", "help": f"{', '.join(LOSSES)}; once, or once per output"},
    "optimizer": {"metavar": "KIND", "help": f"{', '.join(OPTIMIZER_KEYS)} (default: adam)"},
    "lr": {"metavar": "X", "type": float, "help": "learning rate (default: 0.001; for sgd, 0.01)"},
    "batch_size": {"metavar": "N", "type": int, "help": "samples per update (default: 8)"},
    "ram": {"metavar": "SIZE", "help": "limit on state + arena + stack, such as 150000, 96KiB or 64kB"},
    "input_shape": {"metavar": "NAME=1x512", "action": "append", "help": "fix an input's dynamic dimensions"},
    "input_value": {"metavar": "NAME=16000", "action": "append", "help": "make an input a constant"},
    "signature": {"metavar": "NAME", "help": "which of a TFLite file's to read (default: serving_default)"},
    "package": {"metavar": "KIND", "action": "append", "help": f"also write a library for {' or '.join(PACKAGES)}"},
    "seed": {"metavar": "N", "type": int, "help": "for fresh weights, dropout and stochastic rounding (default: 0)"},
}


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .tflite, .circle or .onnx file")
    parser.add_argument("--recipe", type=Path, metavar="FILE", help="settings in TOML; a flag beats them")
    for key, settings in _FLAGS.items():
        parser.add_argument(f"--{key.replace('_', '-')}", **settings)


def add_folder_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder from `gradlet compile`")


def options_of(arguments: argparse.Namespace) -> dict[str, Any]:
    return {key: getattr(arguments, key) for key in _FLAGS}
