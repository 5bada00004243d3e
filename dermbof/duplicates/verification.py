"""Geometric verification of a candidate pair: register the two images, and compare their sign maps.

Matching keypoints are not sufficient, since a ruler, a caption or dust produces them in any two images from one device.
Such artifacts cover a small area, so the test requires agreement in the centre and in most of the overlap.
"""

import cv2
import numpy as np

from dermbof.duplicates.keypoints import SIGN_MAP_STRIDE, Keypoints, X, Y
from dermbof.duplicates.lsh import find_mutual_matches
from dermbof.io.serialization import Array

MAX_RANSAC_MATCHES = 60
MIN_INLIER_COUNT = 8
MAX_REPROJECTION_ERROR = 4.0
MAX_ALIGNMENT_ATTEMPTS = 3
"""The number of RANSAC runs. Each excludes the inliers of earlier runs, which may have aligned only a ruler."""
MAX_SCALE_FACTOR = 3.0
MAX_ANISOTROPY = 2.0
"""The maximum ratio of a transform's two singular values, which is the change of aspect ratio."""
TILE_SIDE = 8
"""The side length, in sign map pixels, of the tiles in which two images are compared."""
MIN_TILE_COVERAGE = 0.4
"""A tile is valid if both sign maps are nonzero in more than this fraction of it."""
MIN_TILE_COUNT = 24
MIN_CENTRAL_AGREEMENT = 0.3
"""The minimum median agreement of the central tiles. Unrelated images give about 0."""
MIN_QUARTILE_AGREEMENT = 0.03
"""The minimum lower quartile of the agreement of all valid tiles. Unrelated images give about −0.1."""


def _is_plausible_transform(transform: Array) -> bool:
    """Accept rotation, bounded scaling and a bounded change of aspect ratio, but no reflection."""
    linear_part = transform[:, :2]
    max_scale, min_scale = np.linalg.svd(linear_part, compute_uv=False)
    return bool(
        min_scale > 1 / MAX_SCALE_FACTOR
        and max_scale < MAX_SCALE_FACTOR
        and max_scale < MAX_ANISOTROPY * min_scale
        and np.linalg.det(linear_part) > 0
    )


def _compute_tile_means(plane: Array) -> Array:
    """Return the mean of each complete tile."""
    row_count, column_count = plane.shape[0] // TILE_SIDE, plane.shape[1] // TILE_SIDE
    cropped = plane[: row_count * TILE_SIDE, : column_count * TILE_SIDE]
    return cv2.resize(cropped, (column_count, row_count), interpolation=cv2.INTER_AREA)


def _has_matching_sign_maps(source_map: Array, target_map: Array, transform: Array) -> bool:
    """Test whether two sign maps agree under the (2, 3) `transform` from source to target keypoint coordinates.

    A tile's agreement is the mean product of the nonzero signs: 1 for equal images, and about 0 for unrelated ones.
    """
    # Convert the transform to the coordinates of the sign maps.
    linear_part = transform[:, :2]
    pixel_center = np.full(2, (SIGN_MAP_STRIDE - 1) / 2)
    translation = (linear_part @ pixel_center + transform[:, 2] - pixel_center) / SIGN_MAP_STRIDE
    transform = np.column_stack([linear_part, translation])
    if np.linalg.det(linear_part) > 1:  # Compare in the image with the lower magnification.
        source_map, target_map = target_map, source_map
        transform = cv2.invertAffineTransform(transform)
    warped_map = cv2.warpAffine(source_map.astype(np.float32), transform, target_map.shape[::-1])
    sign_products = np.sign(warped_map) * target_map

    coverage = _compute_tile_means(np.abs(sign_products))
    is_valid = coverage > MIN_TILE_COVERAGE
    if np.count_nonzero(is_valid) < MIN_TILE_COUNT:
        return False
    agreement = _compute_tile_means(sign_products)[is_valid] / coverage[is_valid]
    tile_coordinates = np.argwhere(is_valid)
    center_distances = np.linalg.norm(tile_coordinates - tile_coordinates.mean(axis=0), axis=1)
    central_tiles = np.argsort(center_distances)[: max(MIN_TILE_COUNT, len(agreement) // 4)]
    central_median = np.median(agreement[central_tiles])
    lower_quartile = np.sort(agreement)[len(agreement) // 4]
    return bool(central_median >= MIN_CENTRAL_AGREEMENT and lower_quartile >= MIN_QUARTILE_AGREEMENT)


def is_near_duplicate(source: Keypoints, target: Keypoints, is_mirrored: bool) -> bool:
    """Test whether two images show the same skin.

    RANSAC estimates an affine transform from the closest keypoint matches. The images are near-duplicates if it is
    plausible, and their sign maps agree under it.

    Parameters
    ----------
    source, target : Keypoints
    is_mirrored : bool
        Whether to compare the horizontal mirror image of `source`.
    """
    matches = find_mutual_matches(source.codes[int(is_mirrored)].view(np.uint64), target.codes[0].view(np.uint64))
    source_indices, target_indices, _ = matches[np.argsort(matches[:, 2], kind="stable")].T
    source_points = source.points[source_indices][:, [X, Y]]
    target_points = target.points[target_indices][:, [X, Y]]
    source_map = source.sign_map
    if is_mirrored:
        source_map = source_map[:, ::-1]
        source_points[:, 0] = SIGN_MAP_STRIDE * source_map.shape[1] - 1 - source_points[:, 0]

    for _ in range(MAX_ALIGNMENT_ATTEMPTS):
        if len(source_points) < MIN_INLIER_COUNT:
            break
        transform, inlier_mask = cv2.estimateAffine2D(
            np.ascontiguousarray(source_points[:MAX_RANSAC_MATCHES]),
            np.ascontiguousarray(target_points[:MAX_RANSAC_MATCHES]),
            ransacReprojThreshold=MAX_REPROJECTION_ERROR,
            maxIters=300,
        )
        if transform is None or np.count_nonzero(inlier_mask) < MIN_INLIER_COUNT:
            break
        if _is_plausible_transform(transform) and _has_matching_sign_maps(source_map, target.sign_map, transform):
            return True
        projected_points = source_points @ transform[:, :2].T + transform[:, 2]
        is_outlier = np.linalg.norm(projected_points - target_points, axis=1) > MAX_REPROJECTION_ERROR
        source_points, target_points = source_points[is_outlier], target_points[is_outlier]
    return False
