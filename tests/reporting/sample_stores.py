"""Synthetic stores to report on: tracts of street photos, and posts of dishes."""

import numpy as np
import pyarrow as pa
import shapely

import placelens
from tests.photos import write_photos
from tests.training.synthetic_stores import make_ids, put_rows, put_vectors

CITIES = {"Aston": (-122.3, 47.5), "Brill": (-105.0, 39.7), "Corby": (-97.7, 30.3)}


def make_polygons(count, corner, width, rng):
    """Returns `count` Voronoi cells that fill a square, and are smaller towards its centre."""
    box = shapely.box(*corner, *(np.array(corner) + width))
    seeds = shapely.multipoints(corner + width * rng.beta(1.8, 1.8, (count, 2)))
    return shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=box)), box)


def _sample_photo_uris(photo_directory, count, rng):
    files = sorted(map(str, write_photos(photo_directory, 30).iterdir()))
    return pa.array(files).take(rng.integers(0, len(files), count))


def build_street_store(
    store, photo_directory, tract_count=60, city_count=1, photos_per_tract=8, class_count=2
):
    """Fills `store` with tracts and their photos.

    The labels `poor`, `income` and `kind` vary smoothly in space, and some photos' vectors encode them.
    """
    rng = np.random.default_rng(0)
    tracts_per_city = tract_count // city_count
    width = 0.02 * tracts_per_city**0.5
    shapes = np.hstack(
        [make_polygons(tracts_per_city, corner, width, rng) for corner in list(CITIES.values())[:city_count]]
    )
    lon, lat = shapely.get_coordinates(shapely.point_on_surface(shapes)).T
    poverty = np.sin(lon * 9 / width) + np.cos(lat * 7 / width) + rng.normal(0, 0.4, len(shapes))
    rank = poverty.argsort().argsort() / len(poverty)
    labels = {
        "GEOID": [f"53033{number:06}" for number in range(len(shapes))],
        "city": np.repeat(list(CITIES)[:city_count], tracts_per_city),
        "poor": rank > 0.65,
        "income": 60_000 - 15_000 * poverty,
        "kind": [f"kind {number:02}" for number in (rank * class_count).astype(int)],
    }
    put_rows(store, make_ids(len(shapes), "t"), "tracts", geometry=list(shapely.to_wkb(shapes)), **labels)

    tract_indices = np.repeat(np.arange(len(shapes)), photos_per_tract)
    vectors = rng.normal(size=(len(tract_indices), 8))
    is_informative = rng.random(len(tract_indices)) < 0.3
    vectors[is_informative, :2] += np.column_stack(
        [1.5 * poverty[tract_indices], np.full(len(tract_indices), 3)]
    )[is_informative]
    jitter = rng.normal(0, 0.003, (2, len(tract_indices)))
    ids = make_ids(len(tract_indices))
    uris = _sample_photo_uris(photo_directory, len(tract_indices), rng)
    keys = pa.array(labels["GEOID"]).take(tract_indices)
    put_rows(
        store,
        ids,
        uri=uris,
        lon=lon[tract_indices] + jitter[0],
        lat=lat[tract_indices] + jitter[1],
        GEOID=keys,
    )
    put_vectors(store, ids, vectors)
    placelens.join(store, "photos", "tracts", on="GEOID", columns=["city", "poor", "income", "kind"])
    return store


def build_post_store(store, photo_directory, dishes, photo_count=3_000, county_count=12, vectors=True):
    """Fills `store` with posts of `dishes`.

    `dish` is the true class, `guess` is 85% accurate with some abstentions, and `audit` samples `dish`.
    """
    rng = np.random.default_rng(0)
    dishes = pa.array(dishes)
    shapes = make_polygons(county_count, (34.0, -4.0), 8, rng)
    names = pa.array([f"County {number}" for number in range(county_count)])
    put_rows(
        store, make_ids(county_count, "c"), "counties", county=names, geometry=list(shapely.to_wkb(shapes))
    )

    post_indices = np.sort(rng.integers(0, photo_count // 2, photo_count))
    county = (county_count * rng.random(photo_count // 2) ** 2.5).astype(int)
    day = rng.integers(0, 360, photo_count // 2)
    favourite = (len(dishes) * rng.random(county_count) ** 1.5).astype(int)[county]
    background_dish = (len(dishes) * rng.random(photo_count // 2) ** (1.5 + day / 200)).astype(int)
    dish = np.where(rng.random(photo_count // 2) < 0.3, favourite, background_dish)[post_indices]
    guess = np.where(rng.random(photo_count) < 0.85, dish, rng.integers(0, len(dishes), photo_count))
    words = np.array(
        [
            "tasty",
            "lunch",
            "dinner",
            "love",
            "home",
            "fresh",
            "spicy",
            "weekend",
            "family",
            "market",
            "grilled",
            "friends",
        ]
    )
    captions = [
        f"{' '.join(caption_words)} by @cook #food"
        for caption_words in words[rng.zipf(1.4, (500, 3)) % len(words)]
    ]
    ids = make_ids(photo_count)
    put_rows(
        store,
        ids,
        uri=_sample_photo_uris(photo_directory, photo_count, rng),
        post_id=pa.array(post_indices).cast(pa.string()),
        county=names.take(county[post_indices]),
        taken_at=(np.datetime64("2019-01-01") + day[post_indices]).astype("datetime64[us]"),
        caption=pa.array(captions).take(post_indices % len(captions)),
        dish=dishes.take(dish),
        guess=dishes.take(pa.array(guess, mask=rng.random(photo_count) < 0.1)),
        audit=dishes.take(pa.array(dish, mask=rng.random(photo_count) > min(1 / 6, 5_000 / photo_count))),
    )
    if vectors:
        centres = rng.normal(0, 0.8, (len(dishes), 16))
        for name, noise in (("sharp", 1), ("blurred", 1.8)):
            put_vectors(store, ids, centres[dish] + rng.normal(0, noise, (photo_count, 16)), name)
    return store
