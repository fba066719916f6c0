"""The options that `train` and `tune` share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from placelens.cli.options import TableOption, WhereOption, parse_comma_list

_SPLIT_HELP = (
    "auto (spatial if rows have coordinates), kfold, holdout, spatial, spatial-holdout, group:COLUMN, "
    "group-holdout:COLUMN, leave-out:COLUMN, column:COLUMN, test:PREDICATE or same:RUN."
)

ByOption = Annotated[str | None, Option(help="Also report the metrics for each value of this column.")]


@dataclass(frozen=True)
class _SharedOptions:
    """Each field is a command-line option, and a keyword of both Python functions."""

    label: Annotated[str, Option(help="The column to learn: classes or a number.")]
    table: TableOption = "photos"
    where: WhereOption = None
    bag: Annotated[str | None, Option(help="Rows with one value of this column share a label.")] = None
    pool: Annotated[str | None, Option(help="none, mean, max or gated. [default: gated with --bag]")] = None
    covariates: Annotated[str | None, Option(help="Columns that join after pooling: A,B.")] = None
    weight: Annotated[str | None, Option(help="A column of sample weights, for the fit and metrics.")] = None
    kind: Annotated[str | None, Option(help="classes or number. [default: by the label's values]")] = None
    positive: Annotated[str | None, Option(help="Of two classes, the one that recall is for.")] = None
    difference: Annotated[str, Option(help="For pairs: absolute or signed.")] = "absolute"
    label_unit: Annotated[
        str | None, Option(help="The column by which labels were assigned, or id. [default: inferred]")
    ] = None
    split: Annotated[str, Option(help=_SPLIT_HELP)] = "auto"
    folds: Annotated[int, Option(help="For kfold, spatial and group splits.")] = 5
    test_share: Annotated[float, Option(help="For hold-outs.")] = 0.2
    validation_share: Annotated[
        float | None, Option(help="Of the training rows, for one member. [default: 0.15]")
    ] = None
    block_metres: Annotated[float | None, Option(help="Side of a spatial block. [default: by the map]")] = (
        None
    )
    buffer_metres: Annotated[
        float | None, Option(help="Gap between test and training rows. [default: by the label]")
    ] = None
    by: ByOption = None
    hidden: Annotated[int | None, Option(help="Width of the hidden layer; 0 is linear.")] = None
    attention_width: Annotated[int | None, Option(help="Width of gated attention.")] = None
    class_weight: Annotated[str | None, Option(help="none or balanced. [default: none]")] = None
    decision_rule: Annotated[
        str | None, Option(help="most_probable or balanced. [default: by --class-weight]")
    ] = None
    dropout: Annotated[float | None, Option(help="Share of the values dropped after pooling.")] = None
    weight_decay: Annotated[float | None, Option(help="Decoupled under AdamW.")] = None
    label_smoothing: Annotated[float | None, Option(help="From 0 to below 1.")] = None
    optimiser: Annotated[
        str | None, Option("--optimiser", "--optimizer", help="auto, adamw, adam or sgd.")
    ] = None
    momentum: Annotated[float | None, Option(help="For sgd, and Adam's first beta. [default: 0.9]")] = None
    learning_rate: Annotated[float | None, Option(help="The optimiser's step size.")] = None
    decay_epochs: Annotated[
        int | None, Option(help="Divide the learning rate by 10 after every so many epochs.")
    ] = None
    batch_size: Annotated[int | None, Option(help="Rows or bags a step, over all workers.")] = None
    epochs: Annotated[int | None, Option(help="Maximum number of epochs.")] = None
    patience: Annotated[int | None, Option(help="Stop after this many epochs without improvement.")] = None
    select_epoch: Annotated[str | None, Option(help="loss, accuracy or last. [default: loss]")] = None
    weight_averaging: Annotated[bool | None, Option(help="Keep a moving average of the weights.")] = None
    standardise: Annotated[bool | None, Option(help="Standardise and clip the vectors.")] = None
    initialisation: Annotated[str | None, Option(help="Of the output layer: zeros or pytorch.")] = None
    loss: Annotated[str | None, Option(help="softmax, or sigmoid for two classes.")] = None
    calibrate: Annotated[bool | None, Option(help="Calibrate on the validation rows.")] = None
    grid: Annotated[list[str] | None, Option(help="Settings to choose among: dropout=0,0.5. Repeatable.")] = (
        None
    )
    baselines: Annotated[bool, Option(help="Fit the baselines, which a verdict needs.")] = True
    seed: Annotated[int, Option(help="Decides the folds, the first weights and the batches.")] = 0
    ray: Annotated[
        bool | None,
        Option(help="Use Ray Train. [default: with --workers, or in a Ray job, except a small train]"),
    ] = None
    workers: Annotated[int | None, Option(help="Ray Train workers for each fit.")] = None
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what has the same name.")] = False


def add_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `options` of `command` with the shared options, which it receives as a dict."""
    shared_parameters = inspect.signature(_SharedOptions).parameters

    @functools.wraps(command)
    def call_command(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in shared_parameters}
        options["covariates"] = parse_comma_list(options["covariates"])
        options["grid"] = _parse_grid(options["grid"])
        command(options=options, **arguments)

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, own_parameter in inspect.signature(command).parameters.items()
        for parameter in (shared_parameters.values() if name == "options" else [own_parameter])
    ]
    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call_command


def _parse_grid(axes: list[str] | None) -> dict[str, list[str]]:
    """Parse the values of a repeated --grid NAME=A,B."""
    assignments = (axis.partition("=") for axis in axes or ())
    return {name: parse_comma_list(values) for name, _, values in assignments}
