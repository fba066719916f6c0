"""Typed records for reading a stored `run.json`. This module must not import torch."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from placelens.store.runs import StoredRun
from placelens.training.features import Covariate
from placelens.training.inputs import InputsRecord
from placelens.training.preparation_record import PreparationRecord
from placelens.training.task import Task


def _define_stored_field(key: str, **options: Any) -> Any:
    """Defines a field whose `key` in `run.json` differs from its Python name."""
    return Field(validation_alias=key, serialization_alias=key, **options)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)


class HeadConfig(_Record):
    """The architecture of a head."""

    feature_dim: int = _define_stored_field("width")  # of a row's concatenated vectors
    covariate_count: int = _define_stored_field("covariates")
    output_count: int = _define_stored_field("outputs")  # the class count, or 1 in regression
    pool: str = "none"
    hidden_dim: int = _define_stored_field("hidden", default=0)
    attention_dim: int = _define_stored_field("attention_width", default=128)
    member_count: int = _define_stored_field("members", default=1)
    standardise: bool = True  # whether vectors are standardised and clipped
    # Whether a linear head is added to the network.
    is_blended: bool = _define_stored_field("blended", default=False)
    # The head whose hidden layer transforms the vectors into this head's input.
    upstream: "HeadConfig | None" = _define_stored_field("earlier", default=None)

    @property
    def pooling_modes(self) -> list[str]:
        """The statistics of a bag, "mean" or "max", that are pooled without attention."""
        # One row can decide a bag's class, so the linear model beside attention also gets each maximum.
        if self.is_blended and self.pool == "gated" and self.output_count > 1:
            return ["mean", "max"]
        return ["max" if self.pool == "max" else "mean"]


class SplitRecord(_Record):
    """The options of a run's split, with "auto" resolved."""

    kind: str
    argument: str
    fold_count: int = _define_stored_field("folds")  # 1 for a hold-out
    test_share: float
    block_metres: int | float | None  # an integer is not converted, so that `retrain` stores the same value
    buffer_metres: int | float | None = None


class RunCounts(_Record):
    """The size of a run's dataset."""

    row_count: int = _define_stored_field("rows")
    unit_count: int = _define_stored_field("units")
    test_unit_count: int = _define_stored_field("tested")


class RunRecord(_Record):
    """The fields of `run.json` that are needed to apply, compare or repeat a run.

    `RunReport` writes the file and documents its fields.
    """

    name: str
    task: Task
    inputs: InputsRecord
    from_run: str | None
    classes: list[Any]
    positive_class: Any = _define_stored_field("positive")
    covariates: list[Covariate]
    settings: dict[str, Any]  # the fields of `Hyperparameters`, or of `TuningHyperparameters`
    head_config: HeadConfig = _define_stored_field("shape")
    split: SplitRecord
    seed: int
    counts: RunCounts
    tuning: dict[str, Any] | None = None
    preparation: PreparationRecord | None = None
    subgroups: dict[str, Any] | None = None
    copied_from: str | None = None  # set when `predict` copies the run from another store
    forgotten_row_count: int | None = _define_stored_field("forgotten_rows", default=None)  # set by `forget`

    @property
    def was_refitted(self) -> bool:
        """Whether the saved head was trained on all of the run's rows. Otherwise it is the first fold's."""
        return self.split.fold_count > 1 and not self.tuning


def read_run_record(run: StoredRun) -> RunRecord:
    """Reads and parses the `run.json` of `run`."""
    return RunRecord.model_validate(run.read_record())
