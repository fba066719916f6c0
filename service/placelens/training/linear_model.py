"""Fits a linear model of vectors and covariates, with penalties selected on validation units.

This module must not import torch. The columns of a design are the scaled vector features, the scaled
covariates and a constant.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.training.fit_job import FitJob
from placelens.training.linear_solver import Block, LinearProblem, Solution, Spectrum, estimate_spectrum
from placelens.training.scaling import Scaling, sample_indices
from placelens.training.targets import Calibration, Targets
from placelens.utils.arrays import IndexArray

# Returns the scaled and pooled vector features of the units, of shape (units, vector_dim).
FeatureLoader = Callable[[IndexArray], NDArray[np.float32]]

# A larger design is sampled for the selection of penalties, and then read in blocks for the final fit.
MAX_DESIGN_VALUES = 64_000_000
_MIN_UNITS_PER_SAMPLED_UNIT = 3  # from here, steps that are solved on the sample save time
_BLOCK_ROWS = 2_048
# Tolerances are fractions of the loss. A design with few values is solved more precisely, at no real cost.
_SEARCH_TOLERANCE = 5e-4
_FINAL_TOLERANCE = 1e-4
_PRECISE_TOLERANCE_FACTOR = 1e-2
_MAX_PRECISE_VALUES = 300_000
_MIN_RELATIVE_IMPROVEMENT = 1e-3
_PENALTY_STEP = 4.0
_MAX_PENALTY_STEPS = 8
# On the summed loss. It only keeps a covariate that separates the classes, or repeats another, finite.
_NUMERIC_PENALTY = 0.05


class Penalties(NamedTuple):
    """L2 penalties on the mean loss: of standardised vector features, and of unscaled category effects."""

    vectors: float
    categories: float


@dataclass(frozen=True)
class LinearFit:
    """A fitted linear model. Its coefficients include the bias, and apply to the columns of a design."""

    coefficients: NDArray[np.float64]  # (outputs, columns), fitted on all training units
    member_coefficients: NDArray[np.float64]  # (members, outputs, columns), without the validation units
    validation_outputs: NDArray[np.float64]  # each from the member that did not train on the unit
    calibration: Calibration
    penalties: Penalties
    vector_dim: int
    training_metrics: tuple[float, float]  # the loss and the accuracy on the units that were in memory

    def split_coefficients(self, coefficients: NDArray[Any]) -> list[NDArray[np.float32]]:
        """Returns the vector weights, covariate weights and biases, each ([members,] columns, outputs)."""
        parts = np.split(coefficients.swapaxes(-1, -2), [self.vector_dim, coefficients.shape[-1] - 1], -2)
        return [np.ascontiguousarray(part, np.float32) for part in parts]


class _Candidate(NamedTuple):
    """The members' solution for one choice of penalties."""

    penalties: Penalties
    solution: Solution
    validation_outputs: NDArray[np.float64]
    calibration: Calibration


class LinearModelFitter:
    """Solves the members of `job` along a path of penalties, and refits the best on all training units."""

    def __init__(
        self,
        job: FitJob,
        targets: Targets,
        load_features: FeatureLoader,
        vector_dim: int,
        covariate_scaling: Scaling,
    ) -> None:
        self.job = job
        self.targets = targets
        self.load_features = load_features
        self.vector_dim = vector_dim
        self.covariate_scaling = covariate_scaling
        self.column_count = vector_dim + len(covariate_scaling.gain) + 1
        self.base_outputs = targets.constant_outputs

        members = job.validation_members
        self.validation_units = job.training_units[members >= 0]
        self.validation_members = members[members >= 0]
        other_units = job.training_units[members < 0]
        max_count = max(MAX_DESIGN_VALUES // self.column_count, len(self.validation_units))
        # The validation units come first.
        self.units = np.concatenate([self.validation_units, sample_indices(other_units, job.seed, max_count)])
        self.design = np.empty((len(self.units), self.column_count), np.float32)
        start = 0
        for batch in job.examples.iter_unit_batches(self.units, _BLOCK_ROWS):
            self._fill_design(batch, self.design[start : start + len(batch)])
            start += len(batch)
        self.spectra = self._estimate_spectra()
        self.tolerance_factor = _PRECISE_TOLERANCE_FACTOR if self.design.size <= _MAX_PRECISE_VALUES else 1

        masks = np.ones((job.settings.members, len(self.units)), bool)
        masks[self.validation_members, np.arange(len(self.validation_units))] = False
        self.member_problem = self._build_problem(masks)

    def fit_model(self) -> LinearFit:
        """Selects the penalties, and returns the final model with the members that validate it."""
        best = self._select_penalties()
        start = best.solution.coefficients.mean(0, keepdims=True)
        # Beside a network, which trains on every unit, the sample is enough.
        if len(self.units) == len(self.job.training_units) or self.job.uses_trainer:
            problem = self._build_problem(np.ones((1, len(self.units)), bool))
            final = self._solve_final(problem, start, self._expand_penalties(best.penalties))
        else:
            units = self.job.training_units[self.job.validation_members < 0]
            ratio = len(self.units) / len(units)  # a penalty is a prior, which more units outweigh
            penalties = Penalties(best.penalties.vectors * ratio, best.penalties.categories * ratio)
            final = self._solve_in_blocks(units, penalties, start)
            member_coefficients = final.coefficients.repeat(self.job.settings.members, 0)
            best = self._validate_solution(penalties, final._replace(coefficients=member_coefficients))
        outputs = self.design @ final.coefficients[0].T.astype(np.float32) + self.base_outputs
        base_coefficients = np.outer(self.base_outputs, np.arange(self.column_count) == self.column_count - 1)
        return LinearFit(
            coefficients=final.coefficients[0] + base_coefficients,
            member_coefficients=best.solution.coefficients + base_coefficients,
            validation_outputs=best.validation_outputs,
            calibration=best.calibration,
            penalties=best.penalties,
            vector_dim=self.vector_dim,
            training_metrics=(
                final.loss,
                self.targets.compute_accuracy(outputs, self.units),
            ),
        )

    def build_design(self, units: IndexArray) -> NDArray[np.float32]:
        """Returns the design of `units`."""
        return self._fill_design(units, np.empty((len(units), self.column_count), np.float32))

    def _fill_design(self, units: IndexArray, design: NDArray[np.float32]) -> NDArray[np.float32]:
        design[:, : self.vector_dim] = self.load_features(units)
        design[:, self.vector_dim : -1] = self.covariate_scaling.scale_values(
            self.job.examples.covariates[units]
        )
        design[:, -1] = 1
        return design

    def _estimate_spectra(self) -> list[Spectrum]:
        """Returns the spectra of the vector features and of the numeric covariates, where there are any."""
        class_count = self.targets.class_count
        output_count = self.job.settings.members * (class_count if class_count > 2 else 1)
        numeric_columns = np.arange(self.vector_dim, self.column_count - 1)
        if (is_category := self.job.examples.category_mask) is not None:
            numeric_columns = numeric_columns[~is_category]
        column_sets: list[slice | IndexArray] = [slice(self.vector_dim)] if self.vector_dim else []
        if len(numeric_columns):
            column_sets.append(numeric_columns)
        return [estimate_spectrum(self.design, columns, output_count) for columns in column_sets]

    def _build_problem(self, member_masks: NDArray[np.bool_]) -> LinearProblem:
        """Returns the problem in which each member trains on the units in memory that its mask selects."""
        weights = member_masks * self.targets.loss_weights[self.units]
        weights /= weights.sum(1, keepdims=True).clip(min=1e-12)
        block = Block(self.design, self.targets.values[self.units], weights.astype(np.float32))
        return LinearProblem(lambda: [block], self.base_outputs, self.spectra)

    def _expand_penalties(self, penalties: Penalties) -> NDArray[np.float64]:
        """Returns the penalty of each column of the design."""
        column_penalties = np.full(self.column_count, _NUMERIC_PENALTY / len(self.job.training_units))
        column_penalties[: self.vector_dim] = penalties.vectors
        if (is_category := self.job.examples.category_mask) is not None:
            gains = self.covariate_scaling.gain[is_category]
            column_penalties[self.vector_dim : -1][is_category] += penalties.categories * np.square(gains)
        return column_penalties

    def _select_penalties(self) -> _Candidate:
        """Changes one penalty at a time, in steps, for as long as the validation loss improves."""
        unit_count = len(self.units)
        zeros = np.zeros((self.job.settings.members, len(self.base_outputs), self.column_count))
        start = self.member_problem.evaluate_coefficients(zeros)
        best = self._fit_candidate(Penalties(max(self.vector_dim, 1) / unit_count, 1 / unit_count), start)
        is_category = self.job.examples.category_mask
        names = (
            ["vectors", "categories", "vectors"]
            if is_category is not None and is_category.any()
            else ["vectors"]
        )
        for name in names if self.vector_dim else names[1:2]:
            previous_best = best
            for step in (1 / _PENALTY_STEP, _PENALTY_STEP):
                if best is previous_best:
                    best = self._follow_penalty_path(best, name, step)
            if name == "categories" and best is previous_best:
                break
        return best

    def _follow_penalty_path(self, best: _Candidate, name: str, step: float) -> _Candidate:
        """Multiplies the penalty `name` by `step` repeatedly, and returns the last improvement on `best`."""
        for _ in range(_MAX_PENALTY_STEPS):
            penalties = best.penalties._replace(**{name: getattr(best.penalties, name) * step})
            candidate = self._fit_candidate(penalties, best.solution)
            if not candidate.calibration.loss < best.calibration.loss * (1 - _MIN_RELATIVE_IMPROVEMENT):
                break
            best = candidate
        return best

    def _fit_candidate(self, penalties: Penalties, start: Solution) -> _Candidate:
        tolerance = _SEARCH_TOLERANCE * self.tolerance_factor
        solution = self.member_problem.solve_from(start, self._expand_penalties(penalties), tolerance)
        return self._validate_solution(penalties, solution)

    def _solve_final(
        self, problem: LinearProblem, start: NDArray[np.float64], penalties: NDArray[np.float64]
    ) -> Solution:
        tolerance = _FINAL_TOLERANCE * self.tolerance_factor
        return problem.solve_from(problem.evaluate_coefficients(start), penalties, tolerance)

    def _validate_solution(self, penalties: Penalties, solution: Solution) -> _Candidate:
        """Scores and calibrates the members of `solution` on their validation units."""
        coefficients = solution.coefficients
        validation_count = len(self.validation_units)
        member_outputs = self.design[:validation_count] @ coefficients.swapaxes(1, 2).astype(np.float32)
        outputs = member_outputs[self.validation_members, np.arange(validation_count)] + self.base_outputs
        if self.targets.class_count:
            calibration = self.targets.fit_calibration(outputs, self.validation_units)
        else:  # a penalty that minimises the squared error leaves no slope to correct
            errors = outputs[:, 0] - self.targets.values[self.validation_units]
            loss = self.targets.get_validation_weights(self.validation_units) @ np.square(errors) / 2
            calibration = Calibration(1.0, np.zeros(1), float(loss))
        return _Candidate(penalties, solution, outputs, calibration)

    def _solve_in_blocks(
        self, units: IndexArray, penalties: Penalties, start: NDArray[np.float64]
    ) -> Solution:
        """Solves for `units` in several passes. Their blocks are cached if they fit the memory budget."""
        total_weight = self.targets.loss_weights[units].sum()

        def iter_blocks() -> Iterator[Block]:
            for batch in self.job.examples.iter_unit_batches(units, _BLOCK_ROWS):
                weights = (self.targets.loss_weights[batch] / total_weight).astype(np.float32)
                yield Block(self.build_design(batch), self.targets.values[batch], weights[None])

        fits_in_memory = len(units) * self.column_count * self.design.itemsize <= self.job.memory_budget_bytes
        cache = list(iter_blocks()) if fits_in_memory else None
        problem = LinearProblem(lambda: cache or iter_blocks(), self.base_outputs, self.spectra)
        column_penalties = self._expand_penalties(penalties)
        if len(units) < _MIN_UNITS_PER_SAMPLED_UNIT * len(self.units):
            return self._solve_final(problem, start, column_penalties)
        sample = self._build_problem(np.arange(len(self.units))[None] >= len(self.validation_units))
        damping = column_penalties * (len(units) / len(self.units) - 1)  # up to the sample's own penalties
        tolerance = _FINAL_TOLERANCE * self.tolerance_factor
        return problem.solve_with_sample(
            sample, problem.evaluate_coefficients(start), column_penalties, damping, tolerance
        )
