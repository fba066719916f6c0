"""The web page's read-only queries on runs: the rows in a confusion matrix cell, and bags on a map."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.api.browse import RowPage
from placelens.formats.text_columns import as_text
from placelens.operations.confusions import confusions
from placelens.query.scan import scan
from placelens.retrieval.read_cache import NotFoundError, get_table_columns
from placelens.store import Store
from placelens.store.database import align_rows
from placelens.training.inputs import resolve_vector_table
from placelens.training.label_changes import describe_label_changes
from placelens.training.run_cache import CachedRun, get_cached_run
from placelens.utils.arrays import take_or_null
from placelens.utils.errors import PlacelensError, format_list

_MAX_CANDIDATES_PER_CLASS = 5_000
_SIMPLIFICATION_DIVISOR = 200  # a polygon's simplification tolerance is its width divided by this
_PREDICTION_COLUMNS = ["id", "label", "prediction", "confidence"]


@dataclass(frozen=True)
class RunSummary:
    """A run's task, classes and held-out metrics."""

    name: str
    table: str
    label: str
    bag: str | None
    classes: list[Any]
    metrics: dict[str, float | None]


def list_run_summaries(store: Store) -> list[RunSummary]:
    cached_runs = (get_cached_run(store, name) for name in store.catalog.list_entries("runs/"))
    return [
        RunSummary(
            name=cached_run.name,
            table=cached_run.table,
            label=cached_run.record["task"]["label"],
            bag=cached_run.bag,
            classes=cached_run.classes,
            metrics=cached_run.record["metrics"],
        )
        for cached_run in cached_runs
    ]


def get_run_record(store: Store, run: str) -> dict[str, Any]:
    cached_run = get_cached_run(store, run)
    notes = [*cached_run.record["notes"], *describe_label_changes(store, run)]
    return cached_run.record | {"notes": notes, "photo_table": get_photo_table(store, cached_run.table)}


def get_photo_table(store: Store, table: str) -> str:
    """Returns the table that has the photos of `table`, which is another one if its rows are pairs."""
    return resolve_vector_table(store, table) if table in store.list_table_names() else table


def list_held_out_predictions(
    store: Store, run: str, *, label: str, prediction: str, k: int = 24, offset: int = 0
) -> RowPage:
    """Returns a page of held-out rows or bags with this `label` and `prediction`, most confident first."""
    cached_run = get_cached_run(store, run)
    true_class = _resolve_class(cached_run, label)
    predicted_class = _resolve_class(cached_run, prediction)
    rows = _require_run_table(cached_run, "predictions").select(_PREDICTION_COLUMNS)
    rows = rows.filter((pc.field("label") == true_class) & (pc.field("prediction") == predicted_class))
    top_rows = rows.sort_by([("confidence", "descending"), ("id", "ascending")]).slice(offset, k)
    return RowPage(len(rows), top_rows if cached_run.bag else cached_run.add_pair_ids(store, top_rows))


def find_nearest_confusions(store: Store, run: str, *, label: str, prediction: str, k: int = 12) -> pa.Table:
    """Runs `confusions` on the run's rows of the two classes `label` and `prediction`."""
    cached_run = get_cached_run(store, run)
    inputs = cached_run.get_inputs(store)
    if inputs.is_paired:
        raise PlacelensError(f"Run {run!r} was trained on pairs, and confusions compare single photos.")
    true_class = _resolve_class(cached_run, label)
    predicted_class = _resolve_class(cached_run, prediction)
    ids = _select_candidate_ids(store, cached_run, true_class, predicted_class)
    ids += _select_candidate_ids(store, cached_run, predicted_class, true_class)
    return confusions(
        store,
        label=cached_run.record["task"]["label"],
        k=k,
        encoder=inputs.vector_sets[inputs.primary_index].name,
        table=cached_run.table,
        ids=ids,
    )


def _select_candidate_ids(store: Store, run: CachedRun, true_class: Any, other_class: Any) -> list[str]:
    """Returns the ids in `true_class`. A large class keeps those with the top scores for `other_class`."""
    rows = _require_run_table(run, "rows").filter(pc.field("label") == true_class)
    if len(rows) > _MAX_CANDIDATES_PER_CLASS:
        score_column = f"score_{other_class}"
        predictions = _require_run_table(run, "predictions").select(["id", "label", score_column])
        predictions = predictions.filter(pc.field("label") == true_class)
        scores = align_rows(predictions.select(["id", score_column]), rows["unit"])[score_column]
        rows = rows.take(pc.top_k_unstable(scores.fill_null(-1), _MAX_CANDIDATES_PER_CLASS))
    label_column = run.record["task"]["label"]
    columns = get_table_columns(store, run.table, [label_column])
    current_labels = columns.take_by_id(rows["id"].to_pylist(), [label_column])[label_column]
    # A row that was relabelled after training belongs in another cell.
    return rows["id"].filter(pc.equal(as_text(current_labels), as_text(rows["label"]))).to_pylist()


def list_bag_rows(store: Store, run: str, bag: str, *, k: int = 60, offset: int = 0) -> RowPage:
    """Returns a page of a bag's rows by held-out attention `weight`, which is null without attention."""
    cached_run = get_cached_run(store, run)
    attention = cached_run.get_table("attention")
    rows = None if attention is None else attention.filter(pc.field("bag") == bag)
    if not rows:
        ids = _require_run_table(cached_run, "rows").filter(pc.field("unit") == bag)["id"]
        rows = pa.table({"id": ids, "weight": pa.nulls(len(ids), pa.float32())})
    if not len(rows):
        raise NotFoundError(f"Run {run!r} has no bag {bag!r}.")
    rows = rows.select(["id", "weight"]).sort_by([("weight", "descending"), ("id", "ascending")])
    return RowPage(len(rows), cached_run.add_pair_ids(store, rows.slice(offset, k)))


def build_bag_geojson(store: Store, run: str) -> dict[str, Any]:
    """Returns the held-out bags as GeoJSON: polygons if a table has them, or else mean coordinates."""
    import shapely

    from placelens.geospatial.regions import find_regions

    cached_run = get_cached_run(store, run)
    if not cached_run.bag:
        raise PlacelensError(f"Run {run!r} has no bags to map: it was trained without --bag.")
    bags = _require_run_table(cached_run, "predictions")
    bags = bags.select([name for name in _PREDICTION_COLUMNS if name in bags.column_names])
    if regions := find_regions(store, cached_run.table, cached_run.bag, bags["id"]):
        geometry, region_indices = regions
        bag_geometry = take_or_null(geometry, region_indices)
        shapes = shapely.from_wkb(bag_geometry.to_numpy(zero_copy_only=False))
        bounds = shapely.bounds(shapes)
        widths = np.nan_to_num(bounds[:, 2] - bounds[:, 0])
        shapes = shapely.simplify(shapes, widths / _SIMPLIFICATION_DIVISOR)
        shapes = shapely.transform(shapes, lambda points: points.round(6))
    else:
        shapes = shapely.points(_compute_mean_coordinates(store, cached_run, bags["id"]))
        shapes[~np.isfinite(shapely.get_x(shapes) + shapely.get_y(shapes))] = None
    features = [
        {"type": "Feature", "geometry": shape and json.loads(shape), "properties": properties}
        for shape, properties in zip(shapely.to_geojson(shapes), bags.to_pylist(), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def _compute_mean_coordinates(store: Store, run: CachedRun, bag_ids: pa.ChunkedArray) -> NDArray[np.float64]:
    """Returns each bag's mean longitude and latitude, with shape (bags, 2) and NaN where unknown."""
    if not {"lat", "lon"} <= set(get_table_columns(store, run.table, []).visible_names):
        return np.full((len(bag_ids), 2), np.nan)
    rows = scan(store, run.table, [str(run.bag), "lon", "lat"]).rename_columns(["bag", "lon", "lat"])
    means = rows.group_by("bag").aggregate([("lon", "mean"), ("lat", "mean")])
    means = align_rows(means.append_column("id", means["bag"].cast(pa.string())), bag_ids)
    return np.stack([means[name].to_numpy() for name in ("lon_mean", "lat_mean")], 1)


def _require_run_table(run: CachedRun, name: str) -> pa.Table:
    rows = run.get_table(name)
    if rows is None:
        raise PlacelensError(f"Run {run.name!r} was copied from another store, without its rows.")
    return rows


def _resolve_class(run: CachedRun, name: str) -> Any:
    """Returns the class whose text form is `name`, in the label column's type."""
    names = as_text(pa.array(run.classes)).to_pylist()
    if name not in names:
        raise NotFoundError(f"Run {run.name!r} has no class {name!r}. Its classes are: {format_list(names)}.")
    return run.classes[names.index(name)]
