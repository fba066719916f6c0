"""Encodes a table's columns as the integer arrays of `TrendInputs`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.analysis.proportions import MIN_AUDITED_POSTS, IndexArray
from placelens.analysis.trend_counts import (
    NO_CLASS,
    UNKNOWN,
    AuditSample,
    CategoricalColumn,
    DetectedObjects,
    format_periods,
)
from placelens.formats.dates import as_timestamps
from placelens.formats.text_columns import as_text
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.names import find_column
from placelens.training.features import encode_categories, replace_blanks_with_null
from placelens.utils.arrays import find_indices, get_unique_values, to_mask
from placelens.utils.errors import PlacelensError, format_list

AUTHOR_COLUMNS = (
    *(
        "author_id",
        "author",
        "user_id",
        "username",
        "user",
        "owner_id",
        "owner_username",
        "owner",
        "ownername",
    ),
    *("creator_id", "creator_username", "creator", "photographer"),
)
_STREET_VIEW_COPYRIGHT = r"^©[\s\d,]*Google"  # stored as the author, but not a person


def encode_column(values: pa.ChunkedArray, missing_name: str) -> CategoricalColumn:
    """Dictionary-encodes `values`, with nulls and blanks as the category `missing_name`."""
    codes, names = encode_categories(replace_blanks_with_null(values))
    return _fill_missing_codes(codes, as_text(names).to_pylist(), missing_name)


def encode_predictions(
    values: pa.ChunkedArray, classes: Sequence[Any], *, can_abstain: bool
) -> CategoricalColumn:
    """Encodes predictions as indices into all of `classes`, with `NO_CLASS` last if `can_abstain`."""
    class_values = pa.array(classes)
    codes = find_indices(values, class_values)
    names = as_text(class_values).to_pylist()
    return CategoricalColumn(
        np.where(codes < 0, len(names), codes), [*names, NO_CLASS] if can_abstain else names
    )


def encode_periods(column: str, dates: pa.ChunkedArray, period: str) -> CategoricalColumn:
    """Encodes each date as the day, week, month, quarter or year that contains it."""
    if dates.null_count == len(dates):
        raise PlacelensError(f"No row has a date in {column!r}. Name another column with --date.")
    codes, starts = encode_categories(pc.floor_temporal(as_timestamps(column, dates), unit=period))
    return _fill_missing_codes(codes, format_periods(starts, period), UNKNOWN)


def _fill_missing_codes(codes: IndexArray, names: list[str], missing_name: str) -> CategoricalColumn:
    """Gives negative `codes` the category `missing_name`, so that the categories sum to the total."""
    if (codes < 0).any():
        names = list(dict.fromkeys([*names, missing_name]))
        codes = np.where(codes < 0, names.index(missing_name), codes)
    return CategoricalColumn(codes, names)


def encode_posts(post_ids: pa.ChunkedArray) -> IndexArray:
    """Returns each photo's post index. A photo without a post id gets an index of its own."""
    encoded = pc.dictionary_encode(replace_blanks_with_null(post_ids).combine_chunks())
    post_indices = encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
    post_indices[post_indices < 0] = len(encoded.dictionary) + np.arange(encoded.null_count)
    return post_indices


def find_author_column(columns: Sequence[str]) -> str | None:
    """Returns the first of `columns` that has a usual name for a photo's author, if any."""
    return next(filter(None, (find_column(name, columns) for name in AUTHOR_COLUMNS)), None)


def encode_authors(authors: pa.ChunkedArray, post_indices: IndexArray) -> IndexArray:
    """Returns each photo's author index. A post without an author gets an index of its own."""
    names = as_text(replace_blanks_with_null(authors))
    encoded = pc.dictionary_encode(names.combine_chunks())
    is_person = ~to_mask(pc.match_substring_regex(encoded.dictionary, _STREET_VIEW_COPYRIGHT))
    author_indices = encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
    return np.where(
        np.append(is_person, False)[author_indices], author_indices, len(is_person) + post_indices
    )


def require_complete_detections(
    store: Store, table: str, detections: str, detection_counts: pa.ChunkedArray, ids: pa.ChunkedArray
) -> None:
    """Raises if a photo has a null in `detection_counts` and no recorded failure.

    An unreadable photo counts as showing no object, but an unprocessed photo might show one.
    """
    failed_ids = store.failures.read(["table", "id"]).filter(pc.field("table") == table)["id"]
    unprocessed_count = int((find_indices(ids.filter(detection_counts.is_null()), failed_ids) < 0).sum())
    if unprocessed_count:
        raise PlacelensError(
            f"The detector has not processed {unprocessed_count:,} of these photos, so the proportions would "
            "be too low. Run `placelens detect` again, or count only "
            f'--where "{detections}_count IS NOT NULL".'
        )


def read_detected_objects(
    store: Store, table: str, ids: pa.ChunkedArray, objects: Sequence[str], min_score: float, notes: list[str]
) -> DetectedObjects:
    """Reads from the detections `table` which of `objects` (all, if empty) each photo in `ids` shows."""
    detections = scan(store, table, ["photo_id", "label", "score"])
    stored_min_score = (store.catalog.get_entry(f"detections/{table}") or {}).get("min_score", 0)
    if stored_min_score > min_score:
        raise PlacelensError(
            f"{table!r} holds only scores of {stored_min_score:g} or more. Raise --min-score to that."
        )
    stored_names = detections["label"].unique().drop_null().cast(pa.string()).sort().to_pylist()
    names = list(dict.fromkeys(objects)) or stored_names
    if missing_names := [name for name in names if name not in stored_names]:
        notes.append(f"The detector never found {format_list(missing_names)}. Check the spelling.")
    detections = detections.filter(pc.field("score") >= pa.scalar(min_score).cast(detections["score"].type))
    photo_indices = find_indices(detections["photo_id"].cast(pa.string()), ids)
    object_indices = find_indices(detections["label"].cast(pa.string()), pa.array(names, pa.string()))
    is_counted = (photo_indices >= 0) & (object_indices >= 0)
    # Several detections of one object in one photo count once.
    pair_keys = get_unique_values((photo_indices * len(names) + object_indices)[is_counted])
    photo_indices, object_indices = np.divmod(pair_keys, max(len(names), 1))
    return DetectedObjects(photo_indices, CategoricalColumn(object_indices, names))


def encode_audit(
    column: str, values: pa.ChunkedArray, predicted: CategoricalColumn, notes: list[str]
) -> AuditSample:
    """Matches the non-null audit `values` to the predicted classes: exactly, or else after normalisation."""
    values = replace_blanks_with_null(values)
    audited_indices = np.flatnonzero(values.is_valid().to_numpy())
    labels = as_text(values.take(audited_indices))
    classes = pa.array(predicted.names)
    exact_matches = find_indices(labels, classes)
    normalized_matches = find_indices(_normalize_class_names(labels), _normalize_class_names(classes))
    true_classes = np.where(exact_matches >= 0, exact_matches, normalized_matches)
    if len(audited_indices) >= MIN_AUDITED_POSTS and (true_classes < 0).all():
        raise PlacelensError(
            f"No value of {column!r} ({format_list(labels.unique().to_pylist(), 4)}) is a predicted class "
            f"({format_list(predicted.names, 4)}). Give --audit the true classes, spelt as the predictions "
            "are."
        )
    unmatched_labels = labels.filter(true_classes < 0).unique().to_pylist()
    if unexpected_labels := [label for label in unmatched_labels if label.lower() != "other"]:
        notes.append(
            f"The audit also has {format_list(unexpected_labels)}, which the predictions never name. Such "
            "photos count as none of the classes. If it is a misspelt class, that class's corrected share is "
            "too low."
        )
    return AuditSample(audited_indices, true_classes)


def _normalize_class_names(names: pa.Array) -> pa.Array:
    """Lowercases `names` and removes whitespace, underscores and hyphens."""
    return pc.replace_substring_regex(pc.utf8_lower(names), r"[\s_-]", "")
