"""report.html."""

from collections.abc import Mapping

from gradlet.emit.report import REPORT, render_report
from gradlet.link.extensions import Feature
from gradlet.link.module import Module


class Report(Feature):
    def files(self, unit: Module) -> Mapping[str, bytes]:
        return {REPORT: render_report(unit)}


FEATURE = Report()
