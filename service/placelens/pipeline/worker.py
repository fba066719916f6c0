"""The one batch function: a task's rows in, Lance fragments on disk and their metadata out."""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from placelens.pipeline.inference import InferenceEngine, InferenceResult, OutputSpec, RecordSpec
from placelens.pipeline.sinks import RowBuilder
from placelens.store import Table
from placelens.store.fragments import Fragment, FragmentWriter
from placelens.utils.arrays import to_mask

# A second task keeps every core busy while the first one ends and is written.
TASKS_PER_WORKER = 2


class Model(Protocol):
    """What the pipeline runs on each row. It is pickled and sent to the workers."""

    @property
    def output_spec(self) -> OutputSpec | RecordSpec: ...

    @property
    def reads_photos(self) -> bool: ...

    def load_encoder(self, device: str, cores: int, job_size: int) -> Any:
        """Returns a `BatchEncoder` if `reads_photos`, else an `Encoder` of texts."""


@dataclass(frozen=True)
class Job:
    """All that a worker on any node needs."""

    model: Model
    tables: list[Table]
    build_rows: RowBuilder
    size: int  # an estimate of each worker's rows


@dataclass(frozen=True)
class Task:
    number: int
    rows: pa.Table  # `_rowid`, `id`, `revision`, and the columns that `InferenceEngine` reads
    # False after a worker has died. The GPU's decoder may be the cause, and cannot be isolated in a loader.
    use_gpu_decoder: bool = True


@dataclass(frozen=True)
class TaskResult:
    fragments: list[list[Fragment]]  # for each of the job's tables
    details: pa.Table  # `_rowid`, `id`, `revision`, `uri` of a failed row, and the engine's details
    stage_seconds: dict[str, float]
    elapsed_seconds: float = 0
    backend: str = ""
    location: str = ""
    notes: list[str] = field(default_factory=list)


class ResultWriter:
    """Writes a model's outputs as uncommitted fragments of `tables`. Thread-safe."""

    def __init__(self, tables: list[Table], build_rows: RowBuilder) -> None:
        self._writers = [FragmentWriter(table) for table in tables]
        self._build_rows = build_rows

    def write_result(self, rows: pa.Table, result: InferenceResult) -> TaskResult:
        """`result` is the model's output for a task's `rows`."""
        start_time = time.perf_counter()
        details = result.details
        for name in ("_rowid", "id", "revision"):
            details = details.append_column(name, rows[name])
        succeeded = to_mask(details["error"].is_null())
        selection = slice(None) if succeeded.all() else succeeded  # a slice does not copy
        tables = self._build_rows(
            details.filter(succeeded), result.outputs[selection], result.pixel_hashes[selection]
        )
        fragments = [
            writer.write_fragments(table) for writer, table in zip(self._writers, tables, strict=True)
        ]
        uris = rows["uri"] if "uri" in rows.column_names else pa.nulls(len(details), pa.string())
        return TaskResult(
            fragments=fragments,
            details=details.drop_columns("checksum").append_column("uri", pc.if_else(succeeded, None, uris)),
            stage_seconds=result.stage_seconds | {"commit": time.perf_counter() - start_time},
        )


class Worker:
    """`process_task` is thread-safe. `location` describes the device in the job's summary."""

    def __init__(self, job: Job, device: str, cores: int, location: str) -> None:
        self._location = location
        self._writer = ResultWriter(job.tables, job.build_rows)
        self._engine = InferenceEngine(
            partial(job.model.load_encoder, device, cores, job.size),
            job.model.output_spec,
            device=device,
            cores=cores,
            job_size=job.size,
            reads_photos=job.model.reads_photos,
        )

    def close(self) -> None:
        self._engine.close()

    def process_task(self, task: Task) -> TaskResult:
        start_time = time.perf_counter()
        result = self._engine.process_rows(task.rows, use_gpu_decoder=task.use_gpu_decoder)
        return replace(
            self._writer.write_result(task.rows, result),
            elapsed_seconds=time.perf_counter() - start_time,
            backend=self._engine.encoder.backend,
            location=self._location,
            notes=list(getattr(self._engine.encoder, "notes", ())),
        )
