"""Makes a store of synthetic vectors, each a normalised weighted sum of four real ones.

    python -m benchmarks.search.mixtures SOURCES OUT --distribution scenes --rows 1000000

SOURCES is the `sources.npz` of sources.py. OUT gets `store`, and `queries.npy` with 1,000 queries that are
mixed from photos which no row contains. For `siglip2` it also gets `texts.npy`, the vectors of real texts.
"""

import argparse
import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

import placelens
from placelens.store import schemas

DIMENSIONS = 512
WEIGHTS = np.array([1, 0.45, 0.45, 0.3], np.float32)


@dataclass(frozen=True)
class Distribution:
    """How real vectors are mixed."""

    concentration: float | None = None  # of Dirichlet weights; None selects `WEIGHTS`
    noise: float = 0  # the standard deviation of Gaussian noise, relative to that of the real vectors


DISTRIBUTIONS = {
    "food": Distribution(),
    "scenes": Distribution(concentration=1),
    "dinov2": Distribution(noise=0.5),
    "siglip2": Distribution(concentration=0.5, noise=0.25),
    "resnet50": Distribution(concentration=2, noise=0.1),
}


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.vecdot(vectors, vectors))[:, None]


def combine_vectors(real: np.ndarray, picks: np.ndarray, weights: np.ndarray = WEIGHTS) -> np.ndarray:
    """Returns the normalised sum of `real[picks[i]]` for each i. `weights` broadcasts to `picks`."""
    weights = np.broadcast_to(weights, picks.shape)
    return normalize_rows(sum(weights[:, [term]] * real[picks[:, term]] for term in range(picks.shape[1])))


def sample_vectors(
    real: np.ndarray, count: int, distribution: Distribution, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `count` mixtures, and for each the index of the real vector with the largest weight."""
    picks = random.integers(0, len(real), (count, len(WEIGHTS)))
    weights = WEIGHTS
    if distribution.concentration:
        weights = random.dirichlet(np.full(len(WEIGHTS), distribution.concentration), count)
        weights = -np.sort(-weights.astype(np.float32))
    vectors = combine_vectors(real, picks, weights)
    if distribution.noise:
        variances, axes = np.linalg.eigh(np.cov(real.T))
        factor = (distribution.noise * axes * np.sqrt(variances.clip(0))).T.astype(np.float32)
        vectors = normalize_rows(vectors + random.standard_normal(vectors.shape, np.float32) @ factor)
    return vectors, picks[:, 0]


def resize_vectors(vectors: np.ndarray, widen: int) -> np.ndarray:
    """Maps `vectors` to `DIMENSIONS` by a fixed orthogonal projection, then joins `widen` shuffled copies."""
    random = np.random.default_rng(0)
    if vectors.shape[1] != DIMENSIONS:
        rotation = np.linalg.qr(random.standard_normal((max(vectors.shape[1], DIMENSIONS),) * 2))[0]
        vectors = vectors @ rotation[: vectors.shape[1], :DIMENSIONS].astype(np.float32)
    return normalize_rows(np.hstack([vectors, *(random.permutation(vectors) for _ in range(widen - 1))]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--distribution", choices=DISTRIBUTIONS, default="food")
    parser.add_argument("--widen", type=int, default=1, help="concatenate this many photos' vectors")
    options = parser.parse_args()

    sources = np.load(options.sources)
    name = options.distribution
    random = np.random.default_rng(0)
    real = resize_vectors(sources[f"{name}/rows"], options.widen)
    held_out = resize_vectors(sources[f"{name}/queries"], options.widen)
    options.out.mkdir(parents=True)
    np.save(options.out / "queries.npy", sample_vectors(held_out, 1000, DISTRIBUTIONS[name], random)[0])
    if f"{name}/texts" in sources:
        np.save(options.out / "texts.npy", resize_vectors(sources[f"{name}/texts"], options.widen))

    store = placelens.open(options.out / "store")
    table = store.table("photos", create=schemas.PHOTOS_SCHEMA)
    vector_set = store.create_vector_set(
        "photos", "mixed", dimensions=real.shape[1], fingerprint="", encoder=None
    )
    step = 131_072 // options.widen
    for start in range(0, options.rows, step):
        numbers = range(start, min(start + step, options.rows))
        ids = pa.array([hashlib.md5(b"%d" % number).hexdigest() for number in numbers])
        vectors, dominant_sources = sample_vectors(real, len(ids), DISTRIBUTIONS[name], random)
        columns = {
            "dish": sources[f"{name}/classes"][dominant_sources],
            "bucket": random.integers(0, 10_000, len(ids)),
            "lat": random.uniform(47, 48, len(ids)),
            "lon": random.uniform(-123, -122, len(ids)),
        }
        table.upsert_rows(pa.table({"id": ids, **columns}))
        vector_set.write(ids, vectors)


if __name__ == "__main__":
    main()
