"""Generates the synthetic city's tracts and their ground truth.

Labels and street scenes disagree in a fixed fraction of the tracts, which bounds any model's accuracy.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np
import shapely

from placelens.synthetic.sampling import sample_fraction, sample_systematically

BOROUGHS = ("Westmere", "Old Town", "Eastfield")
_CENTRE = (-25.0, 0.5)  # the open Atlantic, so that nobody takes it for a real place
_TRACT_WIDTH_DEGREES = 0.007
# 100 m, so that no permit is matched to a neighbouring site's photos.
_MIN_SITE_DISTANCE_DEGREES = 0.0009
_MIN_INCOME = 24_000
_INCOME_RANGE = 60_000
# The probability of the low-access flag falls linearly from this value to 0 as income rises.
_MAX_LOW_ACCESS_PROBABILITY = 0.8
# Of the flagged tracts: those with a market that the atlas does not count.
_UNCOUNTED_MARKET_FRACTION = 0.06
# Of the unflagged tracts in the richer half: those without a market, since the flag also needs low income.
_RICH_WITHOUT_MARKET_FRACTION = 0.25
# Of the gentrifying tracts: those whose rents rise without any construction.
_NO_CONSTRUCTION_FRACTION = 0.1
# Of the non-gentrifying tracts: those beside a gentrifying one that are redeveloped too.
_SPILLOVER_FRACTION = 0.2


@dataclass
class Tract:
    """A census tract, with its ground truth and the (lon, lat) of its photographed sites."""

    id: str
    shape: shapely.Polygon
    borough: str
    income: int = 0
    low_access: bool = False
    has_market: bool = False
    status: str = "non-gentrifiable"
    is_redeveloped: bool = False
    sites: list[tuple[float, float]] = field(default_factory=list)


def generate_tracts(count: int, rng: Random) -> list[Tract]:
    """Partitions a rounded island into `count` tracts of similar size, numbered from west to east."""
    angle = np.linspace(0, 2 * np.pi, 180)
    radius = _TRACT_WIDTH_DEGREES * np.sqrt(count / np.pi)
    coast_radius = radius * (
        1 + 0.1 * np.sin(3 * angle + 1) + 0.06 * np.sin(5 * angle) + 0.03 * np.sin(9 * angle)
    )
    island = shapely.Polygon(
        np.c_[1.2 * coast_radius * np.cos(angle), coast_radius * np.sin(angle) / 1.2] + _CENTRE
    )
    centres = shapely.points(_sample_points(island, count, 0, rng))
    for _ in range(6):  # Lloyd's relaxation
        cells = shapely.get_parts(shapely.voronoi_polygons(shapely.MultiPoint(centres), extend_to=island))
        cells = shapely.intersection(cells, island)
        centres = shapely.centroid(cells)
    tracts = []
    for index, cell in enumerate(sorted(cells, key=lambda cell: cell.centroid.x)):
        borough_index = index * len(BOROUGHS) // count
        tract = Tract(f"99{2 * borough_index + 1:03d}{index + 1:04d}00", cell, BOROUGHS[borough_index])
        tract.sites = _sample_points(
            cell.buffer(-_MIN_SITE_DISTANCE_DEGREES / 2), rng.randint(6, 15), _MIN_SITE_DISTANCE_DEGREES, rng
        )
        tracts.append(tract)
    return tracts


def _sample_points(shape: Any, count: int, min_distance: float, rng: Random) -> list[tuple[float, float]]:
    """Samples up to `count` points in `shape`, at least `min_distance` apart, by rejection."""
    west, south, east, north = shape.bounds
    points: list[tuple[float, float]] = []
    for _ in range(100 * count):
        x = round(rng.uniform(west, east), 6)
        y = round(rng.uniform(south, north), 6)
        if shapely.contains_xy(shape, x, y) and all(
            abs(complex(x - other_x, y - other_y)) >= min_distance for other_x, other_y in points
        ):
            points.append((x, y))
            if len(points) == count:
                break
    return points


def assign_ground_truth(city: list[Tract], rng: Random) -> None:
    """Sets each tract's income, labels, and what its streets show."""
    for borough in BOROUGHS:
        tracts = [tract for tract in city if tract.borough == borough]
        southernmost = min(tracts, key=lambda tract: tract.shape.centroid.y)
        poorest_first = _sort_by_distance(tracts, southernmost, 0.8, rng)
        for rank, tract in enumerate(poorest_first):
            tract.income = round(_MIN_INCOME + _INCOME_RANGE * rank / len(tracts))
        poor_tracts = poorest_first[: len(tracts) // 2]
        for rank, tract in enumerate(_sort_by_distance(poor_tracts, poor_tracts[-1], 1.0, rng)):
            tract.status = "gentrifying" if rank < 0.4 * len(poor_tracts) else "non-gentrifying"
    _assign_food_access(city, rng)
    _assign_redevelopment(city, rng)


def _sort_by_distance(tracts: Iterable[Tract], anchor: Tract, noise_scale: float, rng: Random) -> list[Tract]:
    """Sorts `tracts` by distance from `anchor`, plus Gaussian noise of `noise_scale` tract widths."""
    noise = noise_scale * _TRACT_WIDTH_DEGREES
    return sorted(tracts, key=lambda tract: tract.shape.centroid.distance(anchor.shape) + rng.gauss(0, noise))


def _assign_food_access(city: list[Tract], rng: Random) -> None:
    """Sets `low_access`, which is more likely at low income, and `has_market`, usually its opposite."""
    poorest_first = sorted(city, key=lambda tract: tract.income)
    probabilities = [_MAX_LOW_ACCESS_PROBABILITY * (1 - rank / len(city)) for rank in range(len(city))]
    for tract, is_flagged in zip(poorest_first, sample_systematically(probabilities, rng), strict=True):
        tract.low_access = is_flagged
        tract.has_market = not is_flagged
    flagged = [tract for tract in city if tract.low_access]
    for tract in sample_fraction(flagged, _UNCOUNTED_MARKET_FRACTION, rng):
        tract.has_market = True
    rich_unflagged = [tract for tract in poorest_first[len(city) // 2 :] if not tract.low_access]
    for tract in sample_fraction(rich_unflagged, _RICH_WITHOUT_MARKET_FRACTION, rng):
        tract.has_market = False


def _assign_redevelopment(city: list[Tract], rng: Random) -> None:
    """Sets `is_redeveloped` for most gentrifying tracts, and for some of their non-gentrifying neighbours."""
    gentrifying = [tract for tract in city if tract.status == "gentrifying"]
    non_gentrifying = [tract for tract in city if tract.status == "non-gentrifying"]
    gentrifying_area = shapely.union_all([tract.shape for tract in gentrifying])
    neighbours = [tract for tract in non_gentrifying if tract.shape.touches(gentrifying_area)]
    spillover_count = min(round(_SPILLOVER_FRACTION * len(non_gentrifying)), len(neighbours))
    for tract in sample_fraction(gentrifying, 1 - _NO_CONSTRUCTION_FRACTION, rng):
        tract.is_redeveloped = True
    for tract in rng.sample(neighbours, spillover_count):
        tract.is_redeveloped = True
