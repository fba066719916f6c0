"""Finds the tables of a store whose files are missing, and makes the store usable without them."""

from placelens.query.dependency_graph import list_all_computed_columns
from placelens.store import Store, Table, table_files
from placelens.store.computed import clear_computed_columns, get_computed_table
from placelens.store.schemas import BASE_SCHEMA


def find_missing_tables(store: Store) -> list[str]:
    """Returns the names of the Lance tables that were written and have no files."""
    names = {*table_files.list_marked_tables(store.uri), *_map_computed_tables(store)}
    missing = {name for name in names if not Table(store.uri, name, BASE_SCHEMA).has_files()}
    for name in store.list_table_names():
        try:
            store.table(name)
        except table_files.MissingTableError:
            missing.add(name)
    return sorted(missing)


def reset_missing_tables(store: Store) -> list[str]:
    """Makes each missing table empty, removes each missing group of computed columns, and returns them."""
    missing = find_missing_tables(store)
    catalog_keys = _map_computed_tables(store)
    for name in catalog_keys.keys() & missing:  # the definition was stored in the missing files
        store.catalog.delete_entry(catalog_keys[name])
    for computed in list_all_computed_columns(store):
        if computed.inputs.keys() & missing:  # a new table repeats the version numbers of the old one
            clear_computed_columns(computed)
    for name in missing:
        table_files.delete_table_files(store.uri, name)
        if name in store.list_table_names():
            Table(store.uri, name, BASE_SCHEMA).create_if_missing()
    return missing


def _map_computed_tables(store: Store) -> dict[str, str]:
    """Maps the Lance table of each group of computed columns to the group's catalog key."""
    return {
        get_computed_table(store.uri, *key.split("/", 1)).name: f"columns/{key}"
        for key in store.catalog.list_entries("columns/")
    }
