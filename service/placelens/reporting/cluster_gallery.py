"""The gallery of a clustering: its projection, and typical and random photos of each cluster."""

import colorsys
import os

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from placelens.reporting.contact_sheets import MAX_PHOTOS, CardGroup, load_font, save_contact_sheet
from placelens.reporting.search_results import CardBuilder
from placelens.retrieval.kernels import Float32Array, normalize_rows, to_float32
from placelens.retrieval.read_cache import ColumnReader
from placelens.store import VectorSet
from placelens.utils.arrays import IndexArray, find_indices, rank_within_groups

_MAX_PHOTOS_PER_CLUSTER = 12
_MAX_CANDIDATE_ROWS = 10_000  # whose vectors are read to find typical photos
_MAX_PLOTTED_ROWS = 20_000
# Sizes in pixels. The plot is drawn larger and then reduced, because Pillow does not antialias.
_PLOT_SIZE = 900
_OVERSAMPLING = 2
_PLOT_MARGIN = 30
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def write_cluster_gallery(
    out: str | os.PathLike[str], rows: pa.Table, vector_set: VectorSet, columns: ColumnReader
) -> None:
    """Writes the gallery of `rows`, whose columns are the id, the cluster and the two coordinates."""
    clusters = rows[1].to_numpy()
    sizes = np.bincount(clusters)
    cluster_numbers = np.flatnonzero(sizes)
    random_order = np.random.default_rng(0).permutation(len(rows))
    ranks = rank_within_groups(clusters, random_order)
    candidate_indices = random_order[ranks[random_order] < _MAX_CANDIDATE_ROWS // len(cluster_numbers)]
    vector_ids, vectors = vector_set.read(rows[0].take(candidate_indices).combine_chunks())
    vector_indices = find_indices(rows[0].take(candidate_indices), vector_ids)

    photo_count = min(_MAX_PHOTOS_PER_CLUSTER, MAX_PHOTOS // len(cluster_numbers))
    captions_by_cluster = {}
    for cluster in cluster_numbers:
        member_indices = vector_indices[(clusters[candidate_indices] == cluster) & (vector_indices >= 0)]
        captions_by_cluster[cluster] = _select_examples(
            vector_ids.take(member_indices).to_pylist(),
            normalize_rows(to_float32(vectors[member_indices])),
            photo_count,
        )
    builder = CardBuilder(columns, [row_id for ids in captions_by_cluster.values() for row_id in ids])
    groups = [
        CardGroup(
            f"Cluster {cluster}: {sizes[cluster]:,} rows ({sizes[cluster] / len(rows):.1%})",
            [builder.build_card(row_id, caption) for row_id, caption in captions.items()],
        )
        for cluster, captions in captions_by_cluster.items()
    ]
    plotted_rows = rows.take(random_order[:_MAX_PLOTTED_ROWS])
    positions = np.column_stack([plotted_rows[2].to_numpy(), plotted_rows[3].to_numpy()])
    title = f"{len(cluster_numbers)} clusters of {len(rows):,} rows by {vector_set.name}"
    save_contact_sheet(out, title, groups, figure=_draw_projection(plotted_rows[1].to_numpy(), positions))


def _select_examples(ids: list[str], unit_vectors: Float32Array, photo_count: int) -> dict[str, str]:
    """Maps `photo_count` of the shuffled `ids` to captions. The first half are nearest to the mean vector."""
    typical_indices = np.argsort(-(unit_vectors @ unit_vectors.sum(axis=0)))[: (photo_count + 1) // 2]
    captions = {ids[index]: "Typical" for index in typical_indices}
    other_ids = [row_id for row_id in ids if row_id not in captions]
    return captions | dict.fromkeys(other_ids[: photo_count // 2], "Random")


def _draw_projection(clusters: IndexArray, positions: NDArray[np.float32]) -> Image.Image:
    """Draws a scatter plot with equal scales, and each cluster's number at its median position."""
    size = _PLOT_SIZE * _OVERSAMPLING
    centre = (positions.min(axis=0) + positions.max(axis=0)) / 2
    scale = (size - 2 * _PLOT_MARGIN * _OVERSAMPLING) / (np.ptp(positions, axis=0).max() or 1)
    pixels = size / 2 + (positions - centre) * [scale, -scale]
    radius = _OVERSAMPLING * float(np.clip(140 / len(positions) ** 0.5, 1.5, 6))
    image = Image.new("RGB", (size, size), "white")
    draw = ImageDraw.Draw(image)
    for cluster, pixel in zip(clusters.tolist(), pixels.tolist(), strict=True):
        draw.circle(pixel, radius, _get_cluster_colour(cluster))
    for cluster in np.unique(clusters).tolist():
        median = np.median(pixels[clusters == cluster], axis=0).tolist()
        draw.circle(median, 15 * _OVERSAMPLING, "white", _get_cluster_colour(cluster), 3 * _OVERSAMPLING)
        draw.text(median, str(cluster), "black", load_font(14 * _OVERSAMPLING), anchor="mm")
    return image.reduce(_OVERSAMPLING)


def _get_cluster_colour(cluster: int) -> tuple[int, ...]:
    """Returns an RGB colour. Steps of the golden ratio keep any number of hues evenly spaced."""
    lightness = (0.45, 0.65, 0.3)[cluster % 3]
    hue = (0.58 + cluster * _GOLDEN_RATIO) % 1
    return tuple(round(255 * channel) for channel in colorsys.hls_to_rgb(hue, lightness, 0.7))
