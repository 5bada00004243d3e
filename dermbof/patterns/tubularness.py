"""The detector of streaks from the flux of a tubularness field through the lesion's contours (Mirzaalian 2012)."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_log_channel, label_bands
from dermbof.patterns.detector import DetectionResult, Detector, Measures
from dermbof.patterns.filters import Curvature, compute_curvature, compute_plane_curvature
from dermbof.patterns.region_features import divide_or_zero, measure_moments
from dermbof.patterns.streaks import STREAK_SIGMAS, compute_border_band, compute_border_normal
from dermbof.preprocess.filters import blur_plane

OUTER_BAND_COUNT = 5
"""The number of the ten concentric bands, from the border inwards, in which the flux is measured."""
f32 = np.float32


@jit_compile
def _compute_singular_values(across: Array, along: Array, cos2: Array, sin2: Array) -> Array:
    """Return the (4, n) fields of `compute_quaternion_curvature` from the (3, n) fields of the three channels."""
    fields = np.empty((4, across.shape[1]), np.float32)
    for index in range(across.shape[1]):
        # These sums give the Gram matrix H*H. Its off-diagonal entry is a quaternion whose imaginary part is the cross
        # product of the vectors xx − yy and xy over the channels.
        gram_xx = gram_yy = gram_real = trace = difference_square = xy_square = difference_dot_xy = f32(0)
        for channel in range(3):
            mean = (across[channel, index] + along[channel, index]) / f32(2)
            gap = across[channel, index] - along[channel, index]
            difference, xy = gap * cos2[channel, index], gap * sin2[channel, index] / f32(2)
            xx, yy = mean + difference / f32(2), mean - difference / f32(2)
            gram_xx = gram_xx + xx * xx + xy * xy
            gram_yy = gram_yy + xy * xy + yy * yy
            gram_real += xy * (xx + yy)
            trace += mean
            difference_square += difference * difference
            xy_square += xy * xy
            difference_dot_xy += difference * xy
        # Lagrange's identity gives the squared norm of the cross product.
        imaginary_square = max(difference_square * xy_square - difference_dot_xy * difference_dot_xy, f32(0))
        half_trace, half_difference = (gram_xx + gram_yy) / f32(2), (gram_xx - gram_yy) / f32(2)
        half_gap = np.sqrt(half_difference * half_difference + gram_real * gram_real + imaginary_square)
        norm = np.sqrt(half_difference * half_difference + gram_real * gram_real) + f32(1e-12)
        fields[0, index] = np.sqrt((half_trace + half_gap) / f32(3)) * np.sign(trace)
        fields[1, index] = np.sqrt(max(half_trace - half_gap, f32(0)) / f32(3))
        fields[2, index], fields[3, index] = half_difference / norm, gram_real / norm
    return fields


def compute_quaternion_curvature(channel_curvatures: list[Curvature]) -> Curvature:
    """Compute the curvature of a colour image whose pixels are pure quaternions (Mirzaalian 2012).

    The singular values of the 2×2 quaternion Hessian H replace its eigenvalues. They are the square roots of the
    eigenvalues of H*H, divided by √3 so that a grey image gives the curvature of one channel. `across` has the sign of
    the sum of the channels' Laplacians.

    Parameters
    ----------
    channel_curvatures : list of three Curvature
        All fields are float32 arrays of one shape, which is also that of the result.
    """
    fields = (np.reshape(planes, (3, -1)) for planes in zip(*channel_curvatures, strict=True))
    return Curvature(*_compute_singular_values(*fields).reshape(4, *channel_curvatures[0].across.shape))


def _compute_tubularness(curvature: Curvature) -> Array:
    """Return Frangi's measure for dark lines, exp(−2·(along / across)²)·(1 − exp(−(across² + along²) / 18))."""
    blobness = (curvature.along / np.maximum(curvature.across, 1e-3)) ** 2
    squared_norm = curvature.across**2 + curvature.along**2
    return (curvature.across > 0) * np.exp(-2 * np.minimum(blobness, 30)) * (1 - np.exp(-squared_norm / 18))


class StreaksMirzaalian(Detector):
    """Measures streaks by the flux of a tubularness (line filter) vector field (Mirzaalian 2012).

    The flux is computed in concentric bands, through contours at a constant distance from the lesion's border.
    """

    structure: ClassVar[str] = "streaks"
    tubularness: Literal["color", "gray"] = Field(
        "color", description="Whether tubularness is computed from all three channels or from green only."
    )

    def _sample_curvature(self, crop: Crop, sigma: float, flat_indices: Array) -> Curvature:
        """Return the colour or green-channel curvature at `sigma`, for the pixels at `flat_indices` only."""

        def sample_fields(curvature: Curvature) -> Curvature:
            return Curvature(*(plane.take(flat_indices) for plane in curvature))

        green = sample_fields(compute_curvature(crop, sigma))
        if self.tubularness == "gray":
            return green
        red, blue = (
            sample_fields(compute_plane_curvature(blur_plane(compute_log_channel(crop, channel), sigma), sigma))
            for channel in (0, 2)
        )
        return compute_quaternion_curvature([green, red, blue])

    def detect(self, crop: Crop) -> DetectionResult:
        bands = label_bands(crop, 10)
        border_band = compute_border_band(crop)
        # Only the pixels that are measured or can be in the returned mask are evaluated.
        flat_indices = np.flatnonzero((crop.valid & (bands < OUTER_BAND_COUNT)) | border_band)
        normal_cos2, normal_sin2 = (plane.take(flat_indices) for plane in compute_border_normal(crop))
        flux = np.zeros(len(flat_indices), np.float32)
        max_tubularness = np.zeros(len(flat_indices), np.float32)
        for sigma in STREAK_SIGMAS:
            curvature = self._sample_curvature(crop, sigma, flat_indices)
            tubularness = _compute_tubularness(curvature)
            # The alignment is the absolute cosine of the angle between the line and the border's normal.
            alignment = np.sqrt(np.maximum(1 - (curvature.cos2 * normal_cos2 + curvature.sin2 * normal_sin2), 0) / 2)
            flux = np.where(tubularness > max_tubularness, tubularness * alignment, flux)
            max_tubularness = np.maximum(tubularness, max_tubularness)

        measures: Measures = {}
        is_valid = crop.valid.take(flat_indices)
        band_indices = bands.take(flat_indices)
        for band in range(OUTER_BAND_COUNT):
            is_in_band = is_valid & (band_indices == band)
            measures |= measure_moments(f"band{band}_flux", flux[is_in_band])
            measures[f"band{band}_radial"] = divide_or_zero(flux[is_in_band].sum(), max_tubularness[is_in_band].sum())
        region = np.zeros_like(crop.mask)
        region.put(flat_indices, (flux > 0.25) & (flux > 0.9 * max_tubularness))
        return DetectionResult(region & border_band, measures)
