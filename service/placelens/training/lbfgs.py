"""L-BFGS for smooth convex functions, with a preconditioner and a warm start.

SciPy's L-BFGS-B accepts neither a preconditioner nor a known first gradient, and its import alone takes a
tenth of the time that a linear head may.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

_HISTORY_SIZE = 10
_MAX_ITERATIONS = 300
_MAX_BACKTRACKS = 12
_SUFFICIENT_DECREASE = 1e-4


class Evaluation(NamedTuple):
    """A function's value and gradient at `point`."""

    point: Vector
    value: float
    gradient: Vector


def minimize_convex(
    evaluate: Callable[[Vector], Evaluation],
    start: Evaluation,
    tolerance: float,
    precondition: Callable[[Vector], Vector] = lambda gradient: gradient,
) -> Evaluation:
    """Returns a point at which the next step is predicted to lower the value by less than `tolerance`.

    `precondition` multiplies by an approximate inverse Hessian.
    """
    current = start
    history: deque[tuple[Vector, Vector]] = deque(maxlen=_HISTORY_SIZE)  # steps and gradient changes
    for _ in range(_MAX_ITERATIONS):
        direction = -_apply_inverse_hessian(current.gradient, history, precondition)
        slope = float(np.vdot(direction, current.gradient))
        if not -slope / 2 > tolerance:
            break
        following = _search_line(evaluate, current, direction, slope)
        if following is None:  # rounding errors exceed the remaining decrease
            break
        step = following.point - current.point
        change = following.gradient - current.gradient
        if np.vdot(step, change) > 0:
            history.append((step, change))
        current = following
    return current


def _apply_inverse_hessian(
    gradient: Vector, history: deque[tuple[Vector, Vector]], precondition: Callable[[Vector], Vector]
) -> Vector:
    """The two-loop recursion (Nocedal and Wright, algorithm 7.4)."""
    if not history:
        return precondition(gradient)
    result = gradient.copy()
    weights = []
    for step, change in reversed(history):
        weights.append(np.vdot(step, result) / np.vdot(step, change))
        result -= weights[-1] * change
    step, change = history[-1]
    result = precondition(result) * (np.vdot(step, change) / np.vdot(change, precondition(change)))
    for (step, change), weight in zip(history, reversed(weights), strict=True):
        result += (weight - np.vdot(change, result) / np.vdot(step, change)) * step
    return result


def _search_line(
    evaluate: Callable[[Vector], Evaluation], current: Evaluation, direction: Vector, slope: float
) -> Evaluation | None:
    """Backtracks by quadratic interpolation to a sufficient decrease. Returns None if there is none."""
    length = 1.0
    for _ in range(_MAX_BACKTRACKS):
        trial = evaluate(current.point + length * direction)
        increase = trial.value - current.value
        if increase <= _SUFFICIENT_DECREASE * length * slope:
            return trial
        length *= min(max(0.1, -length * slope / (2 * (increase - length * slope))), 0.5)
    return None
