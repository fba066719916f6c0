"""The definition of one fit, and its validation units. This module must not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from placelens.training.examples import Examples
from placelens.training.folds import assign_folds, compute_strata
from placelens.training.hyperparameters import Hyperparameters
from placelens.training.run_record import HeadConfig
from placelens.utils.arrays import IndexArray, get_unique_values
from placelens.utils.errors import PlacelensError

if TYPE_CHECKING:
    from placelens.training.trainer import StateDict, WorkerGroup

Array = TypeVar("Array")
# `curves`, `best_epoch`, the weights under `head.`, the test units' `outputs` and `attention` if there are
# any, and the `penalty` on the vector weights of a directly solved linear head.
FitResult = dict[str, NDArray[Any]]

HEAD_KEY_PREFIX = "head."
_MAX_VALIDATION_UNITS = 20_000
_MIN_VALIDATION_GROUPS = 10


@dataclass(frozen=True)
class FitJob:
    """Everything that determines one fit. It can be pickled and sent to a Ray worker."""

    examples: Examples
    settings: Hyperparameters
    training_units: IndexArray
    test_units: IndexArray
    groups: IndexArray  # each unit's group; validation sets consist of whole groups
    seed: int
    memory_budget_bytes: float = float("inf")  # for caching the scaled training rows
    upstream_job: "FitJob | None" = None  # fitted first; its hidden layer is this job's input
    # The units on which the tuned encoder that made the vectors was trained.
    encoder_trained_mask: NDArray[np.bool_] | None = None

    def fit(self, worker_group: "WorkerGroup") -> "StateDict":
        """Runs the job, and returns a `FitResult` whose values are tensors."""
        from placelens.training.fitting import fit_head

        return fit_head(self, worker_group)

    @cached_property
    def weights(self) -> "StateDict":
        """The fitted weights, computed once for all downstream jobs, in one process without checkpoints."""
        from placelens.training.trainer import WorkerGroup

        return extract_head_weights(self.fit(WorkerGroup()))

    @property
    def uses_trainer(self) -> bool:
        """Whether the job trains by gradient descent. Only then can several workers share it."""
        return self.settings.solver != "direct"

    @property
    def shape(self) -> HeadConfig:
        """The architecture of the job's head."""
        return HeadConfig(
            feature_dim=self.examples.feature_dim,
            covariate_count=self.examples.covariates.shape[1],
            output_count=self.examples.class_count or 1,
            pool=self.settings.pool,
            hidden_dim=self.settings.hidden,
            attention_dim=self.settings.attention_width,
            member_count=self.settings.members if self.uses_trainer else 1,
            upstream=None if self.upstream_job is None else self.upstream_job.shape,
            standardise=self.settings.standardise,
            is_blended=self.settings.solver == "blend",
        )

    @cached_property
    def validation_members(self) -> IndexArray:
        """For each training unit, the member that validates on it instead of training on it, or -1."""
        groups = self.groups[self.training_units]
        member_count = self.settings.members
        members = np.full(len(groups), -1)
        if self.settings.validation_share == 0:
            return members
        if len(get_unique_values(groups)) < 2:
            raise PlacelensError(
                "A fold leaves fewer than two groups to train on. Add rows, or change --split."
            )
        max_fraction = 1 / member_count
        fraction = max_fraction if member_count > 2 else min(self.settings.validation_share, max_fraction)
        fraction = min(fraction, _MAX_VALIDATION_UNITS / member_count / len(groups))

        # Units that a tuned encoder was trained on are too easy: calibrating on them causes overconfidence.
        is_eligible = np.ones(len(groups), bool)
        if self.encoder_trained_mask is not None:
            is_unseen = ~np.isin(groups, groups[self.encoder_trained_mask[self.training_units]])
            unseen_group_count = len(get_unique_values(groups[is_unseen]))
            if unseen_group_count >= max(_MIN_VALIDATION_GROUPS, 2 * member_count) and not is_unseen.all():
                is_eligible = is_unseen
                fraction = min(fraction / is_unseen.mean(), max_fraction)

        fold_weights = [fraction] * member_count
        if fraction * member_count < 0.999:  # one more fold for the units that no member validates on
            fold_weights.append(1 - fraction * member_count)
        strata = compute_strata(self.examples.targets[self.training_units], self.examples.class_count)
        rng = np.random.default_rng(self.seed)
        members[is_eligible] = assign_folds(groups[is_eligible], strata[is_eligible], fold_weights, rng)
        return np.where(members < member_count, members, -1)


def extract_head_weights(result: Mapping[str, Array]) -> dict[str, Array]:
    """Returns the head's state dict from a fit's `result`."""
    return {
        key.removeprefix(HEAD_KEY_PREFIX): value
        for key, value in result.items()
        if key.startswith(HEAD_KEY_PREFIX)
    }
