"""The `doctor` operation."""

import importlib.metadata
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow.compute as pc
from joblib import cpu_count

from placelens.encoders.backends.cuda.device import describe_gpus, find_cuda_problem, has_nvidia_device
from placelens.formats.fetch import split_shard_uri
from placelens.formats.files import read_file_signatures
from placelens.query.repair import find_missing_tables, reset_missing_tables
from placelens.store import Store, Table
from placelens.store.table_files import MissingTableError, check_hard_links
from placelens.utils.arrays import exclude_values, has_duplicates
from placelens.utils.cache_directory import get_cache_directory
from placelens.utils.errors import PlacelensError, format_list, summarize_error
from placelens.utils.uris import is_local

_LIBRARIES = (
    "placelens",
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "openvino",
    "ray",
    "pylance",
    "faiss-cpu",
)
_PHOTO_SAMPLE_SIZE = 200


@dataclass(frozen=True)
class DiagnosticCheck:
    """The outcome of one check.

    Attributes
    ----------
    name : str
        What was checked, such as "GPU" or "table photos".
    ok : bool
        Whether the check passed.
    detail : str
        What was detected, or the error.
    """

    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class DoctorResult:
    """The result of `doctor`.

    Attributes
    ----------
    ok : bool
        Whether every check passed.
    checks : list of DiagnosticCheck
        The individual checks.
    """

    ok: bool
    checks: list[DiagnosticCheck]


def doctor(store: Store, *, reset_missing: bool = False) -> DoctorResult:
    """Check the machine, the libraries and the store. It downloads nothing, and by default changes nothing.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    reset_missing : bool, default False
        Continue without the tables whose files are missing: they become empty, and missing joined, derived
        or predicted columns are removed.

    Returns
    -------
    DoctorResult
        The outcome of each check. A failed check does not raise.

    Examples
    --------
    >>> failures = [check.detail for check in placelens.doctor("my-store").checks if not check.ok]
    """
    checks = []
    if reset_missing and (reset_tables := reset_missing_tables(store)):
        checks.append(DiagnosticCheck("reset", True, format_list(reset_tables)))
    for name, check in _iterate_checks(store):
        try:
            checks.append(DiagnosticCheck(name, True, check()))
        except Exception as error:  # a broken install can raise anything, and that must be reported
            checks.append(DiagnosticCheck(name, False, summarize_error(error)))
    return DoctorResult(all(check.ok for check in checks), checks)


def _iterate_checks(store: Store) -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield each check's name and a function that returns its detail or raises."""
    yield "libraries", _check_libraries
    yield "CPU", _check_cpu
    yield "GPU", _check_gpu
    yield "model cache", partial(_check_writable, str(get_cache_directory()))
    yield "store", partial(_check_store, store)
    for table in store.list_table_names():
        yield f"table {table}", partial(_check_table, store, table)


def _check_libraries() -> str:
    import torchvision  # noqa: F401  (it fails to import beside a torch that it was not built for)

    versions = (f"{name} {importlib.metadata.version(name)}" for name in _LIBRARIES)
    return ", ".join([f"Python {platform.python_version()}", *versions])


def _check_cpu() -> str:
    from placelens.encoders.backends.openvino_runner import has_bf16

    precision = "bf16" if has_bf16() else "fp32 (no bf16)"
    return f"{cpu_count()} cores, {platform.machine()}, models run in {precision}"


def _check_gpu() -> str:
    import torch

    if has_nvidia_device() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        if problem := find_cuda_problem():
            raise PlacelensError(problem)
        return describe_gpus()
    return "Apple GPU" if torch.mps.is_available() else "none"


def _check_writable(uri: str) -> str:
    """Check that a local directory, or its nearest existing parent, is writable and has 1 GB free."""
    if not is_local(uri):
        return f"{uri} can be read"
    directory = next(path for path in (Path(uri), *Path(uri).parents) if path.exists())
    if not os.access(directory, os.W_OK):
        raise PlacelensError(f"{directory} is not writable.")
    free_gb = shutil.disk_usage(directory).free / 1e9
    if free_gb < 1:
        raise PlacelensError(f"{directory} has only {free_gb:.1f} GB free.")
    return f"{uri}, {free_gb:,.0f} GB free"


def _check_store(store: Store) -> str:
    detail = _check_writable(store.uri)
    check_hard_links(store.uri)
    if missing := find_missing_tables(store):
        raise MissingTableError(format_list(f"{store.uri}/{name}.lance" for name in missing))
    return detail


def _check_table(store: Store, name: str) -> str:
    """Check that the ids of a table and its vector sets are unique and consistent, and that photos exist."""
    table = store.table(name)
    table_ids = table.read(["id"])["id"]
    for rows in (table, *(vector_set.rows for vector_set in store.list_vector_sets(name))):
        ids = table_ids if rows is table else rows.read(["id"])["id"]
        if rows is not table and ids.equals(table_ids):
            continue
        has_unknown_ids = rows is not table and len(exclude_values(ids, table_ids)) > 0
        if has_unknown_ids or has_duplicates(ids):
            raise PlacelensError(
                f"{rows.name} has repeated or unknown ids. Another program has written to it."
            )
    if table.has_photos:
        _check_photo_sample(table)
    return f"{len(table_ids):,} rows, each id once"


def _check_photo_sample(table: Table) -> None:
    """Raise if a file is missing from an evenly spaced sample of the photos. URLs are not checked."""
    rows = table.read(["uri", "_stamp"]).drop_null()
    uris = rows["uri"].filter(pc.invert(pc.starts_with(rows["uri"], "http")))
    step = max(1, len(uris) // _PHOTO_SAMPLE_SIZE)
    sample = [split_shard_uri(uri)[0] for uri in uris[::step].to_pylist()]
    signatures = read_file_signatures(sample)
    missing = [uri for uri, signature in zip(sample, signatures, strict=True) if signature is None]
    if missing:
        raise PlacelensError(
            f"{len(missing)} of {len(sample)} sampled photos are gone, such as {missing[0]}. "
            "If they moved, run `placelens add NEW_DIRECTORY --moved-from OLD_DIRECTORY`."
        )
