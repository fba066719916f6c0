"""Compares what `embed` stores by default with each model's published transform in fp32.

python benchmarks/embedding/fidelity.py STORE SOURCE [ENCODER ...]
"""

import sys

from reference import REFERENCE_MODELS, compute_reference_vectors

import placelens
from placelens.encoders.fidelity import measure_fidelity
from placelens.store.database import align_rows

store = placelens.open(sys.argv[1])
source = sys.argv[2]
print("| Encoder | Photos | Mean cosine | Minimum | Neighbours kept |\n|---|---|---|---|---|")
for encoder in sys.argv[3:] or REFERENCE_MODELS:
    try:
        placelens.embed(store, source, encoder=encoder)
    except placelens.PlacelensError as error:
        print(f"| {encoder} | {str(error).splitlines()[0][:60]} |")
        continue
    ids, vectors = store.get_vector_set("photos", encoder).read()
    files = align_rows(placelens.scan(store, columns=["id", "uri"]), ids)["uri"].to_pylist()
    fidelity = measure_fidelity(vectors, compute_reference_vectors(encoder, files))
    neighbour_recall = "" if fidelity.neighbours_kept is None else f"{fidelity.neighbours_kept:.1%}"
    print(
        f"| {encoder} | {fidelity.photos} | {fidelity.mean_cosine:.6f} "
        f"| {fidelity.min_cosine:.5f} | {neighbour_recall} |",
        flush=True,
    )
