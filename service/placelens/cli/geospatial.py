"""Commands that tie photos to places and labels."""

from collections.abc import Sequence
from typing import Annotated

import typer
from typer import Argument, Option

import placelens
from placelens.cli.options import (
    JsonOption,
    StoreOption,
    TableOption,
    WhereOption,
    parse_assignments,
    parse_comma_list,
)
from placelens.cli.output import print_result, show_progress_bar
from placelens.utils.errors import format_list

app = typer.Typer()


@app.command()
def join(
    table: Annotated[str, Argument(help="The table that gets the columns, such as photos.")],
    other: Annotated[str, Argument(help="The table that has them, or runs/NAME.")],
    on: Annotated[str | None, Option(metavar="COL[=COL]", help="Match by this key.")] = None,
    within: Annotated[bool, Option("--within", help="Match by the polygon that holds the row.")] = False,
    nearest: Annotated[float | None, Option(metavar="METRES", help="Match the nearest row in range.")] = None,
    columns: Annotated[str | None, Option(metavar="A,B", help="Columns to copy. [default: all]")] = None,
    prefix: Annotated[str, Option(help="Put this before each copied column's name.")] = "",
    where: Annotated[str | None, Option(help="Only OTHER's rows that pass this SQL predicate.")] = None,
    crosswalk: Annotated[
        str | None, Option(metavar="FILE", help="First move OTHER to new tracts by this file or table.")
    ] = None,
    crosswalk_columns: Annotated[
        str | None, Option(metavar="FROM,TO,WEIGHT", help="Needed where the crosswalk has others too.")
    ] = None,
    counts: Annotated[str | None, Option(metavar="A,B", help="Crosswalk: columns to split and sum.")] = None,
    averages: Annotated[str | None, Option(metavar="A,B", help="Crosswalk: medians and shares.")] = None,
    size: Annotated[str | None, Option(metavar="COL", help="Crosswalk: weights for --averages.")] = None,
    drop: Annotated[bool, Option("--drop", help="Remove this join and its columns.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy another table's columns, by key, containing polygon or distance."""
    result = placelens.join(
        placelens.open(store),
        table=table,
        other=other,
        on=on,
        within=within,
        nearest=nearest,
        columns=parse_comma_list(columns),
        prefix=prefix,
        where=where,
        crosswalk=crosswalk,
        crosswalk_columns=parse_comma_list(crosswalk_columns),
        counts=parse_comma_list(counts),
        averages=parse_comma_list(averages),
        size=size,
        drop=drop,
    )
    if drop:
        lines = [f"Dropped: {format_list(result.columns)}"]
    else:
        examples = _format_examples(result.unmatched_examples)
        other_examples = _format_examples(result.other_unmatched_examples)
        lines = [
            f"{table}: {result.matched:,} matched, {result.unmatched:,} unmatched{examples}",
            f"{other}: {result.other_unmatched:,} unmatched{other_examples}",
            f"Columns: {format_list(result.columns)}",
        ]
    print_result(result, as_json, "\n".join(lines))


def _format_examples(examples: Sequence[object]) -> str:
    return f" (such as {format_list(examples)})" if examples else ""


def _print_rule(name: str | None) -> None:
    """Handle --show-rule: print the rule `name` and exit."""
    if name is not None:
        from placelens.geospatial.rules import read_rule_text

        print(read_rule_text(name), end="")
        raise typer.Exit


@app.command()
def derive(
    table: Annotated[str, Argument(help="The table that gets the column.")],
    column: Annotated[str, Argument(help="The column's name.")],
    expression: Annotated[
        str | None,
        Argument(help="SQL, a rule (atlas, gentrification, permits, conversions) or a rule's .toml file."),
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting of the rule. Repeatable.")
    ] = None,
    where: WhereOption = None,
    drop: Annotated[bool, Option("--drop", help="Remove this derived column.")] = False,
    show_rule: Annotated[
        str | None, Option(metavar="RULE", callback=_print_rule, is_eager=True, help="Print a rule, to edit.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a column from SQL or from a label rule."""
    result = placelens.derive(
        placelens.open(store),
        table,
        column,
        expression,
        settings=parse_assignments(settings),
        where=where,
        drop=drop,
    )
    counts = "".join(f", {count:,} {value}" for value, count in result.counts.items())
    text = f"{column}: {result.rows:,} rows{counts}, {result.missing:,} missing"
    print_result(result, as_json, f"Dropped: {column}" if drop else text)


@app.command()
def pair(
    before: Annotated[
        str | None, Option(metavar="DATE", help="The earlier photo is no later than this.")
    ] = None,
    after: Annotated[
        str | None, Option(metavar="DATE", help="The later photo is no earlier than this.")
    ] = None,
    days: Annotated[
        float | None, Option(help="Minimum gap in days. [default: 365 where nothing else sets one]")
    ] = None,
    metres: Annotated[float, Option(help="How far apart the two may be.")] = 10,
    degrees: Annotated[float, Option(help="How far their headings may differ.")] = 30,
    cap: Annotated[int | None, Option(help="At most this many pairs for each tract.")] = None,
    tract: Annotated[str | None, Option(metavar="COL", help="[default: the column of tract ids]")] = None,
    events: Annotated[str | None, Option(metavar="TABLE", help="Labelled pairs around these events.")] = None,
    events_where: Annotated[str | None, Option(metavar="SQL", help="Which of its rows are events.")] = None,
    event_date: Annotated[str | None, Option(metavar="COL", help="[default: its one date column]")] = None,
    negatives: Annotated[str, Option(help="matched in date, before the event, or none.")] = "matched",
    reach: Annotated[float, Option(help="Metres from a photo to its event, at most.")] = 50,
    view: Annotated[float, Option(help="Degrees of view within which the event must lie.")] = 120,
    margin: Annotated[float, Option(help="Use no photo within this many days of its event.")] = 0,
    pair_list: Annotated[
        str | None, Option("--list", metavar="FILE", help="Ready pairs, in columns before and after.")
    ] = None,
    name: Annotated[str, Option(help="The table of pairs to write.")] = "pairs",
    seed: Annotated[int, Option(help="Decides ties, and which pairs a cap keeps.")] = 0,
    table: TableOption = "photos",
    where: WhereOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make before and after pairs of photos."""
    result = placelens.pair(
        placelens.open(store),
        before=before,
        after=after,
        days=days,
        metres=metres,
        degrees=degrees,
        cap=cap,
        tract=tract,
        events=events,
        events_where=events_where,
        event_date=event_date,
        negatives=negatives,
        reach=reach,
        view=view,
        margin=margin,
        pair_list=pair_list,
        name=name,
        seed=seed,
        table=table,
        where=where,
    )
    text = f"{result.table}: {result.pairs:,} pairs at {result.sites:,} sites"
    if result.positive is not None:
        text += f", {result.positive:,} positive and {result.negative:,} negative"
    print_result(result, as_json, text)


@app.command()
def export(
    table: Annotated[str, Argument(help="A table, failures, runs/NAME or runs/NAME/attention.")],
    out: Annotated[str, Argument(help="A .parquet, .csv, .gpkg or .geojson file, or a .lance table.")],
    encoder: Annotated[
        str | None, Option(help="Only the rows in this vector set, with their vectors.")
    ] = None,
    columns: Annotated[str | None, Option(metavar="A,B", help="Columns to write. [default: all]")] = None,
    where: WhereOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a table as GeoParquet, CSV, GeoPackage, GeoJSON or LanceDB."""
    with show_progress_bar() as progress:
        result = placelens.export(
            placelens.open(store),
            table,
            out,
            encoder=encoder,
            where=where,
            columns=parse_comma_list(columns) or None,
            progress=progress,
        )
    print_result(result, as_json, f"Wrote {result.rows:,} rows to {result.path}")
