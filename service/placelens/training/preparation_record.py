"""What was done to a task's rows before fitting. The field names are keys in `run.json`."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

LabelUnitSource = Literal["join", "detected", "option"]
ExclusionReason = Literal["no_label", "no_vector", "no_bag", "no_weight", "mixed_bag", "small_class"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ExcludedClass(_Record):
    """A class that is too small to learn."""

    name: Any
    example_count: int  # of rows, bags or label units, whichever is coarsest


class LabelUnitRecord(_Record):
    """The unit at which the label was assigned, where it is coarser than a row or a bag."""

    name: str  # a column such as "GEOID", or the table whose rows were matched by location
    source: LabelUnitSource
    count: int


class CopyDetectionRecord(_Record):
    """How copies of a photo were found."""

    method: Literal["near_duplicates", "identical_vectors", "duplicate_group"]
    threshold: float | None = None  # the cosine similarity of near duplicates
    max_distance_metres: float | None = None  # merely similar photos that are farther apart are not copies
    copy_count: int  # photos that repeat another, not counting the first of each group
    placeholder_count: int = 0  # groups of copies that recur too widely to keep in one fold


class PreparationRecord(_Record):
    """The exclusions, class changes and leakage controls that were in effect."""

    selected_row_count: int  # the rows that match the filter, before any exclusion
    excluded_rows: dict[ExclusionReason, int] = {}  # only reasons that excluded a row
    merged_classes: dict[str, list[str]] = {}  # a class's name, and its other spellings
    excluded_classes: list[ExcludedClass] = []
    min_class_size: int | None = None  # None in regression
    label_unit: LabelUnitRecord | None = None
    group_columns: list[str] = []  # such as "site" and "post_id"; "photo" for pairs with a photo in common
    copy_detection: CopyDetectionRecord | None = None
    block_metres: float | None = None
    buffer_metres: float | None = None  # None if the split has no buffer
    buffered_fraction: float = 0  # the mean fraction of a fold's training units that the buffer removes
