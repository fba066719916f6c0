"""The `segment_photos` operation."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from joblib import cpu_count

from placelens.encoders.decode import UnreadablePhotoError, decode_upright
from placelens.encoders.jpeg import parse_header
from placelens.encoders.loading import choose_device
from placelens.encoders.preprocess import PhotoBatch
from placelens.encoders.segment_classes import (
    ALL_LABELS,
    STREET_CLASSES,
    list_street_classes,
    resolve_classes,
)
from placelens.formats.fetch import read_photo
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.pipeline.column_job import ColumnModel, check_name, drop_columns, fill_columns
from placelens.pipeline.models import CheckpointModel
from placelens.pipeline.photo_job import PhotoJob, PhotoJobResult
from placelens.pipeline.runner import plan_execution
from placelens.pipeline.segmenters import resolve_segmenter_config, sum_fractions
from placelens.reporting.contact_sheets import check_destination
from placelens.reporting.segment_overlays import SegmentedPhoto, save_overlay_sheet
from placelens.store import Store
from placelens.store.encoders import TUNED_PREFIX
from placelens.store.photo_columns import PhotoColumns, find_photo_columns, get_segment_group_name
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.progress import ProgressCallback, discard_progress

DEFAULT_MODEL = "openmmlab/upernet-convnext-tiny"
_OVERLAY_COUNT = 12
_OVERLAY_PHOTO_SIZE = 480


class SegmentSettingsMismatchError(PlacelensError):
    """The columns were made by another model, or for other classes."""


@dataclass(frozen=True, kw_only=True)
class SegmentResult(PhotoJobResult):
    """The result of `segment_photos`. It also has the attributes of `PhotoJobResult`.

    Attributes
    ----------
    model : str
        The segmenter's name.
    classes : dict of str to list of str
        For each column, the model's labels whose pixels it counts.
    means : dict of str to float
        For each column, its mean over the selected photos that have a value.
    out : str or None
        The file of overlays, if one was written.
    """

    model: str = ""
    classes: dict[str, list[str]] = field(default_factory=dict)
    means: dict[str, float] = field(default_factory=dict)
    out: str | None = None


@declare_inputs(Inputs(tracking="columns", reads_photos=True))
@guard_writes
def segment_photos(
    store: Store,
    *,
    model: str | None = None,
    name: str = "segments",
    classes: str | Sequence[str] | None = None,
    table: str = "photos",
    where: str | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    drop: bool = False,
    ray: bool | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: ProgressCallback = discard_progress,
) -> SegmentResult:
    """Segment every photo that has not been processed, and store each class's fraction of its pixels.

    The columns are named NAME_CLASS. An interrupted call resumes when it is repeated.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    model : str, optional
        A transformers semantic segmenter, by its hub name or directory, or a name given to
        `train_segmenter`. By default that of the existing columns, or else "openmmlab/upernet-convnext-tiny".
    name : str, default "segments"
        The start of the columns' names.
    classes : str or sequence of str, optional
        Street classes, the model's labels, sums such as "water=river+lake", or "all" for every label. By
        default those of the existing columns. Otherwise a trained segmenter's classes, or else those of
        greenery, sky, building, road, pavement, vehicles and people that the model has. An empty list
        selects those whatever the existing columns are.
    table : str, default "photos"
        The table of photos.
    where : str, optional
        A SQL predicate that selects the photos.
    out : str or path, optional
        An .html, .png, .jpg or .pdf file that shows 12 of the selected photos beside their segmentation.
    overwrite : bool, default False
        Discard the existing values and start again. Another model or other classes require it.
    drop : bool, default False
        Remove the columns of `name` instead.
    ray : bool, optional
        Whether to run on Ray Data. By default Ray is used on a cluster, or where the job's size makes it
        faster.
    device : {"auto", "cpu", "cuda", "mps", "xpu"}, default "auto"
        Where the model runs.
    workers : int, optional
        Number of cores, or of GPUs on a Ray cluster that has any. By default all.
    progress : callable, optional
        Called as `progress(stage, done, total)`. `total` is None while it is unknown.

    Returns
    -------
    SegmentResult
        The columns with their labels and means, the photo counts and timings.

    Examples
    --------
    >>> result = placelens.segment_photos("my-store", out="overlays.png")
    >>> mean_greenery = result.means["segments_greenery"]
    """
    check_name(name, "--name")
    if drop:
        return SegmentResult(columns=drop_columns(store, table, get_segment_group_name(name)))
    out_path = None if out is None else check_destination(out)
    job = PhotoJob(store, table, where=where, ray=ray, device=device, workers=workers, progress=progress)
    previous = find_photo_columns(store, table, get_segment_group_name(name))
    stored = previous.settings if previous else {}
    segmenter = _prepare_segmenter(store, model, stored, ray=ray, device=device)
    assert segmenter.metadata.segmentation
    labels = segmenter.metadata.segmentation.labels
    notes: list[str] = []
    if classes:
        groups = resolve_classes(labels, classes.split(",") if isinstance(classes, str) else classes)
    elif classes is None and stored.get("weights") == segmenter.fingerprint:
        groups = stored["classes"]
    else:
        groups = resolve_classes(labels, _list_default_classes(segmenter, labels, notes))

    columns = PhotoColumns(store, table, get_segment_group_name(name), _describe_settings(segmenter, groups))
    if previous and not overwrite and not columns.is_stored() and previous.rows.count_rows():
        raise SegmentSettingsMismatchError(
            f"The columns {name}_* were made with other weights or classes: {stored['model']}, for "
            f"{format_list(stored['classes'])}. Choose another --name, or add --overwrite."
        )
    label_indices = {f"{name}_{class_name}": indices for class_name, indices in groups.items()}
    schema = pa.schema(dict.fromkeys(label_indices, pa.float64()))
    column_model = ColumnModel(segmenter, schema, partial(sum_fractions, label_indices))
    result = fill_columns(
        job,
        columns,
        lambda *_: column_model,
        overwrite=overwrite,
        stage="Segmenting",
        renaming_option="--name",
    )
    if out_path:
        photos = list(_segment_sample(job, columns, segmenter, device))
        save_overlay_sheet(out_path, f"Segmentation by {_get_display_name(segmenter)}", photos, groups)
    means = {
        column: pc.mean(columns.rows.read([column], keys=job.ids)[0]).as_py() for column in result.columns
    }
    return SegmentResult(
        **vars(replace(result, notes=notes + result.notes)),
        model=_get_display_name(segmenter),
        classes={column: [labels[index] for index in indices] for column, indices in label_indices.items()},
        means={column: mean for column, mean in means.items() if mean is not None},
        out=str(out_path) if out_path else None,
    )


def _prepare_segmenter(
    store: Store, model: str | None, stored: dict[str, Any], *, ray: bool | None, device: str
) -> CheckpointModel:
    """Load the model's metadata. A hub model keeps the revision that made the stored columns."""
    config = resolve_segmenter_config(store, model or stored.get("model", DEFAULT_MODEL))
    if config.name == stored.get("model") and not config.name.startswith(TUNED_PREFIX):
        config = replace(config, revision=stored["revision"])
    plan = plan_execution(1, ray=ray, device=device, workers=None)
    return CheckpointModel.from_checkpoint(config, config.resolve_checkpoint(), for_cpu=plan.expects_cpu)


def _get_display_name(segmenter: CheckpointModel) -> str:
    return segmenter.config.name.removeprefix("hf:").removeprefix(TUNED_PREFIX)


def _list_default_classes(segmenter: CheckpointModel, labels: Sequence[str], notes: list[str]) -> list[str]:
    street_classes = list_street_classes(labels)
    if segmenter.config.name.startswith(TUNED_PREFIX) or not street_classes:
        return [ALL_LABELS]
    if missing := [name for name in STREET_CLASSES if name not in street_classes]:
        notes.append(f"The model has no label for {format_list(missing)}. --classes selects other labels.")
    return street_classes


def _describe_settings(segmenter: CheckpointModel, groups: dict[str, list[int]]) -> dict[str, Any]:
    settings = {"weights": segmenter.fingerprint, "classes": groups}
    fingerprint = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32]
    config = segmenter.config
    return settings | {"model": config.name, "revision": config.revision, "fingerprint": fingerprint}


def _segment_sample(
    job: PhotoJob, columns: PhotoColumns, segmenter: CheckpointModel, device: str
) -> Iterator[SegmentedPhoto]:
    """Segment a seeded sample of the selected photos again, in this process. Label maps are not stored."""
    ids = columns.rows.read(["id"], keys=job.ids)["id"].sort()
    sample = np.random.default_rng(0).choice(len(ids), min(len(ids), _OVERLAY_COUNT), replace=False)
    sampled_ids = ids.take(sample).combine_chunks()
    rows = job.store.table(job.table).read(["id", "uri", "_offset", "_length"], keys=sampled_ids)
    local_device = choose_device("cpu" if device == "cpu" else "auto")  # a cluster's driver may have no GPU
    encoder = segmenter.load_encoder(local_device, cpu_count(), job_size=1)
    for row in rows.to_pylist():
        try:
            data = read_photo(row["uri"], row["_offset"], row["_length"])
            pixels, size = encoder.preprocessor(data, parse_header(data))
            image = decode_upright(data, _OVERLAY_PHOTO_SIZE)
        except UnreadablePhotoError:
            continue
        image.thumbnail((_OVERLAY_PHOTO_SIZE, _OVERLAY_PHOTO_SIZE))
        (label_map,) = encoder.compute_label_maps(PhotoBatch([pixels], [size]))
        if label_map is not None:
            yield SegmentedPhoto(row["id"], image, label_map)
