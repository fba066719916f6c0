"""Commands that search a store."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from typer import Option

import placelens
from placelens.cli.options import (
    JsonOption,
    StoreOption,
    TableOption,
    VectorSetOption,
    WhereOption,
    parse_degrees,
    parse_optional_list,
)
from placelens.cli.output import format_rows, print_notes, print_result, show_progress_bar

app = typer.Typer()

OutOption = Annotated[
    str | None, Option("--out", help="Also write the photos to a .html, .png, .jpg or .pdf.")
]
ExactOption = Annotated[bool, Option("--exact", help="Compare with every row, however large the table.")]


@contextmanager
def _print_warnings_as_notes() -> Iterator[None]:
    """Print the warnings that the block issues as notes."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    print_notes(str(warning.message) for warning in caught)


def _unwrap_single_query(queries: list[str] | None) -> str | list[str] | None:
    """Return a lone query by itself, because `search` treats any list as a batch."""
    if not queries:
        return None
    return queries[0] if len(queries) == 1 else queries


@app.command()
def search(
    photo: Annotated[list[str] | None, Option(help="A photo's path or address. Repeat for a batch.")] = None,
    text: Annotated[
        list[str] | None, Option(help="Words, if the encoder has a text side. Repeatable.")
    ] = None,
    id: Annotated[list[str] | None, Option(help="A stored row's id. Repeatable.")] = None,
    k: Annotated[int, Option("-k", help="Rows to return for each query.")] = 10,
    where: WhereOption = None,
    bbox: Annotated[str | None, Option(metavar="W,S,E,N", help="Only rows in this box, in degrees.")] = None,
    near: Annotated[str | None, Option(metavar="LAT,LON", help="Only rows within --radius of here.")] = None,
    radius: Annotated[float | None, Option(metavar="METRES", help="Goes with --near.")] = None,
    columns: Annotated[str | None, Option(metavar="A,B", help="The columns to show. [default: all]")] = None,
    order_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Without a query, sort by this. [default: a random sample]")
    ] = None,
    descending: Annotated[bool, Option("--descending", help="With --order-by, largest first.")] = False,
    out: OutOption = None,
    exact: ExactOption = False,
    encoder: VectorSetOption = None,
    table: TableOption = "photos",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the rows nearest to a photo, some words or a stored row, or rows that pass a filter."""
    with _print_warnings_as_notes():
        rows = placelens.search(
            placelens.open(store),
            photo=_unwrap_single_query(photo),
            text=_unwrap_single_query(text),
            id=_unwrap_single_query(id),
            k=k,
            where=where,
            bbox=parse_degrees(bbox, "--bbox"),
            near=parse_degrees(near, "--near"),
            radius=radius,
            columns=parse_optional_list(columns),
            order_by=order_by,
            descending=descending,
            out=out,
            exact=exact,
            encoder=encoder,
            table=table,
        )
    shown_columns = [
        name for name in rows.schema.names if columns is not None or rows[name].null_count < len(rows)
    ]
    print_result(
        rows,
        as_json,
        "" if as_json else format_rows(rows.select(shown_columns).to_pylist()) or "No row matches.",
    )


@app.command()
def index(
    recall: Annotated[
        float | None, Option(help="Target for recall@10. [default: as before, or 0.95]")
    ] = None,
    rebuild: Annotated[bool, Option("--rebuild", help="Build from scratch, ignoring the old index.")] = False,
    encoder: VectorSetOption = None,
    table: TableOption = "photos",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Build or refresh the index that makes search of a large table quick."""
    with show_progress_bar() as progress:
        result = placelens.index(
            placelens.open(store),
            recall=recall,
            rebuild=rebuild,
            encoder=encoder,
            table=table,
            progress=progress,
        )
    outcome = f"{result.added:,} newly indexed. Recall@10 is {result.recall:.3f} on held-out queries."
    if result.exact:
        outcome = "few enough to search exactly. No index is needed."
    print_result(result, as_json, f"{result.encoder}: {result.rows:,} vectors, {outcome}")


@app.command()
def confusions(
    label: Annotated[str, Option(help="The column that holds the classes.")],
    k: Annotated[int, Option("-k", help="Pairs to return.")] = 10,
    per_pair: Annotated[bool, Option("--per-pair", help="Return k for each two classes.")] = False,
    metric: Annotated[str, Option(help="l2 or cosine.")] = "l2",
    where: WhereOption = None,
    out: OutOption = None,
    exact: ExactOption = False,
    encoder: VectorSetOption = None,
    table: TableOption = "photos",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the closest pairs of rows with different labels."""
    with _print_warnings_as_notes(), show_progress_bar() as progress:
        pairs = placelens.confusions(
            placelens.open(store),
            label=label,
            k=k,
            per_pair=per_pair,
            metric=metric,
            where=where,
            out=out,
            exact=exact,
            encoder=encoder,
            table=table,
            progress=progress,
        )
    print_result(
        pairs, as_json, format_rows(pairs.to_pylist()) or f"No two rows with vectors differ in {label}."
    )


@app.command()
def duplicates(
    threshold: Annotated[
        float | None, Option(help="Judge by this cosine alone. [default: the encoder's, and pixels]")
    ] = None,
    out: OutOption = None,
    exact: ExactOption = False,
    encoder: VectorSetOption = None,
    table: TableOption = "photos",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Group exact and near copies, in the column duplicate_group."""
    with _print_warnings_as_notes(), show_progress_bar() as progress:
        result = placelens.duplicates(
            placelens.open(store),
            threshold=threshold,
            out=out,
            exact=exact,
            encoder=encoder,
            table=table,
            progress=progress,
        )
    text = (
        f"Groups of copies: {result.groups:,}, holding {len(result.rows):,} rows."
        "\nSaved the columns duplicate_group and duplicate_count."
    )
    print_result(result, as_json, text)


@app.command()
def forget(
    where: Annotated[str, Option(help="The rows to forget, as a SQL predicate.")],
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    table: TableOption = "photos",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove rows from every file of the store, permanently. Your own photo files are not touched."""

    def confirm_deletion(counts: dict[str, int]) -> bool:
        rows = " and ".join(f"{count:,} in {name}" for name, count in counts.items())
        try:
            return typer.confirm(f"Rows to forget: {rows}. This cannot be undone. Go on?", err=True)
        except typer.Abort:
            raise placelens.PlacelensError("Nothing was forgotten. In a script, add --yes.") from None

    with show_progress_bar() as progress:
        result = placelens.forget(
            placelens.open(store),
            where=where,
            table=table,
            confirm=None if yes else confirm_deletion,
            progress=progress,
        )
    text = f"Rows forgotten: {result.forgotten:,}."
    if result.related:
        text += f" With them, pairs and objects: {result.related:,}."
    print_result(result, as_json, text)
