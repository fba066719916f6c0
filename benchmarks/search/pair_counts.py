"""Prints what `confusions` and `duplicates` find on a store made by mixtures.py, and their times.

    python benchmarks/search/pair_counts.py DIRECTORY [-k 100] [--thresholds 0.995 0.99]

It uses only the released interface, so it also runs with another commit's `service` directory in PYTHONPATH.
Every pair is scored exactly, so more copies or a lower mean distance means a higher recall.
"""

import argparse
import random
import time

import placelens

# `duplicates` reuses the stored groups of an equal threshold. This offset is below float32's resolution.
MAX_THRESHOLD_OFFSET = 1e-12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("-k", type=int, help="the number of pairs for `confusions`; omit it to skip that")
    parser.add_argument("--thresholds", type=float, nargs="+", default=[])
    options = parser.parse_args()
    store = placelens.open(f"{options.directory}/store")
    if options.k:
        start = time.perf_counter()
        distances = placelens.confusions(store, label="dish", k=options.k)["distance"].to_numpy()
        seconds = time.perf_counter() - start
        print(f"confusions: mean distance {distances.mean():.5f}, max {distances.max():.5f}, {seconds:.0f} s")
    for threshold in options.thresholds:
        start = time.perf_counter()
        result = placelens.duplicates(store, threshold=threshold - random.uniform(0, MAX_THRESHOLD_OFFSET))
        print(f"duplicates at {threshold}: {result.duplicates:,} copies, {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
