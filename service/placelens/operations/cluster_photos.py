"""The `cluster_photos` operation."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from placelens.analysis.cluster_columns import (
    MAX_SAMPLE_ROWS,
    bind_cluster_columns,
    fit_model,
    load_fitted_sample,
)
from placelens.analysis.vector_column_names import ClusterNames, validate_column_prefix
from placelens.analysis.vector_columns import (
    check_columns_are_unused,
    describe_unembedded_rows,
)
from placelens.operations.declaration import Inputs, Options, declare_inputs, guard_writes
from placelens.query.computed_columns import find_computed_columns, remove_computed_columns
from placelens.query.dependency_graph import find_dependents
from placelens.query.scan import refresh_computed_columns
from placelens.reporting.cluster_gallery import write_cluster_gallery
from placelens.reporting.contact_sheets import check_destination
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import ComputedColumns, Store, VectorSet
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.progress import ProgressCallback, discard_progress

_DEFAULT_CLUSTER_COUNT = 20
_MAX_CLUSTER_COUNT = 500
_MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class ClusterResult:
    """The result of `cluster_photos`. After a drop, the counts are zero.

    Attributes
    ----------
    table : str
        The table that has the columns.
    columns : list of str
        The names of the cluster column and of the projection's two columns.
    rows : int
        The number of rows that have a cluster.
    sizes : list of int
        The number of rows in each cluster, indexed by the cluster's number.
    fitted : bool
        Whether this call fitted the clusters. If False, it kept the stored ones.
    notes : list of str
        Messages about rows without vectors, kept clusters and dependent columns.
    """

    table: str
    columns: list[str]
    rows: int
    sizes: list[int]
    fitted: bool
    notes: list[str] = field(default_factory=list)


def _list_inputs(options: Options) -> Inputs:
    return Inputs(tracking="columns", selects_vector_set=not options.get("encoder"))


@declare_inputs(_list_inputs)
@guard_writes
def cluster_photos(
    store: Store,
    *,
    k: int | None = None,
    where: str | None = None,
    encoder: str | None = None,
    seed: int | None = None,
    table: str = "photos",
    name: str | None = None,
    out: str | os.PathLike[str] | None = None,
    refit: bool = False,
    drop: bool = False,
    progress: ProgressCallback = discard_progress,
) -> ClusterResult:
    """Group similar photos, and save the columns `cluster`, `projection_x` and `projection_y`.

    k-means and t-SNE are fitted on a random sample of at most 10,000 rows. Every other row, including those
    that are embedded later, gets its values from its nearest neighbours in that sample.

    If the table already has this clustering, `k`, `where`, `encoder` and `seed` default to its values, and it
    is kept unless one of them differs or `refit` is true.

    Parameters
    ----------
    store : Store
        The store that has the table and its vectors.
    k : int, optional
        The number of clusters, from 2 to 500. By default 20.
    where : str, optional
        A SQL predicate that selects the rows. The columns are null in other rows. "" selects all rows.
    encoder : str, optional
        The vector set to use. The default is the table's only set, or its only set of photo vectors.
    seed : int, optional
        The seed of the sample, k-means and t-SNE. By default 0.
    table : str, default "photos"
        The table whose rows are clustered.
    name : str, optional
        A prefix, to keep several clusterings: the columns become NAME_cluster, NAME_projection_x and
        NAME_projection_y.
    out : str or path, optional
        A .html, .png, .jpg or .pdf file to write the projection and a gallery of each cluster to.
    refit : bool, default False
        Fit again on the current rows. This changes the clusters' numbers.
    drop : bool, default False
        Remove the clustering instead.
    progress : callable, optional
        Called as ``progress(stage, completed, total)``.

    Returns
    -------
    ClusterResult
        The names of the columns, and each cluster's size.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> result = placelens.cluster_photos(store, k=10, out="clusters.html")
    >>> rows = placelens.scan(store, where="cluster = 3")
    """
    names = ClusterNames(None if name is None else validate_column_prefix(name))
    if drop:
        return _drop_clustering(store, table, names)
    if k is not None and not (isinstance(k, int | np.integer) and 2 <= k <= _MAX_CLUSTER_COUNT):
        raise PlacelensError(f"-k must be an integer from 2 to {_MAX_CLUSTER_COUNT}, not {k!r}.")
    if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed <= _MAX_SEED):
        raise PlacelensError(f"--seed must be an integer from 0 to {_MAX_SEED}, not {seed!r}.")
    if out is not None:
        check_destination(out)
    check_columns_are_unused(store, table, names.group, names.columns)

    model = find_computed_columns(store, table, names.model_group)
    stored = find_computed_columns(store, table, names.group)
    defaults: dict[str, Any] = stored.definition if stored else {"k": _DEFAULT_CLUSTER_COUNT, "seed": 0}
    vector_set = store.get_vector_set(table, encoder or defaults.get("encoder"))
    options: dict[str, Any] = {
        "verb": "cluster_photos",
        "name": name,
        "encoder": vector_set.name,
        "fingerprint": vector_set.fingerprint,
        "k": int(defaults["k"] if k is None else k),
        "seed": int(defaults["seed"] if seed is None else seed),
        "where": (defaults.get("where") if where is None else where) or None,
    }
    reused_model = model if model and not refit and _is_model_usable(model, vector_set, options) else None
    notes = describe_unembedded_rows(store, vector_set)
    if reused_model is None:
        progress("Fitting clusters", 0, None)
        fit_model(store, vector_set, options)
        notes += _describe_dependents(store, stored)
    refresh_computed_columns(store, table, [], options["where"])
    bind_cluster_columns(store, table, names).save_columns(progress)

    saved_rows = store.get_computed_columns(table, names.group).rows
    sizes = np.bincount(saved_rows.read(names.columns[:1])[0].to_numpy())
    row_count = int(sizes.sum())
    if reused_model and row_count != reused_model.definition["fitted_rows"]:
        fitted_count = reused_model.definition["fitted_rows"]
        notes.append(
            f"Kept the clusters that were fitted when there were {fitted_count:,} rows. "
            f"To fit the current {row_count:,}, add --refit."
        )
    if reused_model is None and (cluster_count := np.count_nonzero(sizes)) < options["k"]:
        notes.append(
            f"Found {cluster_count} of {options['k']} clusters: there are too few distinct vectors among the "
            f"{min(row_count, MAX_SAMPLE_ROWS):,} sampled rows."
        )
    if options["where"] and where is None:
        notes.append(f"Only the rows where {options['where']!r} are clustered, as before. See --where.")
    if out is not None:
        if not row_count:
            raise PlacelensError(f"No row passes --where {options['where']!r}, so there is no gallery.")
        rows = saved_rows.read(["id", *names.columns])
        write_cluster_gallery(out, rows, vector_set, get_table_columns(store, table, []))
    return ClusterResult(
        table, names.columns, rows=row_count, sizes=sizes.tolist(), fitted=reused_model is None, notes=notes
    )


def _is_model_usable(model: ComputedColumns, vector_set: VectorSet, options: dict[str, Any]) -> bool:
    """Return whether `model` was fitted with `options`, and some of its sample still exists."""
    return options.items() <= model.definition.items() and len(load_fitted_sample(vector_set, model).ids) > 0


def _describe_dependents(store: Store, stored: ComputedColumns | None) -> list[str]:
    """Return a note if other columns are computed from the clustering `stored`, which is being replaced."""
    if not (stored and (dependents := find_dependents(store, stored))):
        return []
    columns = format_list(dependent.columns[0] for dependent in dependents)
    return [f"The clusters have new numbers. Check the columns that are computed from them: {columns}."]


def _drop_clustering(store: Store, table: str, names: ClusterNames) -> ClusterResult:
    """Remove the columns and then the model. An interrupted call leaves only the model."""
    has_model = find_computed_columns(store, table, names.model_group) is not None
    if not has_model or find_computed_columns(store, table, names.group):
        remove_computed_columns(store, table, names.group, f"clustering {names.columns[0]!r}")
    if has_model:
        store.drop_computed_columns(table, names.model_group)
    return ClusterResult(table, names.columns, rows=0, sizes=[], fitted=False)
