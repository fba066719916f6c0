"""The matrices of Winograd's convolution (Lavin and Gray, 2016), which trades products for additions.

    Y = A [(G g G') * (B d B')] A'        g: 3x3 filter, Y: a tile of outputs, d: its inputs

A tile of 7x7 takes 81 products instead of 441. Summed over channels, they are 81 matrix products.
Results move by about 1e-5 in single precision; in bf16 or int8 the error would be large.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

MIN_CHANNELS = 64  # with fewer, the transforms cost as much as they save
_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5, 4])  # and infinity

Matrix = NDArray[np.floating[Any]]


@cache
def build_winograd_matrices(tile_size: int) -> tuple[Matrix, Matrix, Matrix]:
    """Returns the matrices A, G and B for a `tile_size` of up to 7."""

    def build_vandermonde(term_count: int) -> Matrix:
        return np.vstack([_POINTS[: tile_size + 1, None] ** np.arange(term_count), np.eye(term_count)[-1]])

    return (
        build_vandermonde(tile_size).T,
        build_vandermonde(3),
        np.linalg.inv(build_vandermonde(tile_size + 2)).T,
    )


def get_patch_indices(map_size: int, tile_size: int) -> NDArray[np.int64]:
    """Returns (tiles, tile_size + 2) input indices along one axis. Those outside the map are padding."""
    return np.arange(0, map_size, tile_size)[:, None] + np.arange(tile_size + 2) - 1


def build_input_transform(map_size: int, tile_size: int) -> Matrix:
    """Returns a (tiles, tile_size + 2, map_size) matrix that pads an axis, tiles it and applies B."""
    return build_winograd_matrices(tile_size)[2] @ (
        get_patch_indices(map_size, tile_size)[:, :, None] == np.arange(map_size)
    )


def build_output_transform(map_size: int, tile_size: int) -> Matrix:
    """Returns a matrix of the input transform's shape, whose transpose applies A and joins the tiles."""
    return build_winograd_matrices(tile_size)[0].T @ (
        get_patch_indices(map_size, tile_size)[:, 1:-1, None] == np.arange(map_size)
    )
