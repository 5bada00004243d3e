"""Each optimised routine against an oracle from OpenCV, SciPy or NumPy."""

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from dermbof.preprocess.artifacts import INPAINT_WINDOWS, inpaint_region
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.filters import compute_percentiles
from dermbof.preprocess.line_filters import compute_line_responses, create_line_filters
from dermbof.preprocess.morphology import compute_distance_transform, create_disk, dilate_mask, erode_mask

SHAPES = st.tuples(st.integers(1, 40), st.integers(1, 140))
SEEDS = st.integers(0, 1000)
DENSITIES = st.sampled_from([0, 0.005, 0.1, 0.5, 0.97, 1])


def generate_noise(shape, seed):
    return np.random.default_rng(seed).random(shape, np.float32)


@given(SHAPES, SEEDS, DENSITIES, st.sampled_from([0.4, 1, 2.56, 6, 6.2, 9.6, 14, 70]))
def test_dilation_and_erosion_match_opencv(shape, seed, density, radius):
    mask = generate_noise(shape, seed) < density
    if radius <= 6:
        expected_dilation = cv2.dilate(mask.view(np.uint8), create_disk(round(radius))) > 0
        expected_erosion = cv2.erode(mask.view(np.uint8), create_disk(round(radius))) > 0
    else:
        expected_dilation = compute_distance_transform(~mask) <= radius
        expected_erosion = compute_distance_transform(mask) > radius
    np.testing.assert_array_equal(dilate_mask(mask, radius), expected_dilation)
    np.testing.assert_array_equal(erode_mask(mask, radius), expected_erosion)


@given(SHAPES, SEEDS, DENSITIES, st.sampled_from([4, 8]))
def test_connected_components_match_scipy(shape, seed, density, connectivity):
    mask = generate_noise(shape, seed) < density
    plane = generate_noise(shape, seed + 1)
    labels, component_count = ndimage.label(mask, np.ones((3, 3)) if connectivity == 8 else None)
    label_values = np.arange(1, component_count + 1)
    components = label_connected_components(mask, connectivity)
    np.testing.assert_array_equal(components.rasterize_values(label_values), labels)
    expected_boxes = [(y.start, y.stop - y.start, x.stop - x.start) for y, x in ndimage.find_objects(labels)]
    assert list(zip(components.top, components.height, components.width, strict=True)) == expected_boxes
    if component_count:
        np.testing.assert_allclose(components.centroids[:, ::-1], ndimage.center_of_mass(mask, labels, label_values))
        np.testing.assert_allclose(components.compute_means(plane), ndimage.mean(plane, labels, label_values))
        np.testing.assert_array_equal(components.compute_maxima(plane), ndimage.maximum(plane, labels, label_values))


@given(SHAPES, SEEDS, st.sampled_from([5, 6, 16]))
def test_line_responses_match_filter2d(shape, seed, angle_count):
    plane = generate_noise(shape, seed)
    expected = [cv2.filter2D(plane, -1, weights) for weights in create_line_filters(0.9, 3.0, angle_count)]
    np.testing.assert_allclose(compute_line_responses(plane, 0.9, 3.0, angle_count), expected, atol=1e-6)


@given(SHAPES, SEEDS)
def test_percentiles_match_numpy(shape, seed):
    values = generate_noise(shape, seed)
    percents = (0, 1, 50, 99.9, 100)
    np.testing.assert_allclose(compute_percentiles(values, percents), np.percentile(values, percents), atol=1e-6)


def test_inpainting_is_a_normalized_convolution():
    rgb = (generate_noise((70, 90, 3), 0) * 255).astype(np.uint8)
    region = generate_noise((70, 90), 1) < 0.2
    region[10:45, 20:60] = True
    known = np.dstack([rgb, np.ones(region.shape)]) * ~region[..., None]
    sums = sum(
        weight * ndimage.uniform_filter(known, (side, side, 1), mode="mirror") for side, weight in INPAINT_WINDOWS
    )
    expected = np.where(region[..., None], sums[..., :3] / sums[..., 3:], rgb)
    assert np.abs(inpaint_region(rgb, region) - expected).max() < 0.501
