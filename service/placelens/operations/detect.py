"""The `detect` operation."""

import os
import time
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from placelens.encoders import registry
from placelens.ingestion.sources import Ingestion
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.pipeline.encoder_config import DetectorConfig
from placelens.pipeline.models import CheckpointModel
from placelens.pipeline.pending import CompletedRows, PendingPhotoSearch
from placelens.pipeline.row_queue import RowQueue, read_photo_rows
from placelens.pipeline.runner import PipelineStats, check_placement, plan_execution, run_job
from placelens.pipeline.sinks import create_detection_sink
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.detections import DetectionTables
from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback, SwitchableProgress, discard_progress

DEFAULT_MODEL = "facebook/detr-resnet-50"
DEFAULT_MIN_SCORE = 0.5


@dataclass(frozen=True)
class DetectResult:
    """The result of `detect`.

    Attributes
    ----------
    table : str
        The name of the table of objects.
    detected : int
        Number of photos that this call processed.
    skipped : int
        Number of photos that earlier calls processed.
    failed : int
        Number of photos that could not be read or decoded.
    all_failed : bool
        Whether there were photos and every one failed.
    first_failure : str or None
        A description of the first failure.
    objects : int
        Number of objects in all selected photos, including the skipped ones.
    counts : dict of str to int
        For each label, the number of selected photos that show it, in descending order.
    seconds : float
        Elapsed time.
    stage_seconds : dict of str to float
        Time by stage, as in `EmbedResult`.
    workers : list of str
        Descriptions of the workers.
    notes : list of str
        Remarks about the job.
    """

    table: str
    detected: int
    skipped: int
    failed: int
    all_failed: bool
    first_failure: str | None
    objects: int
    counts: dict[str, int]
    seconds: float
    stage_seconds: dict[str, float]
    workers: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@declare_inputs(Inputs(tracking="columns", reads_photos=True))
@guard_writes
def detect(
    store: Store,
    *,
    model: str | None = None,
    table: str = "photos",
    where: str | None = None,
    name: str = "objects",
    min_score: float | None = None,
    overwrite: bool = False,
    ray: bool | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: ProgressCallback = discard_progress,
) -> DetectResult:
    """Detect objects in every photo that has not been processed, and store them as the table `name`.

    The photo table gains the columns NAME_count and NAME_labels. An interrupted call resumes when it is
    repeated.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    model : str, optional
        A transformers object detector, by its hub name or directory. By default that of the existing table,
        or else "facebook/detr-resnet-50".
    table : str, default "photos"
        The table of photos.
    where : str, optional
        A SQL predicate that selects the photos.
    name : str, default "objects"
        The table of objects to write.
    min_score : float, optional
        The score threshold, from 0 to below 1. By default that of the existing table, or else 0.5.
    overwrite : bool, default False
        Discard the existing detections and start again.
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
    DetectResult
        The photo and object counts, and timings.

    Examples
    --------
    >>> result = placelens.detect("my-store", where="city = 'Nairobi'", min_score=0.7)
    >>> photos_with_cars = result.counts.get("car", 0)
    """
    start_time = time.perf_counter()
    check_placement(store, device, workers)
    if not store.table(table).has_photos:
        raise PlacelensError(f"Table {table!r} has no photos to look at. Choose another --table.")
    stored = store.catalog.get_entry(f"detections/{name}") or {}
    min_score = stored.get("min_score", DEFAULT_MIN_SCORE) if min_score is None else min_score
    if not 0 <= min_score < 1:
        raise PlacelensError("--min-score is a probability, from 0 to below 1.")
    model = model or stored.get("model", DEFAULT_MODEL)
    is_local_path = os.path.isabs(model) or os.path.exists(os.path.expanduser(model))
    model = registry.canonicalize_encoder_name(
        model if is_local_path or model.startswith("hf:") else f"hf:{model}"
    )
    config = DetectorConfig(model, revision=stored.get("revision") if model == stored.get("model") else None)
    ids = scan(store, table, ["id"], where)["id"].combine_chunks()
    listing_progress = SwitchableProgress(progress)
    ingestion = Ingestion(store, table, progress=listing_progress)
    if where:
        ingestion.recheck_ids(ids=ids)

    detections = DetectionTables(store, table, name, min_score=min_score)
    checkpoint = config.resolve_checkpoint()
    entry = {"table": table, "model": model, "revision": checkpoint.revision, "min_score": min_score}
    entry["fingerprint"] = config.compute_fingerprint(checkpoint)
    resumes = bool(stored) and not overwrite
    if resumes:
        detections.initialize_tables(entry, overwrite=False)
    since_version = detections.rows.version if resumes else 0
    completed = (
        CompletedRows(detections.rows, detections.summary_schema.names[-1], detections.delete_photo_results)
        if resumes
        else None
    )
    search = PendingPhotoSearch(ingestion, completed, ids=ids if where else None)
    stats = PipelineStats()
    with RowQueue(search, partial(read_photo_rows, store, table)) as rows:
        if job_size := rows.estimate_job_size():
            plan = plan_execution(job_size, ray=ray, device=device, workers=workers)
            detector = CheckpointModel.from_checkpoint(config, checkpoint, for_cpu=plan.expects_cpu)
            # Existing results are discarded only after the model has loaded.
            detections.initialize_tables(entry, overwrite=overwrite)
            assert detector.metadata.detection
            sink = create_detection_sink(detections, detector.metadata.detection.labels, since_version)
            listing_progress.disable_reporting()
            stats = run_job(store, plan, detector, rows, sink, partial(progress, "Detecting"))
        elif not resumes:
            raise PlacelensError("There is no photo to look at. Check --table and --where.")

    object_count, photo_counts = _count_detections(detections, ids)
    return DetectResult(
        table=name,
        detected=stats.succeeded,
        skipped=search.total_count - stats.succeeded - stats.failed,
        failed=stats.failed,
        all_failed=0 < stats.failed == search.total_count,
        first_failure=stats.first_failure,
        objects=object_count,
        counts=photo_counts,
        seconds=time.perf_counter() - start_time,
        stage_seconds=stats.stage_seconds,
        workers=stats.workers,
        notes=stats.notes,
    )


def _count_detections(detections: DetectionTables, ids: pa.Array) -> tuple[int, dict[str, int]]:
    """Return the number of objects in the photos `ids`, and the number of those photos for each label."""
    object_counts, labels = detections.rows.read(detections.summary_schema.names[1:3], keys=ids).columns
    label_counts = pc.list_flatten(labels).value_counts().to_pylist()
    label_counts.sort(key=lambda entry: (-entry["counts"], entry["values"]))
    return pc.sum(object_counts).as_py() or 0, {entry["values"]: entry["counts"] for entry in label_counts}
