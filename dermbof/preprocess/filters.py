"""Percentiles, and Gaussian and median filters, for preprocessing, segmentation and the detectors."""

from collections.abc import Sequence

import cv2
import numpy as np

from dermbof.io.serialization import Array


def compute_percentiles(values: Array, percents: Sequence[float] | Array) -> Array:
    """Return linearly interpolated percentiles of `values`. It equals `np.percentile`, but is several times faster."""
    sorted_values = np.sort(values, axis=None)
    positions = np.asarray(percents) / 100 * (values.size - 1)
    lower = sorted_values[np.floor(positions).astype(int)].astype(float)
    upper = sorted_values[np.ceil(positions).astype(int)].astype(float)
    return lower + (upper - lower) * (positions % 1)


def compute_percentile(values: Array, percent: float) -> float:
    """Return one percentile of `values`, for `percent` from 0 to 100."""
    return float(compute_percentiles(values, [percent])[0])


def blur_plane(plane: Array, sigma: float) -> Array:
    """Apply a Gaussian filter in float32. If `sigma` is at least 6, the plane is downsampled first, for speed."""
    plane = plane.astype(np.float32, copy=False)
    factor = int(sigma / 3)
    if factor < 2 or min(plane.shape[:2]) < 4 * factor:
        return cv2.GaussianBlur(plane, (0, 0), sigma)
    downsampled = cv2.resize(plane, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(downsampled, (0, 0), sigma / factor), plane.shape[1::-1])


def compute_coarse_median(plane: Array, radius: float) -> Array:
    """Approximate a median filter of a uint8 `plane` with a large `radius`, from every third row and column."""
    coarse = cv2.medianBlur(np.ascontiguousarray(plane[::3, ::3]), 2 * max(1, round(radius / 3)) + 1)
    return cv2.resize(coarse, plane.shape[::-1])
