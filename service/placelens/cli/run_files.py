"""Commands that move a trained head between stores."""

from typing import Annotated

import typer
from typer import Argument, Option

import placelens
from placelens.cli.options import JsonOption, StoreOption
from placelens.cli.output import print_result
from placelens.utils.errors import format_list

app = typer.Typer()


@app.command()
def export_run(
    run: Annotated[str, Argument(help="The run's name.")],
    out: Annotated[str, Argument(metavar="FILE", help="The file to write, such as head.zip.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a trained head as one file, without rows."""
    result = placelens.export_run(placelens.open(store), run, out)
    print_result(result, as_json, f"Wrote run {result.run} to {result.path} ({result.size_bytes:,} bytes)")


@app.command()
def import_run(
    source: Annotated[str, Argument(metavar="FILE", help="A file from export-run.")],
    name: Annotated[str | None, Option(help="The run's name in this store. [default: its own]")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a run of that name.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add an exported head to the store, for predict."""
    result = placelens.import_run(placelens.open(store), source, name=name, overwrite=overwrite)
    inputs = format_list(result.encoders + result.covariates)
    print_result(result, as_json, f"Imported run {result.run}, which predicts {result.label} from {inputs}.")
