"""Commands that compute columns or views from each photo's pixels."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, BadParameter, Option

import placelens
from placelens.cli.options import (
    DeviceOption,
    JsonOption,
    StoreOption,
    TableOption,
    WhereOption,
    WorkersOption,
    parse_comma_list,
    parse_degrees,
)
from placelens.cli.output import check_not_all_failed, format_rows, print_result, show_progress_bar
from placelens.utils.errors import format_list

if TYPE_CHECKING:
    from placelens.pipeline.photo_job import PhotoJobResult

app = typer.Typer()

RayOption = Annotated[bool | None, Option(help="Run on Ray Data. [default: as for embed]")]
DropOption = Annotated[bool, Option("--drop", help="Remove the columns instead.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Discard the stored values, and start again.")]


def format_job_result(result: "PhotoJobResult", drop: bool) -> str:
    if drop:
        return f"Dropped {format_list(result.columns)}."
    lines = [
        f"{result.computed:,} photos computed, {result.skipped:,} skipped, {result.failed:,} failed in "
        f"{result.seconds:,.1f} s.",
        f"Columns: {format_list(result.columns)}",
    ]
    if result.first_failure:
        lines.append(f"The first failure: {result.first_failure}")
    return "\n".join(lines)


def _parse_column_types(text: str | None) -> dict[str, str]:
    column_types = {}
    for item in parse_comma_list(text):
        name, separator, data_type = item.partition(":")
        if not separator:
            raise BadParameter(f"give NAME:TYPE, not {item!r}.", param_hint="--columns")
        column_types[name.strip()] = data_type
    return column_types


@app.command()
def apply_function(
    name: Annotated[str, Option(help="The name of this group of columns.")],
    function: Annotated[str | None, Argument(help="MODULE:FUNCTION or FILE.py:FUNCTION.")] = None,
    table: TableOption = "photos",
    where: WhereOption = None,
    version: Annotated[
        str | None, Option(help="Values of another version are computed again. [default: a hash of the code]")
    ] = None,
    columns: Annotated[
        str | None, Option(help="Types, as in count:int,score:float32. [default: from the first batch]")
    ] = None,
    prefix: Annotated[str, Option(help="Text before every column's name.")] = "",
    max_size: Annotated[int | None, Option(help="Pixels on the longer side. [default: full size]")] = None,
    batch_size: Annotated[int, Option(help="The most images in one call.")] = 16,
    thread_safe: Annotated[bool, Option("--thread-safe", help="Allow concurrent calls.")] = False,
    overwrite: OverwriteOption = False,
    drop: DropOption = False,
    ray: RayOption = None,
    device: Annotated[str, Option(help="cuda gives each Ray worker a GPU.")] = "cpu",
    workers: WorkersOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run your Python function over the photos, and store its values as columns. Run it again to resume."""
    with show_progress_bar() as progress:
        result = placelens.apply_function(
            placelens.open(store),
            function,
            name=name,
            table=table,
            where=where,
            version=version,
            columns=_parse_column_types(columns),
            prefix=prefix,
            max_size=max_size,
            batch_size=batch_size,
            thread_safe=thread_safe,
            overwrite=overwrite,
            drop=drop,
            ray=ray,
            device=device,
            workers=workers,
            progress=progress,
        )
    print_result(result, as_json, format_job_result(result, drop))
    check_not_all_failed(result)


@app.command()
def measure_quality(
    table: TableOption = "photos",
    where: WhereOption = None,
    prefix: Annotated[str | None, Option(help="Text before every column's name.")] = None,
    drop: DropOption = False,
    ray: RayOption = None,
    workers: WorkersOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store each photo's sharpness, brightness, contrast, width and height. Run it again to resume."""
    with show_progress_bar() as progress:
        result = placelens.measure_quality(
            placelens.open(store),
            table=table,
            where=where,
            prefix=prefix,
            drop=drop,
            ray=ray,
            workers=workers,
            progress=progress,
        )
    print_result(result, as_json, format_job_result(result, drop))
    check_not_all_failed(result)


@app.command()
def segment_photos(
    model: Annotated[
        str | None,
        Option(
            help="A transformers segmenter by hub name or directory, or a name from train-segmenter. "
            "[default: openmmlab/upernet-convnext-tiny]"
        ),
    ] = None,
    name: Annotated[str, Option(help="The columns are NAME_CLASS.")] = "segments",
    classes: Annotated[
        str | None,
        Option(help="As in greenery,fence,water=river+lake, or all. [default: the street classes]"),
    ] = None,
    table: TableOption = "photos",
    where: WhereOption = None,
    out: Annotated[str | None, Option(help="Draw 12 overlays to an .html, .png, .jpg or .pdf file.")] = None,
    overwrite: OverwriteOption = False,
    drop: DropOption = False,
    ray: RayOption = None,
    device: DeviceOption = "auto",
    workers: WorkersOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store each photo's fractions of greenery, sky, building and other classes. Run it again to resume."""
    with show_progress_bar() as progress:
        result = placelens.segment_photos(
            placelens.open(store),
            model=model,
            name=name,
            classes=classes,
            table=table,
            where=where,
            out=out,
            overwrite=overwrite,
            drop=drop,
            ray=ray,
            device=device,
            workers=workers,
            progress=progress,
        )
    rows = [
        {"column": column, "mean": mean, "labels": format_list(result.classes[column], 6)}
        for column, mean in result.means.items()
    ]
    sections = [format_job_result(result, drop), format_rows(rows), result.out and f"Wrote {result.out}."]
    print_result(result, as_json, "\n\n".join(filter(None, sections)))
    check_not_all_failed(result)


@app.command()
def train_segmenter(
    images: Annotated[str, Argument(help="A directory of images.")],
    masks: Annotated[str, Argument(help="A directory of PNGs of the same names, with each pixel's class.")],
    classes: Annotated[str, Option(help="The names of the mask values 0, 1, 2 and so on, as A,B,C.")],
    name: Annotated[str, Option(help="The segmenter's name, for segment-photos --model.")],
    encoder: Annotated[str, Option(help="A DINOv2, DINOv3 or ViT model.")] = "dinov2-small",
    size: Annotated[int, Option(help="Pixels on the longer side of the encoder's input.")] = 448,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a segmenter of that name.")] = False,
    device: DeviceOption = "auto",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a segmenter from your own masks, as a linear probe on an encoder's patches."""
    with show_progress_bar() as progress:
        result = placelens.train_segmenter(
            placelens.open(store),
            images,
            masks,
            classes=classes,
            name=name,
            encoder=encoder,
            size=size,
            overwrite=overwrite,
            device=device,
            progress=progress,
        )
    rows = [{"class": label, **metrics} for label, metrics in result.class_metrics.items()]
    summary = (
        f"Trained {result.name} on {result.images:,} images in {result.seconds:,.1f} s. Cross-validated:"
    )
    print_result(result, as_json, f"{summary}\n\n{format_rows(rows)}")


@app.command()
def cut_panoramas(
    source: Annotated[
        list[str], Argument(help="Directories, patterns or manifests of 360-degree panoramas.")
    ],
    out: Annotated[str, Option(help="The directory for the views' files.")],
    table: TableOption = "photos",
    headings: Annotated[str, Option(help="Degrees clockwise from each panorama's middle.")] = "0,90,180,270",
    fov: Annotated[float, Option(help="The field of view, in degrees.")] = 90,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Cut panoramas into level views, and add the views as photos."""
    with show_progress_bar() as progress:
        result = placelens.cut_panoramas(
            placelens.open(store),
            source,
            out=out,
            table=table,
            headings=parse_degrees(headings, "--headings") or [],
            fov=fov,
            progress=progress,
        )
    summary = (
        f"{result.panoramas:,} panoramas have {result.views:,} views, of which {result.added:,} are new."
    )
    print_result(result, as_json, summary)
