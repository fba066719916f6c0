"""The fraction of the exact closest 100 pairs that `confusions` finds, on a store made by mixtures.py.

python benchmarks/search/confusions_recall.py DIRECTORY dish lot
"""

import sys
import time
from collections import Counter

import placelens

store = placelens.open(f"{sys.argv[1]}/store")


def find_pairs(label: str, **options: bool) -> list[tuple]:
    start = time.perf_counter()
    result = placelens.confusions(store, label=label, k=100, **options)
    print(f"  {options}: {time.perf_counter() - start:.1f} s")
    return [tuple(row.values()) for row in result.drop_columns("distance").to_pylist()]


# `dish` correlates with the vectors, so its classes are separated. `lot` is random, so its classes overlap.
placelens.derive(store, "photos", "lot", "bucket % 13")
for label in sys.argv[2:]:
    exact = find_pairs(label, per_pair=True, exact=True)
    overall = len(set(find_pairs(label)) & set(exact[:100]))
    hit_counts = Counter(pair[2:] for pair in set(find_pairs(label, per_pair=True)) & set(exact))
    worst = min(hit_counts[classes] for classes in {pair[2:] for pair in exact})
    print(f"{label}: {overall}% overall; by pair {hit_counts.total() / len(exact):.1%}, at worst {worst}%")
