"""Identifies the roads that `sample` reads, and saves the geometry of those that have points."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.text_columns import as_text, normalize_missing_values
from placelens.geospatial.group_geometry import dissolve_geometry
from placelens.store import Store
from placelens.store.database import align_rows
from placelens.store.generated_tables import build_generated_schema
from placelens.store.names import find_column
from placelens.utils.arrays import find_indices, hash_to_ids, to_mask
from placelens.utils.errors import PlacelensError

ROAD_TABLE = "sampled_roads"
_TABLE_KIND = "roads"
# In order of preference. The names are those of OSMnx, Geofabrik, TIGER/Line and Overture.
_ID_COLUMNS = ("road_id", "osmid", "osm_id", "way_id", "linearid", "id")
_CLASS_COLUMNS = ("road_class", "highway", "fclass", "mtfcc", "class")


def identify_roads(lines: pa.Table) -> pa.Table:
    """Returns `road_id`, `road_class` and `geometry` of `lines`. Each line must have some column of ids."""
    id_columns = _read_text_columns(lines, _ID_COLUMNS)
    class_columns = _read_text_columns(lines, _CLASS_COLUMNS) or [pa.nulls(len(lines), pa.string())]
    return pa.table(
        {"road_id": pc.coalesce(*id_columns), "road_class": class_columns[0], "geometry": lines["geometry"]}
    )


def _read_text_columns(lines: pa.Table, names: tuple[str, ...]) -> list[pa.ChunkedArray]:
    """Returns those of the columns `names` that `lines` has, as text. Lists are left out."""
    columns = [lines[column] for name in names if (column := find_column(name, lines.column_names))]
    return [
        normalize_missing_values(as_text(column)) for column in columns if not pa.types.is_nested(column.type)
    ]


class SampledRoads:
    """The roads of one call of `sample`, with ids that denote one geometry in the whole store.

    Photos keep their `road_id` after the points are replaced, so stored roads are never changed.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        columns = {
            "id": pa.string(),
            "road_id": pa.string(),
            "road_class": pa.string(),
            "geometry": pa.binary(),
        }
        self._schema = build_generated_schema(pa.schema(columns).empty_table(), _TABLE_KIND)
        self._new_roads = self._schema.empty_table()
        self._stored_roads = store.open_lance_table(ROAD_TABLE, self._schema)
        if _TABLE_KIND.encode() not in (self._stored_roads.schema.metadata or {}):
            raise PlacelensError(
                f"`sample` saves its roads in the table {ROAD_TABLE!r}, which holds other rows. "
                "Use another --store."
            )

    def assign_ids(self, point_roads: pa.Table, all_roads: pa.Table, notes: list[str]) -> pa.Array:
        """Records the roads `point_roads`, and returns their ids. Both tables are from `identify_roads`.

        An id that already denotes another geometry, as when two files number their rows, gets a suffix.
        """
        source_ids = point_roads["road_id"].unique()
        geometry = dissolve_geometry(source_ids, all_roads["road_id"], all_roads["geometry"])
        known_roads = pa.concat_tables(
            [
                self._stored_roads.read(["id", "geometry"], keys=source_ids),
                self._new_roads.select(["id", "geometry"]),
            ]
        )
        is_conflict = to_mask(pc.not_equal(align_rows(known_roads, source_ids)["geometry"], geometry))
        ids = source_ids.to_numpy(zero_copy_only=False)
        for index in np.flatnonzero(is_conflict).tolist():
            ids[index] += "@" + hash_to_ids([geometry[index].as_py().hex()])[0].as_py()[:8]
        if is_conflict.any():
            notes.append(
                f"{is_conflict.sum():,} road ids already denote other lines in {ROAD_TABLE}, so they got a "
                f"suffix, as in {ids[is_conflict][0]}."
            )
        road_ids = pa.array(ids, pa.string())
        classes = point_roads["road_class"].take(find_indices(source_ids, point_roads["road_id"]))
        roads = pa.table([road_ids, road_ids, classes, geometry], schema=self._schema)
        self._new_roads = pa.concat_tables([self._new_roads, roads])
        return road_ids.take(find_indices(point_roads["road_id"], source_ids))

    def save_roads(self) -> None:
        """Adds the recorded roads to the table `ROAD_TABLE`, except forgotten ones."""
        ids = self._new_roads["id"].combine_chunks()
        is_first = find_indices(ids, ids) == np.arange(len(ids))
        roads = self._new_roads.filter(is_first & ~to_mask(self._store.is_forgotten(ROAD_TABLE, ids)))
        if len(roads):
            self._store.table(ROAD_TABLE, create=self._schema).upsert_rows(roads, keep_existing=True)
