"""Plans and collects the fits of one run: the head in each fold, its baselines and the final head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.training.baselines.candidates import COMBINED_BASELINE, to_baseline_name
from placelens.training.baselines.sources import CAPTIONS, COVARIATES
from placelens.training.examples import Examples
from placelens.training.fit_job import FitJob, FitResult
from placelens.training.hyperparameters import Hyperparameters, resolve_baseline_hyperparameters
from placelens.training.inputs import ModelInputs
from placelens.training.metrics import MIN_GROUPS, Predictions
from placelens.training.splits import Split
from placelens.training.task import Dataset
from placelens.utils.arrays import IndexArray, get_unique_values

HEAD_VARIANT = "head"
FINAL_VARIANT = "final"  # the head refitted on all units after cross-validation
RANDOM_SPLIT_VARIANT = "random_split"
MEAN_POOLING_VARIANT = "mean_pooling"
FROZEN_VARIANT = "frozen"  # the baseline of a tuned head
# The run's head without its photos: on the captions, and on the captions and covariates.
CAPTION_VARIANTS = (to_baseline_name(CAPTIONS), COMBINED_BASELINE)

# Maps test units to the job that refits an upstream run without any row that could leak them.
UpstreamJobFactory = Callable[[IndexArray], FitJob]


def get_min_validation_loss(result: FitResult) -> float:
    """Returns the lowest validation loss of any epoch in a fit's `result`."""
    return float(result["curves"][:, 1].min())


@dataclass(frozen=True)
class Variant:
    """One model on one split. `jobs` and `results` are indexed by fold, then by candidate."""

    jobs: list[list[FitJob]]
    results: list[list[FitResult]]

    def select_candidate(self, fold: int) -> int:
        """Returns the candidate with the lowest validation loss, so test rows never affect the choice."""
        return int(np.argmin([get_min_validation_loss(result) for result in self.results[fold]]))

    def get_selected_results(self) -> list[FitResult]:
        """Returns the result of each fold's selected candidate."""
        return [results[self.select_candidate(fold)] for fold, results in enumerate(self.results)]

    @property
    def test_units(self) -> IndexArray:
        """The test units, fold after fold."""
        return np.concatenate([jobs[0].test_units for jobs in self.jobs])

    def get_predictions(self, candidate: int | None = None) -> Predictions:
        """Returns the predictions for `test_units`. `candidate=None` uses each fold's selected candidate."""
        examples = self.jobs[0][0].examples
        if candidate is None:
            results = self.get_selected_results()
        else:
            results = [fold_results[candidate] for fold_results in self.results]
        batches = [(result["outputs"], result["head.preference"]) for result in results]
        return convert_head_outputs(examples, self.test_units, batches)


def convert_head_outputs(
    examples: Examples, units: IndexArray, batches: Sequence[tuple[NDArray[Any], NDArray[Any]]]
) -> Predictions:
    """Converts `batches` of outputs for `units`, each with its head's class bias.

    The bias affects the selected class, and not the scores.
    """
    targets = examples.targets[units]
    weights = None if examples.weights is None else examples.weights[units]
    scores = np.concatenate([outputs for outputs, _ in batches])
    if not examples.class_count:
        return Predictions(targets, scores[:, 0], weights=weights)
    scores -= scores.max(1, keepdims=True)  # a softmax in place, since there can be millions of units
    np.exp(scores, out=scores)
    scores /= scores.sum(1, keepdims=True)
    predicted = np.concatenate([(outputs + class_bias).argmax(1) for outputs, class_bias in batches])
    return Predictions(targets, predicted, scores, weights)


def find_caption_sources(inputs: ModelInputs) -> list[int]:
    """Returns the indices into `Examples.sources` of the vectors that encode text."""
    vector_sets = inputs.vector_sets * len(inputs.id_columns)
    return [index for index, vector_set in enumerate(vector_sets) if vector_set.text_column]


def plan_variants(
    dataset: Dataset,
    candidates: Sequence[Hyperparameters],
    split: Split,
    random_split: Split | None = None,
    *,
    baselines: bool,
    seed: int,
    memory: float,
    upstream_job_factory: UpstreamJobFactory | None = None,
    fitted: NDArray[np.bool_] | None = None,
    for_tuning: bool = False,
    caption_sources: Sequence[int] = (),
) -> dict[str, list[list[FitJob]]]:
    """Returns a run's jobs, indexed by variant name, fold and candidate.

    `memory` and `fitted` become each job's `memory_budget_bytes` and `encoder_trained_mask`.
    `for_tuning` omits the final head and the mean pooling baseline. `caption_sources` comes from
    `find_caption_sources`.
    """
    examples = dataset.examples

    def make_job(training_units: IndexArray, test_units: IndexArray, split: Split) -> FitJob:
        has_enough_groups = len(get_unique_values(split.groups[training_units])) >= 2 * MIN_GROUPS
        return FitJob(
            examples=examples,
            settings=candidates[0],
            training_units=training_units,
            test_units=test_units,
            groups=split.groups if has_enough_groups else split.leakage_groups,
            seed=seed,
            memory_budget_bytes=memory,
            upstream_job=upstream_job_factory(test_units) if upstream_job_factory else None,
            encoder_trained_mask=fitted,
        )

    def make_fold_jobs(split: Split) -> list[FitJob]:
        return [
            make_job(split.get_training_units(fold), split.get_test_units(fold), split)
            for fold in range(len(split.fold_names))
        ]

    fold_jobs = make_fold_jobs(split)
    variants = {HEAD_VARIANT: _expand_candidates(fold_jobs, candidates)}
    if len(fold_jobs) > 1 and not for_tuning:  # with a hold-out, the tested head itself is saved
        final_job = make_job(np.arange(examples.unit_count), np.arange(0), split)
        variants[FINAL_VARIANT] = _expand_candidates([final_job], candidates)
    if not baselines:
        return variants

    if random_split is not None:
        variants[RANDOM_SPLIT_VARIANT] = _expand_candidates(make_fold_jobs(random_split), candidates)
    if dataset.task.bag and not for_tuning and any(candidate.pool != "mean" for candidate in candidates):
        mean_candidates = [replace(candidate, pool="mean") for candidate in candidates]
        variants[MEAN_POOLING_VARIANT] = _expand_candidates(fold_jobs, mean_candidates)
    if 0 < len(caption_sources) < len(examples.sources):
        caption_jobs = [_keep_sources(job, caption_sources) for job in fold_jobs]
        if dataset.covariates:
            variants[COMBINED_BASELINE] = _expand_candidates(caption_jobs, candidates)
            caption_examples = replace(
                caption_jobs[0].examples, covariates=examples.covariates[:, :0], category_mask=None
            )
            caption_jobs = [replace(job, examples=caption_examples) for job in caption_jobs]
        variants[to_baseline_name(CAPTIONS)] = _expand_candidates(caption_jobs, candidates)
    if dataset.covariates:
        covariate_examples = replace(
            examples, sources=[], difference=None, offsets=np.arange(examples.unit_count + 1)
        )
        jobs = [
            replace(job, examples=covariate_examples, upstream_job=None, encoder_trained_mask=None)
            for job in fold_jobs
        ]
        settings = resolve_baseline_hyperparameters(candidates[0], examples.unit_count)
        variants[to_baseline_name(COVARIATES)] = _expand_candidates(jobs, [settings])
    return variants


def list_jobs(jobs_by_variant: dict[str, list[list[FitJob]]]) -> list[FitJob]:
    """Returns the jobs of every variant, fold and setting, in that order."""
    return [job for folds in jobs_by_variant.values() for jobs in folds for job in jobs]


def fit_variants(
    jobs_by_variant: dict[str, list[list[FitJob]]],
    fit_all: Callable[[list[FitJob]], Sequence[Mapping[str, Any]]],
) -> dict[str, Variant]:
    """Runs all jobs in one call of `fit_all`, and groups the results as the jobs are grouped."""
    all_jobs = list_jobs(jobs_by_variant)
    results = ({key: np.asarray(value) for key, value in result.items()} for result in fit_all(all_jobs))
    return {
        name: Variant(folds, [[next(results) for _ in jobs] for jobs in folds])
        for name, folds in jobs_by_variant.items()
    }


def predict_majority_baseline(variant: Variant) -> Predictions:
    """Predicts each fold's most frequent training class, or its training mean in regression."""
    jobs = [fold_jobs[0] for fold_jobs in variant.jobs]
    examples = jobs[0].examples
    test_targets = examples.targets[variant.test_units]
    test_weights = None if examples.weights is None else examples.weights[variant.test_units]
    fold_sizes = [len(job.test_units) for job in jobs]
    training_sets = (
        (examples.targets[job.training_units], examples.get_unit_weights(job.training_units)) for job in jobs
    )
    if not examples.class_count:
        means = [np.average(targets, weights=weights) for targets, weights in training_sets]
        return Predictions(test_targets, np.repeat(means, fold_sizes), weights=test_weights)
    counts = np.array([np.bincount(*training_set, examples.class_count) for training_set in training_sets])
    # All folds get the same scores: their small differences would rank the test rows in reverse.
    scores = np.broadcast_to(counts.sum(0) / counts.sum(), (len(test_targets), examples.class_count))
    return Predictions(test_targets, np.repeat(counts.argmax(1), fold_sizes), scores, test_weights)


def _keep_sources(job: FitJob, source_indices: Sequence[int]) -> FitJob:
    """Returns `job`, and its upstream job, with only the vector sources at `source_indices`."""
    sources = [job.examples.sources[index] for index in source_indices]
    upstream_job = None if job.upstream_job is None else _keep_sources(job.upstream_job, source_indices)
    return replace(job, examples=replace(job.examples, sources=sources), upstream_job=upstream_job)


def _expand_candidates(jobs: list[FitJob], candidates: Sequence[Hyperparameters]) -> list[list[FitJob]]:
    """Returns, for each of `jobs`, one copy per distinct candidate."""
    return [[replace(job, settings=candidate) for candidate in dict.fromkeys(candidates)] for job in jobs]
