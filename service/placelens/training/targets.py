"""A fit's targets and weights, and the calibration of outputs against them. It must not import torch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.training.examples import Examples
from placelens.training.hyperparameters import Hyperparameters
from placelens.training.lbfgs import Evaluation, Vector, minimize_convex
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError

_ABSENT_CLASS_OFFSET = -30  # makes the probability of a class without training units negligible
_LOGIT_SLOPE_BOUNDS = (0.02, 100.0)
_MAX_REGRESSION_SLOPE = 4.0
_CALIBRATION_TOLERANCE = 1e-6
_MIN_FREQUENCY = 1e-9
_BLEND_FRACTIONS = np.linspace(0.05, 0.95, 7)


class Calibration(NamedTuple):
    """Maps outputs to `outputs * slope + offset`. A slope on logits is an inverse temperature."""

    slope: float
    offset: NDArray[np.float64]
    loss: float  # the weighted mean loss of the calibrated outputs on which it was fitted

    def apply_to_outputs(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        """Returns the calibrated `outputs`, of shape (units, outputs)."""
        return outputs * self.slope + self.offset


class Targets:
    """Every unit's target and weight. All statistics come from `training_units` only.

    A regression target is standardised. `sample_weights` average 1 over the training units, and
    `loss_weights` are their product with the class weights.
    """

    def __init__(self, examples: Examples, training_units: IndexArray, settings: Hyperparameters) -> None:
        self.class_count = examples.class_count
        self.settings = settings
        weights = examples.get_unit_weights(np.arange(examples.unit_count))
        if not weights[training_units].any():
            raise PlacelensError("Every training row of a fold has the weight 0. Check the weight column.")
        self.sample_weights = weights / weights[training_units].mean()
        training_weights = self.sample_weights[training_units]
        training_targets = examples.targets[training_units]
        if self.class_count:
            self.values = examples.targets
            self.mean = 0.0
            self.std = 1.0
            class_totals = np.bincount(training_targets, training_weights, self.class_count)
            self.frequencies = class_totals / len(training_units)
            self.class_weights = self._compute_class_weights()
            self.loss_weights = self.sample_weights * self.class_weights[self.values]
        else:
            self.mean = float(np.average(training_targets, weights=training_weights))
            variance = np.average((training_targets - self.mean) ** 2, weights=training_weights)
            self.std = float(variance**0.5) or 1.0
            self.values = ((examples.targets - self.mean) / self.std).astype(np.float32)
            self.loss_weights = self.sample_weights

    def _compute_class_weights(self) -> NDArray[np.float64]:
        if self.settings.loss == "sigmoid" and self.class_count != 2:
            raise PlacelensError(f"--loss sigmoid needs two classes, and the label has {self.class_count}.")
        is_present = self.frequencies > 0
        if self.settings.class_weight == "none":
            return np.ones(self.class_count)
        weights = np.where(is_present, 1 / (is_present.sum() * self.frequencies.clip(_MIN_FREQUENCY)), 1)
        return weights / weights[0] if self.settings.loss == "sigmoid" else weights

    @property
    def constant_outputs(self) -> NDArray[np.float64]:
        """The constant outputs that minimise the training loss, with at least about one unit per class."""
        if not self.class_count:
            return np.zeros(1)
        logits = np.log((self.frequencies * self.class_weights).clip(0.5 / len(self.values)))
        return logits - logits[0] if self.settings.loss == "sigmoid" else logits - logits.mean()

    def get_validation_weights(self, units: IndexArray) -> NDArray[np.float64]:
        """Returns weights that sum to 1. Classes get their training frequencies, which are more precise."""
        weights = self.sample_weights[units] + _MIN_FREQUENCY
        if self.class_count:
            classes = self.values[units]
            weights *= (
                (self.frequencies.clip(_MIN_FREQUENCY)[classes]) / np.bincount(classes, weights)[classes]
            )
        return weights / weights.sum()

    def compute_accuracy(self, outputs: NDArray[Any], units: IndexArray) -> float:
        """Returns the fraction of `units` whose largest output is their class, or NaN in regression."""
        return float(np.mean(outputs.argmax(1) == self.values[units])) if self.class_count else np.nan

    def fit_calibration(self, outputs: NDArray[Any], units: IndexArray) -> Calibration:
        """Fits a calibration to the held-out `outputs` of `units`, which have the shape (units, outputs)."""
        weights = self.get_validation_weights(units)
        if self.class_count:
            return self._calibrate_logits(outputs, self.values[units], weights)
        # The least-squares slope undoes the shrinkage from dropout and early stopping.
        values = outputs[:, 0]
        slope = (weights @ (values * self.values[units])) / (weights @ values**2 + 1e-12)
        slope = float(slope.clip(0, _MAX_REGRESSION_SLOPE))
        return Calibration(
            slope, np.zeros(1), float(weights @ (values * slope - self.values[units]) ** 2 / 2)
        )

    def _calibrate_logits(
        self, outputs: NDArray[Any], classes: IndexArray, weights: NDArray[np.float64]
    ) -> Calibration:
        """Fits the slope and the class offsets by maximum likelihood.

        At the optimum, each class's mean probability equals its frequency.
        """
        # As in Platt's method, n validation units cannot justify a probability above about 1 - 1/n.
        smoothing = 1 / (len(classes) + 2)
        expected = np.outer(self.frequencies * smoothing, weights)
        expected[classes, np.arange(len(classes))] += (1 - smoothing) * weights
        # A class without validation units gets its frequency from every unit.
        is_validated = np.bincount(classes, minlength=self.class_count) > 0
        expected += np.outer(np.where(is_validated, 0, self.frequencies), weights)
        unit_totals = expected.sum(0)
        class_totals = expected.sum(1)

        centre = weights @ outputs  # centring nearly decouples the slope from the offsets
        logits = np.ascontiguousarray((outputs - centre).T)
        observed_logits = float(np.vdot(expected, logits))

        def evaluate(variables: Vector) -> Evaluation:
            slope, offset = variables[0], variables[1:]
            probabilities = logits * slope + offset[:, None]
            log_normalisers = apply_softmax(probabilities)
            probabilities *= unit_totals
            loss = unit_totals @ log_normalisers - slope * observed_logits - class_totals @ offset
            slope_gradient = np.vdot(probabilities, logits) - observed_logits
            return Evaluation(variables, loss, np.append(slope_gradient, probabilities.sum(1) - class_totals))

        def minimize_loss(slope: float, slope_step: float) -> Evaluation:
            prior = np.where(
                self.frequencies > 0, np.log(self.frequencies.clip(_MIN_FREQUENCY)), _ABSENT_CLASS_OFFSET
            )
            steps = np.append(slope_step, 1 / (self.frequencies + smoothing))  # inverse curvatures
            start = evaluate(np.append(slope, prior))
            return minimize_convex(evaluate, start, _CALIBRATION_TOLERANCE, lambda gradient: gradient * steps)

        solution = minimize_loss(1, 2 / (weights @ logits.var(0) + 1e-9))
        slope = float(solution.point[0].clip(*_LOGIT_SLOPE_BOUNDS))
        if slope != solution.point[0]:  # the loss is convex, so the constrained optimum is at the bound
            solution = minimize_loss(slope, 0)
        return Calibration(slope, solution.point[1:] - slope * centre, float(solution.value))

    def estimate_blend_fraction(self, first: NDArray[Any], second: NDArray[Any], units: IndexArray) -> float:
        """Returns the weight of `second` in an average of two models' calibrated held-out outputs.

        It is the posterior mean under a uniform prior, so few `units` give about 0.5.
        """
        losses = np.array(
            [
                self.fit_calibration(first + fraction * (second - first), units).loss
                for fraction in _BLEND_FRACTIONS
            ]
        )
        if not self.class_count:  # the Gaussian negative log-likelihood, with its variance estimated
            losses = np.log(losses + 1e-12) / 2
        return float(np.average(_BLEND_FRACTIONS, weights=np.exp(len(units) * (losses.min() - losses))))

    def build_output_buffers(self, calibration: Calibration | None) -> dict[str, NDArray[np.float64]]:
        """Returns a head's `slope`, `offset` and `preference`. They also undo the target's scaling."""
        output_count = self.class_count or 1
        slope, offset, _ = calibration or Calibration(1.0, np.zeros(output_count), np.nan)
        preference = np.zeros(output_count)
        if self.class_count and self.settings.decision_rule == "balanced":
            # Uncalibrated logits already include the class weights of the loss.
            frequencies = self.frequencies if calibration else self.frequencies * self.class_weights
            preference = np.where(frequencies > 0, -np.log(frequencies.clip(_MIN_FREQUENCY)), 0)
        return {
            "slope": np.array(slope * self.std),
            "offset": offset * self.std + self.mean,
            "preference": preference,
        }


def apply_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    """Replaces `logits`, (..., classes, units), with probabilities. Returns each unit's log normaliser."""
    maxima = logits.max(-2, keepdims=True)
    logits -= maxima
    np.exp(logits.clip(min=-60, out=logits), out=logits)  # clipping avoids slow subnormal numbers
    totals = logits.sum(-2, keepdims=True)
    logits /= totals
    return (maxima + np.log(totals))[..., 0, :]
