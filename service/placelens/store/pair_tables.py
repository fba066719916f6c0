"""The relation between a table of pairs and the table of their photos."""

from placelens.store.database import Store

PAIR_ID_COLUMNS = ("before_id", "after_id")


def find_photo_table(store: Store, table: str) -> str | None:
    """Returns the table that the pairs in `table` refer to, or None if `table` holds no pairs."""
    if not set(PAIR_ID_COLUMNS) <= set(store.table(table).schema.names):
        return None
    return (store.catalog.get_entry(f"pairs/{table}") or {}).get("table", "photos")


def list_pair_tables(store: Store, photo_table: str) -> list[str]:
    """Returns the other tables whose rows are pairs of the rows in `photo_table`."""
    return [
        name
        for name in store.list_table_names()
        if name != photo_table and find_photo_table(store, name) == photo_table
    ]
