"""Accuracy of `train` with default settings, against reference implementations on the same folds.

python benchmarks/training/accuracy.py mil CSV_FILE...     # columns bag, label, f0...
python benchmarks/training/accuracy.py torchmil CSV_FILE...     # the peer, on the same folds
python benchmarks/training/accuracy.py houses PARQUET_FILE
python benchmarks/training/accuracy.py (food | witness | shuffle) STORE  # embedded photos with a dish column
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import placelens
from placelens.store.runs import read_run_table
from placelens.store.schemas import BASE_SCHEMA


def train_run(
    vectors: np.ndarray, columns: dict[str, Any], **options: Any
) -> tuple[Any, pd.DataFrame | None]:
    """Trains in a temporary store. Returns the report and, for bags, the attention by row index."""
    with tempfile.TemporaryDirectory() as directory:
        store = placelens.open(directory)
        ids = pa.array([f"{row:07}" for row in range(len(vectors))])
        store.table("photos", create=BASE_SCHEMA).upsert_rows(pa.table({"id": ids, **columns}))
        vector_set = store.create_vector_set(
            "photos", "v", dimensions=vectors.shape[1], fingerprint="v", encoder=None
        )
        vector_set.write(ids, vectors)
        report = placelens.train(store, label="y", name="run", **options)
        return report, read_run_table(store, "run/attention").to_pandas() if "bag" in options else None


def assign_stratified_folds(labels: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Returns each label's fold from scikit-learn's stratified split."""
    fold = np.empty(len(labels), int)
    for fold_index, (_, is_test) in enumerate(
        StratifiedKFold(fold_count, shuffle=True, random_state=seed).split(labels, labels)
    ):
        fold[is_test] = fold_index
    return fold


def load_dish_vectors(store_uri: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Returns, by encoder, the vectors and the dish codes, in the order of the photos' paths."""
    store = placelens.open(store_uri)
    photos = placelens.scan(store, columns=["id", "uri", "dish"]).to_pandas().sort_values("uri")
    data_by_encoder = {}
    for vector_set in store.list_vector_sets("photos"):
        ids, vectors = vector_set.read()
        order = pd.Index(ids.to_pylist()).get_indexer(photos.id)
        data_by_encoder[vector_set.name] = (
            vectors[order].astype(np.float32),
            pd.factorize(photos.dish, sort=True)[0],
        )
    return data_by_encoder


def benchmark_food(store_uri: str) -> None:
    """Compares single-photo classification with tuned logistic regression."""
    for encoder, (vectors, labels) in load_dish_vectors(store_uri).items():
        accuracies = []
        reference_correct = np.empty((5, len(labels)), bool)
        for seed in range(5):
            fold = assign_stratified_folds(labels, 5, seed)
            report, _ = train_run(vectors, {"y": labels, "fold": fold}, split="column:fold", seed=seed)
            accuracies.append(report.metrics["accuracy"])
            for is_test in (fold == fold_index for fold_index in range(5)):
                model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
                grid_search = GridSearchCV(model, {"logisticregression__C": np.logspace(-3, 1, 5)})
                reference_correct[seed, is_test] = (
                    grid_search.fit(vectors[~is_test], labels[~is_test]).predict(vectors[is_test])
                    == labels[is_test]
                )
        print(
            f"{encoder}: placelens {np.mean(accuracies):.3f}, "
            f"logistic regression {reference_correct.mean():.3f}",
            flush=True,
        )


def benchmark_houses(file: str) -> None:
    """Compares a regression on bags and covariates with ridge regression that barely penalises the latter."""
    rows = pd.read_parquet(file)
    bag = pd.factorize(rows.house, sort=True)[0]
    vectors = np.stack(rows.vector).astype(np.float32)
    houses = rows.groupby(bag).first()
    covariates = np.hstack([scale(houses[["area", "beds"]]), pd.get_dummies(houses.zip)])
    features = np.hstack([scale(pd.DataFrame(vectors).groupby(bag).mean()), 30 * covariates])
    scores = []
    for seed in range(5):
        fold = np.random.default_rng(seed).permutation(len(houses)) % 5
        columns = {"y": rows.log_price, "bag": bag, "fold": fold[bag], **rows[["area", "beds", "zip"]]}
        options = {"covariates": ["area", "beds", "zip"], "split": "column:fold", "baselines": False}
        report, _ = train_run(vectors, columns, bag="bag", seed=seed, **options)
        ridge = RidgeCV(np.logspace(0, 5, 21))
        predicted = cross_val_predict(ridge, features, houses.log_price, cv=PredefinedSplit(fold))
        scores.append([report.metrics["r2"], r2_score(houses.log_price, predicted)])
    print("placelens {:.3f}, ridge regression {:.3f}".format(*np.mean(scores, 0)))


def score_placelens(
    vectors: np.ndarray, bag: np.ndarray, labels: np.ndarray, fold: np.ndarray, seed: int
) -> float:
    """Returns the held-out accuracy of a default run on bags."""
    columns = {"y": labels[bag], "bag": bag, "fold": fold[bag]}
    report, _ = train_run(vectors, columns, bag="bag", split="column:fold", seed=seed, baselines=False)
    return report.metrics["accuracy"]


def score_torchmil(
    vectors: np.ndarray, bag: np.ndarray, labels: np.ndarray, fold: np.ndarray, seed: int
) -> float:
    """Returns the held-out accuracy of torchmil's gated attention."""
    import torch
    from torchmil_peer import TorchmilClassifier

    is_correct = np.empty(len(labels), bool)
    for is_test in (fold == fold_index for fold_index in range(10)):
        scaled = torch.from_numpy(StandardScaler().fit(vectors[~is_test[bag]]).transform(vectors))
        training_bags = [scaled[bag == index] for index in np.flatnonzero(~is_test)]
        test_bags = [scaled[bag == index] for index in np.flatnonzero(is_test)]
        classifier = TorchmilClassifier(training_bags, labels[~is_test], seed)
        for _ in range(30):
            classifier.train_epoch(batch_size=16)
        is_correct[is_test] = classifier.predict_labels(test_bags) == labels[is_test]
    return is_correct.mean()


def benchmark_mil(score_model: Callable[..., float], *files: str) -> None:
    """Prints the accuracy that `score_model` gives over ten folds, repeated five times."""
    means = []
    for file in map(Path, files):
        rows = pd.read_csv(file)
        bag = pd.factorize(rows.bag)[0]
        vectors = rows.iloc[:, 2:].to_numpy(np.float32)
        labels = (rows.label.groupby(bag).first() > 0).to_numpy()
        folds = [assign_stratified_folds(labels, 10, seed) for seed in range(5)]
        means.append(
            np.mean([score_model(vectors, bag, labels, fold, seed) for seed, fold in enumerate(folds)])
        )
        print(f"{file.stem}: {means[-1]:.3f}", flush=True)
    print(f"mean: {np.mean(means):.3f}")


def benchmark_witness(store_uri: str) -> None:
    """Measures attention on bags of 3 to 7 distinct photos. A positive bag has one of the target dish."""
    for encoder, (vectors, labels) in load_dish_vectors(store_uri).items():
        results = []
        for dish in (0, 4, 8):
            rng = np.random.default_rng(dish)
            sizes = rng.integers(3, 8, 190)
            bag = np.repeat(np.arange(190), sizes)
            witness_rows = (np.cumsum(sizes) - 1 - rng.integers(0, sizes))[1::2]
            photo_indices = np.empty(len(bag), int)
            other_rows = np.setdiff1d(np.arange(len(bag)), witness_rows)
            photo_indices[other_rows] = rng.choice(
                np.flatnonzero(labels != dish), len(other_rows), replace=False
            )
            photo_indices[witness_rows] = rng.choice(
                np.flatnonzero(labels == dish), len(witness_rows), replace=False
            )
            report, attention = train_run(
                vectors[photo_indices],
                {"y": bag % 2, "bag": bag},
                bag="bag",
                solver="gradient",
                class_weight="balanced",
            )
            top_rows = attention.id[attention.groupby("bag").weight.idxmax()].astype(int)
            mean_pooling = report.baselines["mean_pooling"]["accuracy"]
            results.append([report.metrics["accuracy"], mean_pooling, np.isin(witness_rows, top_rows).mean()])
        print(
            "{}: gated {:.3f}, mean pooling {:.3f}, witness ranked first {:.3f}".format(
                encoder, *np.mean(results, 0)
            ),
            f"(min {np.min(results, 0)[2]:.3f})",
            flush=True,
        )


def benchmark_shuffled_labels(store_uri: str) -> None:
    """Checks that shuffled labels give chance-level AUROC and rarely a positive verdict."""
    vectors, labels = load_dish_vectors(store_uri)["resnet18"]
    rng = np.random.default_rng(0)
    bag = np.arange(len(labels)) // 5
    tasks = {
        "photos": lambda: train_run(vectors, {"y": rng.permutation(labels)}),
        "bags": lambda: train_run(
            vectors, {"y": rng.permutation(200)[bag] % 2, "bag": bag}, bag="bag", baselines=False
        ),
    }
    for name, task in tasks.items():
        reports = [task()[0] for _ in range(20)]
        auroc = [report.metrics["auroc"] for report in reports]
        positive_count = sum(report.photos_help for report in reports)
        print(
            f"{name}: mean AUROC {np.mean(auroc):.3f} (SD {np.std(auroc, ddof=1):.3f}); {positive_count} help"
        )


if __name__ == "__main__":
    commands = {
        "food": benchmark_food,
        "houses": benchmark_houses,
        "mil": partial(benchmark_mil, score_placelens),
        "torchmil": partial(benchmark_mil, score_torchmil),
        "witness": benchmark_witness,
        "shuffle": benchmark_shuffled_labels,
    }
    commands[sys.argv[1]](*sys.argv[2:])
