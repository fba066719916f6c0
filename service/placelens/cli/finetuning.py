"""Commands that need the photos' pixels."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import placelens
from placelens.cli.options import (
    DeviceOption,
    JsonOption,
    StoreOption,
    TableOption,
    WhereOption,
    WorkersOption,
)
from placelens.cli.output import check_not_all_failed, print_result, show_progress_bar
from placelens.cli.training_options import add_shared_options
from placelens.cli.training_output import format_detect_result, format_explain_result, format_tuning_report

app = typer.Typer()


@app.command()
@add_shared_options
def tune(
    name: Annotated[str, Option(help="The name of the run, and of the new encoder.")],
    *,
    encoder: Annotated[
        list[str] | None,
        Option(
            help="The encoder or vector set to start from; repeat it to add captions, as in bert@caption."
        ),
    ] = None,
    unfreeze: Annotated[
        str | None,
        Option(help="all, the first layer that learns (layer4), or the last layers' share. [default: 0.25]"),
    ] = None,
    augment: Annotated[
        str | None,
        Option(help="Any of crop,resized_crop,flip,rotate,jitter, or none. [default: by the task]"),
    ] = None,
    rotation_degrees: Annotated[float | None, Option(help="The maximum of rotate. [default: 15]")] = None,
    hue_jitter: Annotated[
        float | None, Option(help="The maximum hue shift of jitter, in turns. [default: 0.03]")
    ] = None,
    warmup_steps: Annotated[
        int | None, Option(help="Steps over which learning rates rise. [default: 10]")
    ] = None,
    encoder_mode: Annotated[
        str | None, Option(help="eval, or train for dropout and batch statistics. [default: eval]")
    ] = None,
    photos_per_pass: Annotated[
        int | None, Option(help="The maximum in a forward pass. [default: by memory; 64 in train mode]")
    ] = None,
    text_pooling: Annotated[str | None, Option(help="auto, or pooler for BERT's pooler output.")] = None,
    encoder_learning_rate: Annotated[
        float | None,
        Option(help="The encoder's own. [default: --learning-rate if given, else by its weights]"),
    ] = None,
    warm_start: Annotated[bool, Option(help="First fit the head on the frozen vectors.")] = True,
    bag_sample: Annotated[
        int | None, Option(help="Rows drawn from each bag an epoch. [default: all]")
    ] = None,
    options: dict[str, Any],
    precision: Annotated[
        str, Option(help="auto (mixed where the device has it), fp32, bf16 or fp16.")
    ] = "auto",
    device: DeviceOption = "auto",
    memory_gb: Annotated[float, Option(help="For decoded photos and the frozen layers' outputs.")] = 4,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a head with its encoder unfrozen, and keep the new encoder. Run it again to resume."""
    with show_progress_bar() as progress:
        report = placelens.tune(
            placelens.open(store),
            name=name,
            encoder=encoder,
            unfreeze=unfreeze,
            augment=augment,
            rotation_degrees=rotation_degrees,
            hue_jitter=hue_jitter,
            warmup_steps=warmup_steps,
            encoder_mode=encoder_mode,
            photos_per_pass=photos_per_pass,
            text_pooling=text_pooling,
            encoder_learning_rate=encoder_learning_rate,
            warm_start=warm_start,
            bag_sample=bag_sample,
            precision=precision,
            device=device,
            memory_gb=memory_gb,
            progress=progress,
            **options,
        )
    print_result(report, as_json, format_tuning_report(report))


@app.command()
def explain(
    run: Annotated[str, Argument(help="The run to explain.")],
    ids: Annotated[list[str] | None, Option("--id", help="A row to explain. Repeatable.")] = None,
    where: WhereOption = None,
    table: Annotated[str | None, Option(help="The rows' table. [default: the run's]")] = None,
    limit: Annotated[int, Option(help="How many rows, unless they are named.")] = 12,
    target: Annotated[str | None, Option(help="The class to explain. [default: the predicted one]")] = None,
    out: Annotated[
        str | None, Option(help="A .html, .png, .jpg or .pdf to draw on. [default: RUN-explained.html]")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show where in each photo a run finds its answer, by Grad-CAM."""
    if not out:
        out = None if as_json else f"{run}-explained.html"
    with show_progress_bar() as progress:
        result = placelens.explain(
            placelens.open(store),
            run=run,
            ids=ids,
            where=where,
            table=table,
            limit=limit,
            target=target,
            out=out,
            progress=progress,
        )
    print_result(result, as_json, format_explain_result(result))


@app.command()
def detect(
    model: Annotated[
        str | None,
        Option(help="A transformers detector, by hub name or directory. [default: facebook/detr-resnet-50]"),
    ] = None,
    table: TableOption = "photos",
    where: WhereOption = None,
    name: Annotated[str, Option(help="The table of objects.")] = "objects",
    min_score: Annotated[float | None, Option(help="Keep objects above this score. [default: 0.5]")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Discard the detections, and start again.")
    ] = False,
    ray: Annotated[bool | None, Option(help="Run on Ray Data. [default: as for embed]")] = None,
    device: DeviceOption = "auto",
    workers: WorkersOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find everyday objects in the photos, as a table of labels, scores and boxes. Run it again to resume."""
    with show_progress_bar() as progress:
        result = placelens.detect(
            placelens.open(store),
            model=model,
            table=table,
            where=where,
            name=name,
            min_score=min_score,
            overwrite=overwrite,
            ray=ray,
            device=device,
            workers=workers,
            progress=progress,
        )
    print_result(result, as_json, format_detect_result(result))
    check_not_all_failed(result)
