"""Finds cells to suppress so that given cells could have other counts, with every published count unchanged.

A table has its totals at index 0 of each axis. A cell (the origin) and a second index on each axis (the
opposite corner) define a hypercube, whose corners can be shifted together while every sum still holds. So if
all the corners are suppressed, the true table is indistinguishable from the shifted one. In a sparse table,
one hypercube allows only a small shift, so several are added up until the origin has moved far enough.

In a three-way table, a cell may have no non-empty sibling to take photos from. A diagonal hypercube then
treats two axes as one: it exchanges photos with a cell that differs on both, and shifts their totals too.
"""

from dataclasses import dataclass, replace
from itertools import pairwise, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
Mask = NDArray[np.bool_]
Costs = NDArray[np.float64]

LEVEL_COST_FACTOR = 1e5  # a total costs more than any cells below it
UNBOUNDED = 2**60


class _SearchRound(NamedTuple):
    """The effort of one round of the search for a hypercube."""

    start_count: int  # random starts
    candidate_count: int  # indices tried on each axis
    sweep_count: int  # passes over the axes


_SEARCH_ROUNDS = (_SearchRound(1, 4, 1), _SearchRound(2, 12, 2), _SearchRound(16, 24, 2))
_BATCH_COUNT = 12
_MAX_BATCH_SIZE = 8_192
_MAX_TRIALS = 16_384
_HYPERCUBES_PER_CELL = 10  # exceeded only to empty a total that has many cells
_LIMIT_COST = 1e9  # of passing a cell's limit
_INFEASIBLE_COST = 1e23  # finite, so that the descent can pass through a negative count


@dataclass(frozen=True)
class CountLimits:
    """Bounds that other outputs disclose. The search sets `is_passed` where it cannot keep within them."""

    lower: Counts
    upper: Counts
    is_passed: Mask

    @classmethod
    def create_unbounded(cls, shape: tuple[int, ...]) -> "CountLimits":
        """Returns limits that only keep the counts from being negative."""
        return cls(np.zeros(shape, np.int64), np.full(shape, UNBOUNDED), np.zeros(shape, bool))


class _Corner(NamedTuple):
    """One corner of each of several hypercubes."""

    position: int  # a bit for each axis on which it differs from the origin, so a cell has only one position
    flat_index: Counts
    sign: Counts
    room: Counts  # how far it can shift before it is negative
    limited_room: Counts  # how far it can shift within its limits


@dataclass(frozen=True)
class _Trials:
    """Cells to shift. The last axis of every array is the cell."""

    origin: Counts  # (axes, cells)
    shift: Counts
    # The corners of the cells' earlier hypercubes.
    earlier_positions: list[int]
    earlier_indices: Counts  # (corners, cells)
    earlier_shifts: Counts
    straight_axis: int | None = None  # for diagonal hypercubes, the axis that is not merged

    def take_cells(self, indices: Any) -> "_Trials":
        return replace(
            self,
            origin=self.origin[..., indices],
            shift=self.shift[..., indices],
            earlier_indices=self.earlier_indices[..., indices],
            earlier_shifts=self.earlier_shifts[..., indices],
        )


class HypercubeSearch:
    """Finds cheap hypercubes by coordinate descent, and suppresses them by setting `costs` to 0 in place."""

    def __init__(self, counts: Counts, costs: Costs, limits: CountLimits) -> None:
        self._shape = [size for size in counts.shape if size > 1]
        self._strides = [prod(self._shape[axis + 1 :]) for axis in range(len(self._shape))]
        self._counts = counts.ravel()
        self._costs = costs.reshape(-1)
        self._is_passed = limits.is_passed.reshape(-1)
        self._room_below = np.maximum(counts - limits.lower, 0).ravel()
        self._room_above = np.maximum(limits.upper - counts, 0).ravel()
        self._rng = np.random.default_rng(0)
        # For each axis, every line's indices with the non-empty cells first, and the number of those.
        is_empty = (counts == 0).reshape(self._shape)
        axes = range(len(self._shape))
        self._line_orders = [is_empty.argsort(axis, kind="stable").astype(np.int32).ravel() for axis in axes]
        self._line_sizes = [
            np.broadcast_to((~is_empty).sum(axis, np.int32, keepdims=True), self._shape).ravel()
            for axis in axes
        ]

    def protect_cells(self, shifts: Counts) -> None:
        """Suppresses enough cells that each cell could differ by its entry in `shifts`, or by less."""
        cells = np.flatnonzero(shifts)
        if not (self._shape and len(cells)):
            return
        # Totals and small batches first, so that later cells can reuse the suppressed corners.
        levels = (np.array(np.unravel_index(cells, self._shape)) == 0).sum(0)
        cells = cells[np.argsort(-levels, kind="stable")]
        geometric_bounds = np.geomspace(1, len(cells), _BATCH_COUNT).round()
        regular_bounds = np.arange(0, len(cells), _MAX_BATCH_SIZE)
        for start, end in pairwise(np.union1d(geometric_bounds, regular_bounds).astype(int)):
            self._protect_batch(cells[start:end], shifts.ravel()[cells[start:end]])

    def _protect_batch(self, cells: Counts, shifts: Counts) -> None:
        """Adds one hypercube at a time for each of `cells`, until their shifts add up to `shifts`."""
        no_corners = np.zeros((0, len(cells)), np.int64)
        pending = _Trials(np.array(np.unravel_index(cells, self._shape)), shifts, [], no_corners, no_corners)
        remaining_count = _HYPERCUBES_PER_CELL
        while len(pending.shift):
            opposite = self._find_feasible_opposite(pending)
            feasible_step = np.min([corner.room for corner in self._list_corners(pending, opposite)], 0)
            min_step = np.minimum(-(-np.abs(pending.shift) // remaining_count), feasible_step)
            trials = replace(pending, shift=np.sign(pending.shift) * min_step)
            straight_axes = self._select_hypercubes(trials, opposite)
            for axis in np.unique(straight_axes).tolist():
                shaped = replace(pending, straight_axis=None if axis < 0 else axis)
                pending = self._suppress_hypercubes(shaped, opposite, min_step, straight_axes == axis)
            pending = pending.take_cells(pending.shift != 0)
            remaining_count = max(remaining_count - 1, 1)

    def _suppress_hypercubes(
        self, trials: _Trials, opposite: Counts, min_step: Counts, is_selected: Mask
    ) -> _Trials:
        """Suppresses the selected cells' hypercubes, and returns `trials` after their largest shifts."""
        selected = trials.take_cells(is_selected)
        corners = self._list_corners(selected, opposite[:, is_selected])
        rooms = np.array([corner.limited_room for corner in corners])
        step = np.clip(rooms.min(0), min_step[is_selected], np.abs(selected.shift))
        indices, shifts = np.zeros((2, len(corners), len(is_selected)), np.int64)
        indices[:, is_selected] = [corner.flat_index for corner in corners]
        shifts[:, is_selected] = [corner.sign * step for corner in corners]
        self._costs[indices[:, is_selected]] = 0
        self._is_passed[indices[:, is_selected][rooms < step]] = True
        return _Trials(
            origin=trials.origin,
            shift=trials.shift - shifts[0],
            earlier_positions=trials.earlier_positions + [corner.position for corner in corners],
            earlier_indices=np.vstack([trials.earlier_indices, indices]),
            earlier_shifts=np.vstack([trials.earlier_shifts, shifts]),
        )

    def _select_hypercubes(self, trials: _Trials, opposite: Counts) -> Counts:
        """Improves `opposite` in place, and returns each hypercube's `straight_axis`, or -1 for None."""
        costs = self._compute_costs(trials, opposite)
        straight_axes = np.full(len(costs), -1)
        levels = (trials.origin == 0).sum(0)
        for search_round in _SEARCH_ROUNDS:
            # The last round is slow, so it is only for cells that would suppress a higher-level total.
            acceptable_cost = LEVEL_COST_FACTOR ** (levels + 1) * (search_round == _SEARCH_ROUNDS[-1])
            is_improved = self._improve_opposite(
                trials, opposite, costs, costs > acceptable_cost, search_round
            )
            straight_axes[is_improved] = -1
            if len(self._shape) < 3 or search_round == _SEARCH_ROUNDS[0]:
                continue
            for axis in range(3):
                is_pending = (costs > LEVEL_COST_FACTOR) & (np.delete(trials.origin, axis, 0) > 0).all(0)
                diagonal = replace(trials, straight_axis=axis)
                straight_axes[self._improve_opposite(diagonal, opposite, costs, is_pending, search_round)] = (
                    axis
                )
        return straight_axes

    def _find_feasible_opposite(self, trials: _Trials) -> Counts:
        """Returns opposite corners that shift one innermost cell and its totals. That is always feasible.

        Where the origin is a total, that cell is the largest that the earlier hypercubes left in it.
        """
        opposite = np.zeros_like(trials.origin)
        flat_indices = np.array(self._strides) @ trials.origin
        for axis, (size, stride) in enumerate(zip(self._shape, self._strides, strict=True)):
            is_total = trials.origin[axis] == 0
            line = flat_indices[is_total, None] + np.arange(1, size) * stride
            counts = self._counts[line]
            corners = trials.earlier_indices[:, is_total]
            line_indices, remainders = np.divmod(corners - flat_indices[is_total], stride)
            is_on_line = (remainders == 0) & (line_indices > 0) & (line_indices < size)
            shifts = trials.earlier_shifts[:, is_total][is_on_line]
            np.add.at(counts, (np.nonzero(is_on_line)[1], line_indices[is_on_line] - 1), shifts)
            opposite[axis, is_total] = 1 + counts.argmax(1)
            flat_indices += opposite[axis] * stride
        return opposite

    def _improve_opposite(
        self, trials: _Trials, opposite: Counts, costs: Costs, is_pending: Mask, search_round: _SearchRound
    ) -> Mask:
        """Updates `opposite` and `costs` where one round finds a cheaper hypercube, and returns where."""
        is_improved = np.zeros(len(costs), bool)
        pending = np.flatnonzero(is_pending)
        start_count = search_round.start_count
        for start in range(0, len(pending), _MAX_TRIALS // start_count):
            chunk = pending[start : start + _MAX_TRIALS // start_count]
            repeated = np.tile(chunk, start_count)
            trial_opposites, trial_costs = self._run_descent(
                trials.take_cells(repeated), opposite[:, repeated], search_round
            )
            best = trial_costs.reshape(start_count, -1).argmin(0) * len(chunk) + np.arange(len(chunk))
            is_cheaper = trial_costs[best] < costs[chunk]
            opposite[:, chunk[is_cheaper]] = trial_opposites[:, best[is_cheaper]]
            costs[chunk[is_cheaper]] = trial_costs[best[is_cheaper]]
            is_improved[chunk[is_cheaper]] = True
        return is_improved

    def _run_descent(
        self, trials: _Trials, opposite: Counts, search_round: _SearchRound
    ) -> tuple[Counts, Costs]:
        """Moves `opposite` at random, improves it one axis at a time, and returns it with its costs."""
        axes = range(len(self._shape))
        for axis in axes:
            start = self._sample_line(trials.origin, axis)
            opposite[axis] = np.where(start == trials.origin[axis], opposite[axis], start)
        costs = self._compute_costs(trials, opposite)
        for _, axis in product(range(search_round.sweep_count), axes):
            pending = np.flatnonzero(costs > 0)
            if not len(pending):
                break
            pending_trials = trials.take_cells(pending[None])
            current = opposite[:, None, pending]
            size = self._shape[axis]
            if size <= search_round.candidate_count:
                candidates = np.arange(size)[:, None].repeat(len(pending), 1)
            else:
                # Some corners must be non-empty, so each candidate is such a cell on one edge's line.
                is_opposite = self._rng.random((len(axes), search_round.candidate_count, 1)) < 0.5
                candidates = self._sample_line(np.where(is_opposite, current, pending_trials.origin), axis)
                candidates[0] = 0
            trial_opposites = [candidates if other == axis else current[other] for other in axes]
            trial_costs = self._compute_costs(pending_trials, trial_opposites)
            trial_costs[candidates == pending_trials.origin[axis]] = np.inf
            best = trial_costs.argmin(0), np.arange(len(pending))
            is_cheaper = trial_costs[best] < costs[pending]
            opposite[axis, pending[is_cheaper]] = candidates[best][is_cheaper]
            costs[pending[is_cheaper]] = trial_costs[best][is_cheaper]
        return opposite, costs

    def _sample_line(self, cells: Counts, axis: int) -> Counts:
        """Returns the index on `axis` of a random non-empty cell on the line through each of `cells`."""
        starts = sum(cells[other] * stride for other, stride in enumerate(self._strides) if other != axis)
        ranks = (self._rng.random(cells.shape[1:]) * self._line_sizes[axis][starts]).astype(np.int64)
        return self._line_orders[axis][starts + ranks * self._strides[axis]].astype(np.int64)

    def _list_corners(self, trials: _Trials, opposite: Any) -> list[_Corner]:
        """Returns the hypercubes' corners, the origin first.

        A cell shifts in the same direction as a total, and in the opposite direction to a sibling.
        """
        origin = trials.origin
        offsets = [(opposite[axis] - origin[axis]) * stride for axis, stride in enumerate(self._strides)]
        flat_origin = sum(index * stride for index, stride in zip(origin, self._strides, strict=True))
        direction = np.sign(trials.shift)
        shifted: list[tuple[int, Any, Any]] = [(0, flat_origin, direction)]
        straight_axes = list(range(len(origin)))
        if trials.straight_axis is not None:
            straight_axes.remove(trials.straight_axis)
            position = sum(1 << axis for axis in straight_axes)
            flat_diagonal = flat_origin + sum(offsets[axis] for axis in straight_axes)
            shifted.append((position, flat_diagonal, -direction))
            for axis in straight_axes:
                shifted.append((1 << axis, flat_origin - origin[axis] * self._strides[axis], direction))
                shifted.append((position, flat_diagonal - opposite[axis] * self._strides[axis], -direction))
            straight_axes = [trials.straight_axis]
        for axis in straight_axes:
            factor = np.where((origin[axis] == 0) | (opposite[axis] == 0), 1, -1)
            shifted += [
                (bits | 1 << axis, index + offsets[axis], sign * factor) for bits, index, sign in shifted
            ]

        corners = []
        for position, index, sign in shifted:
            earlier = zip(
                trials.earlier_positions, trials.earlier_indices, trials.earlier_shifts, strict=True
            )
            moved = sum((index == other) * shift for bits, other, shift in earlier if bits == position)
            is_decreasing = sign < 0
            room = np.where(is_decreasing, self._counts[index] + moved, UNBOUNDED)
            limited_room = np.where(
                is_decreasing, self._room_below[index] + moved, self._room_above[index] - moved
            )
            corners.append(_Corner(position, index, sign, room, limited_room))
        return corners

    def _compute_costs(self, trials: _Trials, opposite: Any) -> Costs:
        """Returns the cost of the cells that each hypercube would newly suppress."""
        step = np.abs(trials.shift)
        costs: Any = 0
        for corner in self._list_corners(trials, opposite):
            penalty = np.where(
                corner.room < step, _INFEASIBLE_COST, (corner.limited_room < step) * _LIMIT_COST
            )
            costs = costs + self._costs[corner.flat_index] + penalty
        if trials.straight_axis is not None:  # the diagonal cell must not be a total
            first, second = (opposite[axis] for axis in range(3) if axis != trials.straight_axis)
            costs = costs + 100 * _INFEASIBLE_COST * ((first == 0) * 1 + (second == 0))
        return costs
