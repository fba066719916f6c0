"""Commands that report results."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import placelens
from placelens.cli.options import (
    JsonOption,
    StoreOption,
    TableOption,
    WhereOption,
    parse_comma_list,
    parse_optional_list,
)
from placelens.cli.output import format_rows, print_result, show_progress_bar
from placelens.utils.errors import PlacelensError, summarize_error

if TYPE_CHECKING:
    from placelens.analysis.trend_counts import TrendsResult

app = typer.Typer()

RegionsOption = Annotated[
    str | None, Option(metavar="TABLE[.COL]", help="The map of the regions. [default: inferred]")
]
PdfOption = Annotated[bool, Option(help="Write figures as PDF too, and not only as PNG.")]
_MAX_PRINTED_ROWS = 50


@app.command()
def report(
    runs: Annotated[list[str] | None, Argument(help="Differences are from the first. [default: all]")] = None,
    out: Annotated[str, Option(help="A directory, or a .html file for the page alone.")] = "placelens-report",
    title: Annotated[str | None, Option(help="The page's title.")] = None,
    description: Annotated[str | None, Option(help="A paragraph under it.")] = None,
    featured: Annotated[
        str | None,
        Option(metavar="A,B", help="Runs that get maps and galleries. [default: each task's first]"),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COL", help="Figures for each value too, such as each city.")
    ] = None,
    regions: RegionsOption = None,
    cases: Annotated[
        str | None, Option(metavar="A,B", help="Bags to study. [default: the most confident false positives]")
    ] = None,
    gradcam: Annotated[int, Option(help="Photos to explain. 0 saves loading the encoder.")] = 6,
    words: Annotated[str | None, Option(metavar="[TABLE.]COL", help="Text for a word cloud.")] = None,
    words_where: Annotated[str | None, Option(metavar="SQL", help="Which rows' text.")] = None,
    display: Annotated[
        str | None, Option(metavar="FILE.toml", help="Names and units for columns, classes and runs.")
    ] = None,
    synthetic: Annotated[bool, Option("--synthetic", help="Mark every part as synthetic data.")] = False,
    pdf: PdfOption = True,
    blur_faces: Annotated[bool, Option(help="Blur the faces in the photos.")] = True,
    seed: Annotated[int, Option(help="For the spillover test and the word cloud.")] = 0,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a page, figures, tables, maps and methods for runs."""
    with show_progress_bar() as progress:
        result = placelens.report(
            placelens.open(store),
            runs=runs or (),
            out=out,
            title=title,
            description=description,
            featured=parse_optional_list(featured),
            by=by,
            regions=regions,
            cases=parse_comma_list(cases),
            gradcam=gradcam,
            words=words,
            words_where=words_where,
            display=_read_display_file(display) if display else None,
            synthetic=synthetic,
            pdf=pdf,
            blur_faces=blur_faces,
            seed=seed,
            progress=progress,
        )
    files_text = f", with {len(result.files):,} files beside it" if result.files else ""
    print_result(result, as_json, f"Wrote {result.page}{files_text}")


def _read_display_file(path: str) -> dict[str, Any]:
    """Return the [display] table of a TOML file, as in a study, or the whole file if it has none."""
    try:
        content = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise PlacelensError(f"--display: cannot read {path} as TOML: {summarize_error(error)}") from error
    return content.get("display", content)


@app.command()
def trends(
    predictions: Annotated[
        str | None, Argument(help="The name given to `predict`, or a column of classes.")
    ] = None,
    detections: Annotated[
        str | None, Option(metavar="TABLE", help="Count objects from `detect` too.")
    ] = None,
    objects: Annotated[str | None, Option(metavar="A,B", help="Which of them. [default: all]")] = None,
    min_score: Annotated[float, Option(help="The minimum score of a detection.")] = 0.7,
    region: Annotated[str | None, Option(metavar="COL", help="Count for each value, such as county.")] = None,
    regions: RegionsOption = None,
    period: Annotated[str | None, Option(help="day, week, month, quarter or year.")] = None,
    date: Annotated[str, Option(metavar="COL", help="The date that --period goes by.")] = "taken_at",
    audit: Annotated[
        str | None, Option(metavar="COL", help="True classes of a random sample, to correct the shares.")
    ] = None,
    post: Annotated[
        str | None, Option(metavar="COL", help="What photos cluster by. [default: post_id]")
    ] = None,
    author: Annotated[
        str | None, Option(metavar="COL", help="The people whom suppression counts. [default: inferred]")
    ] = None,
    min_count: Annotated[int, Option(help="Suppress cells of fewer authors or posts. 0 shows all.")] = 10,
    out: Annotated[str | None, Option(help="A directory for a report, or a .html file.")] = None,
    pdf: PdfOption = True,
    table: TableOption = "photos",
    where: WhereOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Count classes and objects by region and period."""
    with show_progress_bar() as progress:
        result = placelens.trends(
            placelens.open(store),
            predictions=predictions,
            detections=detections,
            objects=parse_comma_list(objects),
            min_score=min_score,
            region=region,
            regions=regions,
            period=period,
            date=date,
            audit=audit,
            post=post,
            author=author,
            min_count=min_count,
            out=out,
            pdf=pdf,
            table=table,
            where=where,
            progress=progress,
        )
    print_result(result, as_json, _format_trends_result(result))


def _format_trends_result(result: "TrendsResult") -> str:
    """Format the overall counts, each region's top class and the counts by period."""
    cells = result.cells.filter(result.cells["region"].is_null())
    overall = cells.filter(cells["period"].is_null())
    tables = {
        "All photos, with 95% intervals": overall.sort_by([("share", "descending"), ("count", "descending")]),
        "The commonest class of each region": result.top.sort_by([("total", "descending")]),
        "By period": cells.filter(cells["period"].is_valid()),
    }
    sections = []
    for title, table in tables.items():
        if len(table) > _MAX_PRINTED_ROWS:
            title += f" ({_MAX_PRINTED_ROWS} of {len(table):,} rows)"
        if len(table):
            rows = [_format_trend_cell(cell) for cell in table[:_MAX_PRINTED_ROWS].to_pylist()]
            sections.append(f"{title}:\n{format_rows(rows)}")
    sections.append(f"Wrote {result.page}" if result.page else "--out or --json gives every cell.")
    return "\n\n".join(sections)


def _format_trend_cell(cell: dict[str, Any]) -> dict[str, Any]:
    """Convert one row of `TrendsResult.cells` to the columns that are printed."""
    row = {name: cell[name] for name in ("region", "period") if cell.get(name)}
    row["class"] = f"{cell['class']} (detected)" if cell["source"] == "detected" else cell["class"]
    for name in ("count", "total"):
        row[name] = "suppressed" if cell[name] is None else f"{cell[name]:,}"
    for name, prefix in (("share", ""), ("corrected", "corrected_")):
        if cell.get(name) is not None:
            row[name] = f"{cell[name]:.1%} [{cell[f'{prefix}low']:.1%}, {cell[f'{prefix}high']:.1%}]"
    return row
