"""Shape and asymmetry measures of a lesion: the asymmetry, border and diameter criteria of the ABCD rule."""

from typing import ClassVar

import cv2
import numpy as np

from dermbof.datasets.lesion import Lesion, get_bounding_box
from dermbof.descriptors.base import LesionDescriptor
from dermbof.io.serialization import Array
from dermbof.preprocess.color_spaces import convert_color
from dermbof.preprocess.filters import blur_plane
from dermbof.preprocess.morphology import compute_distance_transform

ALIGNED_SIDE = 128
"""The side length of the square image into which `_align_lesion` warps the lesion, in pixels."""
EQUIVALENT_RADIUS = 36
"""Each lesion is rescaled to the area of a disc with this radius, in pixels."""
RIM_WIDTH = 4
"""The width of the band inside the border in which the border measures are computed, in aligned pixels."""
REFLECTIONS = {"major": np.s_[::-1, :], "minor": np.s_[:, ::-1], "centre": np.s_[::-1, ::-1]}
"""Index expressions that reflect an aligned plane about each principal axis, and about the centroid."""


def measure_outline(region: Array) -> dict[str, float]:
    """Measure the shape of the largest connected component of a (height, width) mask.

    With area A, perimeter P, and eigenvalues λ₁ ≤ λ₂ of the second central moments, the measures are:

    - `circularity`, 4πA / P², which is near 1 for a disc;
    - `solidity`, A divided by the area of the convex hull, which is 1 for a convex shape;
    - `eccentricity`, √(1 − λ₁/λ₂), which is 0 for a disc;
    - `ellipticity`, A⁴ / (16π²·λ₁·λ₂), an affine invariant that is 1 for every ellipse and lower for other shapes.

    All are in [0, 1], and all are 0 if the contour encloses less than one pixel.
    """
    contours, _ = cv2.findContours(region.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    contour = max(contours, key=cv2.contourArea, default=None)
    if contour is None or (moments := cv2.moments(contour))["m00"] < 1:
        return dict.fromkeys(("circularity", "solidity", "eccentricity", "ellipticity"), 0.0)
    area = moments["m00"]
    central_moments = [[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]
    minor_eigenvalue, major_eigenvalue = np.linalg.eigvalsh(central_moments)
    affine_invariant = 16 * np.pi**2 * minor_eigenvalue * major_eigenvalue / area**4
    return {
        "circularity": 4 * np.pi * area / cv2.arcLength(contour, True) ** 2,
        "solidity": area / cv2.contourArea(cv2.convexHull(contour)),
        "eccentricity": float(np.sqrt(1 - minor_eigenvalue / major_eigenvalue)),
        "ellipticity": float(1 / max(affine_invariant, 1)),
    }


def _align_lesion(lesion: Lesion) -> tuple[Array, Array]:
    """Return the L*a*b* planes and the non-empty mask, centred, at a standard area, with a horizontal major axis."""
    box = get_bounding_box(lesion).expand(30).clip(lesion.mask.shape)
    mask = box.crop(lesion.mask).astype(np.uint8)
    moments = cv2.moments(mask, True)
    area = moments["m00"]
    centroid = (moments["m10"] / area, moments["m01"] / area)
    scale = EQUIVALENT_RADIUS / np.sqrt(area / np.pi)
    angle = np.degrees(np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2)
    transform = cv2.getRotationMatrix2D(centroid, angle, scale)
    transform[:, 2] += (ALIGNED_SIDE - 1) / 2 - np.array(centroid)

    blur_size = int(1 / scale) // 2 * 2 + 1  # The odd size of the anti-aliasing box filter.
    blurred_rgb = cv2.blur(box.crop(lesion.rgb), (blur_size, blur_size))
    aligned_rgb = cv2.warpAffine(blurred_rgb, transform, (ALIGNED_SIDE, ALIGNED_SIDE), borderMode=cv2.BORDER_REPLICATE)
    aligned_mask = cv2.warpAffine(mask * 255, transform, (ALIGNED_SIDE, ALIGNED_SIDE)) > 127
    if not aligned_mask.any():
        aligned_mask[ALIGNED_SIDE // 2, ALIGNED_SIDE // 2] = True
    return convert_color(aligned_rgb, "lab"), aligned_mask


class Shape(LesionDescriptor):
    """The lesion's size and outline, and the asymmetry, variation and border contrast of its colours."""

    is_slow: ClassVar[bool] = False

    def measure(self, lesion: Lesion) -> dict[str, float]:
        """Compute 32 measures. All except `size` are computed after normalising position, rotation and area.

        The mask gives:

        - `size`, the square root of the fraction of the image that it covers;
        - the measures of `measure_outline`;
        - `asymmetry_*`, the fraction of the mask outside each of its `REFLECTIONS`.

        Each L*a*b* channel gives:

        - `asymmetry_*`, the log mean absolute difference from each reflection;
        - `std`, the log standard deviation;
        - `drift`, the log norm of the covariance between value and position;
        - `core_minus_rim`, the mean of the interior minus the mean along the border;
        - `border_slope` and `border_variation`, the log mean and the coefficient of variation of the gradient
          magnitude along the border.

        Small offsets keep the logarithms finite in a constant region.
        """
        lab_planes, mask = _align_lesion(lesion)
        measures = {"size": float(np.sqrt(lesion.mask.mean())), **measure_outline(mask)}
        for axis_name, reflection in REFLECTIONS.items():
            measures[f"asymmetry_{axis_name}"] = float((mask & ~mask[reflection]).sum() / mask.sum())

        border_distance = compute_distance_transform(np.pad(mask, 1))[1:-1, 1:-1]
        rim_mask = mask & (border_distance <= RIM_WIDTH)
        core_mask = border_distance >= border_distance.max() / 2
        coordinates = np.argwhere(mask)
        centered_coordinates = coordinates - coordinates.mean(axis=0)
        for channel, plane in zip("lab", lab_planes, strict=True):
            blurred = blur_plane(plane, 1.5)
            for axis_name, reflection in REFLECTIONS.items():
                overlap = mask & mask[reflection]
                mean_difference = np.abs(blurred - blurred[reflection])[overlap].sum() / max(overlap.sum(), 1)
                measures[f"{channel}_asymmetry_{axis_name}"] = np.log(mean_difference + 0.1)
            values = plane[mask].astype(float)
            first_moment = np.linalg.norm((values - values.mean()) @ centered_coordinates)
            rim_gradient = np.hypot(*np.gradient(blurred))[rim_mask]
            measures |= {
                f"{channel}_std": np.log(values.std() + 0.1),
                f"{channel}_drift": np.log(first_moment / (len(values) * EQUIVALENT_RADIUS) + 0.01),
                f"{channel}_core_minus_rim": float(plane[core_mask].mean() - plane[rim_mask].mean()),
                f"{channel}_border_slope": np.log(rim_gradient.mean() + 0.01),
                f"{channel}_border_variation": float(rim_gradient.std() / (rim_gradient.mean() + 0.01)),
            }
        return {f"shape_{name}": value for name, value in measures.items()}
