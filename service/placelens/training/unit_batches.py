"""Divides a scan of examples into tasks, for the cores of this machine or the nodes of a cluster."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

import numpy as np

from placelens.retrieval.kernels import map_in_parallel
from placelens.store import Store
from placelens.training.examples import Examples, VectorSource
from placelens.utils.arrays import IndexArray
from placelens.utils.task_map import map_tasks

Result = TypeVar("Result")
# Takes a batch of examples whose vectors are in memory, and the indices that its units have among all units.
BatchFunction = Callable[[Examples, IndexArray], Result]

_TASK_ROWS = 65_536


def map_unit_batches(
    function: BatchFunction[Result], examples: Examples, *, cluster_store: Store | None = None
) -> Iterator[tuple[IndexArray, Result]]:
    """Yields consecutive batches of all units, each with its result of `function`.

    With a `cluster_store`, the nodes of the available cluster read the vectors from it, and `function` and
    `examples` must be picklable. The batches are the same either way, and so are the results.
    """
    unit_ranges = [
        range(units[0], units[-1] + 1)
        for units in examples.iter_unit_batches(np.arange(examples.unit_count), _TASK_ROWS)
    ]
    if cluster_store is None:
        batches = chain.from_iterable(_split_range(examples, unit_range) for unit_range in unit_ranges)
        return map_batches(function, examples, list(batches))
    return chain.from_iterable(map_tasks(cluster_store, score_unit_range, (function, examples), unit_ranges))


def score_unit_range(
    shared: tuple[BatchFunction[Result], Examples], unit_range: range
) -> list[tuple[IndexArray, Result]]:
    """Runs one task of `map_unit_batches`."""
    function, examples = shared
    return list(map_batches(function, examples, list(_split_range(examples, unit_range))))


def _load_batch(examples: Examples, units: IndexArray) -> Examples:
    """Returns unlabelled examples of `units`, with their vectors in memory."""
    rows = examples.get_row_indices(units)
    return Examples.from_unlabelled(
        sources=[
            VectorSource(source.take_vectors(rows), np.arange(len(rows))) for source in examples.sources
        ],
        difference=examples.difference,
        offsets=np.append(0, np.cumsum(examples.get_unit_sizes(units))),
        covariates=examples.covariates[units],
    )


def _split_range(examples: Examples, unit_range: range) -> Iterator[IndexArray]:
    return examples.iter_unit_batches(np.arange(unit_range.start, unit_range.stop))


def map_batches(
    function: BatchFunction[Result], examples: Examples, batches: list[IndexArray]
) -> Iterator[tuple[IndexArray, Result]]:
    """Yields each of `batches` of units with its result of `function`, using every core of this machine."""

    def process_batch(units: IndexArray) -> tuple[IndexArray, Result]:
        return units, function(_load_batch(examples, units), units)

    return (map_in_parallel if len(batches) > 1 else map)(process_batch, batches)
