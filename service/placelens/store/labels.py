"""The append-only history of review labels and of draws for the random audit sample."""

import pyarrow as pa
import pyarrow.compute as pc

from placelens.store.database import Store
from placelens.store.reservations import get_reservations_table
from placelens.store.schemas import make_field, make_key_field
from placelens.store.table import Table

LABEL_HISTORY_SCHEMA = pa.schema(
    [
        make_key_field(
            "key", "drawn/COLUMN/ID for a draw; random, or labelled/COLUMN/ID/NUMBER, for a label."
        ),
        make_field("column", pa.string(), "The label column under review."),
        make_field("id", pa.string(), "The row's id."),
        make_field("event", pa.string(), "drawn or labelled."),
        make_field(
            "queue",
            pa.string(),
            "random, uncertain, errors, correction or manual. Labels of the first only audit.",
        ),
        make_field("label", pa.string(), "The label, as text. Null means that the reviewer could not tell."),
        make_field("run", pa.string(), "The run that was under review."),
        make_field("by", pa.string(), "The name that the reviewer gave."),
        make_field("at", pa.timestamp("us", "UTC"), "When. A row's latest label counts."),
        make_field("place", pa.int64(), "For a draw, the row's place in the random order, from 1."),
        make_field("population", pa.int64(), "For a draw, the rows that the table had."),
    ]
)


def get_label_history_table(store: Store, table: str) -> Table:
    return Table(store.uri, f"labels.{table}", LABEL_HISTORY_SCHEMA)


def list_review_tables(store: Store, table: str) -> list[Table]:
    """Returns the Lance tables in which review refers to rows of `table`."""
    return [get_label_history_table(store, table), get_reservations_table(store, table)]


def forget_labels(store: Store, table: str, ids: pa.Array) -> None:
    """Deletes the label history and the reservations of the rows `ids`."""
    for review_table in list_review_tables(store, table):
        rows = review_table.read(["key", "id"])
        review_table.delete_rows(rows["key"].filter(pc.is_in(rows["id"], ids)).combine_chunks())
