"""The `measure_quality` operation."""

from placelens.encoders import quality
from placelens.operations.apply_function import apply_function
from placelens.operations.declaration import Inputs, declare_inputs
from placelens.pipeline.photo_job import PhotoJobResult
from placelens.store import Store
from placelens.store.photo_columns import QUALITY_FUNCTION_NAME, find_photo_columns, get_function_group_name
from placelens.utils.progress import ProgressCallback, discard_progress


@declare_inputs(Inputs(tracking="columns", reads_photos=True))
def measure_quality(
    store: Store,
    *,
    table: str = "photos",
    where: str | None = None,
    prefix: str | None = None,
    drop: bool = False,
    ray: bool | None = None,
    workers: int | None = None,
    progress: ProgressCallback = discard_progress,
) -> PhotoJobResult:
    """Store each photo's `sharpness`, `brightness`, `contrast`, `width` and `height`.

    The first three are measured on the luma, at a longer side of at most 512 pixels. `brightness` is its mean
    and `contrast` its standard deviation, on a scale of 0 to 1. `sharpness` is the standard deviation of its
    Laplacian divided by its own. `width` and `height` are those of the upright original. An interrupted call
    resumes when it is repeated.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    table : str, default "photos"
        The table of photos.
    where : str, optional
        A SQL predicate that selects the photos.
    prefix : str, optional
        Text to put before the columns' names, for a table that already has one of them. By default that of
        the existing columns, or else none.
    drop : bool, default False
        Remove the columns instead.
    ray : bool, optional
        Whether to run on Ray Data. By default Ray is used on a cluster, or where the job's size makes it
        faster.
    workers : int, optional
        Number of cores. By default all.
    progress : callable, optional
        Called as `progress(stage, done, total)`. `total` is None while it is unknown.

    Returns
    -------
    PhotoJobResult
        The columns' names, the photo counts and timings.

    Examples
    --------
    >>> result = placelens.measure_quality("my-store")
    >>> usable = placelens.scan("my-store", where="sharpness > 0.1 AND brightness > 0.15")
    """
    if prefix is None:
        stored = find_photo_columns(store, table, get_function_group_name(QUALITY_FUNCTION_NAME))
        prefix = stored.settings["prefix"] if stored else ""
    return apply_function(
        store,
        quality.measure_images,
        name=QUALITY_FUNCTION_NAME,
        table=table,
        where=where,
        version=quality.VERSION,
        columns=quality.COLUMN_TYPES,
        prefix=prefix,
        max_size=quality.MEASURED_SIZE,
        thread_safe=True,
        drop=drop,
        ray=ray,
        workers=workers,
        progress=progress,
    )
