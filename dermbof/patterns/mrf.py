"""The colour Markov random field (MRF) descriptor of Serrano and Acha."""

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.color import ColorSpaceDescriptor
from dermbof.io.serialization import Array

NEIGHBOR_DIRECTIONS = ("horizontal", "vertical", "diagonal", "antidiagonal")
MIN_PATCH_SIZE = 6


@jit_compile
def _compute_neighbor_products(plane: Array, patches: Array) -> tuple[Array, Array]:
    """Return each patch's mean, and the (5, 5) matrix of the mean products of its regression terms.

    The terms are the sum of a pixel's two neighbours in each of `NEIGHBOR_DIRECTIONS`, and the pixel itself. The
    patch's mean is subtracted first.
    """
    means = np.empty(len(patches))
    products = np.zeros((len(patches), 5, 5))
    terms = np.empty(5)
    for index in range(len(patches)):
        left, top, side = patches[index]
        patch = plane[top : top + side, left : left + side].astype(np.float64)
        means[index] = patch.mean()
        patch -= means[index]
        for y in range(1, side - 1):
            for x in range(1, side - 1):
                terms[0] = patch[y, x - 1] + patch[y, x + 1]
                terms[1] = patch[y - 1, x] + patch[y + 1, x]
                terms[2] = patch[y - 1, x - 1] + patch[y + 1, x + 1]
                terms[3] = patch[y + 1, x - 1] + patch[y - 1, x + 1]
                terms[4] = patch[y, x]
                for row in range(5):
                    for column in range(5):
                        products[index, row, column] += terms[row] * terms[column]
        products[index] /= (side - 2) ** 2
    return means, products


def estimate_mrf_parameters(plane: Array, patches: Array) -> Array:
    """Fit a second-order symmetric conditional model to each patch by least squares (Serrano 2009).

    The model is g(s) = Σ βₜ·(g(s + t) + g(s − t)) + noise, where g is the patch minus its mean and t runs over
    `NEIGHBOR_DIRECTIONS`.

    Parameters
    ----------
    plane : (height, width) array
    patches : (n, 3) int array
        Left, top and side.

    Returns
    -------
    (n, 6) array
        The mean, the noise variance, and the four β. A constant patch has β = 0.
    """
    means, products = _compute_neighbor_products(plane, patches)
    normal_matrix, right_side = products[:, :4, :4], products[:, :4, 4:]
    ridge = (1e-8 * np.trace(normal_matrix, axis1=1, axis2=2) + 1e-15)[:, None, None] * np.eye(4)
    betas = np.linalg.solve(normal_matrix + ridge, right_side)[..., 0]
    noise_variances = np.maximum(products[:, 4, 4] - (betas * right_side[..., 0]).sum(axis=1), 0)
    return np.column_stack([means, noise_variances, betas])


class Mrf(ColorSpaceDescriptor):
    """The 18 parameters of a second-order symmetric conditional Markov random field (Serrano 2009).

    Each channel has a mean, a variance and an interaction coefficient β for each of four directions.
    """

    def check_patch_size(self, delta: int) -> None:
        if delta < MIN_PATCH_SIZE:
            raise ValueError(f"mrf requires delta >= {MIN_PATCH_SIZE}, got {delta}")

    def names(self) -> list[str]:
        return [f"mrf_{name}" for name in self.format_feature_names(["mean", "variance", *NEIGHBOR_DIRECTIONS])]

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        planes, patches = self.extract_channels(lesion, patches)
        return np.hstack([estimate_mrf_parameters(plane, patches) for plane in planes])
