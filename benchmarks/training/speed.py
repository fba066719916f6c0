"""Speed of `train` and `predict` on synthetic vectors.

python benchmarks/training/speed.py (prepare | epoch | train) DIRECTORY     # epoch needs torchmil
python benchmarks/training/speed.py (prepare-large | train-large | predict) DIRECTORY     # 4 GB of disk
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import placelens
from placelens.store.schemas import BASE_SCHEMA

LARGE_ROW_COUNT = 3_560_000


def make_uneven_bags() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns sizes, labels and vectors for 25,000 rows in 4,000 bags of log-normal size.

    One row in each positive bag is shifted.
    """
    rng = np.random.default_rng(0)
    bag_weights = rng.lognormal(0, 1, 4_000)
    sizes = 1 + rng.multinomial(21_000, bag_weights / bag_weights.sum())
    labels = rng.random(4_000) < 0.3
    vectors = rng.standard_normal((25_000, 512), np.float32)
    vectors[(np.cumsum(sizes) - 1)[labels]] += rng.normal(size=512) * 0.18
    return sizes, labels, vectors


def write_rows(location: Path, sets: dict[str, np.ndarray], start: int = 0, **columns: Any) -> None:
    """Appends rows, numbered from `start`, and their vector `sets` to the store at `location`."""
    store = placelens.open(location)
    row_count = len(next(iter(sets.values())))
    ids = pa.array([f"{row * 0x9E3779B97F4A7C15 % 2**64:016x}" for row in range(start, start + row_count)])
    store.table("photos", create=BASE_SCHEMA).upsert_rows(pa.table({"id": ids, **columns}))
    for name, vectors in sets.items():
        vector_set = store.create_vector_set(
            "photos", name, dimensions=vectors.shape[1], fingerprint=name, encoder=None
        )
        vector_set.write(ids, vectors)


def prepare_stores(directory: Path) -> None:
    """Writes the stores that have thousands of rows."""
    rng = np.random.default_rng(1)
    sizes, labels, vectors = make_uneven_bags()
    bag = np.repeat(np.arange(4_000), sizes)
    columns = {"tract": bag, "y": labels[bag], "income": (rng.normal(size=4_000) - labels)[bag]}
    write_rows(directory / "bags", {"image": vectors}, **columns)
    write_rows(
        directory / "mapped",
        {"image": vectors},
        lat=rng.uniform(30, 45, 4_000)[bag],
        lon=rng.uniform(-120, -75, 4_000)[bag],
        **columns,
    )
    dish = rng.integers(0, 13, 8_174)
    dimensions = {"image": 512, "large-image": 2_048, "caption": 768}
    sets = {
        name: rng.normal(size=(8_174, feature_dim))
        + rng.normal(size=(13, feature_dim))[dish] * 1.5 / feature_dim**0.5
        for name, feature_dim in dimensions.items()
    }
    write_rows(directory / "dishes", sets, dish=dish)
    dish = rng.integers(0, 10, 10_000)
    # As in an encoder's vectors, the variances of the principal components follow a power law.
    components = rng.normal(size=(10_000, 512)) + rng.normal(size=(10, 512))[dish] * 0.1
    write_rows(
        directory / "linear",
        {"image": components / np.arange(1, 513) ** 0.5 @ rng.normal(size=(512, 512))},
        dish=dish,
    )


def prepare_large_store(directory: Path) -> None:
    """Writes 3.56M rows in 72,000 scattered bags. Each row has a label, and so has each bag."""
    rng = np.random.default_rng(2)
    for start in range(0, LARGE_ROW_COUNT, 178_000):
        vectors = rng.standard_normal((178_000, 512), np.float32)
        tract = rng.integers(0, 72_000, len(vectors))
        dish = rng.integers(0, 13, len(vectors))
        vectors[np.arange(len(vectors)), dish] += 2
        vectors[:, -1] += 0.3 * (tract % 2)
        write_rows(directory / "large", {"image": vectors}, start, tract=tract, dish=dish, y=tract % 2)


def benchmark_epoch(_: Path) -> None:
    """Times one epoch of gated attention against torchmil."""
    import torch
    from torchmil_peer import TorchmilClassifier

    from placelens.training import fitting
    from placelens.training.examples import Examples, VectorSource
    from placelens.training.fit_job import FitJob
    from placelens.training.hyperparameters import resolve_hyperparameters
    from placelens.training.model import Head
    from placelens.training.trainer import WorkerGroup

    sizes, labels, vectors = make_uneven_bags()
    units = np.arange(4_000)
    examples = Examples(
        sources=[VectorSource(vectors.astype(np.float16), np.arange(25_000))],
        difference=None,
        offsets=np.r_[0, sizes.cumsum()],
        covariates=np.zeros((4_000, 0), np.float32),
        targets=labels.astype(np.int64),
        class_count=2,
    )
    classifier = TorchmilClassifier(list(torch.from_numpy(vectors).split(sizes.tolist())), labels)

    def make_epoch_function(**overrides: Any) -> Callable[[], Any]:
        """Returns a function that trains one epoch on every bag, with none reserved for validation."""
        overrides |= {"validation_share": 0, "calibrate": False, "select_epoch": "last"}
        settings = resolve_hyperparameters(
            overrides, row_count=25_000, unit_count=4_000, feature_dim=512, is_bagged=True, is_paired=False
        )
        job = FitJob(examples, settings, training_units=units, test_units=units[:0], groups=units, seed=0)
        head = Head(job.shape)
        setup = fitting.set_up_fit(job, head, WorkerGroup())
        return fitting.build_trainer(job, head, setup, WorkerGroup()).train_epoch

    epoch_functions = {
        "placelens, defaults (125 bags a step, hidden layer)": make_epoch_function(),
        "placelens, linear as torchmil is, 125 bags a step": make_epoch_function(
            hidden=0, attention_width=128
        ),
        "placelens, linear, 64 bags a step": make_epoch_function(
            batch_size=64, hidden=0, attention_width=128
        ),
        "torchmil, padded, 125 bags a step": lambda: classifier.train_epoch(125),
        "torchmil, padded, 64 bags a step": lambda: classifier.train_epoch(64),
        "torchmil, padded, 16 bags a step": lambda: classifier.train_epoch(16),
        "torchmil, one bag a step": lambda: classifier.train_epoch(1),
    }
    seconds: dict[str, list[float]] = {name: [] for name in epoch_functions}
    for _round in range(3):
        for name, run_epoch in epoch_functions.items():
            start = time.perf_counter()
            run_epoch()
            seconds[name].append(time.perf_counter() - start)
    print(f"Bags of {sizes.min()} to {sizes.max()} rows, median {np.median(sizes):.0f}")
    for name, times in seconds.items():
        print(f"{name}: {np.median(times):.3f} s")


def time_command(store: Path, arguments: str) -> None:
    """Runs a placelens command in a subprocess, and prints its time, peak memory and result."""
    start = time.perf_counter()
    command_line = [sys.executable, "-m", "placelens", *arguments.split(), "--store", str(store), "--json"]
    with subprocess.Popen(command_line, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    result = json.loads(output)
    summary = result.get("predicted") or (
        round(result["metrics"]["auroc"], 3),
        [fold["best_epoch"] for fold in result["folds"]],
    )
    print(
        f"{store.name}: {arguments}: {time.perf_counter() - start:.1f} s,",
        f"{usage.ru_maxrss / 1e6:.2f} GB, {summary}",
        flush=True,
    )


def benchmark_train(directory: Path) -> None:
    bag_arguments = "train --label y --bag tract --overwrite"
    time_command(directory / "bags", f"{bag_arguments} --name gated --split holdout")
    time_command(directory / "bags", f"{bag_arguments} --name folds --covariates income")
    time_command(directory / "mapped", f"{bag_arguments} --name folds --covariates income")
    time_command(directory / "linear", "train --label dish --overwrite --name dish")
    dish_arguments = "train --label dish --overwrite --name fused --encoder large-image --encoder caption"
    time_command(directory / "dishes", f"{dish_arguments} --split holdout")
    time_command(directory / "dishes", dish_arguments)


def benchmark_large_train(directory: Path) -> None:
    arguments = "train --overwrite --split holdout"
    time_command(directory / "large", f"{arguments} --name rows --label dish")
    time_command(directory / "large", f"{arguments} --name bags --label y --bag tract")


def benchmark_predict(directory: Path) -> None:
    time_command(
        directory / "dishes", "train --label dish --overwrite --name dish --encoder image --split holdout"
    )
    time_command(directory / "large", f"predict dish --run-store {directory / 'dishes'}")
    time_command(directory / "bags", "train --label y --bag tract --overwrite --name gated --split holdout")
    time_command(directory / "large", f"predict gated --run-store {directory / 'bags'}")


if __name__ == "__main__":
    commands = {
        "prepare": prepare_stores,
        "prepare-large": prepare_large_store,
        "train-large": benchmark_large_train,
        "epoch": benchmark_epoch,
        "train": benchmark_train,
        "predict": benchmark_predict,
    }
    commands[sys.argv[1]](Path(sys.argv[2]))
