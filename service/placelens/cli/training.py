"""Commands that train and apply heads."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import placelens
from placelens.cli.options import (
    JsonOption,
    StoreOption,
    WhereOption,
    parse_optional_list,
)
from placelens.cli.output import print_result, show_progress_bar
from placelens.cli.training_options import ByOption, add_shared_options
from placelens.cli.training_output import (
    format_comparison,
    format_evaluation,
    format_predict_result,
    format_run_report,
)

app = typer.Typer()

VectorSetsOption = Annotated[
    list[str] | None,
    Option("--encoder", help="A vector set; repeat it for several. Optional where one fits."),
]


@app.command()
@add_shared_options
def train(
    name: Annotated[str, Option(help="The run's name.")],
    *,
    encoder: VectorSetsOption = None,
    from_run: Annotated[str | None, Option(help="Take this run's hidden layer as input.")] = None,
    options: dict[str, Any],
    solver: Annotated[str | None, Option(help="direct, blend or gradient. [default: by the head]")] = None,
    members: Annotated[int | None, Option(help="Heads fitted side by side and averaged.")] = None,
    device: Annotated[str, Option(help="auto, or cpu to keep Ray workers off the GPUs.")] = "auto",
    memory_gb: Annotated[float, Option(help="Vectors beyond this are streamed from the store.")] = 1,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a head on stored vectors, and test it beside its baselines."""
    with show_progress_bar() as progress:
        report = placelens.train(
            placelens.open(store),
            name=name,
            encoder=encoder,
            from_run=from_run,
            solver=solver,
            members=members,
            device=device,
            memory_gb=memory_gb,
            progress=progress,
            **options,
        )
    print_result(report, as_json, format_run_report(report))


@app.command()
def predict(
    run: Annotated[str | None, Argument(help="The run to apply.")] = None,
    classes: Annotated[str | None, Option(help="Class names in words, instead of a run: A,B.")] = None,
    prompt: Annotated[str, Option(help="The sentence around each class name.")] = "a photo of {}.",
    table: Annotated[str | None, Option(help="The table to predict for. [default: the run's]")] = None,
    where: WhereOption = None,
    name: Annotated[str | None, Option(help="Start of the new columns' names. [default: the run's]")] = None,
    encoder: VectorSetsOption = None,
    bag: Annotated[str | None, Option(help="The column of bags. [default: the run's]")] = None,
    min_confidence: Annotated[float, Option(help="Abstain below this probability.")] = 0,
    coverage: Annotated[float, Option(help="The coverage of prediction sets and intervals.")] = 0.9,
    run_store: Annotated[str | None, Option(help="The store that holds the run, if another.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add columns of predictions from a run, or from class names in words."""
    with show_progress_bar() as progress:
        result = placelens.predict(
            placelens.open(store),
            run=run,
            classes=parse_optional_list(classes),
            prompt=prompt,
            table=table,
            where=where,
            name=name,
            encoder=encoder,
            bag=bag,
            min_confidence=min_confidence,
            coverage=coverage,
            run_store=run_store,
            progress=progress,
        )
    print_result(result, as_json, format_predict_result(result))


@app.command()
def evaluate_run(
    run: Annotated[str, Argument(help="The run to score.")],
    where: WhereOption = None,
    label: Annotated[str | None, Option(help="The column of true labels. [default: the run's]")] = None,
    weight: Annotated[str | None, Option(help="A column of sample weights. [default: the run's]")] = None,
    by: ByOption = None,
    buffer_metres: Annotated[
        float | None, Option(help="Leave out rows this near a training row. [default: the run's]")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score an existing run on labelled rows that it has not seen."""
    with show_progress_bar() as progress:
        result = placelens.evaluate_run(
            placelens.open(store),
            run,
            where=where,
            label=label,
            weight=weight,
            by=by,
            buffer_metres=buffer_metres,
            progress=progress,
        )
    print_result(result, as_json, format_evaluation(result))


@app.command()
def compare(
    runs: Annotated[list[str], Argument(help="Two runs or more. Differences are from the first.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set runs side by side, with paired differences."""
    result = placelens.compare(placelens.open(store), runs)
    print_result(result, as_json, format_comparison(result))
