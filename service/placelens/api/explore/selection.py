"""Finds the rows of a selection, and saves it as a column."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from placelens.api.explore.aggregation import Mask, find_rows_in_classes
from placelens.api.explore.areas import POSITION_COLUMNS, get_lattice, parse_hexagon_ids
from placelens.api.explore.cache import CachedTable, ExploreCache
from placelens.api.explore.columns import get_numbers
from placelens.api.explore.projection import find_rows_in_lasso, get_projection_columns
from placelens.api.explore.schemas import (
    ClassFilter,
    RangeFilter,
    SavedSelection,
    SaveSelectionRequest,
    Selection,
    SelectionRequest,
)
from placelens.geospatial.derived_columns import get_derived_table_name
from placelens.operations.declaration import guard_writes
from placelens.store import Store
from placelens.store.names import find_column
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError

_MAX_NAME_LENGTH = 64


def open_selected_table(
    cache: ExploreCache, request: SelectionRequest, columns: Sequence[str | None] = ()
) -> CachedTable:
    """Returns the request's table, with `columns` and those that its selection reads up to date."""
    selection = request.selection
    names = [name for name in columns if name is not None]
    names += [condition.column for condition in selection.filters]
    if selection.lasso:
        names += get_projection_columns(selection.lasso.projection)
    reader = cache.open_table(request.table).reader
    names += filter(reader.has_column, POSITION_COLUMNS)
    for name in names:
        if name not in reader.visible_names:
            raise PlacelensError(f"Table {request.table!r} has no column {name!r}.")
    return cache.open_table(request.table, names)


def find_selected_rows(table: CachedTable, selection: Selection) -> IndexArray | slice:
    """Returns the ascending indices of the selected rows, or a slice of all rows if nothing is selected."""
    masks = []

    def add_mask(key: object, columns: Sequence[str], compute: Callable[[], Mask]) -> None:
        masks.append(table.get_or_compute(("mask", repr(key)), columns, compute, is_transient=True))

    for condition in selection.filters:
        add_mask(condition, [condition.column], partial(_apply_filter, table, condition))
    if cells := parse_hexagon_ids(selection.hexagons):
        add_mask(cells, POSITION_COLUMNS, partial(get_lattice(table).find_rows_in_cells, cells))
    if lasso := selection.lasso:
        add_mask(lasso, get_projection_columns(lasso.projection), partial(find_rows_in_lasso, table, lasso))
    if selection.ids:
        rows = table.reader.snapshot.find_row_indices(selection.ids)
        has_id = np.zeros(table.row_count, bool)
        has_id[rows[rows >= 0]] = True
        masks.append(has_id)
    return np.flatnonzero(reduce(np.logical_and, masks)) if masks else slice(None)


def _apply_filter(table: CachedTable, condition: ClassFilter | RangeFilter) -> Mask:
    if isinstance(condition, ClassFilter):
        return find_rows_in_classes(table, condition.column, condition.classes)
    values = get_numbers(table, condition.column)
    low = -np.inf if condition.low is None else condition.low
    high = np.inf if condition.high is None else condition.high
    return (values >= low) & (values < high)


@guard_writes
def save_selection(store: Store, cache: ExploreCache, request: SaveSelectionRequest) -> SavedSelection:
    """Saves a new boolean column that is true for the selected rows.

    It is stored as a derived column without inputs: it is never recomputed, and `derive --drop` removes it.
    Its definition omits the selection, whose ids and hexagons would outlive `forget`.
    """
    name = request.name
    if not (name.isidentifier() and name[0] != "_" and len(name) <= _MAX_NAME_LENGTH):
        raise PlacelensError(
            f"A column's name is a letter followed by up to {_MAX_NAME_LENGTH - 1} letters, digits or _, "
            f"not {name!r}."
        )
    table = open_selected_table(cache, request)
    is_selected = np.zeros(table.row_count, bool)
    is_selected[find_selected_rows(table, request.selection)] = True
    if not is_selected.any():
        raise PlacelensError("The selection has no rows.")
    rows = pa.table([table.reader.snapshot.ids, is_selected], ["id", name])
    group_name = get_derived_table_name(name)
    with store.lock_computed_columns(table.name, group_name):
        if existing := find_column(name, store.list_columns(table.name)):
            raise PlacelensError(f"Table {table.name!r} already has {existing!r}. Choose another name.")
        # Indexing the ids would take four times as long as writing the rows, which are never updated by id.
        store.save_computed_columns(
            table.name, group_name, rows, definition={"verb": "selection"}, inputs={}, build_indexes=False
        )
    return SavedSelection(column=name, selected=int(is_selected.sum()))
