"""Derives training labels, and a random audit sample that is never trained on, from the label history."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyarrow.compute as pc

from placelens.query.dependency_graph import iterate_upstream_nodes
from placelens.store import Store
from placelens.store.labels import get_label_history_table
from placelens.store.names import find_column
from placelens.store.table_snapshot import TableSnapshot
from placelens.utils.duckdb_sandbox import open_sandboxed_connection
from placelens.utils.errors import PlacelensError

_random_order_cache: WeakKeyDictionary[TableSnapshot, list[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class LabelHistory:
    """The events of one label column. A label is text, or None where the reviewer could not tell."""

    column: str
    events: pa.Table

    @classmethod
    def from_store(cls, store: Store, table: str, column: str) -> "LabelHistory":
        events = get_label_history_table(store, table).read().drop_columns("key")
        return cls(column, events.filter(pc.equal(pc.utf8_lower(events["column"]), pc.utf8_lower(column))))

    @cached_property
    def drawn_ids(self) -> set[str]:
        return set(self.events.filter(pc.field("event") == "drawn")["id"].to_pylist())

    @cached_property
    def training_labels(self) -> dict[str, str | None]:
        """Each row's latest label, by id."""
        return self._get_latest_labels(is_audit=False)

    @cached_property
    def audit_labels(self) -> dict[str, str | None]:
        """The latest label of each row of the random sample, by id."""
        return self._get_latest_labels(is_audit=True)

    @cached_property
    def label_counts(self) -> Counter[str]:
        """The number of labels that each row has been given, by id."""
        return Counter(self.events.filter(pc.field("event") == "labelled")["id"].to_pylist())

    def get_label_events(self, *, is_audit: bool) -> pa.Table:
        """Returns the events of the audit labels or of the training labels, oldest first."""
        is_selected = (pc.field("queue") == "random") if is_audit else (pc.field("queue") != "random")
        return self.events.filter(is_selected & (pc.field("event") == "labelled")).sort_by("at")

    def list_used_labels(self) -> list[str]:
        """Returns the distinct current labels, both for training and for the audit."""
        labels = [*self.training_labels.values(), *self.audit_labels.values()]
        return [label for label in dict.fromkeys(labels) if label is not None]

    def _get_latest_labels(self, *, is_audit: bool) -> dict[str, str | None]:
        rows = self.get_label_events(is_audit=is_audit)
        return dict(zip(rows["id"].to_pylist(), rows["label"].to_pylist(), strict=True))

    def get_audit_sample(self, rows: TableSnapshot) -> dict[str, str | None]:
        """Returns the audit labels of the longest fully labelled prefix of the random order.

        Labels after a gap are excluded: otherwise skipping hard photos, or adding rows, would bias the
        sample.
        """
        labelled_ids = takewhile(
            self.audit_labels.__contains__, get_random_order(rows, len(self.audit_labels))
        )
        return {row_id: self.audit_labels[row_id] for row_id in labelled_ids}

    def get_next_audit_rows(self, rows: TableSnapshot, count: int) -> dict[str, int]:
        """Maps the first `count` unlabelled ids of the random order to their rank in it, from 1."""
        order = enumerate(get_random_order(rows, len(self.audit_labels) + count), 1)
        unlabelled = ((row_id, rank) for rank, row_id in order if row_id not in self.audit_labels)
        return dict(islice(unlabelled, count))


def get_random_order(rows: TableSnapshot, count: int) -> list[str]:
    """Returns the first `count` ids by hash. Any prefix is a uniform sample, whenever rows were added."""
    order = _random_order_cache.get(rows, [])
    if len(order) < min(count, len(rows.ids)):
        with open_sandboxed_connection() as connection:
            ids = connection.from_arrow(pa.table({"id": rows.ids}))
            first_rows = ids.order("md5('placelens/' || id)").limit(max(2 * count, 4096)).fetchall()
        order = _random_order_cache[rows] = [row_id for (row_id,) in first_rows]
    return order[:count]


def resolve_label_column(store: Store, table: str, name: str) -> str:
    """Returns `dish` for `Dish`, `dish_reviewed` and `dish_audit`. The column need not exist yet."""
    columns = store.list_columns(table)
    for computed in store.list_computed_columns(table):
        if computed.definition["verb"] == "label" and find_column(name, computed.columns):
            return computed.definition["column"]
    return find_column(name, columns) or name


def reject_audit_columns(store: Store, table: str, columns: Iterable[str], where: str | None = None) -> None:
    """Raises if `columns` or `where` reads audit labels, directly or through computed columns."""
    if not store.catalog.list_entries("columns/"):
        return
    for computed in iterate_upstream_nodes(store, store.get_table_versions(table, columns, where)):
        definition = computed.definition
        if definition["verb"] == "label" and definition["part"] == "audit":
            raise PlacelensError(
                f"This would learn from {computed.columns[0]}, the random sample that audits the model. "
                f"Those labels never train one: use {definition['column']}_reviewed."
            )
