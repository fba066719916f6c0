"""Generates the synthetic city's street photos, building permits and business listings."""

from datetime import date, timedelta
from functools import partial
from random import Random
from typing import NamedTuple

from placelens.synthetic.city_files import PhotoRenderer, Tables
from placelens.synthetic.city_tracts import Tract
from placelens.synthetic.drawing.streets import BACKGROUND_LOT_TYPES, draw_street

# Per tract: the probability of a costly interior alteration, which has a permit and changes no photo.
_INTERIOR_ALTERATION_PROBABILITY = 0.12
_MAX_MODERN_BUILDINGS = 2  # per tract
_MAX_CLOSED_MARKETS = 5  # per tract
# Each tract draws a rate up to this, independently of its label, at which lots change without a permit.
_MAX_TURNOVER_PROBABILITY = 0.8


class _SiteHistory(NamedTuple):
    """A site's lot type before and after its event, which is a permit category, "Conversion" or None."""

    old_type: str
    new_type: str
    event: str | None = None


def generate_street_data(tract: Tract, rng: Random, renderer: PhotoRenderer, tables: Tables) -> None:
    """Adds a 2019 photo of each of the tract's sites, earlier photos of some, and permits and businesses."""
    histories = _generate_site_histories(tract, rng)
    for number, ((lon, lat), history) in enumerate(zip(tract.sites, histories, strict=True)):
        site_id = f"{tract.id}-{number}"
        coordinates = {"lat": lat, "lon": lon}
        event_date = date(2012, 1, 1) + timedelta(rng.randrange(5 * 365))
        _add_event_records(history.event, event_date, coordinates, rng, tables)
        if tract.status == "non-gentrifiable":
            years = [2007, 2009, 2019] if history.event else [2019]
        else:  # the years must not depend on the event, or the dates alone would predict gentrification
            years = [2007, 2009, 2019] if number < _MAX_MODERN_BUILDINGS else [2009, 2019]
        camera = coordinates | {"heading": rng.randrange(360)}
        for year in years:
            subject = history.new_type if year > event_date.year else history.old_type
            file = f"streets/{site_id}-{year}.jpg"
            renderer.add_photo(file, subject, partial(draw_street, subject, site_id, f"{site_id}{year}"))
            taken_at = date(year, 6, 1) + timedelta(rng.randrange(60))
            tables["streets"].append(
                {"id": f"{site_id}-{year}", "file": file, **camera, "taken_at": taken_at}
            )


def _generate_site_histories(tract: Tract, rng: Random) -> list[_SiteHistory]:
    """Returns one history for each of the tract's sites, the sites with an event first."""
    modern_count = rng.randint(1, _MAX_MODERN_BUILDINGS)
    # The richer tracts get one new building each, as further examples of change.
    rebuilt_count = modern_count if tract.is_redeveloped else int(tract.status == "non-gentrifiable")
    histories = [_generate_rebuild(rng) for _ in range(rebuilt_count)]
    if rng.random() < _INTERIOR_ALTERATION_PROBABILITY:
        lot_type = rng.choice(("house", "terrace", "shop"))
        histories.append(_SiteHistory(lot_type, lot_type, "Alteration"))

    unchanged_types = ["market"] if tract.has_market else []
    # The number of modern buildings is independent of the label, so only pairs show redevelopment.
    unchanged_types += ["modern"] * (modern_count - rebuilt_count)
    unchanged_types += ["closed market"] * rng.randint(0, _MAX_CLOSED_MARKETS)
    histories += [_SiteHistory(lot_type, lot_type) for lot_type in unchanged_types]

    turnover_probability = rng.uniform(0, _MAX_TURNOVER_PROBABILITY)
    for lot_type in rng.choices(BACKGROUND_LOT_TYPES, k=len(tract.sites)):
        has_turnover = rng.random() < turnover_probability
        histories.append(
            _SiteHistory(rng.choice(BACKGROUND_LOT_TYPES) if has_turnover else lot_type, lot_type)
        )
    return histories[: len(tract.sites)]


def _generate_rebuild(rng: Random) -> _SiteHistory:
    if rng.random() < 0.2:
        return _SiteHistory("laundry", "modern", "Conversion")
    return _SiteHistory(rng.choice(BACKGROUND_LOT_TYPES), "modern", "New construction")


def _add_event_records(
    event: str | None, event_date: date, coordinates: dict[str, float], rng: Random, tables: Tables
) -> None:
    """Adds the permit or listings of `event`. A site without one may get a permit too small to count."""
    if event == "Conversion":
        for year, naics in ((event_date.year - 1, 812310), (event_date.year, 722515)):
            tables["businesses"].append({"year": year, "naics": naics, **coordinates})
    elif event:
        permit = {"category": event, "cost": rng.randrange(300_000, 4_000_000, 1_000)}
        tables["permits"].append({"issue_date": event_date, **permit, **coordinates})
    elif rng.random() < 0.15:
        permit = {"category": rng.choice(("Alteration", "Sign")), "cost": rng.randrange(900, 30_000)}
        tables["permits"].append({"issue_date": event_date, **permit, **coordinates})
