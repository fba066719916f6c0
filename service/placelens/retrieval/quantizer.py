"""Compact vector codes from which a cosine similarity can be estimated.

A unit vector is rotated onto the principal axes and assigned to an inverted list. Its residual from the
list's centroid is scalar-quantized along each axis, with more bits for axes that affect scores more. A score
is the query's inner product with the centroid plus a weighted sum of the bits, which FAISS evaluates four
bits at a time.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from placelens.retrieval.kernels import Float32Array, compute_inverse_norms
from placelens.retrieval.kmeans import (
    COARSE_DIMENSIONS,
    compute_centroids,
    compute_principal_axes,
    find_nearest_centroids,
    fit_kmeans,
)
from placelens.utils.arrays import IndexArray

# For 0 to 8 bits: the optimal uniform step for a standard normal variable, and its mean squared error.
_OPTIMAL_STEPS = np.array([1, 1.596, 0.996, 0.586, 0.335, 0.188, 0.104, 0.057, 0.031])
_SQUARED_ERRORS = np.array([1, 0.363, 0.119, 0.0374, 0.0115, 0.0035, 0.00104, 0.0003, 0.00009])
_STEP_WIDENING = 1.15  # wider steps clip less, and a query's best rows are in the tails
# Scan time grows with a code's length. Shorter codes than these need more reranking than they save.
_MAX_RELATIVE_NOISE = 0.3  # score error, as a fraction of the spread of scores within a list
_MIN_CODE_BITS = 384
_MAX_CODE_BITS = 1536
# Photo queries are distributed like the rows, but text queries spread evenly over all axes.
_UNIFORM_QUERY_WEIGHT = 2


@dataclass(frozen=True)
class Quantizer:
    """A trained quantizer. Field names are the keys of an index's .npz file, and must not change."""

    axes: Float32Array  # (axes, dimensions)
    centres: Float32Array  # (lists, axes): the centroid of each inverted list
    widths: Float32Array  # (lists,): each list's spread relative to the average
    steps: Float32Array  # (axes,)
    levels: Float32Array  # (axes,): 2 to the power of the axis's bits
    bit_axes: IndexArray  # (bits,): the axis that each bit of a code belongs to
    bit_values: NDArray[np.uint8]  # (bits,): each bit's value, in steps
    # (2, axes): a vector's variance about its centroid, and about its decoded value.
    variances: Float32Array
    # The mean variance of the axes that get no bits.
    dropped_variance: Float32Array

    @classmethod
    def from_sample(cls, sample: Float32Array, list_count: int) -> Self:
        """Fits a quantizer with `list_count` inverted lists to `sample`, which is shuffled unit vectors."""
        axes, eigenvalues = compute_principal_axes(sample)
        points = sample @ axes
        coarse_points = np.ascontiguousarray(points[:, :COARSE_DIMENSIONS])
        list_ids = find_nearest_centroids(coarse_points, fit_kmeans(coarse_points, list_count))
        centroids = compute_centroids(points, list_ids, list_count)
        residuals = points
        for start in range(0, len(points), 8192):  # in blocks, which saves a copy of the sample
            residuals[start : start + 8192] -= centroids[list_ids[start : start + 8192]]
        deviations = np.sqrt(np.square(residuals[:8192]).mean(axis=0)) + 1e-7
        query_variances = eigenvalues.clip(0) + _UNIFORM_QUERY_WEIGHT / len(eigenvalues)
        bits = _allocate_bits(query_variances * deviations**2)
        axis_count = max(np.flatnonzero(bits)[-1] + 1, coarse_points.shape[1])
        bits = bits[:axis_count]
        deviations = deviations[:axis_count]
        steps = (deviations * _OPTIMAL_STEPS[bits] * np.where(bits > 1, _STEP_WIDENING, 1)).astype(np.float32)
        levels = (2**bits).astype(np.float32)
        residual_sample = residuals[-4096:, :axis_count]
        errors = (
            residual_sample
            - (_quantize_in_place(residual_sample.copy(), steps, levels) - (levels - 1) / 2) * steps
        )

        bit_axes = np.repeat(np.arange(axis_count), bits)
        bit_values = np.concatenate([2 ** np.arange(bit_count) for bit_count in bits])
        # FAISS quantizes all 4-bit lookup tables to one scale, so each table gets one high-weight bit.
        bits_by_weight = np.argsort(
            -bit_values * (steps * np.sqrt(eigenvalues[:axis_count].clip(0)))[bit_axes]
        )
        order = bits_by_weight.reshape(4, -1).T.ravel()
        squared_norms = np.vecdot(residuals, residuals) + 1e-12
        # A prior of four average rows stabilises the lists that have few sample rows.
        widths = np.bincount(list_ids, squared_norms / squared_norms.mean(), list_count) + 4
        return cls(
            axes=np.ascontiguousarray(axes[:, :axis_count].T),
            centres=np.ascontiguousarray(centroids[:, :axis_count]),
            widths=np.sqrt(widths / (np.bincount(list_ids, minlength=list_count) + 4)).astype(np.float32),
            steps=steps,
            levels=levels,
            bit_axes=bit_axes[order],
            bit_values=bit_values[order].astype(np.uint8),
            variances=np.stack([deviations**2, np.square(errors).mean(axis=0)]),
            dropped_variance=np.array(
                eigenvalues[axis_count:].clip(0).sum() / max(1, len(eigenvalues) - axis_count), np.float32
            ),
        )

    def encode_vectors(self, unit_vectors: Float32Array) -> tuple[IndexArray, NDArray[np.uint8]]:
        """Returns the inverted list id and the packed code of each unit vector."""
        points = unit_vectors @ self.axes.T
        list_ids = find_nearest_centroids(points[:, :COARSE_DIMENSIONS], self.centres[:, :COARSE_DIMENSIONS])
        points -= self.centres.take(list_ids, axis=0)
        bits = (
            _quantize_in_place(points, self.steps, self.levels).take(self.bit_axes, axis=1) & self.bit_values
        )
        return list_ids, np.packbits(bits, axis=1, bitorder="little")

    def estimate_deviations(
        self, projected_query: Float32Array, centroid_scores: Float32Array
    ) -> tuple[float, float]:
        """Returns the standard deviations of a query's scores within a list, and of their estimation error.

        Rows have unit length, so they barely vary along their centroid. The first value therefore ignores
        the query's component along its nearest centroid.
        """
        nearest = (centroid_scores * self._inverse_centroid_norms).argmax()
        parallel_factor = centroid_scores[nearest] * self._inverse_centroid_norms[nearest] ** 2
        perpendicular = projected_query - parallel_factor * self.centres[nearest]
        dropped_energy = max(0.0, 1 - float(projected_query @ projected_query))
        dropped_variance = dropped_energy * float(self.dropped_variance) + 1e-14
        return (
            math.sqrt(self.variances[0] @ np.square(perpendicular) + dropped_variance),
            math.sqrt(self.variances[1] @ np.square(projected_query) + dropped_variance),
        )

    @cached_property
    def _inverse_centroid_norms(self) -> Float32Array:
        return compute_inverse_norms(self.centres)

    @cached_property
    def bit_steps(self) -> Float32Array:
        """Each bit's contribution to the residual along its axis."""
        return self.steps[self.bit_axes] * self.bit_values

    def write_file(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, **{field.name: getattr(self, field.name) for field in fields(self)})

    @classmethod
    def read_file(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)


def _allocate_bits(importance: Float32Array) -> IndexArray:
    """Returns each axis's bit count, assigned greedily until the error is below `_MAX_RELATIVE_NOISE`.

    The total is a whole number of bytes.
    """
    gains = (importance[:, None] * -np.diff(_SQUARED_ERRORS)).ravel()
    best_first = np.argsort(-gains, kind="stable")
    remaining_error = 1 - gains[best_first].cumsum() / importance.sum()
    bit_count = math.ceil((np.count_nonzero(remaining_error > _MAX_RELATIVE_NOISE**2) + 1) / 32) * 32
    bit_count = min(max(bit_count, _MIN_CODE_BITS), _MAX_CODE_BITS)
    return np.bincount(best_first[:bit_count] // 8, minlength=len(importance))


def _quantize_in_place(
    residuals: Float32Array, steps: Float32Array, levels: Float32Array
) -> NDArray[np.uint8]:
    """Returns each residual's quantization level. Overwrites `residuals`."""
    residuals *= 1 / steps
    residuals += levels / 2
    return np.minimum(np.maximum(residuals, 0, out=residuals), levels - 1, out=residuals).astype(np.uint8)
