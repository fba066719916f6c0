"""Compares a tuned ResNet-18 with the frozen one, and predictions from `embed`'s vectors with the run's own.

FOOD has photos.csv with `file`, `dish` and `split`. Each seed has a store in WORK, so seeds can run in
parallel, and a final call with all of them only prints the results.
"""

import argparse
from pathlib import Path

import numpy as np

import placelens
from placelens.store.runs import list_run_names, read_run_table


def evaluate_seed(food: Path, work: Path, seed: int) -> dict[str, np.ndarray]:
    """Returns, per test photo, whether each run is correct and whether `predict` matches the tuned run."""
    store = placelens.open(work / f"seed-{seed}")
    if "tuned" not in list_run_names(store):
        placelens.embed(store, food / "photos.csv", encoder="resnet18")
        task = {"label": "dish", "encoder": "resnet18", "split": "column:split", "seed": seed}
        placelens.train(store, name="frozen", overwrite=True, **task)
        placelens.tune(store, name="tuned", baselines=False, **task)
    tuned, frozen = (read_run_table(store, name).to_pandas().set_index("id") for name in ("tuned", "frozen"))
    placelens.embed(store, encoder="tuned", ids=read_run_table(store, "tuned")["id"].combine_chunks())
    placelens.predict(store, "tuned")
    repredicted = placelens.scan(store, columns=["id", "tuned_prediction"]).to_pandas().set_index("id")
    return {
        "frozen": (frozen.prediction == frozen.label).to_numpy(float),
        "tuned": (tuned.prediction == tuned.label).to_numpy(float),
        "reproduced": (repredicted.tuned_prediction[tuned.index] == tuned.prediction).to_numpy(float),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("food", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    results = [evaluate_seed(arguments.food, arguments.work, seed) for seed in arguments.seeds]
    for name in results[0]:
        means = [result[name].mean() for result in results]
        print(f"{name}: {np.mean(means):.4f} (by seed: {np.round(means, 3)})")
    gains = np.mean([result["tuned"] - result["frozen"] for result in results], 0)
    resampled = np.random.default_rng(0).choice(gains, (10_000, len(gains))).mean(1)
    low, high = np.quantile(resampled, [0.025, 0.975])
    print(f"gain: {gains.mean():+.4f} (95% interval over test photos: {low:+.4f} to {high:+.4f})")


if __name__ == "__main__":
    main()
