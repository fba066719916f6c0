"""Commands that show what a store's photos contain, without labels."""

from typing import Annotated

import typer
from typer import Argument, Option

import placelens
from placelens.cli.options import JsonOption, StoreOption, TableOption, VectorSetOption, WhereOption
from placelens.cli.output import format_rows, print_result, show_progress_bar
from placelens.cli.retrieval import OutOption

app = typer.Typer()


@app.command()
def cluster_photos(
    k: Annotated[int | None, Option("-k", help="The number of clusters. [default: as before, or 20]")] = None,
    where: WhereOption = None,
    out: OutOption = None,
    name: Annotated[str | None, Option(help="A prefix for the columns, to keep several clusterings.")] = None,
    seed: Annotated[int | None, Option(help="The random seed. [default: as before, or 0]")] = None,
    refit: Annotated[bool, Option("--refit", help="Fit again, even if no option has changed.")] = False,
    drop: Annotated[bool, Option("--drop", help="Remove the clustering instead.")] = False,
    encoder: VectorSetOption = None,
    table: TableOption = "photos",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Group similar photos, in the columns cluster, projection_x and projection_y."""
    with show_progress_bar() as progress:
        result = placelens.cluster_photos(
            placelens.open(store),
            k=k,
            where=where,
            encoder=encoder,
            seed=seed,
            table=table,
            name=name,
            out=out,
            refit=refit,
            drop=drop,
            progress=progress,
        )
    columns = ", ".join(result.columns)
    if drop:
        return print_result(result, as_json, f"Dropped the columns {columns}.")
    sizes = format_rows([{"cluster": index, "rows": f"{size:,}"} for index, size in enumerate(result.sizes)])
    action = "Fitted new clusters" if result.fitted else "Kept the stored clusters"
    return print_result(result, as_json, f"{sizes}\n{action}. {result.rows:,} rows have {columns}.")


@app.command()
def score_concepts(
    texts: Annotated[list[str], Argument(help="The texts, each in quotes.", metavar="TEXT...")],
    k: Annotated[int, Option("-k", help="Top examples of each text, and as many random ones.")] = 24,
    out: OutOption = None,
    label_file: Annotated[
        str | None, Option(help="Also write the examples to a new .csv file, to fill in for `label`.")
    ] = None,
    name: Annotated[str, Option(help="The prefix of the columns.")] = "concept",
    drop: Annotated[bool, Option("--drop", help="Remove these texts' columns instead.")] = False,
    encoder: VectorSetOption = None,
    table: TableOption = "photos",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the rows by their similarity to each text, in one column for each."""
    with show_progress_bar() as progress:
        result = placelens.score_concepts(
            placelens.open(store),
            texts,
            encoder=encoder,
            table=table,
            name=name,
            k=k,
            out=out,
            label_file=label_file,
            drop=drop,
            progress=progress,
        )
    columns = ", ".join(result.columns.values())
    if drop:
        return print_result(result, as_json, f"Dropped the columns {columns}.")
    text = (
        f"Scored {result.rows:,} rows in {columns}.\n"
        "A score ranks rows, and is not a measurement. To measure, label examples and train on them."
    )
    if label_file:
        text += f"\nFill in the column label of {label_file}, and pass the file to `placelens label`."
    return print_result(result, as_json, text)
