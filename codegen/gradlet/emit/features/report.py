"""report.html."""

from collections.abc import Mapping

from gradlet.emit.features import Feature
from gradlet.emit.unit import Unit
from gradlet.report import REPORT, render_report


class Report(Feature):
    def files(self, unit: Unit) -> Mapping[str, bytes]:
        return {REPORT: render_report(unit)}


FEATURE = Report()
