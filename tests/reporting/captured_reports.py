"""Writes a report with placeholder images, and keeps its real figures for a test to draw."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import placelens
from placelens.reporting import publishing
from placelens.reporting.document import Figure, Gallery
from placelens.reporting.style import Figure as MatplotlibFigure
from placelens.reporting.style import apply_report_style
from tests.reporting.sentence_checks import strip_tags


@dataclass
class CapturedReport:
    page: Path
    notes: list[str]
    figures: dict[str, Figure]  # by name

    @property
    def text(self):
        return strip_tags(re.sub(r"(?s)<style>.*</style>|<a .*?</a>", "", self.page.read_text()))

    def draw_figure(self, name):
        with apply_report_style():
            return self.figures[name].draw()


def capture_report(store, out, *runs, **options):
    figures = {}

    def replace_image(block):
        if isinstance(block, Figure):
            figures[block.name] = block
        if isinstance(block, Figure | Gallery):
            return Figure(
                block.name, block.caption, lambda: MatplotlibFigure((0.2, 0.2), layout="constrained")
            )
        return block

    def write_report(document, *arguments, **keywords):
        blocks = list(map(replace_image, document.blocks))
        return publishing.write_report(replace(document, blocks=blocks), *arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("placelens.operations.report.write_report", write_report)
        result = placelens.report(store, runs, out=out, pdf=False, gradcam=0, **options)
    return CapturedReport(Path(result.page), result.notes, figures)
