"""Follows a column's `join` and `derive` definitions to the rows that its values came from."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from placelens.query.result_tables import is_run_table
from placelens.query.scan import scan
from placelens.store import ComputedColumns, Store
from placelens.store.database import align_rows
from placelens.store.names import find_column
from placelens.store.sql import find_referenced_columns
from placelens.training.features import replace_blanks_with_null
from placelens.utils.arrays import IndexArray, find_indices, take_or_null

_MAX_IDS_TO_LOOK_UP = 50_000  # for more ids, reading the whole column is faster
_REGION_NAME = re.compile(
    r"(^|[^a-z])(geoid|fips|(census)?(tract|block|blockgroup)|block.group|(zip|post|postal).?code|zip|zcta|"
    r"county|city|town|village|municipality|state|province|country|region|district|borough|ward|precinct|"
    r"neighbou?rhood|suburb|zone|cell|hex|h3|geohash|lsoa|msoa|nuts|adm|admin)"
    r"[^a-z]*(id|code|name|number|fips|fp|ce)?[^a-z]*$"
)


@dataclass(frozen=True)
class UnitCandidate:
    """A grouping of rows that may be the one by which their label was assigned."""

    name: str
    keys: IndexArray  # for each row; -1 for none
    is_joined: bool = False  # whether the label's definition reads a value by this key
    is_region: bool = False
    values: pa.Array | None = None  # the value of each key, if the grouping is a column

    def take_rows(self, indices: IndexArray) -> "UnitCandidate":
        """Returns the candidate for the rows at `indices`, where -1 gives no key."""
        return replace(self, keys=np.append(self.keys, -1)[indices])


def is_region_name(column: str) -> bool:
    """Returns whether `column` is named like a geographic unit, such as `GEOID10` or `CensusTract`."""
    return bool(_REGION_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column).lower()))


def read_aligned_columns(store: Store, table: str, columns: list[str], ids: pa.ChunkedArray) -> pa.Table:
    """Returns `columns` for each of `ids`, with nulls for an id that `table` lacks."""
    requested_ids = ids.unique().drop_null() if len(ids) <= _MAX_IDS_TO_LOOK_UP else None
    return align_rows(scan(store, table, ["id", *columns], ids=requested_ids), ids)


def build_column_candidate(name: str, values: pa.ChunkedArray) -> UnitCandidate:
    """Returns the grouping by the values of the column `name`."""
    encoded = replace_blanks_with_null(values).combine_chunks().dictionary_encode()
    keys = encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
    return UnitCandidate(name, keys, is_region=is_region_name(name), values=encoded.dictionary)


def list_key_columns(store: Store, table: str) -> list[str]:
    """Returns the stored, joined and derived columns of `table` that hold text or numbers."""
    fields = list(store.table(table).schema)
    for computed in store.list_computed_columns(table):
        # A run's folds and groups are results, which must not decide the split of a later run.
        if computed.definition["verb"] in ("join", "derive") and not is_run_table(
            computed.definition.get("other", "")
        ):
            fields += computed.rows.schema
    type_tests = (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_floating)
    return [
        field.name
        for field in fields
        if field.name != "id"
        and not field.name.startswith("_")
        and any(test(field.type) for test in type_tests)
    ]


def read_region_candidates(store: Store, table: str, ids: pa.ChunkedArray) -> list[UnitCandidate]:
    """Returns a candidate for each column of `table` that is named like a region."""
    columns = [name for name in list_key_columns(store, table) if is_region_name(name)]
    if not columns:
        return []
    rows = read_aligned_columns(store, table, columns, ids)
    return [replace(build_column_candidate(name, rows[name]), name=f"{table}.{name}") for name in columns]


def trace_join_keys(store: Store, table: str, column: str, ids: pa.ChunkedArray) -> list[UnitCandidate]:
    """Returns the key of every join that `column` depends on, and the regions of the joined tables."""
    for computed in store.list_computed_columns(table):
        if (name := find_column(column, computed.columns)) is None:
            continue
        if computed.definition["verb"] == "join":
            return _trace_join(store, computed, name, ids)
        if computed.definition["verb"] == "derive":
            candidates: dict[str, UnitCandidate] = {}
            for source in _list_computed_sources(store, computed):
                traced = trace_join_keys(store, table, source, ids)
                candidates |= {f"{candidate.name} {candidate.is_joined}": candidate for candidate in traced}
            return list(candidates.values())
    return []


def _list_computed_sources(store: Store, derived: ComputedColumns) -> list[str]:
    """Returns the computed columns of the same table that the query of `derived` reads."""
    return [
        name
        for computed in store.list_computed_columns(derived.table)
        if computed.rows.name in derived.inputs
        for name in find_referenced_columns(derived.definition["query"], computed.columns)
    ]


def _trace_join(
    store: Store, computed: ComputedColumns, column: str, ids: pa.ChunkedArray
) -> list[UnitCandidate]:
    """Returns the candidates of the joined `column`: the join's own key, then those of the right table."""
    # Imported late: only a joined label needs the geospatial modules.
    from placelens.geospatial.join_columns import JoinDefinition, match_rows
    from placelens.geospatial.join_keys import normalize_keys
    from placelens.query.computed_columns import DependencyReader

    definition = JoinDefinition.from_json(computed.definition)
    source_column = next((name for name, output in definition.output_names.items() if output == column), None)
    if source_column is None:  # the distance to the nearest row, which each row has for itself
        return []
    right_table = definition.right_table
    if definition.keys is not None:
        left_key, right_key = definition.keys
        left_keys = read_aligned_columns(store, computed.table, [left_key], ids)[left_key]
        candidate = replace(build_column_candidate(left_key, left_keys), is_joined=True)
        if is_run_table(right_table):
            return [candidate]
        if store.is_computed_table(right_table):  # a group's mean is assigned to the whole group
            candidate = replace(candidate, is_region=True)
        if definition.crosswalk_table:  # a key's value mixes several right rows
            return [replace(candidate, is_region=True)]
        right_rows = scan(store, right_table, ["id", right_key], definition.where)
        right_indices = find_indices(*normalize_keys(candidate.values, right_rows[right_key]))
        right_ids = take_or_null(right_rows["id"], right_indices)
    else:
        if id_column := definition.output_names.get("id"):
            matched_ids = read_aligned_columns(store, computed.table, [id_column], ids)[id_column]
        else:
            id_join = replace(definition, output_names={"id": "right_id"})
            matched = match_rows(DependencyReader(store, None), computed.table, id_join, notes=[])
            matched_ids = align_rows(pa.concat_tables(matched.iterate_batches()), ids)["right_id"]
        candidate = replace(build_column_candidate(right_table, matched_ids), is_joined=True, is_region=True)
        right_ids = pa.chunked_array([candidate.values])
    right_candidates = trace_join_keys(store, right_table, source_column, right_ids)
    right_candidates += read_region_candidates(store, right_table, right_ids)
    return [candidate, *(right.take_rows(candidate.keys) for right in right_candidates)]
