"""Times reading, joining and pairing on synthetic data, beside plain GeoPandas and pandas.

    python benchmarks/geospatial.py prepare DIRECTORY    # writes the files and stores, once
    python benchmarks/geospatial.py run DIRECTORY [CASE...]
    python benchmarks/geospatial.py agreement DIRECTORY  # after the within and sjoin cases

Each case is a fresh process, so its time includes start-up and its peak memory is measured separately.
"""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

POINT_COUNT = 3_560_000
POLYGON_COUNT = 70_000
PHOTO_COUNT = 1_000_000
SIZE_DIVISORS = (4, 2, 1)  # a quarter, a half and all, to show how time grows


def generate_coordinates(count: int, seed: int):  # noqa: ANN201
    """Returns (lon, lat) rows: 80% around 300 cities, and the rest uniform in a bounding box."""
    import numpy as np

    low, high = (-124, 26), (-68, 49)
    cities = np.random.default_rng(0).uniform(low, high, (300, 2))
    rng = np.random.default_rng(seed)
    urban = cities[rng.integers(0, 300, count)] + rng.normal(0, 0.12, (count, 2))
    return np.where(rng.random((count, 1)) < 0.8, urban, rng.uniform(low, high, (count, 2)))


def write_tracts(path: Path, count: int) -> None:
    """Writes Voronoi cells, small in cities, with curved shared borders of about 100 vertices."""
    import geopandas
    import numpy as np
    import shapely

    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(generate_coordinates(count, 1))))
    cells = shapely.clip_by_rect(cells, -126, 24, -66, 51)
    cells = shapely.segmentize(cells, shapely.length(cells) / 100)
    cells = shapely.transform(cells, lambda xy: xy + 0.002 * np.sin(xy[:, ::-1] * 60))
    ids = [f"{10_001_000_000 + number}" for number in range(len(cells))]
    geopandas.GeoDataFrame({"GEOID": ids}, geometry=cells, crs=4326).to_parquet(path)


def write_revisits(path: Path, count: int) -> None:
    """Writes photos of locations in four directions and two periods, with noisy positions and headings."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(3)
    number = rng.permutation(count)
    location = number // 8
    is_later = number % 2
    lon, lat = (generate_coordinates(count // 8 + 1, 4)[location] + rng.normal(0, 2e-5, (count, 2))).T
    day = np.where(is_later, 17_600, 13_600) + rng.integers(0, 1200, count)
    columns = {
        "id": [f"p{index}" for index in number],
        "lat": lat,
        "lon": lon,
        "taken_at": day.astype("M8[D]"),
    }
    columns["heading"] = (number // 2 % 4 * 90 + rng.normal(0, 5, count)) % 360
    columns["tract"] = 10_001_000_000 + location // 100
    pd.DataFrame(columns).to_parquet(path)


def prepare_inputs(directory: Path) -> None:
    """Writes the input files and stores of every case to `directory`."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    import placelens

    directory.mkdir(parents=True, exist_ok=True)
    for divisor in SIZE_DIVISORS:
        lon, lat = generate_coordinates(POINT_COUNT // divisor, 2).T
        points = pa.table({"id": np.arange(len(lon)).astype(str), "lat": lat, "lon": lon})
        pyarrow.parquet.write_table(points, directory / f"points{divisor}.parquet")
        write_tracts(directory / f"tracts{divisor}.parquet", POLYGON_COUNT // divisor)
        write_revisits(directory / f"revisits{divisor}.parquet", PHOTO_COUNT // divisor)
        store = placelens.open(directory / f"store{divisor}")
        for table in ("points", "tracts", "revisits"):
            placelens.add(store, directory / f"{table}{divisor}.parquet", table=table)
    lon, lat = generate_coordinates(PHOTO_COUNT // 8 + 1, 4)[:50_000].T
    dates = np.random.default_rng(5).integers(15_000, 17_000, len(lon)).astype("M8[D]")
    pyarrow.parquet.write_table(
        pa.table({"lat": lat, "lon": lon, "date": dates}), directory / "events.parquet"
    )
    placelens.add(store, directory / "events.parquet", table="events")
    numbers = range(len(points))
    manifest = points.drop_columns(["id"]).add_column(0, "file", pa.array(f"images/{n}.jpg" for n in numbers))
    manifest = manifest.append_column("date", pa.array((np.array(numbers) * 97 + 1.4e9).astype("M8[s]")))
    manifest = manifest.append_column("caption", pa.array(f"Lunch, day {n} #ugali" for n in numbers))
    pyarrow.csv.write_csv(manifest, directory / "manifest.csv")


SJOIN_SCRIPT = """
import geopandas, pandas
rows = pandas.read_parquet("points{0}.parquet")
points = geopandas.GeoDataFrame(rows, geometry=geopandas.points_from_xy(rows.lon, rows.lat), crs=4326)
joined = geopandas.sjoin(points, geopandas.read_parquet("tracts{0}.parquet"), how="left", predicate="{1}")
joined[["id", "GEOID"]].to_parquet("sjoin{0}.parquet")
"""
READ_SCRIPT = "from placelens.formats.tables import read_table; read_table('manifest.csv')"
PANDAS_SCRIPT = "import pandas; pandas.read_csv('manifest.csv', parse_dates=['date'])"


def build_cases() -> dict[str, list[str]]:
    """Maps each case's name to its arguments for the Python interpreter."""

    def build_arguments(line: str, divisor: int = 1) -> list[str]:
        return ["-m", "placelens", *line.split(), "--store", f"store{divisor}"]

    scaling_cases = {}
    for divisor in SIZE_DIVISORS:
        scaling_cases[f"within/{divisor}"] = build_arguments(
            "join points tracts --within --columns GEOID", divisor
        )
        scaling_cases[f"pair/{divisor}"] = build_arguments(
            "pair --table revisits --before 2010 --after 2018 --cap 200", divisor
        )
    return scaling_cases | {
        "sjoin-within": ["-c", SJOIN_SCRIPT.format(1, "within")],
        "sjoin-intersects": ["-c", SJOIN_SCRIPT.format(1, "intersects")],
        "nearest": build_arguments("join points events --nearest 500 --columns date"),
        "events": build_arguments("pair --table revisits --events events --name changes"),
        "derive": build_arguments("derive points north lat>median(lat)"),
        "export": build_arguments("export points export.parquet"),
        "read": ["-c", READ_SCRIPT],
        "read-pandas": ["-c", PANDAS_SCRIPT],
    }


def run_cases(directory: Path, names: list[str]) -> None:
    """Prints the time and peak memory of the cases that start with one of `names`, or of all."""
    for name, arguments in build_cases().items():
        if names and not name.startswith(tuple(names)):
            continue
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=directory, stdout=subprocess.PIPE, text=True
        )
        output = process.stdout.readline().strip()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        print(
            f"{name:18}{seconds:6.1f} s {usage.ru_maxrss / 2**20:5.2f} GiB  {'FAILED' if status else output}"
        )


def check_agreement(directory: Path) -> None:
    """Counts the points to which the two joins give different tracts, which should be none."""
    import pandas as pd

    import placelens

    actual = placelens.scan(placelens.open(directory / "store1"), "points", ["id", "GEOID"]).to_pandas()
    sjoin_rows = pd.read_parquet(directory / "sjoin1.parquet")
    expected = sjoin_rows.sort_values("GEOID").drop_duplicates("id").set_index("id").GEOID.reindex(actual.id)
    mismatch_count = (expected.fillna("").to_numpy() != actual.GEOID.fillna("").to_numpy()).sum()
    print(f"{mismatch_count} of {len(actual):,} points differ. sjoin returned {len(sjoin_rows):,} rows.")


if __name__ == "__main__":
    steps = {
        "prepare": prepare_inputs,
        "agreement": check_agreement,
        "run": partial(run_cases, names=sys.argv[3:]),
    }
    steps[sys.argv[1]](Path(sys.argv[2]))
