"""The `import_run` operation."""

import io
import os
from dataclasses import dataclass, field, replace
from typing import Any

from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.store import Store
from placelens.store.runs import check_run_name
from placelens.training.run_copies import deserialize_run_copy, save_run_copy
from placelens.training.run_record import RunRecord
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.uris import WEB_SCHEMES, canonicalize_location, resolve_filesystem


@dataclass(frozen=True)
class ImportRunResult:
    """The result of `import_run`.

    Attributes
    ----------
    run : str
        The run's name in the store.
    label : str
        The column that it was trained to predict.
    classes : list
        Its classes. Empty in regression.
    encoders : list of str
        The vector sets that it was trained on. `predict` needs sets with their fingerprints.
    covariates : list of str
        The columns that `predict` needs.
    notes : list of str
        What the store still lacks for `predict`.
    """

    run: str
    label: str
    classes: list[Any]
    encoders: list[str]
    covariates: list[str]
    notes: list[str] = field(default_factory=list)


@declare_inputs(Inputs(tracking="self"))
@guard_writes
def import_run(
    store: Store, source: str | os.PathLike[str], *, name: str | None = None, overwrite: bool = False
) -> ImportRunResult:
    """Add the head in a file from `export_run` to a store, so that `predict` can apply it.

    The file is validated before anything is written. It holds no code, and nothing in it is executed.

    Parameters
    ----------
    store : Store, str or path
        The store that receives the run.
    source : str or path
        The file, locally or in a bucket.
    name : str, optional
        The run's name in `store`. By default the name that it was exported under.
    overwrite : bool, default False
        Replace a run of that name. Columns that it predicted are recomputed.

    Returns
    -------
    ImportRunResult
        The run's name, and the vectors and columns that it needs.

    Examples
    --------
    >>> imported = placelens.import_run("other-store", "dish.zip")
    >>> result = placelens.predict("other-store", imported.run)
    """
    copy = deserialize_run_copy(_read_file(source), os.fspath(source))
    record = RunRecord.model_validate(copy.record)
    name = record.name if name is None else name
    check_run_name(store, name, overwrite=overwrite)
    save_run_copy(store, name, replace(copy, record=copy.record | {"name": name}), overwrite=overwrite)
    fingerprints = {
        vector_set.fingerprint
        for table in store.list_table_names()
        for vector_set in store.list_vector_sets(table)
    }
    return ImportRunResult(
        run=name,
        label=record.task.label,
        classes=record.classes,
        encoders=[vector_set.name for vector_set in record.inputs.sets],
        covariates=[covariate.column for covariate in record.covariates],
        notes=[
            f"The run needs {vector_set.name!r} vectors, and no set here has their fingerprint. "
            "Embed with the same encoder and settings before `predict`."
            for vector_set in record.inputs.sets
            if vector_set.fingerprint not in fingerprints
        ],
    )


def _read_file(source: str | os.PathLike[str]) -> io.BytesIO:
    uri = canonicalize_location(source)
    if uri.startswith(WEB_SCHEMES):
        raise PlacelensError(
            f"Cannot read {uri}: a run must be a local file or in a bucket. Download it first."
        )
    filesystem, path = resolve_filesystem(uri)
    try:
        with filesystem.open_input_file(path) as file:
            return io.BytesIO(file.read())
    except FileNotFoundError as error:
        raise PlacelensError(f"Cannot read {source}: there is no such file.") from error
    except OSError as error:
        raise PlacelensError(f"Cannot read {source}: {summarize_error(error)}") from error
