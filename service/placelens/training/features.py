"""Encodes table columns as numbers: category codes, covariates and date features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.store.run_redaction import REDACTED_PREFIX, redact_value
from placelens.training.code_columns import format_codes, has_code_name, is_code_column, normalize_code
from placelens.utils.arrays import IndexArray, find_indices
from placelens.utils.errors import PlacelensError

DATE_COLUMNS = ("taken_at", "before_at", "after_at")
# A category has a column for each of its most frequent levels: as many as fit `_MAX_INDICATOR_VALUES`.
_MIN_LEVEL_LIMIT = 200
_MAX_LEVEL_LIMIT = 2_000
_MAX_INDICATOR_VALUES = 100_000_000
_FORMATTED_NUMBER = r"^\s*[-+$€£]?(0|[1-9][0-9,]*)?(\.[0-9]+)?\s*[%+]?\s*$"
_MICROSECONDS_PER_YEAR = 365.2425 * 86_400e6
_YEARS_FROM_EPOCH_TO_2000 = 30


@dataclass(frozen=True)
class Covariate:
    """How one column is encoded. The field names are keys in `run.json`."""

    column: str
    levels: list[str] | None  # a category's values; None for numbers and dates
    has_gaps: bool  # whether a value was missing in training; a numeric column then gets an indicator
    # Codes match their levels whether they are stored as numbers or as text, with or without leading zeros.
    # None, in a stored run, means "category" if there are levels, and otherwise a number or a date.
    encoding: Literal["number", "date", "category", "code"] | None = None
    pooled_level_count: int = 0  # rarer values that are not in `levels`, and so have no effect

    @property
    def feature_count(self) -> int:
        """The number of its columns in the result of `encode_covariates`."""
        return 1 + self.has_gaps if self.levels is None else len(self.levels)


def replace_blanks_with_null(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replaces blank strings, NaN and infinity with null. Rejects nested and binary columns."""
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        raise PlacelensError(f"A column of {values.type} cannot be a label, bag, group or covariate.")
    if pa.types.is_dictionary(values.type) or pa.types.is_null(values.type):
        values = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_finite(values), values, None)
    if _is_text(values):
        return pc.if_else(pc.not_equal(pc.utf8_trim_whitespace(values), ""), values, None)
    return values


def encode_categories(values: pa.Array | pa.ChunkedArray) -> tuple[IndexArray, pa.Array]:
    """Returns each value's index among the sorted distinct values (-1 for null), and those values."""
    categories = values.unique().drop_null().sort()
    return find_indices(values, categories), categories


def to_numeric_feature(values: pa.ChunkedArray) -> NDArray[np.float64]:
    """Converts `values` to floats, with NaN where missing. Dates become years since 2000."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        microseconds = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return to_numeric_feature(microseconds) / _MICROSECONDS_PER_YEAR - _YEARS_FROM_EPOCH_TO_2000
    return replace_blanks_with_null(values).cast(pa.float64(), safe=False).to_numpy()


def compute_unit_means(values: NDArray[Any], offsets: IndexArray) -> NDArray[np.float64]:
    """Returns the mean of each unit's values, ignoring NaN. It is NaN for a unit without any other value."""
    is_valid = ~np.isnan(values)
    sums = np.add.reduceat(np.where(is_valid, values, 0), offsets[:-1], dtype=np.float64)
    with np.errstate(invalid="ignore"):
        return sums / np.add.reduceat(is_valid, offsets[:-1], dtype=np.int64)


def describe_covariates(rows: pa.Table, columns: Sequence[str]) -> list[Covariate]:
    """Infers the encoding of each of `columns` from its name and its values in `rows`."""
    return [_describe_covariate(column, replace_blanks_with_null(rows[column])) for column in columns]


def _describe_covariate(column: str, values: pa.ChunkedArray) -> Covariate:
    if values.null_count == len(values):
        raise PlacelensError(f"Covariate {column!r} is empty in every row. Join or derive it first.")
    has_gaps = values.null_count > 0
    if not (_is_text(values) or is_code_column(column, values)):
        return Covariate(column, None, has_gaps, "date" if pa.types.is_temporal(values.type) else "number")

    codes, distinct_values = encode_categories(values)
    is_code = not _is_text(values) or has_code_name(column) or _are_digit_codes(column, values)
    if is_code:
        names = format_codes(distinct_values).to_pylist()
        first_indices: dict[str, int] = {}
        merged_codes = [
            first_indices.setdefault(normalize_code(name), index) for index, name in enumerate(names)
        ]
        codes = np.append(merged_codes, -1)[codes]
    else:
        names = distinct_values.to_pylist()
        is_number = pc.match_substring_regex(distinct_values, _FORMATTED_NUMBER)
        if len(names) > _MIN_LEVEL_LIMIT and pc.mean(is_number).as_py() > 0.9:
            raise PlacelensError(
                f"Covariate {column!r} is text with {len(names):,} values, such as {names[0]!r}. "
                f"If they are numbers, `derive` a column with TRY_CAST({column} AS DOUBLE). "
                f"If they are codes, `derive` a copy named {column}_code."
            )
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    level_count = int(np.count_nonzero(counts))
    level_limit = min(
        max(_MAX_INDICATOR_VALUES // len(values), _MIN_LEVEL_LIMIT), _MAX_LEVEL_LIMIT, level_count
    )
    levels = [names[index] for index in np.sort(np.argsort(-counts, kind="stable")[:level_limit])]
    return Covariate(column, levels, has_gaps, "code" if is_code else "category", level_count - level_limit)


def _are_digit_codes(column: str, values: pa.ChunkedArray) -> bool:
    """Returns whether the text `values` are digits with leading zeros, or would be codes as integers."""
    texts = pc.utf8_trim_whitespace(values)
    if not pc.all(pc.match_substring_regex(texts, "^[0-9]{1,18}$")).as_py():
        return False
    has_leading_zero = pc.any(pc.match_substring_regex(texts, "^0[0-9]")).as_py()
    return has_leading_zero or is_code_column(column, texts.cast(pa.int64()))


def compute_category_mask(covariates: Sequence[Covariate]) -> NDArray[np.bool_]:
    """Returns the mask of the columns of `encode_covariates` that indicate a category's level."""
    is_category = np.array([covariate.levels is not None for covariate in covariates], bool)
    return np.repeat(is_category, [covariate.feature_count for covariate in covariates])


def find_level_indices(values: pa.ChunkedArray, covariate: Covariate) -> IndexArray:
    """Returns each value's index in the levels of `covariate`, or -1 for a missing or unknown value."""
    levels = covariate.levels or []
    value_indices, distinct_values = encode_categories(values)
    is_code = covariate.encoding == "code"
    normalize = normalize_code if is_code else str
    names = (format_codes(distinct_values) if is_code else distinct_values.cast(pa.string())).to_pylist()
    indices_by_key = {normalize(level): index for index, level in enumerate(levels)}
    indices = [indices_by_key.get(normalize(name), -1) for name in names]
    if any(level.startswith(REDACTED_PREFIX) for level in levels):  # `forget` replaced them with hashes
        indices = [
            indices_by_key.get(redact_value(name), index) for name, index in zip(names, indices, strict=True)
        ]
    return np.array([*indices, -1], np.int64)[value_indices]


def encode_covariates(
    rows: pa.Table, covariates: Sequence[Covariate], offsets: IndexArray
) -> NDArray[np.float32]:
    """Returns a (units, features) matrix of means over each unit's rows. Categories are one-hot encoded."""
    sizes = np.diff(offsets)
    features = np.zeros((len(sizes), sum(covariate.feature_count for covariate in covariates)), np.float32)
    start = 0
    for covariate in covariates:
        values = replace_blanks_with_null(rows[covariate.column])
        columns = features[:, start : start + covariate.feature_count]
        start += covariate.feature_count
        if covariate.levels is not None:
            level_indices = find_level_indices(values, covariate)
            has_level = level_indices >= 0
            row_units = np.repeat(np.arange(len(sizes)), sizes)
            np.add.at(columns, (row_units[has_level], level_indices[has_level]), np.float32(1))
            columns /= sizes[:, None].astype(np.float32)
            continue
        if _is_text(values) and values.null_count < len(values):
            raise PlacelensError(
                f"Covariate {covariate.column!r} was numeric in training, but is text in this table."
            )
        columns[:, 0] = compute_unit_means(to_numeric_feature(values), offsets)
        if covariate.has_gaps:
            columns[:, 1] = np.isnan(columns[:, 0])
    return features


def build_date_features(rows: pa.Table, offsets: IndexArray) -> NDArray[np.float32] | None:
    """Returns each unit's year, season and, for pairs, time difference. Returns None if no date varies."""
    date_columns = [
        name for name in DATE_COLUMNS if name in rows.schema.names and pa.types.is_temporal(rows[name].type)
    ]
    year_columns = [
        to_numeric_feature(rows[name]) for name in date_columns if len(rows[name].unique().drop_null()) > 1
    ]
    if not year_columns:
        return None
    features: list[NDArray[Any]] = []
    for years in year_columns:
        features += [years, np.sin(2 * np.pi * years), np.cos(2 * np.pi * years)]
    features += [np.isnan(year_columns[0]), year_columns[-1] - year_columns[0]]
    return np.stack([compute_unit_means(feature, offsets) for feature in features], 1).astype(np.float32)


def _is_text(values: pa.ChunkedArray) -> bool:
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
