"""A run without its rows, as it is copied to another store or written to a file."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from safetensors import SafetensorError

from placelens.store import Store
from placelens.store.runs import RECORD_FILE, WEIGHTS_FILE, StoredRun, save_run
from placelens.training.fold_heads import HeadWeights, deserialize_run_weights
from placelens.training.run_record import RunRecord, read_run_record
from placelens.training.run_statistics import (
    STATISTICS_FILE,
    deserialize_run_statistics,
    load_run_statistics,
    serialize_run_statistics,
)
from placelens.utils.errors import PlacelensError, summarize_error

_FILE_FORMAT = 1
_FORMAT_MEMBER = "placelens-run.json"
_MAX_UNPACKED_BYTES = 2 << 30
# What a damaged or edited file makes zipfile, json, Pydantic, safetensors or torch raise.
_PARSING_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, SafetensorError),
    *(LookupError, TypeError, ValueError, RuntimeError),
)


@dataclass(frozen=True)
class RunCopy:
    """All that `predict` needs of a run."""

    record: dict[str, Any]  # of `run.json`
    weights: bytes
    statistics: bytes | None


def read_run_copy(store: Store, run: StoredRun) -> RunCopy:
    """Returns a copy of `run`, which is in `store`."""
    record = run.read_record() | {"copied_from": run.name}
    record.pop("has_shared_ids", None)  # it described the store that `run` was copied to
    statistics = load_run_statistics(store, run, read_run_record(run), cache=False)
    return RunCopy(record, run.read_weights(), serialize_run_statistics(statistics))


def save_run_copy(store: Store, name: str, copy: RunCopy, *, overwrite: bool) -> None:
    """Publishes `copy` as the run `name`, with all its files at once."""
    other_files = {STATISTICS_FILE: copy.statistics} if copy.statistics else {}
    save_run(store, name, copy.record, copy.weights, {}, overwrite=overwrite, other_files=other_files)


def remove_row_descriptions(copy: RunCopy) -> RunCopy:
    """Drops the parts of the record that may quote ids or values of rows. No prediction depends on them."""
    record = dict(copy.record)
    record.update(notes=[], folds=[], subgroups=None, preparation=None)
    record["task"] = record["task"] | {"where": None}
    if record["split"]["kind"] == "test":  # its argument is a predicate
        record["split"] = record["split"] | {"argument": "", "description": "a test set chosen by a filter"}
    return replace(copy, record=record)


def serialize_run_copy(copy: RunCopy) -> bytes:
    """Returns a zip archive of JSON and safetensors files. Equal copies give equal bytes."""
    members = {
        _FORMAT_MEMBER: json.dumps({"format": _FILE_FORMAT}).encode(),
        RECORD_FILE: json.dumps(copy.record, indent=1).encode(),
        WEIGHTS_FILE: copy.weights,
        STATISTICS_FILE: copy.statistics,
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def deserialize_run_copy(file: io.BytesIO, source: str) -> RunCopy:
    """Parses and validates the result of `serialize_run_copy`. Nothing in it is executed or extracted."""
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise ValueError(f"It unpacks to more than {_MAX_UNPACKED_BYTES:,} bytes.")
            if (file_format := json.loads(archive.read(_FORMAT_MEMBER))["format"]) != _FILE_FORMAT:
                raise PlacelensError(
                    f"{source} has format {file_format!r}, and this placelens reads {_FILE_FORMAT}. "
                    "Upgrade placelens."
                )
            record = dict(json.loads(archive.read(RECORD_FILE)))
            record["copied_from"] = record["name"]
            record.pop("has_shared_ids", None)
            statistics = archive.read(STATISTICS_FILE) if STATISTICS_FILE in archive.namelist() else None
            copy = RunCopy(record, archive.read(WEIGHTS_FILE), statistics)
        _validate_run_copy(copy)
    except _PARSING_ERRORS as error:
        raise PlacelensError(
            f"{source} is damaged, or was not written by `placelens export-run`. {summarize_error(error)}"
        ) from error
    return copy


def _validate_run_copy(copy: RunCopy) -> None:
    """Raises one of `_PARSING_ERRORS` unless the record, the weights and the statistics agree."""
    import torch

    from placelens.training.model import Head

    record = RunRecord.model_validate(copy.record)
    config = record.head_config
    if config.output_count != max(len(record.classes), 1):
        raise ValueError(f"It has {len(record.classes)} classes and {config.output_count} outputs.")
    state, fold_heads = deserialize_run_weights(copy.weights)
    for weights in (HeadWeights(config, state), *fold_heads):
        with torch.device("meta"):  # the record's sizes are not trusted, so nothing is allocated
            head = Head(weights.config)
        try:
            head.load_state_dict(
                {key: torch.tensor(values) for key, values in weights.state.items()}, assign=True
            )
        except RuntimeError as error:
            raise ValueError("Its weights do not have the shapes in its record.") from error
        if any(np.isnan(values).any() for values in weights.state.values()):
            raise ValueError("Its weights contain NaN.")
    held_out = deserialize_run_statistics(copy.statistics).held_out if copy.statistics else None
    if held_out and held_out.scores.shape != (len(held_out.targets), config.output_count):
        raise ValueError(f"Its held-out scores have the shape {held_out.scores.shape}.")
