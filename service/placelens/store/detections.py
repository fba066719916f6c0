"""Detection results: a user table of objects, and computed columns that mark each photo as processed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from placelens.store.computed import get_computed_table
from placelens.store.database import Store
from placelens.store.entries import DetectionEntry
from placelens.store.names import check_table_name
from placelens.store.photo_columns import list_photo_columns
from placelens.store.schemas import ID_FIELD, make_field
from placelens.store.table import Table
from placelens.utils.errors import PlacelensError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
OBJECTS_SCHEMA = pa.schema(
    [
        ID_FIELD,
        make_field("photo_id", pa.string(), "The photo that shows the object."),
        make_field("label", pa.string(), "The detector's name for it."),
        make_field("score", pa.float32(), "The detector's confidence, from 0 to 1."),
        *(make_field(name, pa.float32(), "In pixels of the upright photo.") for name in _CORNERS),
    ]
)


class DetectionSettingsMismatchError(PlacelensError):
    """The table of objects was made by another model or threshold."""


@dataclass(frozen=True)
class DetectionTables:
    """The two tables that `detect` fills."""

    store: Store
    table: str  # of the photos
    objects_table_name: str  # the table of objects
    min_score: float = 0

    @property
    def name(self) -> str:
        """The job name under which failures are recorded."""
        return f"detect:{self.objects_table_name}"

    @cached_property
    def rows(self) -> Table:
        """The computed columns, with one row for each processed photo."""
        return get_computed_table(self.store.uri, self.table, self.objects_table_name)

    @cached_property
    def objects_table(self) -> Table:
        return Table(self.store.uri, self.objects_table_name, OBJECTS_SCHEMA)

    @property
    def summary_schema(self) -> pa.Schema:
        column_types = {
            "{}_count": pa.int32(),
            "{}_labels": pa.list_(pa.string()),
            "_{}_revision": pa.string(),
        }
        return pa.schema(
            [
                ("id", pa.string()),
                *(
                    (template.format(self.objects_table_name), data_type)
                    for template, data_type in column_types.items()
                ),
            ]
        )

    def initialize_tables(self, entry: dict[str, Any], *, overwrite: bool) -> None:
        """Creates or opens the tables. Raises if they hold results of another model or `min_score`."""
        store = self.store
        name = check_table_name(self.objects_table_name)
        key = f"detections/{name}"
        stored_value = store.catalog.get_entry(key)
        if stored_value is not None:
            self._check_settings(DetectionEntry.from_json(stored_value), entry, overwrite=overwrite)
        elif name in store.list_table_names():
            raise PlacelensError(f"There is already a table {name!r}. Choose another --name.")
        if stored_value is None or overwrite:
            empty = self.summary_schema.empty_table()
            store.save_computed_columns(self.table, name, empty, definition={"verb": "detect"}, inputs={})
            self.objects_table.replace_rows(OBJECTS_SCHEMA.empty_table())
            store.catalog.put_entry(key, entry)
        store.table(name, create=OBJECTS_SCHEMA)

    def _check_settings(self, stored: DetectionEntry, requested: dict[str, Any], *, overwrite: bool) -> None:
        name = self.objects_table_name
        if stored.photo_table != self.table:
            raise PlacelensError(f"{name!r} holds objects of {stored.photo_table!r}. Choose another --name.")
        differs = stored.fingerprint != requested["fingerprint"] or stored.min_score != requested["min_score"]
        if differs and not overwrite:
            raise DetectionSettingsMismatchError(
                f"{name!r} was made by {stored.model} with --min-score {stored.min_score:g}. "
                "Use the same settings, choose another --name, or add --overwrite."
            )

    def find_object_ids(self, ids: pa.Array) -> pa.Array:
        """Returns the ids of the objects detected in the photos `ids`."""
        rows = self.objects_table.read(["id", "photo_id"])
        return rows["id"].filter(pc.is_in(rows["photo_id"], ids)).combine_chunks()

    def delete_photo_results(self, keys: pa.Array) -> None:
        """Deletes the objects and summary rows of the photos whose ids are `keys`."""
        self.objects_table.delete_rows(self.find_object_ids(keys))
        self.rows.delete_rows(keys)


def build_detection_rows(
    photos: pa.Table, records: Sequence[Mapping[str, Any]], *, summary_schema: pa.Schema, min_score: float
) -> tuple[pa.Table, pa.Table]:
    """Returns the objects above `min_score`, and a row of `summary_schema` for each photo.

    `photos` has the columns `id` and `revision`. Each photo's record has the arrays `scores`, `labels` and
    `boxes` of its candidates, in descending order of score.
    """
    objects = []
    counts = []
    distinct_labels = []
    for photo_id, record in zip(photos["id"].to_pylist(), records, strict=True):
        count = int((record["scores"] > min_score).sum())
        counts.append(count)
        distinct_labels.append(sorted(set(record["labels"][:count])))
        for rank in range(count):
            values = (f"{photo_id}#{rank}", photo_id, record["labels"][rank], record["scores"][rank])
            objects.append(dict(zip(OBJECTS_SCHEMA.names, (*values, *record["boxes"][rank]), strict=True)))
    return (
        pa.Table.from_pylist(objects, OBJECTS_SCHEMA),
        pa.table([photos["id"], counts, distinct_labels, photos["revision"]], schema=summary_schema),
    )


def get_photo_ids(object_ids: pa.Array) -> pa.Array:
    """Returns the photo id of each object id, which has the form PHOTO_ID#RANK."""
    return pc.replace_substring_regex(object_ids, r"#\d+$", "")


def list_detection_tables(store: Store, table: str) -> list[DetectionTables]:
    entries = store.catalog.list_entries("detections/")
    return [
        DetectionTables(store, table, name)
        for name, value in entries.items()
        if DetectionEntry.from_json(value).photo_table == table
    ]


def find_object_ids_by_table(store: Store, table: str, ids: pa.Array) -> dict[str, pa.Array]:
    """Maps each objects table of `table` to the ids of its objects in the photos `ids`.

    A table without such an object is included, because its old versions may have one.
    """
    return {
        tables.objects_table_name: tables.find_object_ids(ids)
        for tables in list_detection_tables(store, table)
    }


def delete_photo_results(store: Store, table: str, ids: pa.Array) -> None:
    """Deletes the detections and per-photo columns of the photos `ids`, which were edited or removed."""
    for detections in list_detection_tables(store, table):
        detections.delete_photo_results(ids)
    for columns in list_photo_columns(store, table):
        columns.delete_photo_results(ids)
