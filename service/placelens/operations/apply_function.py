"""The `apply_function` operation."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import pyarrow as pa

from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.pipeline.column_job import check_name, drop_columns, fill_columns
from placelens.pipeline.functions.model import FunctionModel
from placelens.pipeline.functions.outputs import parse_column_types
from placelens.pipeline.functions.references import FunctionReference
from placelens.pipeline.functions.trial import create_column_model
from placelens.pipeline.functions.versions import list_unversioned_models, track_version
from placelens.pipeline.photo_job import PhotoJob, PhotoJobResult
from placelens.store import Store
from placelens.store.photo_columns import PhotoColumns, get_function_group_name
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.progress import ProgressCallback, discard_progress


@declare_inputs(Inputs(tracking="columns", reads_photos=True))
@guard_writes
def apply_function(
    store: Store,
    function: str | Callable[..., Any] | None = None,
    *,
    name: str,
    table: str = "photos",
    where: str | None = None,
    version: str | int | None = None,
    columns: Mapping[str, str | pa.DataType] | None = None,
    prefix: str = "",
    max_size: int | None = None,
    batch_size: int = 16,
    thread_safe: bool = False,
    overwrite: bool = False,
    drop: bool = False,
    ray: bool | None = None,
    device: str = "cpu",
    workers: int | None = None,
    progress: ProgressCallback = discard_progress,
) -> PhotoJobResult:
    """Run a batch function over the photos that lack its result, and store its values as typed columns.

    An interrupted call resumes when it is repeated. An exception fails only the photo that causes it. The
    store keeps the values and not the function, so reading them runs no code.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    function : callable or str
        A callable, "MODULE:FUNCTION" or "FILE.py:FUNCTION". It receives a list of upright RGB Pillow images.
        It returns a dict of columns, a DataFrame, an Arrow table, a list of dicts, or a list of values. A
        class is instantiated without arguments on each worker, and its instance is called.
    name : str
        Identifies the group of columns. It is also the column's name if `function` returns bare values.
    table : str, default "photos"
        The table of photos.
    where : str, optional
        A SQL predicate that selects the photos. The others keep their values, or stay null.
    version : str or int, optional
        Values of another version are discarded and computed again. By default, a hash of the function's
        code and of the constants, functions and classes of its module that it uses.
    columns : mapping of str to str or pyarrow.DataType, optional
        Each column's type, such as "float32", "bool" or "list<string>". By default the types are inferred
        from the first batch, which runs in the calling process.
    prefix : str, default ""
        Text to put before every column's name.
    max_size : int, optional
        Reduce each photo so that its longer side has at most this many pixels. By default, full size.
    batch_size : int, default 16
        The maximum number of images in one call.
    thread_safe : bool, default False
        Allow a worker's threads to call `function` concurrently.
    overwrite : bool, default False
        Discard the stored values, even if their version is the same.
    drop : bool, default False
        Remove the columns of `name` instead.
    ray : bool, optional
        Whether to run on Ray Data. By default Ray is used on a cluster, or where the job's size makes it
        faster.
    device : {"cpu", "cuda", "auto"}, default "cpu"
        With "cuda", each Ray worker has a GPU. The function moves its own data to it.
    workers : int, optional
        Number of cores, or of GPUs with `device="cuda"` on Ray. By default all.
    progress : callable, optional
        Called as `progress(stage, done, total)`. `total` is None while it is unknown.

    Returns
    -------
    PhotoJobResult
        The columns' names, the photo counts and timings.

    Examples
    --------
    >>> def measure_redness(images):
    ...     return [np.asarray(image)[..., 0].mean() / 255 for image in images]
    >>> result = placelens.apply_function("my-store", measure_redness, name="redness", max_size=256)
    """
    check_name(name, "--name")
    if drop:
        return PhotoJobResult(columns=drop_columns(store, table, get_function_group_name(name)))
    if function is None:
        raise PlacelensError("Name the function to apply, as MODULE:FUNCTION or FILE.py:FUNCTION.")
    if prefix:
        check_name(prefix, "--prefix")
    for option, value in {"--batch-size": batch_size, "--max-size": max_size}.items():
        if value is not None and value < 1:
            raise PlacelensError(f"{option} must be at least 1, not {value}.")
    job = PhotoJob(store, table, where=where, ray=ray, device=device, workers=workers, progress=progress)
    prefixed_types = {prefix + column: data_type for column, data_type in (columns or {}).items()}
    model = FunctionModel(
        reference=FunctionReference(function),
        default_column=name,
        prefix=prefix,
        schema=parse_column_types(prefixed_types) if prefixed_types else None,
        batch_size=batch_size,
        max_size=max_size,
        thread_safe=thread_safe,
    )
    loaded_function = model.reference.get_function()
    with track_version(loaded_function) if version is None else nullcontext(str(version)) as current_version:
        group = PhotoColumns(
            store, table, get_function_group_name(name), _describe_settings(model, current_version)
        )
        result = fill_columns(
            job,
            group,
            partial(create_column_model, model),
            overwrite=overwrite,
            stage=f"Computing {name}",
            renaming_option="--prefix",
        )
    if version is None and result.skipped and (model_types := list_unversioned_models(loaded_function)):
        result.notes.append(
            f"The default version does not cover the state of the function's {format_list(model_types)}. "
            "If that has changed, add --overwrite, or set --version."
        )
    return result


def _describe_settings(model: FunctionModel, version: str) -> dict[str, Any]:
    """Return what the store records. The function's name is for people, and is never resolved."""
    column_types = model.schema and {field.name: str(field.type) for field in model.schema}
    settings = {"version": version, "max_size": model.max_size, "prefix": model.prefix, "types": column_types}
    fingerprint = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32]
    return settings | {"function": model.reference.name, "fingerprint": fingerprint}
