"""Measures `aggregate-columns` and `find-label-errors`. Run it from the repository's root.

python -m benchmarks.aggregation prepare DIRECTORY   # writes a synthetic store, once
python -m benchmarks.aggregation time DIRECTORY      # beside pandas
python -m benchmarks.aggregation coverage            # of the intervals, in simulations
python -m benchmarks.aggregation labels STORE        # beside cleanlab; STORE has a label `dish`
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import placelens
from benchmarks.geospatial import POINT_COUNT, POLYGON_COUNT, generate_coordinates, write_tracts
from placelens.store.runs import read_run_table

PHOTOS_PER_SITE = 4
SITES_PER_SEQUENCE = 10
FLIPPED_LABEL_COUNT = 50
PANDAS_SCRIPT = """
import pandas
rows = pandas.read_parquet("joined.parquet", columns=["GEOID", "greenery", "sky", "score"])
rows.groupby("GEOID").agg(["mean", "sem"]).to_parquet("pandas.parquet")
"""


def prepare_store(directory: Path) -> None:
    """Writes photos in sequences of sites 20 m apart, with their tracts joined."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    sites = np.arange(POINT_COUNT) // PHOTOS_PER_SITE
    sequences = sites // SITES_PER_SEQUENCE
    lon, lat = generate_coordinates(sequences[-1] + 1, 2)[sequences].T
    columns = {
        "id": pa.array(np.arange(POINT_COUNT)).cast(pa.string()),
        "lat": lat + sites % SITES_PER_SEQUENCE * 0.00018,
        "lon": lon,
        "site": np.char.add("site-", sites.astype("U7")),
        "sequence": np.char.add("sequence-", sequences.astype("U6")),
        "greenery": rng.beta(2, 6, POINT_COUNT),
        "sky": rng.beta(2, 4, POINT_COUNT),
        "score": rng.normal(size=POINT_COUNT),
    }
    pq.write_table(pa.table(columns), directory / "photos.parquet")
    write_tracts(directory / "tracts.parquet", POLYGON_COUNT)
    store = placelens.open(directory / "store")
    for table in ("photos", "tracts"):
        placelens.add(store, directory / f"{table}.parquet", table=table)
    placelens.join(store, "photos", "tracts", within=True, columns="GEOID")
    pq.write_table(placelens.scan(store, "photos"), directory / "joined.parquet")


def time_aggregation(directory: Path) -> None:
    """Prints the time and peak memory of each case, as a whole process."""
    command = ["-m", "placelens", "aggregate-columns", "greenery,sky,score", "--store", "store", "--name"]
    cases = {
        "tracts": [*command, "tract_means", "--by", "GEOID"],
        "hexagons": [*command, "cells", "--hexagons", "9"],
        "pandas": ["-c", PANDAS_SCRIPT],
    }
    for name, arguments in cases.items():
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=directory, stdout=subprocess.PIPE)
        output = process.stdout.read().decode().partition("\n")[0]
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        print(
            f"{name:10}{seconds:5.1f} s {usage.ru_maxrss / 2**20:5.2f} GiB  {'FAILED' if status else output}"
        )


def print_coverage() -> None:
    """Prints the lowest and highest coverage over three correlations, as a Markdown table."""
    from tests.analysis.simulated_clusters import DISTRIBUTIONS, SIZE_DESIGNS, measure_coverage

    for distribution in DISTRIBUTIONS:
        for size_design in SIZE_DESIGNS if distribution == "normal" else ("equal", "lognormal"):
            cells = []
            for cluster_count in (2, 3, 5, 10, 30):
                percentages = [
                    100 * measure_coverage(distribution, size_design, cluster_count, correlation, 10_000)
                    for correlation in (0.05, 0.3, 0.8)
                ]
                cells.append(f"{min(percentages):.1f} to {max(percentages):.1f}")
            print("|", " | ".join([distribution, size_design, *cells]), "|")


def compare_label_errors(source: Path) -> None:
    """Flips labels in a copy of the store, and counts the flipped rows in each method's top rows."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    with tempfile.TemporaryDirectory() as directory:
        store = placelens.open(shutil.copytree(source, Path(directory, "store")))
        ids, dishes = placelens.scan(store, "photos", ["id", "dish"]).sort_by("id").columns
        classes, original_labels = np.unique(dishes.to_numpy(), return_inverse=True)
        vectors = store.get_vector_set("photos").rows.read(["id", "vector"]).sort_by("id")["vector"]
        features = np.stack(vectors.to_numpy()).astype(np.float32)
        for seed in range(100, 110):
            rng = np.random.default_rng(seed)
            flipped = rng.choice(len(ids), FLIPPED_LABEL_COUNT, replace=False)
            labels = original_labels.copy()
            labels[flipped] = (labels[flipped] + rng.integers(1, len(classes), len(flipped))) % len(classes)
            store.table("photos").upsert_rows(pa.table({"id": ids, "noisy": classes[labels]}))
            placelens.train(store, label="noisy", name="noisy", overwrite=True, baselines=False)
            suspects = placelens.find_label_errors(store, "noisy", k=FLIPPED_LABEL_COUNT).rows["id"]
            rankings = {"placelens": np.searchsorted(ids.to_numpy(), suspects.to_numpy())}
            predictions = read_run_table(store, "noisy").sort_by("id").to_pandas()
            model = LogisticRegression(max_iter=1000)
            for name, probabilities in {
                "head": predictions[[f"score_{name}" for name in classes]].to_numpy(np.float64),
                "sklearn": cross_val_predict(model, features, labels, cv=5, method="predict_proba"),
            }.items():
                rankings[f"issues/{name}"] = find_label_issues(
                    labels, probabilities, return_indices_ranked_by="self_confidence", n_jobs=1
                )
                rankings[f"scores/{name}"] = np.argsort(get_label_quality_scores(labels, probabilities))
            top_rows = {name: ranking[:FLIPPED_LABEL_COUNT] for name, ranking in rankings.items()}
            print({name: int(np.isin(rows, flipped).sum()) for name, rows in top_rows.items()})


if __name__ == "__main__":
    warnings.simplefilter("ignore", placelens.PlacelensWarning)
    steps = {
        "prepare": prepare_store,
        "time": time_aggregation,
        "coverage": print_coverage,
        "labels": compare_label_errors,
    }
    steps[sys.argv[1]](*map(Path, sys.argv[2:]))
