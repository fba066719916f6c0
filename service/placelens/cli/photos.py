"""Commands that fill and inspect a store."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import placelens
from placelens.cli.options import (
    DeviceOption,
    JsonOption,
    StoreOption,
    TableOption,
    WorkersOption,
)
from placelens.cli.output import check_not_all_failed, format_rows, print_result, show_progress_bar
from placelens.utils.errors import format_list

if TYPE_CHECKING:
    from placelens.operations.embed import EmbedResult

app = typer.Typer()

_SOURCE_HELP = (
    "Directories, patterns, tar shards, s3:// or gs:// prefixes, "
    "or a table such as a CSV or Parquet manifest."
)
IdOption = Annotated[str | None, Option("--id", help="The column of ids. [default: id, if there is one]")]
PhotoColumnOption = Annotated[
    str | None, Option(help="The manifest's column of paths or URLs, if it is unclear.")
]
DecimalOption = Annotated[str | None, Option(help="The table's decimal mark, . or , if it is unclear.")]
DatesOption = Annotated[str | None, Option(help="dmy or mdy, if the table's dates are unclear.")]
CrsOption = Annotated[
    str | None, Option(help="The coordinate system, such as EPSG:2263, if none is declared.")
]
SheetOption = Annotated[str | None, Option(help="The sheet, layer or file in a zip, if there are several.")]
EncodingOption = Annotated[str | None, Option(help="The table's text encoding. [default: utf-8]")]
HeaderOption = Annotated[
    str | None, Option(help="Comma-separated column names of a CSV that has no header row.")
]


@app.command()
def add(
    source: Annotated[list[str], Argument(help=_SOURCE_HELP)],
    table: TableOption = "photos",
    id: IdOption = None,
    vectors: Annotated[
        str | None, Option(help="Store a Parquet file's vector column under this name.")
    ] = None,
    moved_from: Annotated[
        str | None, Option(help="Where this directory was. Its photos keep their vectors.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Make a data table equal to the file.")] = False,
    replace_columns: Annotated[
        list[str] | None, Option(help="A stored column that takes the source's type and values. Repeatable.")
    ] = None,
    photo_column: PhotoColumnOption = None,
    decimal: DecimalOption = None,
    dates: DatesOption = None,
    crs: CrsOption = None,
    sheet: SheetOption = None,
    encoding: EncodingOption = None,
    header: HeaderOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Register photos, or any table or map."""
    with show_progress_bar() as progress:
        result = placelens.add(
            placelens.open(store),
            source=source,
            table=table,
            id=id,
            vectors=vectors,
            moved_from=moved_from,
            replace=replace,
            replace_columns=replace_columns or (),
            photo_column=photo_column,
            decimal=decimal,
            dates=dates,
            crs=crs,
            sheet=sheet,
            encoding=encoding,
            header=header,
            progress=progress,
        )
    moved = f" ({result.moved:,} moved)" if result.moved else ""
    print_result(
        result,
        as_json,
        f"{table}: {result.added:,} added, {result.updated:,} updated{moved}, {result.skipped:,} skipped.",
    )


@app.command()
def embed(
    source: Annotated[list[str] | None, Argument(help=_SOURCE_HELP + " [default: $PLACELENS_SOURCE]")] = None,
    encoder: Annotated[
        str | None,
        Option(
            help="siglip2, dinov2-small, resnet18, ..., timm:NAME, hf:NAME or a checkpoint. "
            "[default: the store's own, else siglip2]"
        ),
    ] = None,
    text: Annotated[str | None, Option(help="Embed this column of text instead of the photos.")] = None,
    mask: Annotated[str | None, Option(help="A file of words to remove from the text first.")] = None,
    precision: Annotated[
        str | None, Option(help="int8 is faster on a CPU, and reports its loss of fidelity.")
    ] = None,
    name: Annotated[
        str | None, Option("--as", help="The vector set's name. [default: the encoder's]")
    ] = None,
    ray: Annotated[
        bool | None, Option(help="Run on Ray Data. [default: on a cluster, or where it is faster]")
    ] = None,
    device: DeviceOption = "auto",
    workers: WorkersOption = None,
    table: TableOption = "photos",
    id: IdOption = None,
    photo_column: PhotoColumnOption = None,
    decimal: DecimalOption = None,
    dates: DatesOption = None,
    crs: CrsOption = None,
    sheet: SheetOption = None,
    encoding: EncodingOption = None,
    header: HeaderOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add SOURCE, then embed whatever has no vector. Run it again to resume."""
    with show_progress_bar() as progress:
        result = placelens.embed(
            placelens.open(store),
            source=source or os.environ.get("PLACELENS_SOURCE"),
            encoder=encoder,
            text=text,
            mask=mask,
            precision=precision,
            name=name,
            ray=ray,
            device=device,
            workers=workers,
            table=table,
            id=id,
            photo_column=photo_column,
            decimal=decimal,
            dates=dates,
            crs=crs,
            sheet=sheet,
            encoding=encoding,
            header=header,
            progress=progress,
        )
    print_result(result, as_json, _format_embed_result(result))
    check_not_all_failed(result)


def _format_embed_result(result: "EmbedResult") -> str:
    rate = f" ({result.embedded / result.seconds:,.1f}/s)" if result.embedded else ""
    lines = [
        f"{result.encoder}: {result.embedded:,} embedded, {result.skipped:,} skipped, "
        f"{result.failed:,} failed in {result.seconds:,.1f} s{rate}."
    ]
    if result.driver:
        stages = ", ".join(f"{stage} {seconds:,.1f}" for stage, seconds in result.stage_seconds.items())
        lines += [
            f"Seconds by stage, summed over workers: {stages}.",
            f"Ran with {format_list(result.workers, 4)}.",
        ]
    if fidelity := result.fidelity:
        overlap_text = ""
        if fidelity.neighbours_kept is not None:
            overlap_text = f", {fidelity.neighbours_kept:.0%} of 10 nearest neighbours kept"
        lines.append(
            f"int8 against the faithful model on {fidelity.photos} of your photos: mean cosine "
            f"{fidelity.mean_cosine:.4f}, minimum {fidelity.min_cosine:.4f}{overlap_text}."
        )
    if result.failed:
        lines += [
            f"First failure: {result.first_failure}",
            "See them all: placelens export failures failures.csv",
        ]
    return "\n".join(lines)


@app.command()
def status(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show the store's tables, vectors, failures and runs."""
    result = placelens.status(placelens.open(store))
    if result.format_version is None:
        return print_result(
            result, as_json, f"There is no store at {result.store}. Start one with `placelens embed PHOTOS`."
        )
    lines = [f"{result.store} (format {result.format_version})"]
    for table in result.tables:
        lines += ["", f"{table.name}: {table.rows:,} rows. Columns: {format_list(table.columns, 20)}"]
        if table.vector_sets:
            rows = [
                asdict(vector_set) | {"fingerprint": vector_set.fingerprint[:8]}
                for vector_set in table.vector_sets
            ]
            lines.append(format_rows(rows))
    if result.runs:
        lines += ["", f"Runs: {format_list(result.runs, 50)}"]
    return print_result(result, as_json, "\n".join(lines))


@app.command()
def doctor(
    reset_missing: Annotated[
        bool, Option("--reset-missing", help="Continue without the tables whose files are missing.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the machine, the libraries and the store."""
    result = placelens.doctor(placelens.open(store), reset_missing=reset_missing)
    lines = [f"{'ok  ' if check.ok else 'FAIL'} {check.name}: {check.detail}" for check in result.checks]
    print_result(result, as_json, "\n".join(lines))
    raise typer.Exit(0 if result.ok else 1)
