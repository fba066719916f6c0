"""Expiring reservations of rows by reviewers. They are in the store, so every server replica sees them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from placelens.store.database import Store
from placelens.store.schemas import make_field, make_key_field
from placelens.store.table import Table

RESERVATIONS_SCHEMA = pa.schema(
    [
        make_key_field("key", "COLUMN/ID, with the column in lower case."),
        make_field("column", pa.string(), "The label column under review, in lower case."),
        make_field("id", pa.string(), "The row's id."),
        make_field("reviewer", pa.string(), "The name or token of the reviewer who holds the row."),
        make_field("requested_at", pa.float64(), "When it was requested, in Unix seconds."),
        make_field("expires_at", pa.float64(), "When others can reserve the row again, in Unix seconds."),
    ]
)
# A reviewer's delayed request must not undo their later one, as a release before a page reload would.
_UPDATE_CONDITION = (
    "target.expires_at <= source.requested_at "
    "OR (target.reviewer = source.reviewer AND target.requested_at <= source.requested_at)"
)
_MAX_EXPIRED_ROWS = 1_000


def get_reservations_table(store: Store, table: str) -> Table:
    return Table(store.uri, f"reservations.{table}", RESERVATIONS_SCHEMA)


@dataclass(frozen=True)
class Reservations:
    """The reservations of one label column."""

    table: Table
    column: str

    @classmethod
    def from_store(cls, store: Store, table: str, column: str) -> "Reservations":
        return cls(get_reservations_table(store, table), column.lower())

    def read_holders(self) -> dict[str, str]:
        """Maps the id of each row with an unexpired reservation to its reviewer."""
        rows = self.table.read().filter(
            (pc.field("column") == self.column) & (pc.field("expires_at") > time.time())
        )
        return dict(zip(rows["id"].to_pylist(), rows["reviewer"].to_pylist(), strict=True))

    def reserve_rows(self, ids: Sequence[str], reviewer: str, seconds: float) -> None:
        """Reserves those of `ids` that no other reviewer holds, for `seconds` from now. 0 releases them.

        Of concurrent requests for one row, exactly one succeeds. `read_holders` shows which.
        """
        now = time.time()
        records = [
            {
                "key": f"{quote(self.column, safe='')}/{row_id}",
                "column": self.column,
                "id": row_id,
                "reviewer": reviewer,
                "requested_at": now,
                "expires_at": now + seconds,
            }
            for row_id in dict.fromkeys(ids)
        ]
        if not records:
            return
        rows = pa.Table.from_pylist(records, RESERVATIONS_SCHEMA)
        self.table.retry_write(
            lambda: (
                self.table.create_dataset()
                .merge_insert("key")
                .when_matched_update_all(_UPDATE_CONDITION)
                .when_not_matched_insert_all()
                .execute(rows)
            )
        )
        is_expired = f"expires_at < {now!r}"
        if self.table.create_dataset().count_rows(is_expired) > _MAX_EXPIRED_ROWS:
            self.table.retry_write(lambda: self.table.create_dataset().delete(is_expired))
        self.table.compact_fragments()
