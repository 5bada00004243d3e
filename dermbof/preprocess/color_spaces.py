"""Convert sRGB to other colour spaces. Every channel has a fixed range, so histogram bins do not depend on the data."""

from typing import Literal

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array

ColorSpace = Literal["rgb", "hsv", "hsi", "lab", "luv", "opponent", "yiq"]

_SQRT2, _SQRT3, _SQRT6 = np.sqrt([2, 3, 6]).tolist()
CHANNEL_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "rgb": {"r": (0, 256), "g": (0, 256), "b": (0, 256)},
    "hsv": {"h": (0, 1), "s": (0, 1), "v": (0, 1)},
    "hsi": {"h": (0, 1), "s": (0, 1), "i": (0, 1)},
    "lab": {"l": (0, 100), "a": (-128, 128), "b": (-128, 128)},
    "luv": {"l": (0, 100), "u": (-134, 220), "v": (-140, 122)},
    "opponent": {"o1": (-255 / _SQRT2, 255 / _SQRT2), "o2": (-510 / _SQRT6, 510 / _SQRT6), "o3": (0, 765 / _SQRT3)},
    "yiq": {"y": (0, 255), "i": (-152, 152), "q": (-134, 134)},
}

_IDENTITY_TABLE = np.arange(256, dtype=np.float32)
_SRGB = np.arange(256) / 255
_LINEAR_RGB_TABLE = np.where(_SRGB > 0.04045, ((_SRGB + 0.055) / 1.055) ** 2.4, _SRGB / 12.92).astype(np.float32)
_RGB_TO_XYZ = np.array([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])
_D65 = np.array([0.95047, 1.0, 1.08883])
_MATRICES = {
    "opponent": np.array([[1, -1, 0], [1, 1, -2], [1, 1, 1]]) / np.array([[_SQRT2], [_SQRT6], [_SQRT3]]),
    "yiq": np.array(
        [[0.299, 0.587, 0.114], [0.59590059, -0.27455667, -0.32134392], [0.21153661, -0.52273617, 0.31119955]]
    ),
    "lab": _RGB_TO_XYZ / _D65[:, None],
    "luv": _RGB_TO_XYZ,
}
_U_WHITE, _V_WHITE = (np.array([4, 9]) * _D65[:2] / (_D65 @ [1, 15, 3])).astype(np.float32)
f32 = np.float32


@jit_compile
def _split_channels(interleaved: Array, lookup_table: Array) -> Array:
    """Map 3·n `interleaved` bytes through `lookup_table` to a (3, n) float32 array."""
    planes = np.empty((3, len(interleaved) // 3), np.float32)
    red, green, blue = planes[0], planes[1], planes[2]
    for index in range(len(red)):
        r, g, b = interleaved[3 * index], interleaved[3 * index + 1], interleaved[3 * index + 2]
        red[index], green[index], blue[index] = lookup_table[r], lookup_table[g], lookup_table[b]
    return planes


@jit_compile
def _apply_matrix(red: Array, green: Array, blue: Array, matrix: Array) -> None:
    """Multiply each pixel in place by the flattened 3×3 `matrix`."""
    m0, m1, m2, m3, m4, m5, m6, m7, m8 = matrix
    for index in range(len(red)):
        r, g, b = red[index], green[index], blue[index]
        red[index] = m0 * r + m1 * g + m2 * b
        green[index] = m3 * r + m4 * g + m5 * b
        blue[index] = m6 * r + m7 * g + m8 * b


@jit_compile
def _apply_cie_nonlinearity(t: np.float32) -> np.float32:
    """Return ∛t if t > 0.008856, else 7.787·t + 16/116.

    The cube root is computed by two steps of Halley's method, which reach float32 precision and can be vectorised.
    """
    clamped = max(t, f32(0.008856))
    root = f32(0.94) * np.sqrt(clamped) + f32(0.13)
    for _ in range(2):
        cube = root * root * root
        root -= root * (cube - clamped) / (cube + cube + clamped)
    return root if t > f32(0.008856) else f32(7.787) * t + f32(16 / 116)


@jit_compile
def _convert_xyz_to_lab(x: Array, y: Array, z: Array) -> None:
    """Overwrite X, Y and Z, which are already divided by the white point, with L*, a* and b*."""
    for index in range(len(x)):
        fx = _apply_cie_nonlinearity(x[index])
        fy = _apply_cie_nonlinearity(y[index])
        fz = _apply_cie_nonlinearity(z[index])
        x[index], y[index], z[index] = f32(116) * fy - f32(16), f32(500) * (fx - fy), f32(200) * (fy - fz)


@jit_compile
def _convert_xyz_to_luv(x: Array, y: Array, z: Array) -> None:
    """Overwrite X, Y and Z with L*, u* and v*."""
    for index in range(len(x)):
        lightness = f32(116) * _apply_cie_nonlinearity(y[index]) - f32(16)
        denominator = x[index] + f32(15) * y[index] + f32(3) * z[index] + f32(1e-12)
        u, v = f32(4) * x[index] / denominator - _U_WHITE, f32(9) * y[index] / denominator - _V_WHITE
        x[index], y[index], z[index] = lightness, f32(13) * lightness * u, f32(13) * lightness * v


@jit_compile
def _convert_rgb_to_hsv(red: Array, green: Array, blue: Array) -> None:
    """Overwrite R, G and B, in [0, 255], with hue, saturation and value, in [0, 1]."""
    for index in range(len(red)):
        r, g, b = red[index], green[index], blue[index]
        maximum = max(r, g, b)
        chroma = maximum - min(r, g, b)
        # The hue is scaled to the range from 0 to 6·chroma.
        if b == maximum:
            scaled_hue = f32(4) * chroma + r - g
        elif g == maximum:
            scaled_hue = f32(2) * chroma + b - r
        else:
            scaled_hue = g - b
        scaled_hue += f32(6) * chroma if scaled_hue < 0 else f32(0)
        red[index] = scaled_hue / max(f32(6) * chroma, f32(1))
        green[index] = chroma / max(maximum, f32(1))
        blue[index] = maximum / f32(255)


def _convert_rgb_to_hsi(planes: Array) -> Array:
    """Convert (3, n) RGB `planes`, in [0, 255], to hue, saturation and intensity, in [0, 1]."""
    red, green, blue = planes
    total = red + green + blue
    signed_hue = np.arctan2(f32(_SQRT3) * (green - blue), 2 * red - green - blue) / f32(2 * np.pi)
    saturation = (total - 3 * planes.min(axis=0)) / np.maximum(total, 1)
    return np.stack([signed_hue + (signed_hue < 0), saturation, total / 765])


def convert_color(rgb: Array, space: ColorSpace) -> Array:
    """Convert an sRGB image to `space`. The CIE spaces use the D65 white point, and a grey pixel has hue 0.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
    space : str
        A key of `CHANNEL_RANGES`.

    Returns
    -------
    (3, height, width) float32 array
    """
    planes = _split_channels(rgb.ravel(), _LINEAR_RGB_TABLE if space in ("lab", "luv") else _IDENTITY_TABLE)
    if space in _MATRICES:
        _apply_matrix(planes[0], planes[1], planes[2], _MATRICES[space].astype(np.float32).ravel())
    if space == "lab":
        _convert_xyz_to_lab(*planes)
    elif space == "luv":
        _convert_xyz_to_luv(*planes)
    elif space == "hsv":
        _convert_rgb_to_hsv(*planes)
    elif space == "hsi":
        planes = _convert_rgb_to_hsi(planes)
    return planes.reshape(3, *rgb.shape[:2])
