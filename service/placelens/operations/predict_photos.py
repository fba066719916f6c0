"""The `predict_photos` operation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from placelens.operations.search import PhotoInput
from placelens.pipeline.query_embedding import embed_photos, embed_texts, mask_texts
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import Store, VectorSet
from placelens.training.examples import VectorSource
from placelens.training.features import Covariate, find_level_indices
from placelens.training.run_cache import CachedRun, build_vector_source, get_cached_run
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.iteration import as_list


@dataclass(frozen=True)
class Prediction:
    """The prediction for one photo, pair or bag.

    Attributes
    ----------
    prediction : str, bool, int or float
        The predicted class, or the predicted value in regression.
    confidence : float or None
        The calibrated probability of the predicted class. None in regression.
    scores : dict of str to float
        The calibrated probability of each class.
    prediction_set : list or None
        The classes in the 90% conformal prediction set. None in regression.
    low, high : float or None
        The limits of the 90% conformal prediction interval. None in classification.
    kind : {"new", "held_out", "in_sample", "unknown"}
        Whether the run was trained on the stored rows, as in the column of `predict`. A photo is "new".
    novel : bool or None
        Whether the vectors are unlike the training vectors; for a bag, those of most of its rows.
    """

    prediction: str | bool | int | float
    confidence: float | None
    scores: dict[str, float]
    prediction_set: list[str | bool | int | float] | None
    low: float | None
    high: float | None
    kind: str
    novel: bool | None


@dataclass(frozen=True)
class Predictions:
    """The result of `predict_photos`.

    Attributes
    ----------
    run : str
        The name of the run.
    predictions : list of Prediction
        One for each photo or pair, or a single one for the bag.
    attention : list of float, or None
        With gated pooling, the weight of each photo or pair in the bag.
    """

    run: str
    predictions: list[Prediction]
    attention: list[float] | None


def predict_photos(
    store: Store,
    run: str,
    *,
    photos: Sequence[PhotoInput] = (),
    captions: Sequence[str | None] = (),
    covariates: Mapping[str, str | float | bool | None] | None = None,
    ids: str | Sequence[str] = (),
) -> Predictions:
    """Apply a run to new photos or to stored rows, without writing to the store.

    If the run was trained on bags, all the photos or rows form one bag.

    Parameters
    ----------
    store : Store
        The store that has the run.
    run : str
        The name of the run.
    photos : sequence of photos, optional
        New photos, in the forms that `search` accepts. If the run takes pairs, their order is before, after,
        before, after.
    captions : sequence of str or None, optional
        One caption for each photo, if the run uses text. None is a missing caption.
    covariates : mapping of str to str, float, bool or None, optional
        A value for each of the run's covariates, which applies to all the photos. None is a missing value.
    ids : str or sequence of str, optional
        Rows of the run's table to predict, instead of `photos`, `captions` and `covariates`.

    Returns
    -------
    Predictions
        The predictions, in the order of the input.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> result = placelens.predict_photos(store, "dish", photos=["lunch.jpg"])
    >>> dish = result.predictions[0].prediction
    """
    cached_run = get_cached_run(store, run)
    ids = as_list(ids)
    if bool(ids) == bool(photos or captions) or (ids and covariates):
        raise PlacelensError("Give either photos, with their captions and covariates, or stored rows' ids.")
    if ids:
        rows = cached_run.predict_stored_rows(store, ids)
        if len(rows) < len(ids):
            missing_ids = sorted(set(ids) - set(rows["id"].to_pylist()))
            raise PlacelensError(
                f"Table {cached_run.table!r} has no row {format_list(map(repr, missing_ids), 3)} "
                "with the vectors that the run takes."
            )
    else:
        sources = _embed_inputs(store, cached_run, photos, captions)
        row_count = len(sources[0].vector_indices)
        covariate_rows = _build_covariate_rows(store, cached_run, covariates or {}, row_count)
        rows = pa.table(cached_run.predict_vectors(sources, covariate_rows))

    unit_rows = rows[:1] if cached_run.bag else rows  # every row of a bag has the bag's prediction
    if cached_run.bag and not rows["novel"].null_count:
        is_novel = 2 * rows["novel"].combine_chunks().true_count > len(rows)
        unit_rows = unit_rows.drop_columns("novel").append_column("novel", pa.array([is_novel]))
    predictions = [
        Prediction(
            prediction=row["prediction"],
            confidence=row.get("confidence"),
            scores={str(name): row[f"score_{name}"] for name in cached_run.classes},
            prediction_set=row.get("set"),
            low=row.get("low"),
            high=row.get("high"),
            kind=row["kind"],
            novel=row["novel"],
        )
        for row in unit_rows.to_pylist()
    ]
    attention = rows["attention"].to_pylist() if "attention" in rows.column_names else None
    return Predictions(run, predictions, attention)


def _embed_inputs(
    store: Store, run: CachedRun, photos: Sequence[PhotoInput], captions: Sequence[str | None]
) -> list[VectorSource]:
    """Embed `photos` and `captions`, and return their sources in the order of `Examples.sources`."""
    inputs = run.get_inputs(store)
    input_count = len(photos or captions)
    if captions and len(captions) != input_count:
        raise PlacelensError("Give one caption for each photo, or none.")
    if inputs.is_paired and input_count % 2:
        raise PlacelensError(
            f"Run {run.name!r} takes pairs. Give the photos as before, after, before, after."
        )

    def embed_with_set(vector_set: VectorSet) -> VectorSource:
        if not vector_set.text_column:
            if not photos:
                raise PlacelensError(f"Run {run.name!r} needs photos.")
            return build_vector_source(embed_photos(vector_set, photos), np.ones(input_count, bool))
        texts = mask_texts(vector_set, [caption or "" for caption in captions or [""] * input_count])
        has_text = np.array([bool(text.strip()) for text in texts])
        if vector_set is inputs.primary_set and not has_text.all():
            raise PlacelensError(f"Run {run.name!r} needs a caption, with words that it does not mask.")
        return build_vector_source(
            embed_texts(vector_set, [text for text in texts if text.strip()]), has_text
        )

    sources = [embed_with_set(vector_set) for vector_set in inputs.vector_sets]
    photos_per_row = len(inputs.id_columns)
    return [
        source.select_rows(slice(offset, None, photos_per_row))
        for offset in range(photos_per_row)
        for source in sources
    ]


def _build_covariate_rows(
    store: Store, run: CachedRun, values: Mapping[str, Any], row_count: int
) -> pa.Table:
    """Return a table that repeats the parsed covariate `values` in each of `row_count` rows."""
    names = [covariate.column for covariate in run.covariates]
    if set(values) != set(names):
        raise PlacelensError(f"Give exactly the covariates of run {run.name!r}: {format_list(names)}.")
    # Only the types of these columns are needed.
    empty_columns = get_table_columns(store, run.table, []).take_by_index(np.empty(0, np.int64), names)
    columns = {}
    for covariate in run.covariates:
        is_date = pa.types.is_temporal(empty_columns[covariate.column].type)
        value = _parse_covariate(covariate, values[covariate.column], is_date=is_date)
        columns[covariate.column] = pa.array([value] * row_count)
    return pa.table(columns)


def _parse_covariate(covariate: Covariate, value: Any, *, is_date: bool) -> str | datetime | float | None:
    """Convert `value` to one of the covariate's levels, a date or a number."""
    if value is None:
        return None
    if covariate.levels is not None:
        is_level = find_level_indices(pa.chunked_array([[str(value)]]), covariate)[0] >= 0
        if is_level or covariate.encoding == "code":  # an unseen code has no effect
            return str(value)
        expected = f"one of {format_list(covariate.levels)}"
    else:
        try:
            return datetime.fromisoformat(str(value)) if is_date else float(value)
        except ValueError:
            expected = "a date, such as 2020-01-31" if is_date else "a number"
    raise PlacelensError(f"Covariate {covariate.column!r} is {expected}; {value!r} is not.")
