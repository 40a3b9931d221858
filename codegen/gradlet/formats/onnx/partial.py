"""Reading what lies ahead of the ops that cannot be read."""

from collections.abc import Sequence

from onnx import NodeProto

from gradlet.errors import GradletError
from gradlet.formats.onnx.schedule import reads
from gradlet.formats.onnx.scope import Scope
from gradlet.ir import Tensor


class Unread:
    """The ops that were left out, each with the refusal that stands in its way."""

    def __init__(self, nodes: Sequence[NodeProto]) -> None:
        self.nodes = nodes
        self.refusals: dict[int, str] = {}
        self._missing: dict[str, str] = {}

    def add(self, index: int, refusal: str) -> None:
        self.refusals[index] = refusal
        self._missing.update(dict.fromkeys(self.nodes[index].output, refusal))

    def cause(self, index: int) -> str | None:
        """The refusal of an op whose result it needs."""
        return next((self._missing[name] for name in sorted(reads(self.nodes[index])) if name in self._missing), None)

    def outputs(self, names: Sequence[str], scope: Scope) -> list[str]:
        """Those that can be computed keep their positions. The last values ahead of the unread ops take the others."""
        if not self.refusals:
            return list(names)
        read = (name for index in sorted(self.refusals, reverse=True) for name in sorted(reads(self.nodes[index])))
        last = [name for name in dict.fromkeys(read) if name not in names and _varies(name, scope)]
        kept = [name for name in names if name not in self._missing]
        if not last and not kept:
            raise GradletError(self.refusals[min(self.refusals)])
        spare = iter(last)
        return [next(spare, (last or kept)[0]) if name in self._missing else name for name in names] + list(spare)


def _varies(name: str, scope: Scope) -> bool:
    value = scope.values.get(name)
    return isinstance(value, Tensor) and not scope.builder.is_constant(value)
