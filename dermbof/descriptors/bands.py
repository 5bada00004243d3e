"""Colour texture descriptor: band-pass and Hessian responses of the L*, a* and b* channels."""

from collections.abc import Iterator
from typing import ClassVar

import cv2
import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import PatchDescriptor
from dermbof.io.serialization import Array
from dermbof.preprocess.color_spaces import convert_color
from dermbof.sampling import compute_patch_bounds, translate_patches

SIGMAS = (1, 2, 4)
"""The standard deviations of the Gaussian levels, in pixels."""
CURVATURE_SIGMAS = (1, 2)
CURVATURE_CHANNELS = "la"
"""The channels with Hessian features: a pigment network has contrast in L*, and vessels in a*."""
LOG_OFFSET = 0.03
"""Added before the logarithm, in L*a*b* units, so that a constant patch has finite features."""
FILTER_RADIUS = 4 * SIGMAS[-1] + 1


@jit_compile
def _compute_signed_means(plane: Array, patches: Array) -> Array:
    """Compute the (n, 2) patch means of max(plane, 0) and of max(−plane, 0)."""
    means = np.empty((len(patches), 2), np.float32)
    for patch_index in range(len(patches)):
        left, top, side = patches[patch_index]
        signed_sum = absolute_sum = np.float32(0)
        for y in range(top, top + side):
            row = plane[y, left : left + side]
            for x in range(len(row)):
                signed_sum += row[x]
                absolute_sum += abs(row[x])
        means[patch_index, 0] = (absolute_sum + signed_sum) / (2 * side**2)
        means[patch_index, 1] = (absolute_sum - signed_sum) / (2 * side**2)
    return np.maximum(means, np.float32(0))


def _compute_curvatures(plane: Array) -> tuple[Array, Array]:
    """Compute the blob and saddle responses from the eigenvalues m ± r of the Hessian.

    The saddle response r − |m| is positive where the eigenvalues have opposite signs. The blob response is 0 there,
    and elsewhere it is the eigenvalue of smaller magnitude.
    """
    xx, yy, xy = (cv2.Sobel(plane, -1, *orders, scale=0.5) for orders in ((2, 0), (0, 2), (1, 1)))
    mean_eigenvalue = xx + yy
    saddle_response = cv2.magnitude(xx - yy, 2 * xy) - np.abs(mean_eigenvalue)
    return np.copysign(np.minimum(saddle_response, 0), mean_eigenvalue), saddle_response


def _has_curvature_features(channel: str, sigma: int) -> bool:
    return channel in CURVATURE_CHANNELS and sigma in CURVATURE_SIGMAS


def _iter_band_statistics(channel: str, plane: Array, patches: Array) -> Iterator[Array]:
    """Yield the (n, 1 or 2) mean rectified responses of one channel, in the order of `Bands.names`."""
    finer_level = plane
    for sigma in SIGMAS:
        coarser_level = cv2.GaussianBlur(plane, (0, 0), sigma)
        yield _compute_signed_means(finer_level - coarser_level, patches)
        if _has_curvature_features(channel, sigma):
            blob_response, saddle_response = _compute_curvatures(coarser_level)
            yield _compute_signed_means(blob_response, patches)
            yield _compute_signed_means(saddle_response, patches)[:, :1]
        finer_level = coarser_level


class Bands(PatchDescriptor):
    """For each of L*, a* and b*, the mean and the log mean positive and negative band-pass response in three octaves.

    L* and a* also have the responses to local minima, local maxima and saddles, from the Hessian at two scales.
    """

    uses_color: ClassVar[bool] = True

    def names(self) -> list[str]:
        names = []
        for channel in "lab":
            names.append(f"bands_{channel}_mean")
            for sigma in SIGMAS:
                suffixes = ["above", "below"]
                if _has_curvature_features(channel, sigma):
                    suffixes += ["dip", "peak", "saddle"]
                names += [f"bands_{channel}_s{sigma}_{suffix}" for suffix in suffixes]
        return names

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute (n, 33) features: the channel means, and log(mean(max(±R, 0)) + `LOG_OFFSET`) of each response R.

        The band-pass response at σ is the difference between the previous Gaussian level, or the channel itself, and
        the level at σ. In a constant region every response feature is log(`LOG_OFFSET`), its minimum.
        """
        box = compute_patch_bounds(patches).expand(FILTER_RADIUS).clip(lesion.mask.shape)
        local_patches = translate_patches(patches, box)
        columns = []
        for channel, plane in zip("lab", convert_color(box.crop(lesion.rgb), "lab"), strict=True):
            positive_means, negative_means = np.hsplit(_compute_signed_means(plane, local_patches), 2)
            columns.append(positive_means - negative_means)
            columns += [np.log(means + LOG_OFFSET) for means in _iter_band_statistics(channel, plane, local_patches)]
        return np.hstack(columns)
