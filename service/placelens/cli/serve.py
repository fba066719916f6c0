"""Commands that serve a store and review its labels."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import placelens
from placelens.cli.options import (
    JsonOption,
    StoreOption,
    TableOption,
    WhereOption,
    parse_assignments,
)
from placelens.cli.output import format_rows, print_result, show_progress_bar
from placelens.cli.training_output import format_run_report

if TYPE_CHECKING:
    from placelens.operations.review import ReviewResult

app = typer.Typer()


@app.command()
def serve(
    port: Annotated[int, Option(help="0 picks a free port.")] = 8000,
    host: Annotated[str, Option(help="Any address but loopback needs $PLACELENS_TOKEN.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name to answer to, as behind a proxy. Repeatable.")
    ] = None,
    read_only: Annotated[bool, Option("--read-only", help="Write nothing to the store.")] = False,
    base_map: Annotated[
        str | None, Option(metavar="URL", help="Map tiles, with {z}, {x} and {y}. [default: none]")
    ] = None,
    base_map_credit: Annotated[str, Option(help="The credit that the tiles' licence asks for.")] = "",
    device: Annotated[str, Option(help="Where encoders run: auto, cpu, cuda, mps or xpu.")] = "auto",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve embeddings, search and predictions, with a web page to explore and label."""
    opened_store = placelens.open(store)

    def print_url(url: str) -> None:
        address, _, token = url.partition("/?token=")
        result = {"url": address, "token": token} if token else {"url": address}
        print_result(result, as_json, f"Serving {opened_store.location} at {url} (Ctrl+C stops it)")
        sys.stdout.flush()

    placelens.serve(
        opened_store,
        on_listening=print_url,
        port=port,
        host=host,
        allow_host=allow_host or [],
        read_only=read_only,
        base_map=base_map,
        base_map_credit=base_map_credit,
        device=device,
    )


@app.command()
def review(
    run: Annotated[str, Argument(help="The run to review.")],
    queue: Annotated[
        str,
        Option(
            help="uncertain or errors, whose labels train; random, whose labels audit; "
            "reviewed or audited, the rows that have such labels."
        ),
    ] = "uncertain",
    k: Annotated[int, Option("-k", help="Rows to list. 0 shows only the audit.")] = 24,
    table: Annotated[str | None, Option(help="The table to audit on. [default: the run's]")] = None,
    where: WhereOption = None,
    pool: Annotated[int, Option(help="Look for uncertain rows among this many; 0 means all.")] = 100_000,
    by: Annotated[
        str | None, Option(help="Reserve the rows under this name, so others get different ones.")
    ] = None,
    reserve_minutes: Annotated[float, Option(help="How long --by reserves them; 0 releases them.")] = 480,
    offset: Annotated[int, Option(help="Rows to skip in the reviewed or audited queue.")] = 0,
    label: Annotated[
        str | None, Option(help="List only this class of the reviewed or audited queue.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the next rows to label, and audit a run against the random sample."""
    with show_progress_bar() as progress:
        result = placelens.review(
            placelens.open(store),
            run=run,
            queue=queue,
            k=k,
            table=table,
            where=where,
            pool=pool,
            by=by,
            reserve_minutes=reserve_minutes,
            offset=offset,
            label=label,
            progress=progress,
        )
    sections = [format_rows(result.rows.to_pylist()), _format_audit(result)]
    print_result(result, as_json, "\n\n".join(section for section in sections if section))


@app.command()
def find_label_errors(
    run: Annotated[str, Argument(help="The run whose labels to check.")],
    k: Annotated[int, Option("-k", help="Rows to list.")] = 50,
    where: WhereOption = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Also write the rows, as .csv or .parquet.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the rows that are most likely mislabelled."""
    result = placelens.find_label_errors(placelens.open(store), run, k=k, where=where, out=out)
    summary = f"Ranked {result.ranked:,} labels of {result.column}."
    if result.disagreements is not None:
        summary += f" The held-out prediction differs from {result.disagreements:,} of them."
    print_result(result, as_json, f"{format_rows(result.rows.to_pylist())}\n\n{summary}".lstrip())


def _format_audit(result: "ReviewResult") -> str:
    audit = result.audit
    reviewed = f"{result.reviewed:,} rows have a reviewed label that trains."
    if audit.interval is None:
        return f"{reviewed}\nNo audit yet: label the rows of `placelens review {result.run} --queue random`."
    title = "Unverified audit, which may include training rows" if audit.unverified else "Audit"
    return (
        f"{reviewed}\n"
        f"{title}: {audit.agreed:,} of {audit.compared:,} random rows right, {audit.accuracy:.1%} "
        f"(95% interval {audit.interval[0]:.1%} to {audit.interval[1]:.1%}); {audit.undecided:,} undecided."
    )


@app.command()
def label(
    column: Annotated[str, Argument(help="The label column. It is not changed, and need not exist.")],
    file: Annotated[str | None, Argument(help="A table with the columns id and label.")] = None,
    labels: Annotated[
        list[str] | None,
        Option("--set", metavar="ID=LABEL", help="One label; ID= means cannot tell. Repeatable."),
    ] = None,
    history: Annotated[bool, Option("--history", help="Print every draw and label so far instead.")] = False,
    queue: Annotated[
        str, Option(help="Where the rows came from: manual, uncertain, errors, random or correction.")
    ] = "manual",
    run: Annotated[str | None, Option(help="The run under review, for the history.")] = None,
    by: Annotated[str | None, Option(help="Who labelled them, for the history.")] = None,
    keep_earlier: Annotated[
        bool, Option("--keep-earlier", help="Do not save a label that contradicts an earlier reviewed label.")
    ] = False,
    table: TableOption = "photos",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record reviewed labels, or print their history."""
    if bool(file) + bool(labels) + history != 1:
        raise typer.BadParameter("give one of FILE, --set ID=LABEL and --history.")
    if history:
        from placelens.operations.label import list_label_events

        events = list_label_events(placelens.open(store), column, table=table)
        return print_result(
            events, as_json, format_rows(events.to_pylist()) or f"No label of {column} has been reviewed."
        )
    result = placelens.label(
        placelens.open(store),
        column,
        file or parse_assignments(labels),
        table=table,
        queue=queue,
        run=run,
        by=by,
        expected={} if keep_earlier else None,
    )
    name = result.column
    return print_result(
        result, as_json, f"{result.training:,} labels in {name}_reviewed, {result.audit:,} in {name}_audit"
    )


@app.command()
def retrain(
    run: Annotated[str, Argument(help="The run whose options to use.")],
    name: Annotated[str | None, Option(help="The new run's name. [default: RUN-r2, RUN-r3...]")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a run again, on its labels as reviewed."""
    with show_progress_bar() as progress:
        report = placelens.retrain(placelens.open(store), run, name=name, progress=progress)
    print_result(report, as_json, format_run_report(report))
