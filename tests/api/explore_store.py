"""A synthetic table for Explore's tests, and its contents as a DataFrame."""

import geopandas
import h3
import numpy as np
import pandas as pd
import shapely

import placelens
from tests.photos import write_photo

GRID_SIZE = 3
TRACT_DEGREES = 0.1
BBOX = [10, 50, 10.3, 50.3]
HTML_CLASS = "<img src=x onerror=alert(1)>"


def find_cells(rows, resolution):
    """Returns the H3 cell of each row, or NaN without a position."""
    located = rows.dropna(subset="lat")
    cells = [h3.latlng_to_cell(row.lat, row.lon, resolution) for row in located.itertuples()]
    return pd.Series(cells, located.index).reindex(rows.index)


def build_explore_store(directory, row_count):
    """Returns a store of photos in a grid of tracts, and an independent DataFrame of them.

    Every column has missing values. Each row of the grid is a county.
    """
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": [f"p{index}" for index in range(row_count)]})
    rows["uri"] = [str(write_photo(directory / f"{index}.jpg", index % 3)) for index in range(row_count)]
    rows["lon"] = rng.uniform(BBOX[0], BBOX[2], row_count)
    rows["lat"] = rng.uniform(BBOX[1], BBOX[3], row_count)
    rows["greenery"] = rng.beta(2, 3, row_count)
    rows["floors"] = rng.integers(1, 6, row_count)
    rows["use"] = rng.choice(["home", "park", "shop", HTML_CLASS], row_count, p=[0.4, 0.3, 0.2, 0.1])
    rows["projection_x"] = rng.normal(0, 10, row_count)
    rows["projection_y"] = rng.normal(0, 10, row_count)
    for names in (["lon", "lat"], ["greenery"], ["use"], ["projection_x", "projection_y"]):
        rows.loc[rng.random(row_count) < 0.05, names] = None
    store = placelens.open(directory / "store")
    placelens.add(store, rows, photo_column="uri")

    grid_rows, grid_columns = np.divmod(np.arange(GRID_SIZE**2), GRID_SIZE)
    west = BBOX[0] + TRACT_DEGREES * grid_columns
    south = BBOX[1] + TRACT_DEGREES * grid_rows
    tracts = geopandas.GeoDataFrame(
        {
            "tract": [f"t{index}" for index in range(GRID_SIZE**2)],
            "county": [f"c{index}" for index in grid_rows],
            "is_rich": grid_columns % 2,
        },
        geometry=shapely.box(west, south, west + TRACT_DEGREES, south + TRACT_DEGREES),
        crs=4326,
    )
    placelens.add(store, tracts, table="tracts")
    placelens.join(store, "photos", "tracts", within=True, columns=["tract", "county", "is_rich"])
    points = geopandas.GeoDataFrame(rows, geometry=geopandas.points_from_xy(rows.lon, rows.lat), crs=4326)
    return store, pd.DataFrame(points.sjoin(tracts, how="left").drop(columns=["geometry", "index_right"]))
