"""Times the requests that the web page makes, on a store from benchmarks/search/mixtures.py.

python -m benchmarks.serving.at_scale STORE

It writes a run and labels to STORE, so give it a copy. The synthetic rows have no photos to decode.
"""

import sys
import time
from typing import Any

import psutil

import placelens
from tests.api.sample_store import run_server

store = placelens.open(sys.argv[1])
if not placelens.status(store).runs:
    fast_options = {"split": "holdout", "epochs": 1, "baselines": False}
    placelens.train(store, label="dish", name="dish", where="bucket < 300", **fast_options)

start_time = time.perf_counter()
with run_server(store) as api:
    print(f"Ready after {time.perf_counter() - start_time:.1f} s")

    def time_request(title: str, path: str, body: Any = None, **query: Any) -> Any:
        """Sends a request three times, prints the cold and warm latency, and returns the last JSON body."""
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            response = api.request("GET" if body is None else "POST", f"/v1/{path}", json=body, params=query)
            seconds.append(time.perf_counter() - start)
            response.raise_for_status()
        print(f"{title:34} first {seconds[0]:6.2f} s, third {seconds[2]:6.3f} s", flush=True)
        return response.json()

    grid_options = {"k": 60, "columns": ["uri", "lat", "lon", "taken_at"]}
    time_request("The store", "store")
    id = time_request("The first grid", "rows", grid_options)["rows"][7]["id"]
    time_request(
        "The map's 20,000 points",
        "rows",
        {"k": 20_000, "columns": ["lon", "lat"], "where": "lat IS NOT NULL AND lon IS NOT NULL"},
    )
    time_request("Search by a clicked photo", "search", grid_options | {"id": id})
    time_request(
        "With a filter and a map area",
        "search",
        grid_options | {"id": id, "where": "dish = 3", "bbox": [-123, 47, -122.5, 47.5]},
    )
    time_request("One row", "row", id=id)
    time_request("A cell's held-out rows", "runs/dish/held-out", label=3, prediction=4)
    time_request("A cell's nearest confusions", "runs/dish/confusions", label=3, prediction=4)
    for queue in ("uncertain", "random"):
        id = time_request(f"The {queue} queue", "runs/dish/review", {"queue": queue})["rows"][0]["id"]
        time_request("A label", "labels", {"column": "dish", "labels": {id: 1}, "queue": queue})
    time_request("Search after labels", "search", grid_options | {"id": id})
    time_request("One row after labels", "row", id=id)
    memory = psutil.Process(api.process.pid).memory_info()
    print(f"Private memory: {(memory.rss - memory.shared) / 1e9:.2f} GB")
