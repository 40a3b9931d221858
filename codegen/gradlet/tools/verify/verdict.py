"""What `verify` found: the worst case of each comparison, and what it could not check."""

from collections import Counter
from dataclasses import dataclass, field

Key = tuple[str, str]
"""What was compared (outputs, losses, gradients, updates, weights, status and so on), and its name."""


@dataclass(frozen=True)
class Finding:
    what: str
    name: str
    error: float
    allowed: float
    where: str = ""
    """The call, and what the trial was doing."""

    @property
    def passed(self) -> bool:
        return self.error <= self.allowed

    @property
    def severity(self) -> tuple[bool, float]:
        return not self.passed, self.error / (self.allowed or 1)


@dataclass
class Verdict:
    worst: dict[Key, Finding] = field(default_factory=dict)
    faults: list[Finding] = field(default_factory=list)
    """Failures that are no matter of degree, each with a sentence for a name."""
    called: set[str] = field(default_factory=set)
    """The public functions whose results were checked."""
    kinks: Counter[Key] = field(default_factory=Counter)
    """Comparisons that passed only because NumPy's own result jumps as far under rounding."""
    clean: set[Key] = field(default_factory=set)
    """Those that passed at least once without that."""
    proven: set[Key] = field(default_factory=set)
    """Those that passed at least once on values well above their allowance, so that zeros would have failed."""
    reached: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    has_failed: bool = False

    @property
    def findings(self) -> list[Finding]:
        return list(self.worst.values())

    @property
    def failures(self) -> list[Finding]:
        return self.faults + [finding for finding in self.worst.values() if not finding.passed]

    def add(self, finding: Finding) -> None:
        key = finding.what, finding.name
        self.has_failed |= not finding.passed
        if key not in self.worst or (self.worst[key].passed and finding.severity > self.worst[key].severity):
            self.worst[key] = finding

    def fail(self, what: str, sentence: str, where: str = "") -> None:
        self.has_failed = True
        self.faults.append(Finding(what, sentence, 1, 0, where))
