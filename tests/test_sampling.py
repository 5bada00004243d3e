"""Dense and keypoint patch sampling."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dermbof.core.errors import InputError
from dermbof.datasets.lesion import Lesion
from dermbof.sampling import Dense, Dog, HarrisLaplace


def create_black_lesion(mask):
    return Lesion(np.zeros((*mask.shape, 3), np.uint8), mask)


@given(st.integers(0, 10**6), st.integers(2, 9))
def test_dense_keeps_complete_patches_that_are_more_than_half_inside_mask(seed, delta):
    mask = np.random.default_rng(seed).random((23, 31)) < 0.5
    coverage_by_corner = {
        (x, y): mask[y : y + delta, x : x + delta].mean()
        for y in range(0, 24 - delta, delta)
        for x in range(0, 32 - delta, delta)
    }
    expected = [[*corner, delta] for corner, coverage in coverage_by_corner.items() if coverage > 0.5]
    fallback_patch = [*max(coverage_by_corner, key=coverage_by_corner.get), delta]
    patches, is_fallback = Dense().sample_patches(create_black_lesion(mask), delta)
    assert patches.tolist() == (expected or [fallback_patch])
    assert is_fallback == (not expected)


def test_dense_falls_back_to_best_covered_patch_for_small_lesion():
    mask = np.zeros((40, 40), bool)
    mask[18:24, 11:14] = True
    patches, is_fallback = Dense().sample_patches(create_black_lesion(mask), 10)
    assert patches.tolist() == [[10, 20, 10]]
    assert is_fallback


def test_sampling_rejects_patch_larger_than_image():
    with pytest.raises(InputError, match="δ=41 exceeds the image size"):
        Dense().sample_patches(create_black_lesion(np.ones((40, 40), bool)), 41)


@pytest.mark.parametrize("sampling", [Dog(most=3), HarrisLaplace(most=3)])
def test_keypoint_sampling_centers_patches_on_blobs(sampling):
    rgb = np.full((200, 200, 3), 200, np.uint8)
    blob_centers = np.array([[50, 60], [100, 150], [150, 70]])
    for center in blob_centers.tolist():
        cv2.circle(rgb, center, 5, (60, 60, 60), -1)
    patches, _ = sampling.sample_patches(Lesion(rgb, np.ones((200, 200), bool)), 20)
    patch_centers = np.array(sorted(patches[:, :2].tolist())) + 10
    assert np.abs(patch_centers - blob_centers).max() <= 2
