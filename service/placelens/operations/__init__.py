"""The public functions and their result types, one module each.

Importing this package registers the functions that recompute computed columns. Each imports its operation
on first use, so that reading a table does not load FAISS or the training code.
"""

from typing import TYPE_CHECKING

from placelens.operations.declaration import guard_writes
from placelens.query.registry import RECOMPUTE_FUNCTIONS

if TYPE_CHECKING:
    from placelens.store import ComputedColumns, Store


def _recompute_cluster_columns(store: "Store", computed: "ComputedColumns") -> None:
    from placelens.analysis.cluster_columns import recompute_cluster_columns

    recompute_cluster_columns(store, computed)


def _recompute_concept_columns(store: "Store", computed: "ComputedColumns") -> None:
    from placelens.analysis.concept_columns import recompute_concept_columns

    recompute_concept_columns(store, computed)


def _recompute_aggregate_table(store: "Store", computed: "ComputedColumns") -> None:
    from placelens.analysis.aggregate_tables import recompute_aggregate_table

    recompute_aggregate_table(store, computed)


def _recompute_derived_column(store: "Store", computed: "ComputedColumns") -> None:
    from placelens.geospatial.derived_columns import recompute_derived_column

    recompute_derived_column(store, computed)


def _recompute_duplicate_groups(store: "Store", computed: "ComputedColumns") -> None:
    from placelens.operations.duplicates import recompute

    recompute(store, computed)


def _recompute_joined_columns(store: "Store", computed: "ComputedColumns") -> None:
    from placelens.geospatial.join_columns import recompute_joined_columns

    recompute_joined_columns(store, computed)


def _recompute_label_columns(store: "Store", computed: "ComputedColumns") -> None:
    from placelens.operations._label_columns import recompute

    recompute(store, computed)


def _recompute_predicted_columns(store: "Store", computed: "ComputedColumns") -> None:
    from placelens.operations.predict import recompute

    recompute(store, computed)


RECOMPUTE_FUNCTIONS.update(
    cluster_photos=guard_writes(_recompute_cluster_columns),
    aggregate=guard_writes(_recompute_aggregate_table),
    derive=guard_writes(_recompute_derived_column),
    duplicates=guard_writes(_recompute_duplicate_groups),
    join=guard_writes(_recompute_joined_columns),
    label=guard_writes(_recompute_label_columns),
    predict=guard_writes(_recompute_predicted_columns),
    score_concepts=guard_writes(_recompute_concept_columns),
)
