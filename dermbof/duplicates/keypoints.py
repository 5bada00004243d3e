"""The image representation for near-duplicate detection: ORB keypoints, and a map of the sign of local contrast."""

from dataclasses import dataclass

import cv2
import numpy as np

from dermbof.core.serializable import Serializable
from dermbof.io.serialization import Array

WORKING_AREA = 256 * 192
"""Images are resized to this many pixels. Keypoint coordinates and distances refer to that resolution."""
MAX_KEYPOINT_COUNT = 250
ORB_PATCH_SIZE = 31
ORB_BORDER = 16
ORB_LEVEL_COUNT = 6
ORB_SCALE_FACTOR = 1.2
ORB_FAST_THRESHOLD = 16
FINE_SIGMA, COARSE_SIGMA = 0.8, 4.0
"""The standard deviations of the difference of Gaussians in which keypoints are detected."""
SIGN_MAP_STRIDE = 2
"""The downsampling factor of the sign map along each axis."""
MIN_SIGN_MAGNITUDE = 0.02
"""A band-pass response of fewer grey levels than this has the sign 0."""
MAX_COHERENCE = 0.75
"""Texture with a higher orientation coherence is an edge or a line, such as a vignette, a ruler or a hair."""
BORDER_ATTENUATION = 0.4
"""The relative contrast reduction at the image border, where rulers and captions occur and crops differ."""

X, Y, SIZE, ANGLE = range(4)
"""The columns of `Keypoints.points`."""


@dataclass(frozen=True)
class Keypoints:
    """The ORB keypoints (Rublee et al. 2011) and the sign map of one image.

    Attributes
    ----------
    points : (n, 4) float32 array
        The columns are `X`, `Y`, `SIZE`, and `ANGLE` in radians.
    codes : (2, n, 32) uint8 array
        Each keypoint's 256-bit descriptor in the image, and in its horizontal mirror image.
    sign_map : (height, width) int8 array
        1 where the image is lighter than its neighbourhood, −1 where it is darker, and 0 where it is flat or has a
        line.
    """

    points: Array
    codes: Array
    sign_map: Array

    def pack_signs(self) -> "PackedKeypoints":
        """Convert to the form that is cached."""
        signs = np.packbits([self.sign_map > 0, self.sign_map < 0], axis=2)
        return PackedKeypoints(self.points, self.codes, signs, self.sign_map.shape[1])


@dataclass(frozen=True)
class PackedKeypoints(Serializable, name="landmarks", version=1, field_keys={"points": "corners"}):
    """`Keypoints` with two bits per pixel of the sign map. `width` is the map's width before packing."""

    points: Array
    codes: Array
    signs: Array
    width: int

    def unpack_signs(self) -> Keypoints:
        """Invert `Keypoints.pack_signs`."""
        is_positive, is_negative = np.unpackbits(self.signs, axis=2, count=self.width).view(np.int8)
        return Keypoints(self.points, self.codes, is_positive - is_negative)


def _resize_green_channel(rgb: Array) -> Array:
    """Return the green channel, which has the highest contrast in skin, as float32 with about `WORKING_AREA` pixels."""
    green = cv2.extractChannel(rgb, 1)
    scale = np.sqrt(WORKING_AREA / green.size)
    height, width = (SIGN_MAP_STRIDE * max(1, round(side * scale / SIGN_MAP_STRIDE)) for side in green.shape)
    while green.shape[0] >= 2 * height and green.shape[1] >= 2 * width:
        # Area interpolation is much faster for a factor of 2 than for an arbitrary one.
        green = cv2.resize(green, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(green, (width, height), interpolation=cv2.INTER_LINEAR).astype(np.float32)


def _apply_gaussian(plane: Array, sigma: float) -> Array:
    """Blur with a Gaussian kernel that is truncated at 2.5σ."""
    kernel_size = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(plane, (kernel_size, kernel_size), sigma)


def _enhance_detail(gray: Array, low_pass: Array) -> Array:
    """Return the band-pass image as uint8.

    Its local contrast is partly equalised, so that keypoints do not concentrate on high-contrast hairs.
    """
    band_pass = _apply_gaussian(gray, FINE_SIGMA) - cv2.resize(low_pass, gray.shape[::-1])
    local_contrast = cv2.blur(np.abs(band_pass), (25, 25)) + np.float32(0.3)
    row_weights, column_weights = (
        1 - BORDER_ATTENUATION * np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in gray.shape
    )
    gain = 30 * np.outer(row_weights, column_weights) / np.sqrt(local_contrast * local_contrast.mean())
    return np.clip(128 + band_pass * gain, 0, 255).astype(np.uint8)


def _compute_sign_map(downsampled: Array, low_pass: Array) -> Array:
    """Return the sign of the band-pass image, and 0 where its texture has one dominant orientation.

    The coherence is (λ₁ − λ₂) / (λ₁ + λ₂), from the eigenvalues of the structure tensor.
    """
    band_pass = _apply_gaussian(downsampled, 0.7) - low_pass
    band_pass -= _apply_gaussian(band_pass, 2)  # Removes the broad rings that a soft vignette leaves.
    gradient_x = cv2.Sobel(band_pass, -1, 1, 0)
    gradient_y = cv2.Sobel(band_pass, -1, 0, 1)
    products = (gradient_x * gradient_x, gradient_y * gradient_y, gradient_x * gradient_y)
    xx, yy, xy = (_apply_gaussian(product, 2.5) for product in products)
    is_line = cv2.magnitude(xx - yy, 2 * xy) > MAX_COHERENCE * (xx + yy)
    is_flat = np.abs(band_pass) < MIN_SIGN_MAGNITUDE
    return np.where(is_line | is_flat, 0, np.sign(band_pass)).astype(np.int8)


def detect_keypoints(rgb: Array) -> Keypoints:
    """Detect up to `MAX_KEYPOINT_COUNT` keypoints in a (height, width, 3) uint8 image, and compute its sign map.

    An image without texture, or one that is too narrow for ORB, has no keypoints.
    """
    gray = _resize_green_channel(rgb)
    downsampled = cv2.resize(gray, None, fx=1 / SIGN_MAP_STRIDE, fy=1 / SIGN_MAP_STRIDE, interpolation=cv2.INTER_AREA)
    low_pass = _apply_gaussian(downsampled, COARSE_SIGMA / SIGN_MAP_STRIDE)
    detail = _enhance_detail(gray, low_pass)
    sign_map = _compute_sign_map(downsampled, low_pass)

    orb = cv2.ORB_create(
        nfeatures=MAX_KEYPOINT_COUNT,
        scaleFactor=ORB_SCALE_FACTOR,
        nlevels=ORB_LEVEL_COUNT,
        edgeThreshold=ORB_BORDER,
        patchSize=ORB_PATCH_SIZE,
        fastThreshold=ORB_FAST_THRESHOLD,
    )
    keypoints, codes = orb.detectAndCompute(detail, None) if min(gray.shape) > 2 * ORB_BORDER else ((), None)
    if codes is None or not keypoints:
        return Keypoints(np.zeros((0, 4), np.float32), np.zeros((2, 0, 32), np.uint8), sign_map)
    points = np.array([(*keypoint.pt, keypoint.size, np.radians(keypoint.angle)) for keypoint in keypoints], np.float32)

    # Describe the same keypoints in the mirror image. ORB may drop one at the border, which keeps its unmirrored code.
    for index, keypoint in enumerate(keypoints):
        keypoint.pt = (gray.shape[1] - 1 - keypoint.pt[0], keypoint.pt[1])
        keypoint.angle = (180 - keypoint.angle) % 360
        keypoint.class_id = index
    retained_keypoints, retained_codes = orb.compute(cv2.flip(detail, 1), keypoints)
    mirrored_codes = codes.copy()
    if retained_keypoints:
        mirrored_codes[[keypoint.class_id for keypoint in retained_keypoints]] = retained_codes
    all_codes = np.stack([codes[:MAX_KEYPOINT_COUNT], mirrored_codes[:MAX_KEYPOINT_COUNT]])
    return Keypoints(points[:MAX_KEYPOINT_COUNT], all_codes, sign_map)
