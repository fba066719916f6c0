"""Times FAISS's indexes at finding the closest pairs of rows, beside `confusions`, on one core.

    python -m benchmarks.search.pair_indexes DIRECTORY

DIRECTORY is made by mixtures.py. Every row is its own class, which needs no filter. An index is built on all
rows. Its search time is that of 2,000 rows. It finds one of the exact closest 1,000 pairs if either row is
among the other's three nearest.
"""

import sys
import time

import faiss
import numpy as np

import placelens
from placelens.retrieval.confusions import find_cross_class_pairs
from placelens.retrieval.point_set import PointSet
from placelens.store.snapshot import VectorSnapshot
from placelens.utils.progress import discard_progress

PAIR_COUNT = 1000
# Factory strings, with a placeholder for the number of inverted lists, and their search parameters.
INDEXES = {
    "IVF{},Flat": ["nprobe=4", "nprobe=16"],
    "PCA96,IVF{},Flat,RFlat": ["nprobe=4,k_factor_rf=4", "nprobe=16,k_factor_rf=4"],
    "PCAR96,IVF{},PQ48x4fs,RFlat": ["nprobe=4,k_factor_rf=8", "nprobe=16,k_factor_rf=8"],
    "PCA96,HNSW16,RFlat": ["efSearch=16,k_factor_rf=4"],
}


def find_closest_pairs(vectors: VectorSnapshot, row_count: int, exact: bool) -> np.ndarray:
    points = PointSet(vectors, np.arange(row_count), cosine=False)
    classes = np.arange(row_count, dtype=np.int32)
    return np.array(
        find_cross_class_pairs(
            points, classes, PAIR_COUNT, per_pair=False, exact=exact, progress=discard_progress
        )
    )


def main() -> None:
    faiss.omp_set_num_threads(1)
    snapshot = VectorSnapshot(placelens.open(f"{sys.argv[1]}/store").get_vector_set("photos", None))
    row_count = len(snapshot.ids)
    expected = find_closest_pairs(snapshot, row_count, exact=True)
    start = time.process_time()
    actual = find_closest_pairs(snapshot, row_count, exact=False)
    microseconds = 1e6 * (time.process_time() - start) / row_count
    recall = np.isin([row_count, 1] @ expected, [row_count, 1] @ actual).mean()
    print(f"placelens: {microseconds:.0f} us a row in all, recall {recall:.3f}", flush=True)

    vectors = snapshot.take_vectors(np.arange(row_count)).astype(np.float32)
    list_count = row_count // 256
    for name, settings in INDEXES.items():
        start = time.process_time()
        index = faiss.index_factory(vectors.shape[1], name.format(list_count))
        index.train(vectors[: 40 * list_count])
        index.add(vectors)
        build_microseconds = 1e6 * (time.process_time() - start) / row_count
        for setting in settings:
            faiss.ParameterSpace().set_index_parameters(index, setting)
            start = time.process_time()
            index.search(vectors[:2000], 4)
            microseconds = 1e6 * (time.process_time() - start) / 2000
            neighbours = index.search(vectors[expected.ravel()], 4)[1].reshape(2, PAIR_COUNT, -1)
            recall = (neighbours == expected[::-1, :, None]).any(axis=(0, 2)).mean()
            print(
                f"{name.format(list_count)} {setting}: {build_microseconds:.0f} us a row to build, "
                f"{microseconds:.0f} to search, recall {recall:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
