"""Selects the gallery and the map that accompany a result in a notebook. Both are read when it is shown."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa

from placelens.formats.geometry import has_coordinates, has_geometry_column
from placelens.operations._display import ResultOrigin
from placelens.operations._table_reads import read_rows
from placelens.reporting.contact_sheets import Card, CardGroup, ContactSheet
from placelens.reporting.notebook import Preview, encode_image, format_value
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import Store
from placelens.store.names import find_column
from placelens.store.pair_tables import PAIR_ID_COLUMNS, find_photo_table
from placelens.store.runs import open_run
from placelens.training.run_report import RunReport
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list

_MAX_GALLERY_PHOTOS = 24
_MAX_MAP_FEATURES = 20_000
_UNMAPPED_OPERATIONS = ("join", "label", "review")  # the columns that they name are not measures
_CAPTION_COLUMNS = (
    *("score", "distance", "duplicate_group"),
    *("label", "other_label", "prediction", "confidence"),
)


def build_previews(result: Any, origin: ResultOrigin) -> list[Preview]:
    """Returns the previews of `result` that the store can still provide."""
    previews: list[Preview] = []
    for iterate_previews in (_iterate_galleries, _iterate_maps):
        with suppress(PlacelensError):  # the table or the run was removed after the call
            previews += iterate_previews(result, origin)
    return previews


def _iterate_galleries(result: Any, origin: ResultOrigin) -> Iterator[Preview]:
    """Yields the photos of the first rows that `result` lists by id."""
    values = [result] if isinstance(result, pa.Table) else vars(result).values()
    rows = next(
        (value for value in values if isinstance(value, pa.Table) and "id" in value.column_names), None
    )
    if not rows:
        return
    photo_table = find_photo_table(origin.store, origin.table)
    id_columns = ["id", "other_id"] if "other_id" in rows.column_names else ["id"]
    head = rows.slice(0, _MAX_GALLERY_PHOTOS // (2 if photo_table else len(id_columns)))
    records = head.select([name for name in head.column_names if name in (*id_columns, *_CAPTION_COLUMNS)])
    id_arrays = [head[name] for name in id_columns]
    if photo_table:
        pairs = get_table_columns(origin.store, origin.table, PAIR_ID_COLUMNS)
        id_arrays = list(pairs.take_by_id(head["id"].to_pylist(), PAIR_ID_COLUMNS).values())
    id_lists = [ids.cast(pa.string()).fill_null("").to_pylist() for ids in id_arrays]
    photos = get_table_columns(origin.store, photo_table or origin.table, [])
    locations = photos.get_photo_locations([photo_id for ids in id_lists for photo_id in ids])
    if not locations:
        return
    cards = []
    for record, *photo_ids in zip(records.to_pylist(), *id_lists, strict=True):
        photo, *extra_photos = map(locations.get, photo_ids)
        details = (f"{name} {format_value(record[name])}" for name in _CAPTION_COLUMNS if name in record)
        cards.append(Card(photo, record["id"], ", ".join(details), extra_photos))
    image = ContactSheet([CardGroup("", cards)]).render_image("", margin=0)
    yield Preview(f"Photos of {len(head):,} of {len(rows):,} rows", encode_image(image))


def _iterate_maps(result: Any, origin: ResultOrigin) -> Iterator[Preview]:
    """Yields a map of the rows that `result` holds, or of the main column that its operation stored."""
    if not find_spec("matplotlib") or (selection := _select_map_rows(result, origin)) is None:
        return
    rows, column = selection
    if not len(rows) or not (has_geometry_column(rows) or has_coordinates(rows)):
        return
    from placelens.reporting.notebook_maps import draw_preview_map

    caption = f"Map of {column}" if column else "Map of the rows"
    if len(rows) > _MAX_MAP_FEATURES:
        caption += f", for a random {_MAX_MAP_FEATURES:,} of {len(rows):,} rows"
        rows = rows.take(np.random.default_rng(0).choice(len(rows), _MAX_MAP_FEATURES, replace=False))
    if image := draw_preview_map(rows, column, allows_points=not _has_posts(origin.store, origin.table)):
        yield Preview(caption, image)


def _select_map_rows(result: Any, origin: ResultOrigin) -> tuple[pa.Table, str | None] | None:
    """Returns the rows to map, and the column that colours them."""
    store = origin.store
    if isinstance(result, pa.Table):
        return result, "score" if origin.operation == "search" else None
    if isinstance(result, RunReport):
        if open_run(store, result.name).read_record()["metrics"] != result.metrics:  # it was replaced
            return None
        rows = read_rows(store, f"runs/{result.name}", ["prediction"], None, keeps_location=True)
        return rows.rename_columns({"prediction": "held-out prediction"}), "held-out prediction"
    if origin.operation in _UNMAPPED_OPERATIONS:
        return None
    names = getattr(result, "columns", None) or getattr(result, "column", None)
    if not (columns := as_list(names.values() if isinstance(names, dict) else names)):
        return None
    default_column = "count" if "count" in columns else columns[0]  # an aggregate table starts with its keys
    column = next((name for name in columns if name.endswith(("_mean", "prediction"))), default_column)
    return read_rows(store, origin.table, [column], None, keeps_location=True), column


def _has_posts(store: Store, table: str) -> bool:
    """Whether `table` holds people's posts. As in a report, their positions are not mapped unasked."""
    return find_column("post_id", store.list_columns(table)) is not None
