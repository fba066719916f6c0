"""Counts how often default `train` says that the photos help, on synthetic tasks whose answer is known.

In a null design the photos reveal the tract, the position, the caption or the covariates, but nothing more
about the label. Its planted twin adds one cause of the label that only the photos show.

    python -m benchmarks.training.null_designs [--seeds 100] [DESIGN...]
"""

import argparse
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

import placelens

FEATURE_DIM = 32
MAX_FALSE_VERDICT_RATE = 0.07
MIN_DETECTION_RATE = 0.9
PLANTED_EFFECT = 1.5  # in standard deviations of the label's other systematic part

FloatArray = NDArray[np.float64]


@dataclass(frozen=True)
class SyntheticTask:
    """A table of photos with a latent label, before any effect is planted."""

    photo_vectors: FloatArray
    signal: FloatArray  # for each label unit, the standardised part of the label that needs no photos
    unit_indices: NDArray[np.int64]  # each photo's label unit
    columns: dict[str, Any] = field(default_factory=dict)
    caption_vectors: FloatArray | None = None
    options: dict[str, Any] = field(default_factory=dict)


def standardise(values: FloatArray) -> FloatArray:
    return (values - values.mean(0)) / values.std(0)


def draw_fourier_features(
    rng: np.random.Generator, points: FloatArray, length: float, count: int
) -> FloatArray:
    """Returns smooth functions of `points`, from which a linear head can interpolate at scale `length`."""
    frequencies = rng.normal(size=(points.shape[1], count)) / length
    return 2**0.5 * np.cos(points @ frequencies + rng.uniform(0, 2 * np.pi, count))


def to_coordinates(kilometres: FloatArray) -> dict[str, FloatArray]:
    return {"lat": 47.6 + kilometres[:, 0] * 0.009, "lon": -122.3 + kilometres[:, 1] * 0.0134}


def make_tract_task(rng: np.random.Generator) -> SyntheticTask:
    """Random labels joined from 100 tracts. The photos of a tract look alike."""
    tracts = np.repeat(np.arange(100), 8)
    kilometres = np.stack(np.divmod(tracts, 10), 1) + rng.random((len(tracts), 2))
    vectors = rng.normal(size=(100, FEATURE_DIM))[tracts] + rng.normal(size=(len(tracts), FEATURE_DIM))
    columns = to_coordinates(kilometres) | {"GEOID": [f"53033{tract:06d}" for tract in tracts]}
    return SyntheticTask(vectors, standardise(rng.normal(size=100)), tracts, columns)


def make_smooth_task(rng: np.random.Generator, split: str = "auto") -> SyntheticTask:
    """A Gaussian random field with a length of 1 to 5 km. The photos encode the position at that scale."""
    kilometres = rng.uniform(0, 10, (800, 2))
    length = rng.uniform(1, 5)
    signal = standardise(draw_fourier_features(rng, kilometres, length, 200) @ rng.normal(size=200))
    vectors = draw_fourier_features(rng, kilometres, length, FEATURE_DIM)
    vectors += 0.1 * rng.normal(size=vectors.shape)
    return SyntheticTask(
        vectors, signal, np.arange(800), to_coordinates(kilometres), options={"split": split}
    )


def make_caption_task(rng: np.random.Generator) -> SyntheticTask:
    """The label is linear in the caption's vector. The photos are a noisy rotation of that vector."""
    captions = rng.normal(size=(600, FEATURE_DIM))
    rotation = np.linalg.qr(rng.normal(size=(FEATURE_DIM, FEATURE_DIM)))[0]
    vectors = captions @ rotation + 0.3 * rng.normal(size=captions.shape)
    signal = standardise(captions @ rng.normal(size=FEATURE_DIM))
    options = {"encoder": ["photo", "text"]}
    return SyntheticTask(vectors, signal, np.arange(600), caption_vectors=captions, options=options)


def make_covariate_task(rng: np.random.Generator) -> SyntheticTask:
    """The label is nonlinear in two covariates, one of them skewed. The photos encode both nonlinearly."""
    causes = rng.normal(size=(800, 2))
    signal = standardise(causes[:, 0] + 2 * np.sin(1.5 * causes[:, 1]) + causes.prod(1))
    vectors = draw_fourier_features(rng, causes, 1.2, FEATURE_DIM) + 0.1 * rng.normal(size=(800, FEATURE_DIM))
    columns = {"income": 50_000 * np.exp(0.8 * causes[:, 0]), "density": causes[:, 1]}
    return SyntheticTask(vectors, signal, np.arange(800), columns, options={"covariates": list(columns)})


DESIGNS: dict[str, Callable[[np.random.Generator], SyntheticTask]] = {
    "tract": make_tract_task,
    "smooth": make_smooth_task,
    "smooth-random-split": lambda rng: make_smooth_task(rng, "kfold"),
    "captions": make_caption_task,
    "covariates": make_covariate_task,
}


def train_design(design: str, seed: int, *, is_planted: bool, directory: Path) -> placelens.RunReport:
    """Trains on one draw of `design`. The label has two classes for even seeds, and is a number otherwise."""
    rng = np.random.default_rng(seed)
    task = DESIGNS[design](rng)
    latent = task.signal + 0.5 * rng.normal(size=len(task.signal))
    vectors = task.photo_vectors
    if is_planted:
        cause = rng.normal(size=len(latent))
        latent += PLANTED_EFFECT * cause
        visible_cause = cause[task.unit_indices] + 0.3 * rng.normal(size=len(vectors))
        vectors = vectors + 0.6 * np.outer(visible_cause, rng.normal(size=FEATURE_DIM))
    labels = latent if seed % 2 else latent > np.quantile(latent, 0.65)

    store = placelens.open(directory / "store")
    ids = pa.array([f"p{index:04}" for index in range(len(vectors))])
    columns = {"id": ids, **task.columns, "vector": list(vectors.astype(np.float32))}
    is_joined = "GEOID" in columns
    pq.write_table(pa.table(columns if is_joined else columns | {"y": labels}), directory / "photos.parquet")
    placelens.add(store, directory / "photos.parquet", vectors="photo")
    if is_joined:
        pq.write_table(
            pa.table({"GEOID": np.unique(columns["GEOID"]), "y": labels}), directory / "atlas.parquet"
        )
        placelens.add(store, directory / "atlas.parquet", table="atlas")
        placelens.join(store, "photos", "atlas", on="GEOID")
    if task.caption_vectors is not None:
        text_set = store.create_vector_set(
            "photos", "text", dimensions=FEATURE_DIM, fingerprint="text", encoder={"text": "caption"}
        )
        text_set.write(ids, task.caption_vectors)
    return placelens.train(store, label="y", name="run", **task.options)


def count_verdicts(design: str, seeds: range, *, is_planted: bool) -> Counter[bool | None]:
    """Returns how many of `seeds` give each value of `photos_help`."""
    verdicts: Counter[bool | None] = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as directory:
            verdicts[
                train_design(design, seed, is_planted=is_planted, directory=Path(directory)).photos_help
            ] += 1
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("designs", nargs="*", metavar="DESIGN", help=f"any of {', '.join(DESIGNS)}")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    warnings.simplefilter("ignore", placelens.PlacelensWarning)
    meets_targets = True
    for design in arguments.designs or DESIGNS:
        start = time.perf_counter()
        null = count_verdicts(design, seeds, is_planted=False)
        planted = count_verdicts(design, seeds, is_planted=True)
        print(
            f"{design}: photos help in {null[True]} null and {planted[True]} planted runs of {len(seeds)}; "
            f"{null[None] + planted[None]} runs without a verdict; {time.perf_counter() - start:.0f} s",
            flush=True,
        )
        meets_targets &= null[True] / len(seeds) <= MAX_FALSE_VERDICT_RATE
        meets_targets &= planted[True] / len(seeds) >= MIN_DETECTION_RATE
    raise SystemExit(0 if meets_targets else 1)


if __name__ == "__main__":
    main()
