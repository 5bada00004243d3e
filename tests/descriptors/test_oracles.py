"""Each descriptor is compared, patch by patch, with a reference implementation in scikit-image or SciPy."""

from itertools import product

import numpy as np
import pytest
from scipy import ndimage, signal, stats
from skimage import color, feature, filters, measure

from dermbof.datasets.lesion import Lesion, get_gray_channel
from dermbof.descriptors.bands import Bands
from dermbof.descriptors.color import Color, ColorMoments, RelativeColor
from dermbof.descriptors.gabor import Gabor
from dermbof.descriptors.glcm import PROPERTIES, Glcm
from dermbof.descriptors.gradient import Gradient, compute_angles
from dermbof.descriptors.laws import Laws
from dermbof.descriptors.lbp import Lbp
from dermbof.descriptors.shape import Shape
from dermbof.descriptors.sift import Sift
from dermbof.descriptors.statistics import _compute_bin_indices
from dermbof.preprocess.color_spaces import CHANNEL_RANGES, convert_color
from dermbof.sampling import Dense

DELTA = 21


def convert_to_hsi(rgb):
    red, green, blue = np.moveaxis(rgb / 255, -1, 0)
    cosine = (2 * red - green - blue) / 2 / np.sqrt((red - green) ** 2 + (red - blue) * (green - blue) + 1e-30)
    angle = np.arccos(np.clip(cosine, -1, 1)) / (2 * np.pi)
    hue = np.where((red == green) & (green == blue), 0, np.where(blue > green, 1 - angle, angle))
    channel_sum = red + green + blue
    saturation = np.where(channel_sum > 0, 1 - 3 * (rgb / 255).min(axis=-1) / (channel_sum + 1e-30), 0)
    return np.stack([hue, saturation, channel_sum / 3], -1)


def convert_to_opponent(rgb):
    red, green, blue = np.moveaxis(rgb.astype(float), -1, 0)
    return np.stack([(red - green) / 2**0.5, (red + green - 2 * blue) / 6**0.5, (red + green + blue) / 3**0.5], -1)


REFERENCE_CONVERTERS = {
    "rgb": lambda rgb: rgb.astype(float),
    "hsv": color.rgb2hsv,
    "hsi": convert_to_hsi,
    "lab": color.rgb2lab,
    "luv": color.rgb2luv,
    "opponent": convert_to_opponent,
    "yiq": lambda rgb: color.rgb2yiq(rgb) * 255,
}


def assert_matches_reference(descriptor, lesion, planes, describe_patch, rtol=1e-5, atol=0):
    """Assert that each patch's features equal `describe_patch` of the corresponding crop of `planes`."""
    patches, _ = Dense().sample_patches(lesion, DELTA)
    expected = [np.hstack(describe_patch(planes[y : y + DELTA, x : x + DELTA])) for x, y, _ in patches]
    np.testing.assert_allclose(descriptor.describe(lesion, patches), expected, rtol=rtol, atol=atol)


def compute_histogram(values, bin_count, low, high):
    # A value that lies exactly on a bin edge belongs to the upper bin, regardless of rounding.
    counts, _ = np.histogram(np.clip(values + 1e-9, low, high), bin_count, (low, high))
    return counts / values.size


def compute_energies(responses):
    magnitudes = np.abs(responses)
    return np.column_stack([magnitudes.mean(axis=(0, 1)), magnitudes.std(axis=(0, 1))]).ravel()


def compute_sobel_planes(lesion):
    gray = get_gray_channel(lesion).astype(int)
    return np.dstack([ndimage.sobel(gray, axis, mode="mirror") for axis in (0, 1)])


@pytest.mark.parametrize("space", REFERENCE_CONVERTERS)
def test_color_conversion_matches_reference_and_stays_in_range(space):
    rgb_cube = np.moveaxis(np.mgrid[0:256:5, 0:256:5, 0:256:5], 0, -1).reshape(-1, 52, 3).astype(np.uint8)
    planes = convert_color(rgb_cube, space)
    expected_planes = np.moveaxis(REFERENCE_CONVERTERS[space](rgb_cube), 2, 0)
    for plane, expected, (low, high) in zip(planes, expected_planes, CHANNEL_RANGES[space].values(), strict=True):
        np.testing.assert_allclose(plane, expected, atol=2e-6 * (high - low))
        assert plane.min() >= low - 1e-3
        assert plane.max() <= high + 1e-3


@pytest.mark.parametrize("space", REFERENCE_CONVERTERS)
@pytest.mark.parametrize("bin_count", [15, 25, 35])
def test_color_histograms_match_numpy(lesion, space, bin_count):
    def describe_patch(patch):
        return [
            compute_histogram(patch[..., channel], bin_count, low, high)
            for channel, (low, high) in enumerate(CHANNEL_RANGES[space].values())
        ]

    planes = REFERENCE_CONVERTERS[space](lesion.rgb)
    assert_matches_reference(Color(space=space, bins=bin_count), lesion, planes, describe_patch, atol=1.01 / DELTA**2)


def test_color_moments_match_scipy(lesion):
    def describe_patch(patch):
        return [[values.mean(), values.std(), np.cbrt(stats.moment(values, 3))] for values in patch.reshape(-1, 3).T]

    assert_matches_reference(ColorMoments(), lesion, color.rgb2lab(lesion.rgb), describe_patch, atol=2e-3)


def test_relative_color_subtracts_skin_color():
    mask = np.pad(np.ones((40, 40), bool), 40)
    lesion = Lesion(np.where(mask[..., None], (120, 60, 50), (200, 150, 130)).astype(np.uint8), mask)
    patches, _ = Dense().sample_patches(lesion, 40)
    assert RelativeColor(space="rgb").describe(lesion, patches).tolist() == [[-80, 0, -90, 0, -80, 0]]


def test_gray_channel_has_highest_entropy(lesion):
    rgb = lesion.rgb[:149, :189] // np.array([4, 1, 2], np.uint8)
    expected = max(np.moveaxis(rgb, 2, 0), key=measure.shannon_entropy)
    np.testing.assert_array_equal(get_gray_channel(Lesion(rgb, lesion.mask[:149, :189])), expected)


@pytest.mark.parametrize(
    ("level_count", "directions", "distance"),
    [(32, "average", 1), (256, "separate", 1), (10, "separate", 3), (2, "average", 5)],
)
def test_glcm_matches_scikit_image(lesion, level_count, directions, distance):
    def describe_patch(patch):
        angles = np.arange(4) * np.pi / 4
        matrices = feature.graycomatrix(patch, [distance], angles, level_count, symmetric=True, normed=True)
        if directions == "average":
            matrices = matrices.mean(axis=3, keepdims=True)
        return [feature.graycoprops(matrices, name)[0] for name in PROPERTIES]

    levels = (get_gray_channel(lesion).astype(int) * level_count // 256).astype(np.uint8)
    descriptor = Glcm(levels=level_count, directions=directions, distance=distance)
    assert_matches_reference(descriptor, lesion, levels, describe_patch, atol=1e-9)


@pytest.mark.parametrize(
    "vectors", [[[1, 2, 1], [1, 0, -1], [1, -2, 1]], [[1, 4, 6, 4, 1], [-1, -2, 0, 2, 1], [-1, 0, 2, 0, -1]]]
)
def test_laws_matches_scipy_convolution(lesion, vectors):
    gray = get_gray_channel(lesion).astype(float)
    responses = [
        ndimage.convolve(gray, np.outer(vertical, horizontal), mode="mirror")
        for vertical, horizontal in product(vectors, repeat=2)
    ]
    assert_matches_reference(Laws(size=len(vectors[0])), lesion, np.dstack(responses), compute_energies)


@pytest.mark.parametrize(("sigmas", "orientation_count"), [((1, 2), 4), ((5,), 3)])
def test_gabor_matches_scikit_image_kernels(lesion, sigmas, orientation_count):
    gray = get_gray_channel(lesion).astype(float)
    responses = []
    for sigma, orientation in product(sigmas, range(orientation_count)):
        angle = np.pi * orientation / orientation_count
        kernel = filters.gabor_kernel(0.56 / sigma, angle, sigma_x=sigma, sigma_y=2 * sigma, n_stds=12).real
        radius = 6 * sigma
        center_y, center_x = np.array(kernel.shape) // 2
        kernel = kernel[center_y - radius : center_y + radius + 1, center_x - radius : center_x + radius + 1]
        kernel = kernel * 4 * np.pi * sigma**2  # scikit-image normalises the envelope, and dermbof does not.
        responses.append(signal.fftconvolve(np.pad(gray, radius, "reflect"), kernel, "valid"))
    descriptor = Gabor(sigmas=sigmas, orientations=orientation_count)
    assert_matches_reference(descriptor, lesion, np.dstack(responses), compute_energies, rtol=1e-4, atol=2e-3)


def test_gradient_matches_scipy_sobel(lesion):
    def describe_patch(patch):
        gradient_y, gradient_x = np.moveaxis(patch, 2, 0)
        return [
            compute_histogram(np.hypot(gradient_x, gradient_y), 25, 0, 128),
            compute_histogram(np.arctan2(gradient_y, gradient_x), 25, -np.pi, np.pi),
        ]

    assert_matches_reference(Gradient(), lesion, compute_sobel_planes(lesion), describe_patch)


def test_compute_angles_matches_arctan2_and_its_bins():
    x, y = np.mgrid[-60:61, -60:61].astype(np.float32).reshape(2, -1)
    expected = np.arctan2(y, x)
    angles = np.empty_like(x)
    compute_angles(x, y, angles)
    np.testing.assert_allclose(angles, expected, atol=5e-7)
    for bin_count in (8, 25, 256):
        expected_bins = _compute_bin_indices(expected, -np.pi, np.pi, bin_count)
        np.testing.assert_array_equal(_compute_bin_indices(angles, -np.pi, np.pi, bin_count), expected_bins)


@pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern`")
def test_lbp_matches_scikit_image(lesion):
    def describe_patch(patch):
        return [compute_histogram(patterns, 10, 0, 10) for patterns in np.moveaxis(patch, 2, 0)]

    padded = np.pad(get_gray_channel(lesion), 5, "reflect")
    planes = np.dstack([feature.local_binary_pattern(padded, 8, radius, "uniform")[5:-5, 5:-5] for radius in (1, 3)])
    assert_matches_reference(Lbp(radii=(1, 3)), lesion, planes, describe_patch, atol=2.01 / DELTA**2)


def test_sift_matches_direct_implementation(lesion):
    def describe_patch(patch):
        gradient_y, gradient_x = np.moveaxis(patch, 2, 0)
        orientation = np.arctan2(gradient_y, gradient_x) * 4 / np.pi
        bin_distances = np.abs((orientation[..., None] - np.arange(8) + 4) % 8 - 4)
        votes = np.hypot(gradient_x, gradient_y)[..., None] * np.maximum(1 - bin_distances, 0)
        histograms = votes.reshape(3, 7, 3, 7, 8).sum(axis=(1, 3)).ravel()
        clipped = np.minimum(histograms / np.linalg.norm(histograms), 0.2)
        return clipped / np.linalg.norm(clipped)

    assert_matches_reference(Sift(cells=3), lesion, compute_sobel_planes(lesion), describe_patch, atol=1e-5)


def test_shape_measures_rotated_ellipse_with_one_dark_half():
    y, x = np.mgrid[-100:100, -100:100]
    major_coordinate, minor_coordinate = (x + y) / 2**0.5, (x - y) / 2**0.5
    mask = (major_coordinate / 70) ** 2 + (minor_coordinate / 35) ** 2 < 1
    rgb = np.where((major_coordinate > 0)[..., None], 60, np.full(3, 150)).astype(np.uint8)
    measures = Shape().measure(Lesion(rgb, mask))
    expected_eccentricity = measure.regionprops(mask.astype(int))[0].eccentricity
    assert measures["shape_eccentricity"] == pytest.approx(expected_eccentricity, abs=0.02)
    assert measures["shape_ellipticity"] > 0.99
    assert measures["shape_asymmetry_major"] < 0.03
    assert measures["shape_l_asymmetry_minor"] > measures["shape_l_asymmetry_major"] + 3


def test_bands_match_scipy_filters_and_hessian_eigenvalues(lesion):
    patches = np.array([[40, 50, 12], [90, 60, 20]], np.int32)
    features = dict(zip(Bands().names(), Bands().describe(lesion, patches).T, strict=True))
    _, a_plane, b_plane = np.moveaxis(color.rgb2lab(lesion.rgb), 2, 0)

    def compute_patch_means(plane):
        return np.array([plane[top : top + side, left : left + side].mean() for left, top, side in patches])

    def compute_log_positive_means(plane):
        return np.log(compute_patch_means(np.maximum(plane, 0)) + 0.03)

    fine_level, coarse_level = (ndimage.gaussian_filter(a_plane, sigma) for sigma in (1, 2))
    smoothing, first_derivative, second_derivative = [1, 2, 1], [-1, 0, 1], [1, -2, 1]
    xx = ndimage.correlate(fine_level, np.outer(smoothing, second_derivative))
    yy = ndimage.correlate(fine_level, np.outer(second_derivative, smoothing))
    xy = ndimage.correlate(fine_level, np.outer(first_derivative, first_derivative))
    hessians = np.stack([np.stack([xx, xy], 2), np.stack([xy, yy], 2)], 2)
    min_eigenvalue, max_eigenvalue = np.moveaxis(np.linalg.eigvalsh(hessians), 2, 0)
    expected = {
        "b_mean": compute_patch_means(b_plane),
        "a_s1_above": compute_log_positive_means(a_plane - fine_level),
        "a_s2_below": compute_log_positive_means(coarse_level - fine_level),
        "a_s1_dip": compute_log_positive_means(min_eigenvalue),
        "a_s1_peak": compute_log_positive_means(-max_eigenvalue),
        "a_s1_saddle": compute_log_positive_means(np.minimum(max_eigenvalue, -min_eigenvalue)),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(features[f"bands_{name}"], values, atol=0.01, err_msg=name)
