"""The `export_run` operation."""

import os
from dataclasses import dataclass, field

from placelens.operations.declaration import Inputs, declare_inputs
from placelens.store import Store
from placelens.store.encoders import TUNED_PREFIX
from placelens.store.runs import open_run
from placelens.training.label_changes import describe_label_changes
from placelens.training.run_copies import read_run_copy, remove_row_descriptions, serialize_run_copy
from placelens.training.run_record import read_run_record
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.uris import WEB_SCHEMES, canonicalize_location, resolve_filesystem, write_atomically


@dataclass(frozen=True)
class ExportRunResult:
    """The result of `export_run`.

    Attributes
    ----------
    run : str
        The run's name.
    path : str
        The absolute path or URI of the file.
    size_bytes : int
        The size of the file.
    notes : list of str
        Remarks about the run, such as labels that have changed since it was trained.
    """

    run: str
    path: str
    size_bytes: int
    notes: list[str] = field(default_factory=list)


@declare_inputs(Inputs(tracking="tables", table_options=()))
def export_run(store: Store, run: str, out: str | os.PathLike[str]) -> ExportRunResult:
    """Write a trained head as one file, without rows, for `import_run` in another store.

    The file is a zip archive of JSON and safetensors files. It has the weights, the settings, the metrics,
    the class names, the covariates' levels, and held-out scores without ids for the prediction intervals.

    Parameters
    ----------
    store : Store, str or path
        The store that has the run.
    run : str
        The run's name. A run on a tuned encoder's vectors cannot be exported.
    out : str or path
        The file to write, locally or in a bucket. An existing file is replaced atomically.

    Returns
    -------
    ExportRunResult
        The file's path and size.

    Examples
    --------
    >>> result = placelens.export_run("my-store", "dish", "dish.zip")
    """
    uri = canonicalize_location(out)
    if uri.startswith(WEB_SCHEMES):
        raise PlacelensError(f"Cannot export to {uri}: specify a path, or an s3:// or gs:// address.")
    stored_run = open_run(store, run)
    for vector_set in read_run_record(stored_run).inputs.sets:
        if (vector_set.encoder or {}).get("name", "").startswith(TUNED_PREFIX):
            raise PlacelensError(
                f"Run {run!r} needs the tuned encoder of {vector_set.name!r}, which only this store has. "
                "Copy the store instead."
            )
    content = serialize_run_copy(remove_row_descriptions(read_run_copy(store, stored_run)))
    try:
        write_atomically(*resolve_filesystem(uri), content)
    except OSError as error:
        raise PlacelensError(f"Cannot write {uri}: {error.strerror or summarize_error(error)}") from error
    return ExportRunResult(run, uri, len(content), describe_label_changes(store, run))
