"""The `cut_panoramas` operation."""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from joblib import cpu_count
from numpy.typing import NDArray

from placelens.ingestion.sources import Source
from placelens.operations.add import add
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.providers.local_panoramas import ViewWriter
from placelens.store import Store
from placelens.store.names import check_table_name
from placelens.utils.arrays import to_mask
from placelens.utils.errors import PlacelensError, format_list, summarize_error
from placelens.utils.iteration import map_in_order
from placelens.utils.progress import ProgressCallback, discard_progress

_MAX_FOV = 120
_LOCATION_COLUMNS = ["id", "uri", "_offset", "_length"]
_VIEW_COLUMNS = ["id", "uri", "heading", "panorama_id", "view_offset"]


@dataclass(frozen=True)
class CutPanoramasResult:
    """The result of `cut_panoramas`.

    Attributes
    ----------
    panoramas : int
        Number of the source's panoramas that have views.
    views : int
        Number of their views.
    added : int
        Number of those views that are new rows of the table.
    failed : int
        Number of files that are unreadable, or are not full panoramas.
    notes : list of str
        Remarks about the source.
    """

    panoramas: int
    views: int
    added: int
    failed: int
    notes: list[str]


@declare_inputs(Inputs(tracking="self"))
@guard_writes
def cut_panoramas(
    store: Store,
    source: Source,
    *,
    out: str | os.PathLike[str],
    table: str = "photos",
    headings: Sequence[float] = (0, 90, 180, 270),
    fov: float = 90,
    progress: ProgressCallback = discard_progress,
) -> CutPanoramasResult:
    """Cut equirectangular panoramas into level views of 640 pixels square, and add the views as photos.

    A view has its panorama's position, time and manifest columns, its own `heading`, and the columns
    `panorama_id` and `view_offset`. The panoramas are not added. Only new and edited ones are cut.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    source : str, path or a sequence of them
        Directories, glob patterns or manifests of 360-degree panoramas, as for `add`.
    out : str or path
        The directory for the views' files. The store refers to them there.
    table : str, default "photos"
        The table that receives the views.
    headings : sequence of float, default (0, 90, 180, 270)
        The views' directions, in degrees clockwise from the panorama's middle column.
    fov : float, default 90
        The field of view in degrees, at most 120.
    progress : callable, optional
        Called as `progress(stage, done, total)`. `total` is None while it is unknown.

    Returns
    -------
    CutPanoramasResult
        The numbers of panoramas and views.

    Examples
    --------
    >>> result = placelens.cut_panoramas("my-store", "panoramas/", out="views/", headings=[90, 270])
    """
    check_table_name(table)
    if not 0 < fov <= _MAX_FOV:
        raise PlacelensError(f"--fov must be above 0 and at most {_MAX_FOV} degrees, not {fov}.")
    if not len(headings) or not all(map(math.isfinite, headings)):
        raise PlacelensError(
            f"--headings needs at least one finite number, and has: {format_list(headings)}."
        )
    offsets = sorted({round(float(heading), 3) % 360 for heading in headings})
    writer = ViewWriter(_create_output_directory(out), fov)
    with tempfile.TemporaryDirectory(prefix="placelens-") as directory:
        # A scratch store reads the source's files, manifests and geotags exactly as `add` does.
        listing = Store(Path(directory, "store"))
        notes = add(listing, source, progress=progress).notes
        if not listing.table("photos").has_photos:
            raise PlacelensError("The source has no photos to cut.")
        panoramas = listing.table("photos").read()
        views = _build_view_rows(panoramas, offsets, writer)
        is_selected = ~to_mask(store.is_forgotten(table, views["id"].combine_chunks())).reshape(
            -1, len(offsets)
        )
        failures = _write_views(panoramas, np.array(offsets), is_selected, writer, progress)
        if failures:
            first_index, reason = next(iter(failures.items()))
            first_failure = f"{panoramas['uri'][first_index]}: {reason}"
            if len(failures) == len(panoramas):
                raise PlacelensError(f"No file could be cut. The first: {first_failure}")
            notes.append(f"{len(failures):,} files could not be cut. The first: {first_failure}")
        is_selected[list(failures)] = False
        added_count = 0
        if is_selected.any():
            pq.write_table(views.filter(is_selected.ravel()), manifest := Path(directory, "views.parquet"))
            added_count = add(store, manifest, table=table, photo_column="uri", progress=progress).added
    return CutPanoramasResult(
        panoramas=int(is_selected.any(axis=1).sum()),
        views=int(is_selected.sum()),
        added=added_count,
        failed=len(failures),
        notes=notes,
    )


def _create_output_directory(out: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(out):
        raise PlacelensError(f"--out must be a local directory, not {out}.")
    directory = Path(out).expanduser().resolve()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PlacelensError(f"Cannot create the directory {directory}: {summarize_error(error)}") from error
    return directory


def _build_view_rows(panoramas: pa.Table, offsets: list[float], writer: ViewWriter) -> pa.Table:
    """Return a row for each offset of each panorama, in that order."""
    inherited = [
        name
        for name in panoramas.column_names
        if not name.startswith("_") and name.casefold() not in _VIEW_COLUMNS
    ]
    repeated = panoramas.take(np.repeat(np.arange(len(panoramas)), len(offsets)))
    view_offsets = np.tile(offsets, len(panoramas))
    suffixes = pa.array([f"{offset:g}" for offset in offsets] * len(panoramas))
    panorama_ids = panoramas["id"].to_pylist()
    columns = [
        pc.binary_join_element_wise(repeated["id"], suffixes, "@"),
        pa.array(str(writer.get_view_path(id, offset)) for id in panorama_ids for offset in offsets),
        pa.array((repeated["heading"].to_numpy() + view_offsets) % 360, from_pandas=True),
        repeated["id"],
        view_offsets,
    ]
    return pa.table([*columns, *repeated.select(inherited).columns], [*_VIEW_COLUMNS, *inherited])


def _write_views(
    panoramas: pa.Table,
    offsets: NDArray[np.float64],
    is_selected: NDArray[np.bool_],
    writer: ViewWriter,
    progress: ProgressCallback,
) -> dict[int, str]:
    """Write the views that `is_selected` (panoramas, offsets) marks. Return the failures by row index."""

    def iterate_requests() -> Iterator[tuple[dict[str, Any], list[float]]]:
        batches = panoramas.select(_LOCATION_COLUMNS).to_batches(4_096)
        for row, mask in zip(
            (row for batch in batches for row in batch.to_pylist()), is_selected, strict=True
        ):
            yield row, offsets[mask].tolist()

    failures = {}
    with ThreadPoolExecutor(cpu_count()) as pool:
        reasons = map_in_order(
            pool, lambda request: writer.write_views(*request), iterate_requests(), 2 * cpu_count()
        )
        for index, reason in enumerate(reasons):
            progress("Cutting panoramas", index + 1, len(panoramas))
            if reason:
                failures[index] = reason
    return failures
