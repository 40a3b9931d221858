"""The parts of the C API beyond predicting and training."""

from gradlet.link.extensions.cache import Cache
from gradlet.link.extensions.checkpoint import Checkpoints
from gradlet.link.extensions.compatible import Compatible
from gradlet.link.extensions.front_end import FrontEnd
from gradlet.link.extensions.head_arena import HeadArena
from gradlet.link.extensions.keep_if_better import KeepIfBetter
from gradlet.link.extensions.metrics import RunningMetrics
from gradlet.link.extensions.publishing import Publishing
from gradlet.link.extensions.replay import Replay
from gradlet.link.extensions.self_test import SelfTest
from gradlet.link.extensions.sliced_save import SlicedSave
from gradlet.link.extensions.spares import Spares
from gradlet.link.extensions.streams import Streams
from gradlet.link.extensions.time_slices import TimeSlices
from gradlet.link.extensions.watching import Watching
from gradlet.link.extensions.weights import Weights
from gradlet.link.module import Extension
from gradlet.memory.plan import Overheads
from gradlet.train.programs import Design

EXTENSIONS = (
    Weights,
    RunningMetrics,
    Checkpoints,
    Compatible,
    Watching,
    Streams,
    TimeSlices,
    SlicedSave,
    Publishing,
    Cache,
    HeadArena,
    Spares,
    KeepIfBetter,
    Replay,
    FrontEnd,
    SelfTest,
)
"""Each may use the C of those before it. The self-test comes last, since it sums every constant."""


def extensions_of(design: Design) -> list[type[Extension]]:
    return [kind for kind in EXTENSIONS if kind.needs(design)]


def overheads(design: Design) -> Overheads:
    needs = [need for kind in EXTENSIONS if (need := kind.needs(design))]
    return Overheads(
        {member: length for need in needs for member, length in need.state_words.items()},
        max(need.least_arena_bytes for need in needs),
        max(need.stack_bytes for need in needs),
        frozenset(name for need in needs for name in need.tight),
    )
