"""Generates a synthetic city with known ground truth, in the file formats that agencies publish.

Each part has its own seeded random generator, so a change to one part leaves the others as they were.
"""

import json
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Any

from placelens.synthetic.city_files import PhotoRenderer, Tables, write_map, write_table
from placelens.synthetic.city_food import generate_food_data
from placelens.synthetic.city_streets import generate_street_data
from placelens.synthetic.city_tracts import Tract, assign_ground_truth, generate_tracts
from placelens.utils.progress import ProgressCallback, discard_progress

_CPI_BY_YEAR = {year: round(100 * 1.02 ** (year - 2007), 1) for year in range(2007, 2021)}
_GROWTH_BY_STATUS = {"gentrifying": 3, "non-gentrifiable": 1, "non-gentrifying": 0}


def generate_city(
    directory: Path, *, tracts: int, seed: int = 0, progress: ProgressCallback = discard_progress
) -> None:
    """Writes the photos, maps and tables of all three studies. `truth.json` is last, and marks completion."""
    rng = Random(seed)
    renderer = PhotoRenderer(directory)
    tables: Tables = defaultdict(list)
    city = generate_tracts(tracts, rng)
    assign_ground_truth(city, rng)
    for tract in city:
        generate_street_data(tract, Random(f"{seed}-streets-{tract.id}"), renderer, tables)
        _generate_census_data(tract, rng, tables)
    tables["cpi"] = [{"year": year, "cpi": level} for year, level in _CPI_BY_YEAR.items()]
    for name, rows in tables.items():
        write_table(directory / f"{name}.csv", rows)
    write_map(
        directory / "tracts.geojson",
        [({"GEOID": tract.id, "city": tract.borough}, tract.shape) for tract in city],
    )
    truth = {
        "low_access": {tract.id: tract.low_access for tract in city},
        "status": {tract.id: tract.status for tract in city},
        "has_market": {tract.id: tract.has_market for tract in city},
        "redeveloped": {tract.id: tract.is_redeveloped for tract in city},
        "spillover": [
            tract.id for tract in city if tract.is_redeveloped and tract.status == "non-gentrifying"
        ],
    }
    truth |= generate_food_data(renderer, [tract.shape for tract in city], seed)
    truth["subjects"] = renderer.get_subjects()
    renderer.render_photos(progress)
    (directory / "truth.json").write_text(json.dumps(truth, indent=1))


def _generate_census_data(tract: Tract, rng: Random, tables: Tables) -> None:
    """Adds the tract's rows to the food access atlas, income, crosswalk and both ACS tables."""

    def build_acs_row(geoid: str, income: float, degree_fraction: float) -> dict[str, Any]:
        estimates = {
            "income": income,
            "rent": income / 50,
            "value": income * 5,
            "degrees": 2_400 * degree_fraction,
        }
        estimates |= {"households": 1_300, "adults": 2_400}
        return {"GEOID": geoid} | {name: round(value) for name, value in estimates.items()}

    flags = ("1And10", "halfAnd10", "1And20", "Vehicle")
    active_flag = rng.choice(flags) if tract.low_access else None
    tables["atlas"].append(
        {"CensusTract": tract.id} | {f"LILATracts_{flag}": int(flag == active_flag) for flag in flags}
    )
    tables["income"].append({"GEOID": tract.id, "income": tract.income})

    growth = _GROWTH_BY_STATUS[tract.status] + rng.random() / 2
    degree_fraction = tract.income / 200_000
    income = tract.income
    former_id = tract.id[:-2] + "98"
    tables["crosswalk"].append({"tract_2000": former_id, "tract_2010": tract.id, "weight": 1})
    tables["acs_2009"].append(build_acs_row(former_id, income, degree_fraction))
    tables["acs_2019"].append(
        build_acs_row(tract.id, income * (1.2 + growth / 5), degree_fraction + growth / 15)
    )
