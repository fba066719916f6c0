"""Writes a document as a self-contained HTML page, and each block as separate files for a paper."""

import io
import json
import os
import re
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from placelens.formats.writers import ExportData, get_writer, write_export
from placelens.reporting import contact_sheets, tables
from placelens.reporting.document import Block, Document, Download, Figure, Gallery, Table
from placelens.reporting.style import DPI, GREY, apply_report_style
from placelens.reporting.terms import find_terms
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.progress import ProgressCallback
from placelens.utils.uris import canonicalize_location, is_local

_PAGE_NAME = "report.html"
_MANIFEST_NAME = ".placelens-files.json"
_GENERATED_FILE_PATTERN = re.compile(r"(figures|tables|maps)/[\w-]+\.\w+")
_MAX_STEM_BYTES = 120
_SYNTHETIC_LABEL = "Synthetic data"
_BLUR_NOTE = "Anything detected as a face is blurred."
_MISSING_GLYPH_NOTE = (
    "The figures' font lacks some letters, which show as boxes. Install the Noto Sans fonts."
)


@dataclass(frozen=True)
class ReportResult:
    """The result of `report`.

    Attributes
    ----------
    page : str
        The path of the HTML page.
    files : list of str
        The other files written, relative to the page's directory.
    notes : list of str
        What was omitted from the report and why, and warnings from drawing.
    failed : int
        The number of figures omitted for a possibly transient cause, such as a failed model download.
    """

    page: str
    files: list[str]
    notes: list[str]
    failed: int = 0


@dataclass
class _RenderedBlock:
    """A block, with what the page template needs to show it."""

    block: Block
    number: str = ""  # such as "Figure 3"
    files: list[str] = field(default_factory=list)
    headings: dict[str, bool] = field(default_factory=dict)  # for a Table
    png: bytes = b""  # for a Figure
    width_inches: float = 0.0  # for a Figure
    sheet: contact_sheets.ContactSheet | None = None  # for a Gallery

    @property
    def kind(self) -> str:
        """The block's class name, on which the template branches."""
        return type(self.block).__name__


def validate_report_path(out: str | os.PathLike[str]) -> Path:
    """Returns `out` as an absolute path, or raises unless it names a local directory or an HTML file."""
    if not is_local(canonicalize_location(out)):
        raise PlacelensError(f"--out must be a local path, not {out}.")
    path = Path(out).expanduser().absolute()
    is_file = path.is_file() or path.suffix.lower() in (".pdf", ".png", ".csv", ".gpkg")
    if is_file and not _is_html_path(path):
        raise PlacelensError(
            f"--out must be a directory, or a .html file for the page alone, not {path.name!r}."
        )
    return path


def write_report(
    document: Document,
    out: Path,
    notes: list[str],
    *,
    pdf: bool,
    progress: ProgressCallback,
    blur_faces: bool = True,
) -> ReportResult:
    """Writes `document` into the directory `out`, or only its page if `out` is an HTML file.

    The result has `notes`, followed by any warnings raised while drawing.
    """
    directory = None if _is_html_path(out) else out
    page_path = directory / _PAGE_NAME if directory else out
    writer = _BlockWriter(directory, synthetic=document.synthetic, pdf=pdf, blur_faces=blur_faces)
    try:
        page_path.parent.mkdir(parents=True, exist_ok=True)
        with apply_report_style(), warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always", UserWarning)
            rendered_blocks = []
            for index, block in enumerate(document.blocks):
                progress("Drawing", index, len(document.blocks))
                rendered_blocks.append(writer.write_block(block))
        messages = [str(warning.message) for warning in caught_warnings if warning.category is UserWarning]
        drawing_notes = dict.fromkeys(
            _MISSING_GLYPH_NOTE if "Glyph" in message else message for message in messages
        )
        html = _render_page(document, rendered_blocks)
        page_path.write_text(html, encoding="utf-8", errors="replace")
        writer.finalize_directory(document.methods)
    except OSError as error:
        raise PlacelensError(f"Cannot write {out}: {error.strerror or summarize_error(error)}") from error
    return ReportResult(page=str(page_path), files=writer.written_files, notes=[*notes, *drawing_notes])


def _render_page(document: Document, rendered_blocks: list[_RenderedBlock]) -> str:
    """Returns the HTML. The summary defines its own terms, and a section at the end defines the rest."""
    table_numbers = {id(rendered.block): rendered.number for rendered in rendered_blocks}
    findings = document.findings
    summary_terms = find_terms(text for finding in findings for text in (finding.question, finding.answer))
    other_terms = find_terms(document.iterate_texts())
    return contact_sheets.render_template(
        "report.html",
        document=document,
        findings=[(finding, table_numbers.get(id(finding.table))) for finding in findings],
        summary_terms=summary_terms,
        other_terms={term: text for term, text in other_terms.items() if term not in summary_terms},
        rendered_blocks=rendered_blocks,
        format_table_cell=tables.format_table_cell,
    )


def _is_html_path(out: Path) -> bool:
    return out.suffix.lower() in (".html", ".htm")


class _BlockWriter:
    """Numbers blocks and writes their files into `directory`. If that is None, it only renders them."""

    def __init__(self, directory: Path | None, *, synthetic: bool, pdf: bool, blur_faces: bool) -> None:
        self.blur_faces = blur_faces
        self.directory = directory
        self.synthetic = synthetic
        self.formats = ["png", "pdf"] if pdf else ["png"]
        self.written_files: list[str] = []
        self._stem_counts: Counter[tuple[str, bool]] = Counter()
        self._kind_counts: Counter[str] = Counter()
        self._previous_files: list[str] = []
        if directory and (directory / _MANIFEST_NAME).exists():
            self._previous_files = re.findall(r'"(.*?)"', (directory / _MANIFEST_NAME).read_text("utf-8"))

    def write_block(self, block: Block) -> _RenderedBlock:
        """Writes the block's files, and returns what the page shows of it."""
        rendered = _RenderedBlock(block)
        if not isinstance(block, Table | Figure | Gallery | Download):
            return rendered
        first_file_index = len(self.written_files)
        stem = self._allocate_stem(block)
        if isinstance(block, Download):
            self._write_rows(f"maps/{stem}.gpkg" if block.as_map else f"tables/{stem}.csv", block.rows)
        elif isinstance(block, Table):
            rendered.headings = tables.get_headings(block)
            self._write_table(block, stem)
        elif isinstance(block, Figure):
            rendered.png, rendered.width_inches = self._write_figure(block, stem)
        else:
            if self.blur_faces:
                rendered.block = replace(block, caption=f"{block.caption} {_BLUR_NOTE}")
            rendered.sheet = contact_sheets.ContactSheet(block.groups, blur_faces=self.blur_faces)
            self._write_gallery(rendered.sheet, stem)
        if not isinstance(block, Download):
            kind = "Table" if isinstance(block, Table) else "Figure"
            self._kind_counts[kind] += 1
            rendered.number = f"{kind} {self._kind_counts[kind]}"
        rendered.files = self.written_files[first_file_index:]
        return rendered

    def finalize_directory(self, methods: str) -> None:
        """Writes methods.txt, and deletes the previous report's other files, which would look current."""
        if self.directory and (path := self._register_file("methods.txt")):
            path.write_text(methods + "\n", "utf-8", errors="replace")
            previous_files = set(filter(_GENERATED_FILE_PATTERN.fullmatch, self._previous_files))
            for file in previous_files - set(self.written_files):
                (self.directory / file).unlink(missing_ok=True)
            self._write_manifest(self.written_files)

    def _allocate_stem(self, block: Table | Figure | Gallery | Download) -> str:
        """Returns a file stem for `block`. A repeat among tables, or among figures, gets `--2` and so on."""
        slug = re.sub(r"\W+", "-", block.name.lower())
        stem = slug.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore").strip("-") or "part"
        key = (stem, isinstance(block, Table | Download))
        self._stem_counts[key] += 1
        return stem if self._stem_counts[key] == 1 else f"{stem}--{self._stem_counts[key]}"

    def _write_manifest(self, files: list[str]) -> None:
        if self.directory:
            (self.directory / _MANIFEST_NAME).write_text(
                json.dumps(files, indent=0, ensure_ascii=False), "utf-8"
            )

    def _register_file(self, file: str) -> Path | None:
        """Adds the relative path `file` to the manifest and returns its path, or None without a directory."""
        if self.directory is None:
            return None
        self.written_files.append(file)
        # The manifest is written before the file, in case this report is interrupted.
        self._write_manifest([*self._previous_files, *self.written_files])
        path = self.directory / file
        path.parent.mkdir(exist_ok=True)
        return path

    def _write_rows(self, file: str, rows: pa.Table) -> None:
        """Writes `rows` in the format that the suffix of `file` names."""
        if path := self._register_file(file):
            if self.synthetic:
                rows = rows.append_column("synthetic", pa.repeat(True, len(rows)))
            write_export(ExportData(path.stem, rows, [rows]), str(path), get_writer(file))

    def _write_table(self, table: Table, stem: str) -> None:
        """Writes `table` as CSV and as LaTeX."""
        self._write_rows(f"tables/{stem}.csv", tables.to_arrow(table))
        if path := self._register_file(f"tables/{stem}.tex"):
            sentences = [table.caption, *(f"{label}. {text}" for label, text in table.definitions.items())]
            caption = " ".join([*sentences, f"{_SYNTHETIC_LABEL}."] if self.synthetic else sentences)
            path.write_text(tables.to_latex(table, caption, stem), "utf-8", errors="replace")

    def _write_gallery(self, sheet: contact_sheets.ContactSheet, stem: str) -> None:
        """Writes `sheet` as an image in each format."""
        if self.directory:
            image = sheet.render_image(_SYNTHETIC_LABEL if self.synthetic else "", margin=2, title_size=14)
            for suffix in self.formats:
                contact_sheets.save_image(image, self._register_file(f"figures/{stem}.{suffix}"))

    def _write_figure(self, block: Figure, stem: str) -> tuple[bytes, float]:
        """Draws the figure and writes it in each format. Returns its PNG and its width in inches."""
        figure = block.draw()
        width, height = figure.get_size_inches()
        layout_engine: Any = figure.get_layout_engine()
        # Run the layout once here, or saving would repeat it for each format.
        figure.set_dpi(DPI)
        layout_engine.execute(figure)
        figure.set_layout_engine(None)
        bounds: Any = figure.bbox_inches.from_extents(0, 0, width, height)
        if self.synthetic:  # the label goes in an extra strip below the figure
            figure.text(1 - 0.04 / width, -0.09 / height, _SYNTHETIC_LABEL, size=6.5, color=GREY, ha="right")
            bounds.y0 = -0.13
            for legend in figure.legends:  # otherwise a legend follows the bottom edge into the strip
                legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches=bounds, pil_kwargs={"compress_level": 3})
        if path := self._register_file(f"figures/{stem}.png"):
            path.write_bytes(png.getvalue())
        if "pdf" in self.formats and (path := self._register_file(f"figures/{stem}.pdf")):
            figure.savefig(path, bbox_inches=bounds, metadata={"CreationDate": None})
        return png.getvalue(), width
