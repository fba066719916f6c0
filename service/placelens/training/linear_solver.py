"""Minimises an L2-penalised softmax or squared loss. This module must not import torch.

Several members, which differ only in their unit weights, are solved together. Coefficients have the shape
(members, outputs, columns). With two classes, the first output's are the negatives of the second's.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.training.lbfgs import Evaluation, Vector, minimize_convex
from placelens.training.targets import apply_softmax
from placelens.utils.arrays import IndexArray

_SKETCH_RANK = 64
_MAX_SKETCH_ROWS = 1_024
# A full eigendecomposition repays its cost if units * outputs * members exceeds this times dimensions**2.
_FULL_SPECTRUM_COST = 0.1
_MAX_GAIN_RATIO = 0.3  # between consecutive steps of `solve_with_sample`
_MIN_CURVATURE = 1e-4
_MIN_VARIANCE = 1e-5  # smaller eigenvalues are rounding error


class Block(NamedTuple):
    """Some units of a problem."""

    design: NDArray[np.float32]  # (units, columns)
    targets: NDArray[Any]  # class indices, or values in regression
    weights: NDArray[np.float32]  # (members, units); a member's weights sum to 1 over all blocks

    def compute_outputs(self, coefficients: NDArray[Any]) -> NDArray[np.float32]:
        """Returns outputs of shape (members, outputs, units)."""
        if coefficients.shape[1] == 2:
            outputs = self.compute_outputs(coefficients[:, 1:])
            return np.concatenate([-outputs, outputs], 1)
        matrix = coefficients.reshape(-1, coefficients.shape[-1]).astype(np.float32)
        return (matrix @ self.design.T).reshape(*coefficients.shape[:2], -1)

    def compute_gradient(self, residuals: NDArray[np.float32]) -> NDArray[np.float32]:
        """Returns the coefficients' gradient, given the outputs' gradient `residuals`."""
        if residuals.shape[1] == 2:
            gradient = self.compute_gradient(residuals[:, 1:])
            return np.concatenate([-gradient, gradient], 1)
        return (residuals.reshape(-1, len(self.design)) @ self.design).reshape(*residuals.shape[:2], -1)


@dataclass(frozen=True)
class Spectrum:
    """Approximates the second moments of `columns` by main directions and one variance for the rest."""

    columns: slice | IndexArray  # of a design; they all have the same penalty
    directions: NDArray[np.float32]  # (rank, columns), orthonormal
    variances: NDArray[np.float64]  # along `directions`
    residual_variance: float  # in their complement

    def apply_inverse_hessian(self, gradient: Vector, curvatures: Vector, penalty: float) -> Vector:
        """Divides the `gradient` of its columns by `curvatures` times their second moments plus `penalty`."""
        rank, column_count = self.directions.shape
        residual_scale = (rank < column_count) / (curvatures * self.residual_variance + penalty)
        scales = 1 / (curvatures * self.variances + penalty) - residual_scale
        components = gradient.reshape(-1, column_count).astype(np.float32) @ self.directions.T
        components = (components.reshape(*gradient.shape[:2], rank) * scales).astype(np.float32)
        return (components.reshape(-1, rank) @ self.directions).reshape(
            gradient.shape
        ) + gradient * residual_scale


def estimate_spectrum(
    design: NDArray[np.float32], columns: slice | IndexArray, output_count: int
) -> Spectrum:
    """Decomposes `columns` of `design`, exactly if that is cheap beside solving `output_count` outputs."""
    vectors = design[:, columns]
    unit_count, vector_dim = vectors.shape
    if vector_dim <= _SKETCH_RANK or unit_count * output_count >= _FULL_SPECTRUM_COST * vector_dim**2:
        sample = vectors[:: max(unit_count // (16 * vector_dim + _MAX_SKETCH_ROWS), 1)]
        variances, basis = np.linalg.eigh(sample.T @ sample / len(sample))
        return Spectrum(
            columns, np.ascontiguousarray(basis.T), variances.clip(min=_MIN_VARIANCE).astype(np.float64), 1.0
        )
    sample = vectors[:: -(-unit_count // _MAX_SKETCH_ROWS)]
    rank = min(_SKETCH_RANK, len(sample))
    projection = np.random.default_rng(0).standard_normal((len(sample), rank), np.float32)
    basis = np.linalg.qr(sample.T @ (sample @ (sample.T @ projection)))[0]
    projected = (vectors[:: max(unit_count // (4 * _MAX_SKETCH_ROWS), 1)] @ basis).astype(np.float64)
    variances, rotation = np.linalg.eigh(projected.T @ projected / len(projected))
    residual_sum = max(float(np.square(sample).sum()) / len(sample) - variances.sum(), 0)
    directions = np.ascontiguousarray((basis @ rotation).T, np.float32)
    return Spectrum(
        columns, directions, variances.clip(min=_MIN_VARIANCE), residual_sum / (vector_dim - rank)
    )


class Solution(NamedTuple):
    """Coefficients, and what is known there about one problem's loss without the penalty."""

    coefficients: Vector
    loss: float  # summed over the members
    gradient: Vector
    curvatures: Vector  # (outputs, 1): the mean second derivative with respect to each output


def _add_penalty(solution: Solution, penalties: Vector) -> Evaluation:
    penalty_gradient = solution.coefficients * penalties
    value = solution.loss + float(np.vdot(penalty_gradient, solution.coefficients)) / 2
    return Evaluation(solution.coefficients, value, solution.gradient + penalty_gradient)


@dataclass(frozen=True)
class LinearProblem:
    """The weighted loss of `coefficients @ design.T + base_outputs`. One output means regression."""

    iter_blocks: Callable[[], Iterable[Block]]
    base_outputs: NDArray[np.float64]
    spectra: Sequence[Spectrum]  # any other columns are treated as uncorrelated, with variance 1
    # Adds `gradient_shift @ (coefficients - shift_origin)` to the loss.
    gradient_shift: Vector | float = 0.0
    shift_origin: Vector | float = 0.0

    def evaluate_coefficients(self, coefficients: Vector) -> Solution:
        """Computes the loss and its derivatives, in one pass over the blocks."""
        output_count = len(self.base_outputs)
        gradient = np.zeros(coefficients.shape) + self.gradient_shift
        loss = float(np.vdot(gradient, coefficients - self.shift_origin))
        curvatures = np.full(output_count, 1.0 if output_count == 1 else _MIN_CURVATURE)
        for block in self.iter_blocks():
            residuals: NDArray[Any] = block.compute_outputs(coefficients)
            residuals += self.base_outputs[:, None].astype(np.float32)
            if output_count == 1:
                residuals -= block.targets
                losses = np.square(residuals[:, 0]) / 2
            else:
                target_entries = np.s_[:, block.targets, np.arange(len(block.targets))]
                losses = -residuals[target_entries]
                losses += apply_softmax(residuals)
                # The factor accounts for the outputs' constant sum.
                variances = residuals[0] * (1 - residuals[0])
                curvatures += variances @ block.weights[0] * output_count / (output_count - 1)
                residuals[target_entries] -= 1
            loss += float((losses * block.weights).sum(dtype=np.float64))
            residuals *= block.weights[:, None]
            gradient += block.compute_gradient(residuals)
        if output_count == 2:  # rounding must not break the symmetry of the two outputs
            curvatures[0] = curvatures[1]
        return Solution(coefficients, loss, gradient, curvatures[:, None])

    def solve_from(self, start: Solution, penalties: NDArray[np.float64], tolerance: float) -> Solution:
        """Minimises the loss plus `penalties @ coefficients**2 / 2`, to about `tolerance` times the loss."""
        latest = start

        def evaluate(coefficients: Vector) -> Evaluation:
            nonlocal latest
            latest = self.evaluate_coefficients(coefficients)
            return _add_penalty(latest, penalties)

        def precondition(gradient: Vector) -> Vector:
            return self._apply_preconditioner(gradient, latest.curvatures, penalties)

        point = minimize_convex(
            evaluate, _add_penalty(start, penalties), tolerance * start.loss, precondition
        ).point
        return latest if latest.coefficients is point else self.evaluate_coefficients(point)

    def solve_with_sample(
        self, sample: "LinearProblem", start: Solution, penalties: Vector, damping: Vector, tolerance: float
    ) -> Solution:
        """Like `solve_from`, in fewer passes, given a problem with a `sample` of the units.

        Each step minimises the sample's loss, shifted to have this problem's gradient, plus
        `damping @ step**2 / 2` (DANE: Shamir, Srebro and Zhang, 2014). If the steps converge slowly, the
        sample is not representative, and `solve_from` continues.
        """
        current = start
        previous_gain = np.inf
        while True:
            sample_start = sample.evaluate_coefficients(current.coefficients)
            shift = current.gradient - sample_start.gradient - damping * current.coefficients
            shifted = replace(sample, gradient_shift=shift, shift_origin=current.coefficients)
            shifted_start = sample_start._replace(gradient=sample_start.gradient + shift)
            coefficients = shifted.solve_from(shifted_start, penalties + damping, tolerance).coefficients
            following = self.evaluate_coefficients(coefficients)
            gain = _add_penalty(current, penalties).value - _add_penalty(following, penalties).value
            if not 0 < gain < _MAX_GAIN_RATIO * previous_gain:
                return self.solve_from(following if gain > 0 else current, penalties, tolerance)
            if gain * gain / previous_gain < tolerance * following.loss and previous_gain < np.inf:
                return following  # the next gain is predicted to be below the tolerance
            current = following
            previous_gain = gain

    def _apply_preconditioner(self, gradient: Vector, curvatures: Vector, penalties: Vector) -> Vector:
        """Multiplies by the inverse of an approximate Hessian."""
        result = gradient / (curvatures + penalties)
        for spectrum in self.spectra:
            columns = spectrum.columns
            penalty = penalties[columns][0]
            result[..., columns] = spectrum.apply_inverse_hessian(gradient[..., columns], curvatures, penalty)
        return result
