"""The command that averages columns by region."""

from typing import Annotated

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
from placelens.cli.output import print_result
from placelens.utils.errors import format_list

app = typer.Typer()


@app.command()
def aggregate_columns(
    name: Annotated[str, Option(metavar="TABLE", help="The table to write.")],
    columns: Annotated[str | None, Argument(metavar="A,B", help="The columns to average.")] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Group by this column's values.")] = None,
    hexagons: Annotated[
        int | None, Option(metavar="RESOLUTION", help="Group by H3 cell, from 0 to 15. 9 is 350 m wide.")
    ] = None,
    cluster_by: Annotated[
        str | None,
        Option(metavar="A,B", help="Rows that share one are correlated. [default: site,sequence,post_id]"),
    ] = None,
    regions: Annotated[
        str | None,
        Option(metavar="TABLE[.COLUMN]", help="The shapes for --by. [default: by its join or name]"),
    ] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="Draw a map, as .png, .pdf or .svg.")] = None,
    drop: Annotated[bool, Option("--drop", help="Remove the table that --name gives.")] = False,
    table: TableOption = "photos",
    where: WhereOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Average columns by region, road or hexagon, with 95% intervals."""
    result = placelens.aggregate_columns(
        placelens.open(store),
        parse_comma_list(columns),
        name=name,
        by=by,
        hexagons=hexagons,
        table=table,
        where=where,
        cluster_by=parse_optional_list(cluster_by),
        regions=regions,
        out=out,
        drop=drop,
    )
    if drop:
        return print_result(result, as_json, f"Dropped {name}")
    lines = [
        f"{result.rows:,} rows in {result.groups:,} groups, in table {name}",
        f"Columns: {format_list(result.columns, 30)}",
        f"Clustered by: {format_list(result.cluster_by)}",
        f"Geometry: {result.geometry or 'none'}",
    ]
    if result.map:
        lines.append(f"Map: {result.map}")
    return print_result(result, as_json, "\n".join(lines))
