"""The `embed` operation."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from joblib import cpu_count

from placelens.encoders import registry
from placelens.encoders.fidelity import Fidelity
from placelens.formats.options import ReadOptions
from placelens.formats.word_lists import read_words
from placelens.ingestion.sources import Ingestion, Source, list_source_names
from placelens.operations.declaration import Inputs, Options, declare_inputs, guard_writes
from placelens.pipeline.encoder_config import EncoderConfig, resolve_encoder_config
from placelens.pipeline.models import CheckpointModel
from placelens.pipeline.pending import CompletedRows, PendingPhotoSearch
from placelens.pipeline.quantization import ensure_quantized_model
from placelens.pipeline.row_queue import RowQueue, read_photo_rows
from placelens.pipeline.runner import PipelineStats, check_placement, plan_execution, run_job
from placelens.pipeline.sinks import create_vector_sink
from placelens.pipeline.texts import PendingTextSearch, find_pending_texts
from placelens.query.scan import refresh_computed_columns
from placelens.store import Store, VectorSet
from placelens.store.encoders import drop_outdated_vector_sets
from placelens.utils import ray_session
from placelens.utils.arrays import exclude_values
from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback, SwitchableProgress, discard_progress


@dataclass
class EmbedResult:
    """The result of `embed`.

    `embedded`, `skipped` and `failed` add up to the source's rows, plus any others that lacked a vector.

    Attributes
    ----------
    encoder : str
        The vector set's name.
    embedded : int
        Number of rows that this call embedded.
    skipped : int
        Number of rows that were already embedded, repeated, forgotten or without text.
    failed : int
        Number of rows that could not be read or decoded.
    all_failed : bool
        Whether there were rows and every one failed.
    first_failure : str or None
        A description of the first failure.
    seconds : float
        Elapsed time.
    stage_seconds : dict of str to float
        Time by stage. "list" (until embedding can start) and "load" are elapsed time. "read", "decode",
        "model" and "commit" overlap, and are summed over workers.
    driver : {"process", "ray"} or None
        How the job ran, or None if there was nothing to embed.
    workers : list of str
        Descriptions of the workers.
    fidelity : Fidelity or None
        With `precision="int8"`, its agreement with the faithful model.
    notes : list of str
        Remarks about the source and the job.
    """

    encoder: str
    embedded: int = 0
    skipped: int = 0
    failed: int = 0
    all_failed: bool = False
    first_failure: str | None = None
    seconds: float = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    driver: str | None = None
    workers: list[str] = field(default_factory=list)
    fidelity: Fidelity | None = None
    notes: list[str] = field(default_factory=list)


def _list_inputs(options: Options) -> Inputs:
    return Inputs(tracking="columns", encoder_use="none", reads_photos="text" not in options)


@declare_inputs(_list_inputs)
@guard_writes
def embed(
    store: Store,
    source: Source | None = None,
    *,
    encoder: str | None = None,
    table: str = "photos",
    text: str | None = None,
    mask: str | os.PathLike[str] | Sequence[str] | None = None,
    precision: str | None = None,
    name: str | None = None,
    ray: bool | None = None,
    device: str = "auto",
    workers: int | None = None,
    id: str | None = None,
    photo_column: str | None = None,
    only_source: bool = False,
    ids: pa.Array | None = None,
    progress: ProgressCallback = discard_progress,
    **reading: str | None,
) -> EmbedResult:
    """Add `source` as `add` does, and embed every row that has no vector of its current content.

    An interrupted call resumes when it is repeated.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    source : str, path or a sequence of them, optional
        Directories, glob patterns, tar shards, bucket prefixes or manifests. With a source, only its files
        are checked for edits. Without one, every stored file is.
    encoder : str, optional
        A built-in name such as "siglip2", "dinov2-small" or "resnet18", "timm:NAME", "hf:NAME", a tuned
        run's name or a checkpoint's path. By default the table's only matching vector set is continued, or
        else one is started with SigLIP 2.
    table : str, default "photos"
        The table to embed.
    text : str, optional
        A text column to embed instead of the photos.
    mask : str, path or sequence of str, optional
        Words to remove from `text` first. A single string or path names a file of words.
    precision : {"faithful", "int8"}, optional
        "int8" is faster on a CPU, and the result reports its fidelity. By default that of the existing
        vector set, or else "faithful".
    name : str, optional
        The vector set's name. By default it is derived from the encoder.
    ray : bool, optional
        Whether to run on Ray Data. By default Ray is used on a cluster, or where the job's size makes it
        faster.
    device : {"auto", "cpu", "cuda", "mps", "xpu"}, default "auto"
        Where the model runs.
    workers : int, optional
        Number of cores, or of GPUs on a Ray cluster that has any. By default all.
    id : str, optional
        The source's column of ids. By default the column named `id`; without one, ids are generated.
    photo_column : str, optional
        The manifest's column of paths or URLs. By default it is inferred.
    only_source : bool, default False
        Embed only the rows of `source`.
    ids : pyarrow.Array, optional
        Embed only the rows with these ids.
    progress : callable, optional
        Called as `progress(stage, done, total)`. `total` is None while it is unknown.
    **reading : str, optional
        How to read an ambiguous table file: `decimal` ("." or ","), `dates` ("dmy" or "mdy"), `crs` (such as
        "EPSG:2263"), `sheet` (a sheet, layer or file in a zip), `encoding` (such as "cp1252") and `header`
        (the comma-separated column names of a CSV file that has none).

    Returns
    -------
    EmbedResult
        The row counts and timings. A photo that fails is counted and recorded, and does not raise.

    Examples
    --------
    >>> result = placelens.embed("my-store", "photos/", encoder="dinov2-small")
    >>> result = placelens.embed("my-store", text="caption", encoder="bert")
    """
    start_time = time.perf_counter()
    check_placement(store, device, workers)
    for source_name in list_source_names(source or []):
        ray_session.check_not_in_job_directory(source_name, "source")
    drop_outdated_vector_sets(store)
    words = read_words(mask) if isinstance(mask, str | os.PathLike) else mask
    name, config = resolve_encoder_config(
        store, table, encoder=encoder, name=name, precision=precision, text=text, mask=words
    )

    if config.precision == "int8":
        if device not in ("auto", "cpu"):
            raise PlacelensError("--precision int8 runs on the CPU. Leave out --device.")
        device = "cpu"
    vectors = next((stored for stored in store.list_vector_sets(table) if stored.name == name), None)
    # Verify the fingerprint, unless the model is a hub revision, whose files cannot change.
    if vectors and (
        not vectors.encoder
        or EncoderConfig.from_vector_set(vectors) != config
        or registry.is_local_checkpoint(config.name)
    ):
        _open_vector_set(store, table, name, config, config.resolve_checkpoint(), vectors.dimensions)
    if vectors:
        vectors.rows.drop_old_versions()
    since_version = vectors.rows.version if vectors else 0

    listing_progress = SwitchableProgress(progress)
    ingestion = Ingestion(
        store,
        table,
        id_column=id,
        photo_column=photo_column,
        options=ReadOptions(**reading),
        text_columns=[config.text] if config.text else [],
        expects_photos=True,
        progress=listing_progress,
    )
    search: PendingPhotoSearch | PendingTextSearch
    if config.text:
        search = _search_texts(ingestion, config, vectors, source=source, ids=ids, only_source=only_source)
        rows = RowQueue(search, search.rows.take)
    else:
        completed = CompletedRows(vectors.rows, "revision", vectors.rows.delete_rows) if vectors else None
        search = PendingPhotoSearch(ingestion, completed, source=source, ids=ids, only_source=only_source)
        rows = RowQueue(search, partial(read_photo_rows, store, table))

    result = EmbedResult(name)
    stats = PipelineStats()
    with ExitStack() as stack:
        stack.callback(ingestion.remove_refused_rows)  # after the job has written its last results
        stack.enter_context(rows)
        job_size = rows.estimate_job_size()
        result.stage_seconds["list"] = time.perf_counter() - start_time
        if job_size:
            plan = plan_execution(job_size, ray=ray, device=device, workers=workers)
            checkpoint = config.resolve_checkpoint()
            model = CheckpointModel.from_checkpoint(config, checkpoint, for_cpu=plan.expects_cpu)
            vectors = _open_vector_set(store, table, name, config, checkpoint, model.metadata.dimensions)
            if isinstance(search, PendingTextSearch):
                model = replace(model, work_factor=search.estimate_line_count())
            if config.precision == "int8":
                uri, result.fidelity = ensure_quantized_model(store, vectors, checkpoint, rows, cpu_count())
                model = replace(model, quantized_uri=uri)
            listing_progress.disable_reporting()
            sink = create_vector_sink(vectors, since_version)
            stats = run_job(store, plan, model, rows, sink, partial(progress, "Embedding"))
            result.driver = plan.driver

    result.embedded = stats.succeeded
    result.failed = stats.failed
    result.skipped = search.total_count - stats.succeeded - stats.failed
    result.all_failed = 0 < stats.failed == search.distinct_count
    result.first_failure = stats.first_failure
    result.workers = stats.workers
    result.stage_seconds |= stats.stage_seconds
    result.notes = ingestion.notes + stats.notes
    result.seconds = time.perf_counter() - start_time
    return result


def _search_texts(
    ingestion: Ingestion,
    config: EncoderConfig,
    vectors: VectorSet | None,
    *,
    source: Source | None,
    ids: pa.Array | None,
    only_source: bool,
) -> PendingTextSearch:
    """Find the texts to embed. All of `source` is added first, since the text may be a computed column."""
    store = ingestion.store
    table = ingestion.table
    source_ids = ingestion.add_source(source) if source else None
    if only_source and source_ids is not None:
        ids = source_ids.drop_null()
    refresh_computed_columns(store, table, ingestion.text_columns)
    ingestion.populate_geotags()
    rows, empty_count = find_pending_texts(store, table, config, vectors, ids)
    if empty_count:
        ingestion.notes.append(f"{empty_count:,} rows have no text in {config.text}, so they have no vector.")
    if source_ids is None:
        row_count = store.table(table).count_rows() if ids is None else len(ids)
        return PendingTextSearch(rows, total_count=row_count, distinct_count=row_count)
    other_count = len(exclude_values(rows["id"], source_ids))
    distinct_count = pc.count_distinct(source_ids).as_py()
    return PendingTextSearch(
        rows, total_count=len(source_ids) + other_count, distinct_count=distinct_count + other_count
    )


def _open_vector_set(
    store: Store,
    table: str,
    name: str,
    config: EncoderConfig,
    checkpoint: registry.Checkpoint,
    dimensions: int,
) -> VectorSet:
    """Create or open the vector set `name`. Raises if it exists with another fingerprint."""
    entry = replace(config, revision=checkpoint.revision).to_entry()
    fingerprint = config.compute_fingerprint(checkpoint)
    vectors = store.create_vector_set(
        table, name, dimensions=dimensions, fingerprint=fingerprint, encoder=entry
    )
    if EncoderConfig.from_vector_set(vectors).name != config.name:  # the checkpoint was moved
        store.catalog.put_entry(
            f"vectors/{table}/{name}",
            {"dimensions": dimensions, "fingerprint": fingerprint, "encoder": entry},
        )
    return vectors
