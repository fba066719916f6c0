"""Generates the synthetic city's food photos and posts.

Two dishes look alike and some plates hold two dishes. Once dish names are masked, many captions fit several
dishes or all. The two ambiguities are independent, so image and text together beat either, and still err.
Each county has a favourite dish. Some posts show cake, which is not a trained class.
"""

from collections import Counter
from datetime import date, timedelta
from functools import partial
from random import Random
from typing import Any

import shapely

from placelens.synthetic.city_files import PhotoRenderer, write_map, write_table
from placelens.synthetic.drawing.plates import draw_plate
from placelens.synthetic.drawing.streets import BACKGROUND_LOT_TYPES, draw_savanna, draw_street

_SPECIFIC_PHRASES = {
    "nyama choma": ("goat ribs off the charcoal", "roast goat with the boys"),
    "kuku choma": ("chicken wings, extra crispy", "a whole chicken to share"),
    "chapati": ("flatbread rolled thin", "layered flatbread from the pan"),
    "mandazi": ("sweet doughnuts with chai", "fried doughnuts for breakfast"),
    "ugali": ("maize meal and greens", "stiff maize porridge"),
    "pilau": ("spiced rice with cardamom", "fragrant wedding rice"),
    "githeri": ("beans in the pot", "slowly simmered beans"),
    "cake": ("happy birthday", "sweet celebration"),
    "scenery": ("evening walk", "what a view", "weekend mood"),
}
_GENERIC_PHRASES = ("dinner just like home", "grandmother's recipe", "a proper family lunch")
_FILLER_PHRASES = (
    "love it",
    "so good",
    "with friends",
    "sunday",
    "#foodie",
    "#delicious",
    "best in town",
    "yum",
)
_FAVOURITES = {
    "North West": "ugali",
    "South West": "chapati",
    "North": "nyama choma",
    "South": "pilau",
    "North East": "mandazi",
    "South East": "kuku choma",
}
_DISHES = list(_FAVOURITES.values())
_RARE_DISH = "githeri"  # too few photos to be a class
# For each data set of the food detector: the subjects labelled as food, and those labelled as not food.
_EXAMPLE_SUBJECTS = {
    "Abroad": ([*["cake"] * 11, "scenery"], [*["scenery"] * 11, "cake"]),
    "Local": ([*_DISHES, "cake", *_DISHES, "leftovers"], [*["scenery", "empty plate"] * 6, "leftovers"]),
}
_AUDITED_FRACTION = 0.4
_TWO_DISH_PROBABILITY = 0.3
_GENERIC_CAPTION_PROBABILITY = 0.4

Row = dict[str, Any]


def generate_food_data(renderer: PhotoRenderer, tracts: list[Any], seed: int) -> dict[str, Any]:
    """Writes the food study's tables and county map, queues its photos, and returns the ground truth.

    `tracts` are polygons ordered from west to east. Their number determines the number of photos.
    """
    _write_labelled_dishes(renderer, Random(f"{seed}-dishes"), posts_per_dish=len(tracts) // 3)
    _write_food_examples(renderer, Random(f"{seed}-examples"), photos_per_dataset=len(tracts))
    counties = _assign_counties(tracts)
    subject_counts = _write_posts(
        renderer, Random(f"{seed}-posts"), counties, posts_per_county=len(tracts) * 2 // 3
    )
    shapes = [({"county": county}, shapely.union_all(polygons)) for county, polygons in counties.items()]
    write_map(renderer.directory / "counties.geojson", shapes)
    return {"favourites": _FAVOURITES, "posted": subject_counts}


def _write_labelled_dishes(renderer: PhotoRenderer, rng: Random, posts_per_dish: int) -> None:
    """Writes dishes.csv: the training posts, whose captions all have the dish as a hashtag."""
    rows: list[Row] = []
    for dish in _DISHES * posts_per_dish + [_RARE_DISH] * 6:
        post_rows = _generate_post(
            renderer, rng, "dishes", dish, first_index=len(rows), hashtag_probability=1
        )
        rows += [row | {"dish": dish} for row in post_rows]
    write_table(renderer.directory / "dishes.csv", rows)


def _write_food_examples(renderer: PhotoRenderer, rng: Random, photos_per_dataset: int) -> None:
    """Writes examples.csv: two data sets of food and non-food photos.

    Only "Local" has the local dishes, empty plates, and leftovers, which are labelled either way.
    One in 12 photos of "Abroad" is mislabelled.
    """
    rows: list[Row] = []
    for dataset, (food_subjects, other_subjects) in _EXAMPLE_SUBJECTS.items():
        for index in range(photos_per_dataset):
            is_food = index % 2 == 1
            subjects = food_subjects if is_food else other_subjects
            row = _add_photo(renderer, rng, "examples", subjects[index // 2 % len(subjects)], index=len(rows))
            rows.append(row | {"food": is_food, "dataset": dataset})
    write_table(renderer.directory / "examples.csv", rows)


def _write_posts(
    renderer: PhotoRenderer, rng: Random, counties: dict[str, list[Any]], posts_per_county: int
) -> dict[str, Counter[str]]:
    """Writes posts.csv: geotagged posts with an audit sample. Returns photo counts by county and subject."""
    rows: list[Row] = []
    subject_counts: dict[str, Counter[str]] = {}
    for county, polygons in counties.items():
        subjects = [*_DISHES, "cake", *[_FAVOURITES[county]] * 5, *["scenery"] * 3]
        for _ in range(posts_per_county):
            point = rng.choice(polygons).representative_point()
            lat = point.y + rng.uniform(-1e-3, 1e-3)
            lon = point.x + rng.uniform(-1e-3, 1e-3)
            taken_at = date(2019, 1, 1) + timedelta(rng.randrange(90))
            subject = rng.choice(subjects)
            post_rows = _generate_post(
                renderer, rng, "posts", subject, first_index=len(rows), hashtag_probability=0.1
            )
            for row in post_rows:
                subject_counts.setdefault(county, Counter())[subject] += 1
                audit = subject if rng.random() < _AUDITED_FRACTION else None
                rows.append(row | {"lat": lat, "lon": lon, "taken_at": taken_at, "audit": audit})
    write_table(renderer.directory / "posts.csv", rows)
    return subject_counts


def _generate_post(
    renderer: PhotoRenderer,
    rng: Random,
    table: str,
    subject: str,
    *,
    first_index: int,
    hashtag_probability: float,
) -> list[Row]:
    """Returns the rows of a post with one or two photos of `subject`, numbered from `first_index`."""
    filler_count = 0 if subject == "scenery" else 2
    is_generic = subject in _DISHES and rng.random() < _GENERIC_CAPTION_PROBABILITY
    main_phrase = rng.choice(_GENERIC_PHRASES if is_generic else _SPECIFIC_PHRASES[subject])
    phrases = [main_phrase, *rng.sample(_FILLER_PHRASES, filler_count)]
    if rng.random() < hashtag_probability:
        phrases.append("#" + subject.replace(" ", ""))
    post = {"post_id": f"{table}-post-{first_index}", "caption": " ".join(phrases)}
    photo_count = 2 if rng.random() < 0.15 else 1
    return [
        _add_photo(renderer, rng, table, subject, index=first_index + offset) | post
        for offset in range(photo_count)
    ]


def _add_photo(renderer: PhotoRenderer, rng: Random, table: str, subject: str, *, index: int) -> Row:
    """Queues a photo of `subject` in the subdirectory `table`, and returns its `id` and `file`."""
    photo_id = f"{table}-{index}"
    if subject == "scenery":
        lot_type = rng.choice(BACKGROUND_LOT_TYPES)
        draw = rng.choice(
            [partial(draw_savanna, photo_id), partial(draw_street, lot_type, photo_id, photo_id)]
        )
    elif subject in _DISHES and rng.random() < _TWO_DISH_PROBABILITY:
        second_dish = rng.choice([dish for dish in _DISHES if dish != subject])
        draw = partial(draw_plate, subject, photo_id, second_dish)
    else:
        draw = partial(draw_plate, subject, photo_id)
    file = f"{table}/{photo_id}.jpg"
    renderer.add_photo(file, subject, draw)
    return {"id": photo_id, "file": file}


def _assign_counties(tracts: list[Any]) -> dict[str, list[Any]]:
    """Splits `tracts` into three strips from west to east, and each strip into a north and a south county."""
    names = iter(_FAVOURITES)
    counties = {}
    for strip_index in range(3):
        strip = tracts[strip_index * len(tracts) // 3 : (strip_index + 1) * len(tracts) // 3]
        strip = sorted(strip, key=lambda polygon: -polygon.centroid.y)
        counties[next(names)] = strip[: len(strip) // 2]
        counties[next(names)] = strip[len(strip) // 2 :]
    return counties
