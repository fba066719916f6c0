"""Split options, and the resulting assignment of units to folds. `split_builder` computes the latter."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError, format_list

NEVER_TESTED = -1  # the fold index of units that are only trained on
MAX_FOLDS = 200
_KINDS_WITHOUT_ARGUMENT = ("auto", "kfold", "holdout", "spatial", "spatial-holdout")
_KINDS_WITH_COLUMN = ("group", "group-holdout", "leave-out", "column")


@dataclass(frozen=True)
class SplitRule:
    """The options that define a split. The field names are keys in `run.json`."""

    kind: str
    argument: str = ""  # a column, a run's name or a predicate
    folds: int = 5
    test_share: float = 0.2
    block_metres: float | None = None
    once: bool = False  # whether "auto" means a hold-out instead of cross-validation
    buffer_metres: float | None = None  # None chooses one for spatial splits

    def __post_init__(self) -> None:
        if not 2 <= self.folds <= MAX_FOLDS:
            raise PlacelensError(f"--folds must be from 2 to {MAX_FOLDS}. For one, use --split holdout.")
        if not 0.01 <= self.test_share <= 0.9:
            raise PlacelensError("--test-share must be from 0.01 to 0.9.")
        if self.block_metres is not None and not self.block_metres >= 1:
            raise PlacelensError("--block-metres must be 1 or more.")
        if self.buffer_metres is not None and not 0 <= self.buffer_metres < float("inf"):
            raise PlacelensError(f"--buffer-metres must be 0 or more, not {self.buffer_metres}.")

    @property
    def column(self) -> str | None:
        """The column that the split reads, if any."""
        return self.argument if self.kind in _KINDS_WITH_COLUMN else None

    @property
    def group_column(self) -> str | None:
        """The column whose values are groups, if any. Those of a `column:` split are folds instead."""
        return None if self.kind == "column" else self.column


@dataclass(frozen=True)
class TuningOverlap:
    """How each unit relates to the split of the tuned encoder that made its vectors.

    A mask selects the units that share an id, a group or content with a row that had that role in tuning.
    """

    encoder_name: str
    trained_or_validated_mask: NDArray[np.bool_]
    trained_mask: NDArray[np.bool_]
    held_out_mask: NDArray[np.bool_]
    held_out_groups: pa.ChunkedArray  # for each row that was itself held out, its group in that split
    block_metres: float | None  # set if that split was spatial


@dataclass(frozen=True)
class Split:
    """The units that each fold tests."""

    kind: str
    description: str
    fold_indices: IndexArray  # for each unit, the fold that tests it, or NEVER_TESTED
    fold_names: list[str]
    groups: IndexArray  # each is in one fold if the split made the folds; intervals resample these
    leakage_groups: IndexArray  # never divided between training and test, whatever the folds are
    block_metres: float | None = None
    buffer_metres: float | None = None
    buffered_count: int = 0  # the units that the buffer removes, summed over the folds
    buffered_fraction: float = 0  # the mean fraction of a fold's training units that the buffer removes
    # By fold, further units to leave out of training, such as those in the buffer.
    excluded_units: dict[int, IndexArray] = field(default_factory=dict)

    def get_test_units(self, fold: int) -> IndexArray:
        return np.flatnonzero(self.fold_indices == fold)

    def get_training_units(self, fold: int) -> IndexArray:
        """Returns the units that are not excluded, and whose leakage group has no test unit of `fold`."""
        is_group_tested = np.zeros(self.leakage_groups.max() + 1, bool)
        is_group_tested[self.leakage_groups[self.fold_indices == fold]] = True
        is_training = ~is_group_tested[self.leakage_groups]
        is_training[self.excluded_units.get(fold, [])] = False
        return np.flatnonzero(is_training)

    def exclude_from_training(self, units_by_fold: list[IndexArray]) -> "Split":
        """Returns the split with further units left out of each fold's training data."""
        excluded_units = {
            fold: np.concatenate([self.excluded_units.get(fold, units[:0]), units])
            for fold, units in enumerate(units_by_fold)
        }
        return replace(self, excluded_units=excluded_units)


def parse_split(text: str, columns: list[str]) -> tuple[str, str]:
    """Parses `--split` into a kind and an argument. A bare name in `columns` means `column:NAME`."""
    kind, _, argument = text.partition(":")
    if text in _KINDS_WITHOUT_ARGUMENT or (argument and kind in (*_KINDS_WITH_COLUMN, "same", "test")):
        return kind, argument
    if text == "random":
        return "kfold", ""
    if text in columns:
        return "column", text
    column_choices = [f"{kind}:COLUMN" for kind in _KINDS_WITH_COLUMN]
    choices = [*_KINDS_WITHOUT_ARGUMENT, *column_choices, "test:PREDICATE", "same:RUN"]
    raise PlacelensError(f"There is no split {text!r}. Choose from: {format_list(choices)}.")
