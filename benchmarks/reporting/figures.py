"""Times reports on small and large synthetic stores, and keeps the figures for inspection.

python -m benchmarks.reporting.figures DIRECTORY [CASE ...]

The first call for a case builds its store, and the second times it.
"""

import sys
import time
from pathlib import Path

import placelens

DISHES = [f"dish number {number}" for number in range(40)]
TREND_OPTIONS = {"predictions": "guess", "region": "county", "period": "month", "audit": "audit"}
FAST_TRAINING_OPTIONS = {"members": 1, "epochs": 3, "baselines": False}
# Tracts, cities and classes; or photos, counties and classes.
STREET_CASES = {"20-tracts": (20, 1, 2), "300-tracts": (300, 3, 2), "5000-tracts": (5_000, 1, 40)}
POST_CASES = {
    "2-dishes": (3_000, 20, 2),
    "40-dishes": (30_000, 47, 40),
    "356k-photos": (356_000, 47, 40),
    "3560k-photos": (3_560_000, 47, 40),
    "5000-counties": (600_000, 5_000, 40),
}


def build_case_store(case: str, directory: Path) -> None:
    """Builds the store for `case` in `directory`, and trains its runs."""
    from tests.reporting.sample_stores import build_post_store, build_street_store

    store = placelens.open(directory / "store")
    if case in STREET_CASES:
        tract_count, city_count, class_count = STREET_CASES[case]
        build_street_store(store, directory / "photos", tract_count, city_count, class_count=class_count)
        labels = ["poor", "kind"] if class_count > 2 else ["poor"]
        for label in labels:
            placelens.train(
                store, label=label, bag="GEOID", name=label, split="kfold", folds=2, **FAST_TRAINING_OPTIONS
            )
        return
    photo_count, county_count, class_count = POST_CASES[case]
    has_vectors = photo_count <= 30_000
    build_post_store(
        store, directory / "photos", DISHES[:class_count], photo_count, county_count, vectors=has_vectors
    )
    if has_vectors:
        for name in ("sharp", "blurred"):
            placelens.train(
                store, label="dish", name=name, encoder=name, split="holdout", **FAST_TRAINING_OPTIONS
            )


if __name__ == "__main__":
    from placelens.store.runs import list_run_names

    report = placelens.report  # imported before the clock starts
    for case in sys.argv[2:] or [*STREET_CASES, *POST_CASES]:
        directory = Path(sys.argv[1], case)
        if not directory.exists():
            build_case_store(case, directory)
            continue
        store = placelens.open(directory / "store")
        start_time = time.perf_counter()
        options = {"trends": [TREND_OPTIONS], "words": "caption"} if case in POST_CASES else {"by": "city"}
        result = report(store, list_run_names(store), out=directory / "report", synthetic=True, **options)
        figure_count = sum(file.endswith(".png") for file in result.files)
        print(
            f"{case}: {figure_count} figures, {time.perf_counter() - start_time:.1f} s",
            *result.notes,
            flush=True,
        )
