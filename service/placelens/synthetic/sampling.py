"""Random samples of fixed size, so that a planted rate holds in a small city as it does in a large one."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from random import Random
from typing import TypeVar

T = TypeVar("T")


def sample_fraction(population: Sequence[T], fraction: float, rng: Random) -> list[T]:
    """Returns a simple random sample of `fraction` of `population`, rounded to the nearest count."""
    return rng.sample(population, round(fraction * len(population)))


def sample_systematically(probabilities: Iterable[float], rng: Random) -> list[bool]:
    """Returns one flag per probability. The count of true flags is within 1 of the probabilities' sum."""
    totals = accumulate(probabilities, initial=rng.random())
    return [int(end) > int(start) for start, end in pairwise(totals)]
