"""Compares ten clusters of the food photos with their ten dishes, for several seeds.

    python -m benchmarks.clustering.food FOOD_STORE --encoder dinov2-small

The peer is scikit-learn's k-means on the unit vectors. The script replaces the store's clustering.
"""

import argparse
from collections import defaultdict

import numpy as np
from sklearn.cluster import KMeans
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

import placelens
from placelens.store.database import align_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("food_store")
    parser.add_argument("--encoder", default="dinov2-small")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()

    store = placelens.open(options.food_store)
    ids, stored_vectors = store.get_vector_set("photos", options.encoder).read()
    vectors = normalize(stored_vectors.astype(np.float32))
    metrics = defaultdict(list)
    for seed in range(options.seeds):
        placelens.cluster_photos(store, k=10, encoder=options.encoder, seed=seed)
        rows = align_rows(placelens.scan(store), ids).to_pandas()
        peer_clusters = KMeans(10, n_init=10, random_state=seed).fit_predict(vectors)
        metrics["placelens ARI"].append(adjusted_rand_score(rows["dish"], rows["cluster"]))
        metrics["scikit-learn ARI"].append(adjusted_rand_score(rows["dish"], peer_clusters))
        positions = rows[["projection_x", "projection_y"]]
        metrics["trustworthiness"].append(trustworthiness(vectors, positions, n_neighbors=10))
    for name, values in metrics.items():
        print(f"{name}: min {min(values):.3f}, mean {np.mean(values):.3f}, max {max(values):.3f}")


if __name__ == "__main__":
    main()
