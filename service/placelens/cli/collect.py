"""Commands that collect photos and census data."""

from typing import Annotated

import typer
from typer import Argument, Option

import placelens
from placelens.cli.options import (
    JsonOption,
    StoreOption,
    parse_comma_list,
    parse_degrees,
)
from placelens.cli.output import print_result, show_progress_bar

app = typer.Typer()


@app.command()
def sample(
    region: Annotated[
        list[str] | None,
        Argument(help="Places such as 'Austin, Texas', or maps or tables of areas or roads."),
    ] = None,
    roads: Annotated[str | None, Option(help="A map or table of lines. [default: OpenStreetMap]")] = None,
    where: Annotated[str | None, Option(help="Only the map's rows that pass this SQL predicate.")] = None,
    every: Annotated[float | None, Option(metavar="METRES", help="Along each road. [default: 100]")] = None,
    count: Annotated[int | None, Option(help="This many random road points in each region.")] = None,
    spacing: Annotated[
        float | None, Option(metavar="METRES", help="Minimum gap between random points. [default: 25]")
    ] = None,
    grid: Annotated[float | None, Option(metavar="DEGREES", help="A grid of cells, such as 0.02.")] = None,
    tracts: Annotated[
        str | None, Option(help="A map or table of tracts. [default: tracts, for --cap]")
    ] = None,
    cap: Annotated[int | None, Option(help="Maximum number of points in one tract.")] = None,
    name: Annotated[str, Option(help="The table to write.")] = "points",
    seed: int = 0,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose points along roads or on a grid, to collect photos at."""
    with show_progress_bar() as progress:
        result = placelens.sample(
            placelens.open(store),
            region=region,
            roads=roads,
            where=where,
            every=every,
            count=count,
            spacing=spacing,
            grid=grid,
            tracts=tracts,
            cap=cap,
            name=name,
            seed=seed,
            progress=progress,
        )
    road_text = "" if result.road_km is None else f" on {result.road_km:,.1f} km of road"
    print_result(result, as_json, f"{result.table}: {result.points:,} points{road_text}.")


def _confirm_cost(photo_count: int, dollars: float) -> bool:
    """Ask the user to accept the cost and the terms of Street View images."""
    try:
        return typer.confirm(
            "Google's terms forbid storing these images and training on them without its permission.\n"
            f"{photo_count:,} images will cost up to ${dollars:,.2f}. Go on?",
            err=True,
        )
    except typer.Abort:  # stdin is closed, or the user interrupted
        typer.echo(err=True)
        return False


@app.command()
def collect(
    service: Annotated[
        str, Argument(help="mapillary, streetview, flickr or instagram; or the census's tracts or acs.")
    ] = "mapillary",
    points: Annotated[str | None, Option(help="A table or file of places. [default: points]")] = None,
    where: Annotated[str | None, Option(help="Only the points that pass this SQL predicate.")] = None,
    keywords: Annotated[
        str | None, Option(metavar="A,B", help="Words or hashtags, or a .txt file with one on each line.")
    ] = None,
    radius: Annotated[
        float | None,
        Option(metavar="METRES", help="Around each point. [default: 25; streetview 50; flickr 100]"),
    ] = None,
    headings: Annotated[
        str | None, Option(metavar="A,B", help="Degrees from the road's heading: 90,270 faces both sides.")
    ] = None,
    fov: Annotated[
        int | None, Option(metavar="DEGREES", help="A panorama view's width. [default: 90]")
    ] = None,
    size: Annotated[
        int | None, Option(metavar="PIXELS", help="The width to ask for. [default: 1024]")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="Taken in or after this year, month or day.")
    ] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="Taken in or before it.")] = None,
    before: Annotated[
        str | None, Option(metavar="DATE", help="With --after: one pair at each point.")
    ] = None,
    after: Annotated[
        str | None, Option(metavar="DATE", help="The earliest date of a pair's later photo.")
    ] = None,
    limit: Annotated[int | None, Option(help="Maximum photos for each point, cell or keyword.")] = None,
    licences: Annotated[
        str | None, Option(metavar="A,B", help="Flickr's licence numbers, all, or by default open.")
    ] = None,
    budget: Annotated[float | None, Option(metavar="DOLLARS", help="Pay up to this without asking.")] = None,
    state: Annotated[str | None, Option(help="Census: Washington, WA or 53.")] = None,
    county: Annotated[
        str | None, Option(metavar="A,B", help="Census: names or codes. [default: all]")
    ] = None,
    year: Annotated[int | None, Option(help="Census: of the tracts, or the last of the ACS's five.")] = None,
    variables: Annotated[
        str | None,
        Option(metavar="A,B", help="ACS tables or variables. [default: income, rent, value, degrees]"),
    ] = None,
    table: Annotated[
        str | None, Option(help="The table to fill. [default: photos, tracts or acsYEAR]")
    ] = None,
    refresh: Annotated[bool, Option("--refresh", help="Repeat finished searches, for new photos.")] = False,
    rate: Annotated[
        float | None, Option(help="API requests a second. [default: the service's limit]")
    ] = None,
    connections: Annotated[int, Option(help="Number of concurrent downloads.")] = 128,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Download photos or census data. Run it again to resume."""
    with show_progress_bar() as progress:
        result = placelens.collect(
            placelens.open(store),
            service=service,
            points=points,
            where=where,
            keywords=parse_comma_list(keywords),
            radius=radius,
            headings=parse_degrees(headings, "--headings") or (),
            fov=fov,
            size=size,
            since=since,
            until=until,
            before=before,
            after=after,
            limit=limit,
            licences=parse_comma_list(licences),
            budget=budget,
            state=state,
            county=parse_comma_list(county),
            year=year,
            variables=parse_comma_list(variables),
            table=table,
            refresh=refresh,
            rate=rate,
            connections=connections,
            confirm=_confirm_cost,
            progress=progress,
        )
    counts = f"{result.added:,} added, {result.skipped:,} skipped, {result.failed:,} failed"
    text = f"{result.table}: {counts} in {result.seconds:,.1f} s."
    if result.empty:
        text += f" {result.empty:,} of {result.searches:,} searches found nothing."
    if result.cost:
        text += f" Cost: up to ${result.cost:,.2f}."
    print_result(result, as_json, text)
