"""The command line. It parses and prints; the operations do the work."""

import atexit
import gc
import sys
from collections.abc import Sequence

import typer

from placelens.cli import (
    aggregation,
    collect,
    exploration,
    finetuning,
    functions,
    geospatial,
    photos,
    report,
    retrieval,
    run_files,
    serve,
    studies,
    training,
)
from placelens.utils.errors import PlacelensError, translate_disk_errors

app = typer.Typer(
    help="Embed geotagged photos once, then search and learn from the vectors.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich would double the time that --help takes
    pretty_exceptions_enable=False,
)
for module in (
    photos,
    functions,
    retrieval,
    exploration,
    geospatial,
    aggregation,
    training,
    finetuning,
    run_files,
    collect,
    studies,
    report,
    serve,
):
    app.add_typer(module.app)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. A `PlacelensError` exits with its message and status 1."""
    if arguments is None:  # the process is ours, and full collections take a tenth of a short command
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        with translate_disk_errors():
            app(arguments, prog_name="placelens")
    except PlacelensError as error:
        sys.exit(f"Error: {error}")
