"""Scores one batch of units with a run's heads. A scorer can be pickled and sent to another node."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.training.conformal import find_set_members
from placelens.training.examples import Examples
from placelens.training.fitted_head import FittedHead
from placelens.training.inference import UnitOutputs, compute_probabilities
from placelens.training.novelty import NoveltyDetector
from placelens.utils.arrays import IndexArray, get_unique_values


class BatchScores(NamedTuple):
    """The result of `BatchScorer.score_batch`."""

    outputs: UnitOutputs
    is_novel: NDArray[np.bool_]  # for each row
    is_set_member: NDArray[np.bool_] | None  # (units, classes)
    fold_scores: NDArray[np.float16] | None  # (classes, units)


@dataclass(frozen=True)
class BatchScorer:
    """A run's heads, and the outputs that are requested of them."""

    head: FittedHead
    fold_heads: list[FittedHead]
    unit_folds: IndexArray  # each unit's index in `fold_heads`, or -1 for the saved `head`
    class_count: int  # 0 in regression
    detector: NoveltyDetector | None
    set_thresholds: NDArray[np.float64] | None
    with_fold_scores: bool
    fold_scores_omit_covariates: bool

    def create_outputs(self, examples: Examples) -> UnitOutputs:
        return UnitOutputs(examples, self.class_count, has_attention=self.head.config.pool == "gated")

    def score_batch(self, batch: Examples, units: IndexArray) -> BatchScores:
        """Scores `batch`, whose vectors are in memory. `units` are its indices in `unit_folds`."""
        folds = self.unit_folds[units]
        outputs = self.create_outputs(batch)
        for fold in get_unique_values(folds):
            head = self.head if fold < 0 else self.fold_heads[fold]
            for scored in head.score_units(batch, np.flatnonzero(folds == fold)):
                outputs.add_batch(scored, head.preference)
        is_novel = np.zeros(batch.row_count, bool)
        if self.detector:
            is_novel = self.detector.flag_vectors(_get_vectors(batch))
        scores = outputs.scores
        if self.fold_heads and self.class_count:
            scores = self._score_with_tested_heads(batch, folds, scores, omit_covariates=False)
        is_member = None if self.set_thresholds is None else find_set_members(scores.T, self.set_thresholds)
        if not self.with_fold_scores:
            return BatchScores(outputs, is_novel, is_member, None)
        if self.fold_scores_omit_covariates:
            scores = self._score_with_tested_heads(batch, folds, scores, omit_covariates=True)
        return BatchScores(outputs, is_novel, is_member, scores.astype(np.float16))

    def _score_with_tested_heads(
        self, batch: Examples, own_folds: IndexArray, scores: NDArray[Any], *, omit_covariates: bool
    ) -> NDArray[Any]:
        """Returns a copy of the `scores` of `batch`, (classes, units), from heads that were tested.

        A unit whose entry in `own_folds` is -1 gets the fold head that a hash of its vectors selects.
        """
        heads = self.fold_heads or [self.head]
        vectors = _get_vectors(batch)[0]
        row_hashes = vectors[:, :: max(vectors.shape[1] // 16, 1)].view(np.uint16).sum(1, dtype=np.int64)
        hashed_folds = np.add.reduceat(row_hashes, batch.offsets[:-1]) * 40_503 % 65_521 % len(heads)
        if omit_covariates:  # a head imputes NaN with the training mean
            batch = replace(batch, covariates=np.full_like(batch.covariates, np.nan))
            folds = np.where(own_folds < 0, hashed_folds, own_folds)
        else:  # `scores` already come from a unit's own fold
            folds = np.where(own_folds < 0, hashed_folds, -1)
        scores = scores.copy()
        for fold, head in enumerate(heads):
            for scored in head.score_units(batch, np.flatnonzero(folds == fold)):
                scores[:, scored.units] = compute_probabilities(scored.outputs)
        return scores


def _get_vectors(batch: Examples) -> list[NDArray[np.float16]]:
    return [source.vectors for source in batch.sources if isinstance(source.vectors, np.ndarray)]
