"""Converts between tables and the arrays that pairing works on."""

import os
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.dates import as_timestamps
from placelens.formats.text_columns import as_text, is_all_matching
from placelens.geospatial import join_keys
from placelens.geospatial.events import Events
from placelens.geospatial.geodesy import FloatArray, IndexArray, extract_coordinates, to_ecef
from placelens.geospatial.pairing import Mask
from placelens.utils.arrays import Column, find_indices, hash_to_ids
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import canonicalize_location

_EPSILON_DAYS = 1e-6


def to_epoch_days(name: str, column: Column) -> FloatArray:
    """Returns `column` as days since 1970, NaN where unknown. `name` is for error messages."""
    micros = as_timestamps(name, column).cast(pa.int64()).cast(pa.float64(), safe=False)
    return micros.to_numpy(zero_copy_only=False) / 86_400e6


def parse_period(option: str, text: object) -> tuple[float, float]:
    """Returns the first and last instant of 2010, 2010-06 or 2010-06-30, in days since 1970."""
    try:
        if not re.fullmatch(r"\d{4}(-\d\d){0,2}", str(text)):
            raise ValueError
        start = np.datetime64(str(text))
    except ValueError:
        raise PlacelensError(
            f"{option} is a year, month or day, such as 2010, 2010-06 or 2010-06-30."
        ) from None
    start_day, next_start_day = np.array([start, start + 1]).astype("datetime64[D]").astype(float)
    return start_day, next_start_day - _EPSILON_DAYS


def _truncate_to_period(unit: str, days: FloatArray, period_offset: int = 0) -> FloatArray:
    """Returns the first day of the period ("Y", "M" or "D") `period_offset` periods after each of `days`."""
    dates = np.nan_to_num(days).astype(np.int64).astype("datetime64[D]")
    periods = dates.astype(f"datetime64[{unit}]") + period_offset
    return np.where(np.isnan(days), np.nan, periods.astype("datetime64[D]").astype(float))


def _infer_date_precision(dates: Column) -> str:
    """Returns "Y" if all `dates` are years, "M" if all are months, and otherwise "D"."""
    text = as_text(dates)
    if is_all_matching(text, r"\d{4}"):
        return "Y"
    return "M" if is_all_matching(text, r"\d{4}-\d\d") else "D"


def build_events(
    rows: pa.Table,
    *,
    date_column: str,
    dates: Column,
    is_confirmed: Mask,
    photo_days: FloatArray,
    margin_days: float,
) -> Events:
    """Returns the events of the `rows` (`id` and location columns) that have a location.

    An event spans the precision of its date, so 2016 is the whole year, plus `margin_days` at each end.
    """
    start = to_epoch_days(date_column, dates)
    period_end = _truncate_to_period(_infer_date_precision(dates), start, period_offset=1) - _EPSILON_DAYS
    end = np.where(start % 1 == 0, period_end, start)
    # Street View dates photos by month, so a photo from the event's month may precede or follow the event.
    for unit in ("M", "Y"):
        if (photo_days == _truncate_to_period(unit, photo_days)).all():
            start = _truncate_to_period(unit, start)
    start = np.where(np.isnan(start), -np.inf, start - margin_days)
    end = np.where(np.isnan(end), np.inf, end + margin_days)
    ecef = to_ecef(*extract_coordinates(rows.drop_columns(["id"])))
    is_located = np.isfinite(ecef).all(1)
    return Events(
        ids=rows["id"].filter(is_located),
        ecef=ecef[is_located],
        start=start[is_located],
        end=end[is_located],
        is_confirmed=is_confirmed[is_located],
    )


def resolve_photo_references(names: Column, photos: pa.Table, directory: str) -> IndexArray:
    """Returns the row of `photos` for each name: an id, a path from `directory` or a unique file name."""
    names = pc.utf8_trim_whitespace(as_text(names))
    rows = find_indices(names, photos["id"])
    unresolved = np.flatnonzero(rows < 0)
    if len(unresolved) and "uri" in photos.column_names:
        references = [(name or "").replace("\\", "/") for name in names.take(unresolved).to_pylist()]
        paths = [
            canonicalize_location(name if "://" in name else os.path.join(directory, name))
            for name in references
        ]
        file_names = pc.replace_substring_regex(photos["uri"], r"^.*(/|::)", "").combine_chunks()
        ambiguous_names = file_names.take(join_keys.find_duplicate_keys(file_names, pa.table({}))[0])
        unique_names = pc.if_else(pc.is_in(file_names, ambiguous_names), None, file_names)
        rows_by_file_name = find_indices(pa.array(references), unique_names)
        rows_by_path = find_indices(pa.array(paths), photos["uri"])
        rows[unresolved] = np.where(rows_by_path >= 0, rows_by_path, rows_by_file_name)
    if (rows < 0).any():
        unknown = names.filter(rows < 0).fill_null("(empty)")
        raise PlacelensError(
            f"The list names {len(unknown):,} photos that the store lacks: "
            f"{join_keys.format_example_values(unknown)}. "
            "Add them first, and name each by its id or its path."
        )
    return rows


def build_pairs_table(
    photos: pa.Table, before: IndexArray, after: IndexArray, *, site: IndexArray, tract_column: str | None
) -> pa.Table:
    """Returns one row for each pair, located at its before photo, or else at its after photo."""
    before_photos, after_photos = photos.take(before), photos.take(after)
    ids = hash_to_ids(pc.binary_join_element_wise(before_photos["id"], after_photos["id"], "\0").to_pylist())
    columns = {"id": ids, "before_id": before_photos["id"], "after_id": after_photos["id"]}
    _, first_pair_indices, site_indices = np.unique(site, return_index=True, return_inverse=True)
    columns["site"] = ids.take(first_pair_indices[site_indices])  # a site's id is that of its first pair
    columns |= {name: pc.coalesce(before_photos[name], after_photos[name]) for name in ("lat", "lon")}
    columns |= {"before_at": before_photos["taken_at"], "after_at": after_photos["taken_at"]}
    if tract_column:
        columns[tract_column] = pc.coalesce(before_photos[tract_column], after_photos[tract_column])
    return pa.table(columns)
