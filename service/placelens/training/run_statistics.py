"""What predictions need from a run's training data: a held-out sample and a novelty detector.

Both are cached as one file in the run's directory, so that updating one row's prediction reads no other row,
and so that a copy of the run in another store has them. Rewriting a run, as `forget` does, discards the file.
"""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.numpy import load, save

from placelens.store import Store
from placelens.store.runs import StoredRun
from placelens.training.inputs import resolve_inputs_by_fingerprint
from placelens.training.novelty import MIN_ROWS, NoveltyDetector, fit_novelty_detector
from placelens.training.run_record import RunRecord
from placelens.training.training_rows import HeldOutSample, read_held_out_sample
from placelens.training.vector_lookup import read_vector_sources
from placelens.utils.arrays import find_indices
from placelens.utils.errors import PlacelensError

STATISTICS_FILE = "statistics.safetensors"
_NOVELTY_SAMPLE_ROWS = 4_096


@dataclass(frozen=True)
class RunStatistics:
    """A field is None where the run's rows or their vectors are not available."""

    held_out: HeldOutSample | None
    novelty: NoveltyDetector | None


def load_run_statistics(store: Store, run: StoredRun, record: RunRecord, *, cache: bool) -> RunStatistics:
    """Reads the cached statistics of `run`, or computes them and, if `cache`, writes them."""
    if (content := _read_cache_file(run)) is not None:
        return deserialize_run_statistics(content)
    if "rows" not in run.list_tables():
        return RunStatistics(held_out=None, novelty=None)
    statistics = RunStatistics(read_held_out_sample(store, run, record), _fit_novelty(store, run, record))
    if cache and statistics.novelty and not store.is_read_only:
        with suppress(OSError):  # another process has replaced the run
            _write_run_statistics(run, statistics)
    return statistics


def load_held_out_sample(store: Store, run: StoredRun, record: RunRecord) -> HeldOutSample | None:
    """Returns the `held_out` of `load_run_statistics`, without fitting a novelty detector."""
    if (content := _read_cache_file(run)) is not None:
        return HeldOutSample(**_parse_sections(content)["held_out"])
    return read_held_out_sample(store, run, record) if "predictions" in run.list_tables() else None


def serialize_run_statistics(statistics: RunStatistics) -> bytes | None:
    """Returns a safetensors file, which contains no id, or None if there is no held-out sample."""
    if statistics.held_out is None:
        return None
    arrays = {
        f"{section}.{name}": np.ascontiguousarray(values)
        for section, fields in vars(statistics).items()
        if fields is not None
        for name, values in vars(fields).items()
    }
    return save(arrays)


def deserialize_run_statistics(content: bytes) -> RunStatistics:
    """Parses the result of `serialize_run_statistics`."""
    sections = _parse_sections(content)
    novelty = NoveltyDetector(**sections["novelty"]) if "novelty" in sections else None
    return RunStatistics(HeldOutSample(**sections["held_out"]), novelty)


def _write_run_statistics(run: StoredRun, statistics: RunStatistics) -> None:
    """Writes `statistics` to the directory of `run` atomically."""
    if (content := serialize_run_statistics(statistics)) is None:
        return
    temporary_path = f"{run.directory}/{uuid.uuid4().hex}.tmp"
    with run.filesystem.open_output_stream(temporary_path) as stream:
        stream.write(content)
    run.filesystem.move(temporary_path, f"{run.directory}/{STATISTICS_FILE}")


def _read_cache_file(run: StoredRun) -> bytes | None:
    try:
        with run.filesystem.open_input_stream(f"{run.directory}/{STATISTICS_FILE}") as stream:
            return stream.read()
    except FileNotFoundError:
        return None


def _parse_sections(content: bytes) -> dict[str, dict[str, Any]]:
    """Returns the arrays in a statistics file by section and field."""
    sections: dict[str, dict[str, Any]] = {}
    for key, values in load(content).items():
        section, _, name = key.partition(".")
        sections.setdefault(section, {})[name] = values
    return sections


def _fit_novelty(store: Store, run: StoredRun, record: RunRecord) -> NoveltyDetector | None:
    """Fits a detector to the current vectors of a sample of the run's rows, if enough of them have any."""
    run_rows = run.read_table("rows", ["id", "group"])
    sample_size = min(len(run_rows), _NOVELTY_SAMPLE_ROWS)
    run_rows = run_rows.take(np.random.default_rng(0).choice(len(run_rows), sample_size, replace=False))
    ids = run_rows["id"].combine_chunks()
    try:
        inputs = resolve_inputs_by_fingerprint(store, record.task.table, record.inputs)
        rows = pa.table({"id": ids})
        if inputs.is_paired:
            rows = store.scan_table(record.task.table, ["id", *inputs.id_columns], ids=ids).sort_by("id")
    except PlacelensError:
        return None
    sources, is_usable = read_vector_sources(inputs, rows)
    usable_rows = np.flatnonzero(is_usable)
    if len(usable_rows) < MIN_ROWS:
        return None
    groups = run_rows["group"].to_numpy()[find_indices(rows["id"], ids)]
    return fit_novelty_detector([source.take_vectors(usable_rows) for source in sources], groups[usable_rows])
