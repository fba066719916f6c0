"""Downloads synthetic photos from a loopback server that waits 100 ms before each response.

    python -m benchmarks.collect SCRATCH_DIRECTORY [race] [memory] [limits] [sample]

Each figure is a whole process, from its start to its exit. The server shares the machine's cores.
"""

import io
import json
import math
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

CELL_DEGREES = 0.004  # the size of one search
PHOTOS_PER_CELL_EDGE = 20


def serve_photos(kilobytes: int) -> None:
    import numpy as np
    from PIL import Image

    from tests.providers.mock_services import (
        MockProviderServer,
        make_mapillary_image,
        make_streetview_panorama,
    )

    class UniformCoverageServer(MockProviderServer):
        """Mapillary has a photo every 22 m, and Street View a panorama wherever it is asked."""

        def find_images(self, bbox: str) -> list[dict[str, Any]]:
            step = CELL_DEGREES / PHOTOS_PER_CELL_EDGE
            west, south, east, north = (math.ceil(float(edge) / step - 0.5) for edge in bbox.split(","))
            lattice = product(range(west, east), range(south, north))
            return [
                make_mapillary_image(x * 10**6 + y, (x + 0.5) * step, (y + 0.5) * step) for x, y in lattice
            ]

        def find_panoramas(self, query: dict[str, str]) -> list[dict[str, Any]]:
            name = query.get("pano") or query["location"].replace(",", "_")
            lat, lon = map(float, name.split("_"))
            return [make_streetview_panorama(name, lon, lat)]

    noise = np.random.default_rng(0).integers(0, 256, (round(kilobytes**0.5 * 12),) * 2 + (3,), np.uint8)
    image_size = 640 if kilobytes >= 100 else 128
    file = io.BytesIO()
    Image.fromarray(noise).resize((image_size, image_size)).save(file, "JPEG", quality=60)
    with UniformCoverageServer(latency=0.1) as server:
        server.jpeg = file.getvalue().ljust(kilobytes * 1000, b"\0")
        print(json.dumps(server.environment), flush=True)
        sys.stdin.read()


def run_baseline(points: str, out: str, threads: int) -> None:
    """Downloads as a typical script does: a thread pool with one requests session for each thread."""
    import csv

    import requests

    local = threading.local()

    def fetch_url(url: str, **options: Any) -> requests.Response:
        if not hasattr(local, "session"):
            local.session = requests.Session()
            local.session.trust_env = False  # its fastest setting
        response = local.session.get(url, timeout=60, **options)
        response.raise_for_status()
        return response

    def search_cell(cell: dict[str, str]) -> list[dict[str, Any]]:
        lon, lat = float(cell["lon"]), float(cell["lat"])
        half = CELL_DEGREES / 2
        box = ",".join(map(str, (lon - half, lat - half, lon + half, lat + half)))
        query = {"bbox": box, "fields": "id,geometry,captured_at,compass_angle,creator,thumb_1024_url"}
        headers = {"Authorization": f"OAuth {os.environ['MAPILLARY_TOKEN']}"}
        url = os.environ["PLACELENS_MAPILLARY_URL"] + "/images"
        return fetch_url(url, params=query, headers=headers).json()["data"]

    def download_photo(photo: dict[str, Any]) -> None:
        Path(out, f"{photo['id']}.jpg").write_bytes(fetch_url(photo["thumb_1024_url"]).content)

    os.makedirs(out)
    with open(points) as file, ThreadPoolExecutor(threads) as pool:
        photos = [
            photo for cell_photos in pool.map(search_cell, csv.DictReader(file)) for photo in cell_photos
        ]
        list(pool.map(download_photo, photos))
    Path(out, "photos.json").write_text(json.dumps(photos))


@contextmanager
def start_server(kilobytes: int) -> Iterator[dict[str, str]]:
    command = [sys.executable, "-m", "benchmarks.collect", "serve", str(kilobytes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield os.environ | json.loads(process.stdout.readline())


def write_points(directory: Path, count: int, *, cells: bool) -> str:
    cell_size = CELL_DEGREES if cells else 0.0
    rows = [
        f"{36 + (n % 100 + 0.5) * CELL_DEGREES:.6f},{(n // 100 + 0.5) * CELL_DEGREES:.6f},{cell_size}"
        for n in range(count)
    ]
    path = directory / "points.csv"
    path.write_text("\n".join(["lon,lat,cell_degrees", *rows]))
    return str(path)


def measure_process(name: str, arguments: list[Any], out: Path, environment: dict[str, str]) -> None:
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    assert status == 0
    times = sorted(path.stat().st_mtime for path in out.rglob("*.jpg"))
    print(
        f"{name}: {len(times):,} photos, {seconds:.1f} s, {len(times) / seconds:,.0f}/s "
        f"({len(times) / (times[-1] - times[0]):,.0f}/s from first file to last), "
        f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1024:,.0f} MB",
        flush=True,
    )
    shutil.rmtree(out)


def time_sampling(directory: Path) -> None:
    """Times `sample` in process, on a grid of 500 by 500 streets, 111 m apart and split at crossings."""
    import geopandas
    import numpy as np
    import shapely

    import placelens

    corners = np.indices((500, 500)).reshape(2, -1).T / 1000
    blocks = np.concatenate([np.stack([corners, corners + step], 1) for step in np.eye(2) / 1000])
    roads = directory / "roads.parquet"
    geopandas.GeoDataFrame(geometry=shapely.linestrings(blocks), crs=4326).to_parquet(roads)
    for options in ({"every": 50}, {"count": 100_000, "spacing": 50}):
        start_time = time.process_time()
        result = placelens.sample(placelens.open(directory / "sampled"), roads, **options)
        seconds = time.process_time() - start_time
        print(f"{options}: {result.points:,} points, {result.road_km:,.0f} km, {seconds:.1f} CPU s")


def main(directory: Path, parts: list[str]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    out = directory / "out"

    def measure_collect(name: str, points: str, environment: dict[str, str], *options: Any) -> None:
        measure_process(
            name, ["placelens", "collect", *options, "--points", points, "--store", out], out, environment
        )

    if "race" in parts:
        with start_server(100) as environment:
            points = write_points(directory, int(os.environ.get("CELLS", 40)), cells=True)
            measure_collect("placelens", points, environment)
            measure_collect("placelens, 512 connections", points, environment, "--connections", 512)
            for threads in (64, 128, 512):
                arguments = ["benchmarks.collect", "peer", points, out, threads]
                measure_process(f"requests, {threads} threads", arguments, out, environment)
    if "memory" in parts:
        with start_server(5) as environment:
            for cells in (25, 150):
                measure_collect(
                    "placelens, 5 kB",
                    write_points(directory, cells, cells=True),
                    environment,
                    "--connections",
                    512,
                )
    if "limits" in parts:
        with start_server(100) as environment:
            measure_collect("Mapillary at points", write_points(directory, 1000, cells=False), environment)
            points = write_points(directory, 1000, cells=False)
            measure_collect(
                "Street View", points, environment, "streetview", "--budget", 99, "--headings", "90,270"
            )
    if "sample" in parts:
        time_sampling(directory)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve_photos(int(sys.argv[2]))
    elif sys.argv[1] == "peer":
        run_baseline(sys.argv[2], sys.argv[3], int(sys.argv[4]))
    else:
        main(Path(sys.argv[1]), sys.argv[2:] or ["race", "memory", "limits", "sample"])
