"""Near-duplicate detection on synthetic lesions. studies/duplicates.py measures it on real images."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dermbof.datasets.config import FULL_IMAGE_MASK
from dermbof.datasets.groups import find_connected_groups
from dermbof.datasets.records import Record
from dermbof.datasets.synthetic import generate_lesion, generate_smooth_noise
from dermbof.duplicates.keypoints import detect_keypoints
from dermbof.duplicates.lsh import find_mutual_matches
from dermbof.features import duplicates
from dermbof.features.caching import cache_bags_and_metadata
from dermbof.parallel.executor import Executor
from studies.duplicates import add_device_artifacts, add_vignette

IMAGE_COUNT = 16


def mirror_rotate_and_crop(image):
    return ImageOps.mirror(image).rotate(200, Image.Resampling.BILINEAR).crop((50, 40, 350, 265))


TRANSFORMS = [
    ImageOps.mirror,
    ImageOps.flip,
    lambda image: image.rotate(90, expand=True),
    lambda image: image.rotate(37, Image.Resampling.BILINEAR),
    lambda image: image.crop((90, 20, 370, 230)),
    lambda image: image.resize((160, 120)),
    lambda image: image.resize((416, 416)),
    lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    mirror_rotate_and_crop,
]


def generate_image(seed):
    """Generate a lesion on skin with a unique fine texture, as real skin has."""
    rng = np.random.default_rng(seed)
    rgb, _ = generate_lesion({"pigment_network"}, rng, (300, 400))
    texture = 5 * generate_smooth_noise(rgb.shape, 7, rng)
    return Image.fromarray(np.clip(rgb + texture[..., None], 0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def originals():
    return [generate_image(seed) for seed in range(IMAGE_COUNT)]


def find_groups(images, directory, method="geometric"):
    """Save `images` as JPEG files in `directory`, search for duplicates, and return each image's group index."""
    records = [Record(str(index), str(directory / f"{index}.jpg"), FULL_IMAGE_MASK) for index in range(len(images))]
    for record, image in zip(records, images, strict=True):
        image.save(record.image, quality=85)
    with Executor(directory / "cache", quiet=True) as executor:
        _, metadata = cache_bags_and_metadata(executor, records, [], with_keypoints=method == "geometric")
        pairs = duplicates.find_duplicate_pairs(executor, records, metadata, method)
    return find_connected_groups([()] * len(images), pairs).tolist()


def test_geometric_search_groups_each_transformed_copy_with_its_original_only(originals, tmp_path):
    copies = [transform(image) for transform, image in zip(TRANSFORMS, originals, strict=False)]
    assert find_groups([*originals, *copies], tmp_path) == [*range(IMAGE_COUNT), *range(len(TRANSFORMS))]


def test_exact_search_groups_identical_images_only(originals, tmp_path):
    image = originals[0]
    assert find_groups([image, ImageOps.mirror(image), image], tmp_path, "exact") == [0, 1, 0]


def test_geometric_search_finds_dissimilar_copies_among_many_similar_ones(originals, tmp_path):
    sources = [originals[0], mirror_rotate_and_crop(originals[0]), originals[1]]
    images = [ImageEnhance.Brightness(image).enhance(1 - percent / 100) for image in sources for percent in range(12)]
    assert find_groups(images, tmp_path) == [0] * 24 + [1] * 12


@pytest.mark.parametrize("add_artifacts", [add_vignette, add_device_artifacts])
def test_geometric_search_ignores_shared_device_artifacts(originals, tmp_path, add_artifacts):
    images = [add_artifacts(image.copy(), None) for image in originals]
    assert find_groups([*images, ImageOps.mirror(images[5])], tmp_path) == [*range(IMAGE_COUNT), 5]


def test_geometric_search_does_not_group_uniform_images(tmp_path):
    sizes = [(8, 8), (900, 8), (60, 50)] * 2
    images = [Image.new("RGB", size, (200, 150, 100 + index)) for index, size in enumerate(sizes)]
    assert find_groups(images, tmp_path) == list(range(6))


def test_geometric_search_is_cached_regardless_of_image_order(originals, tmp_path, monkeypatch):
    images = [*originals[:3], ImageOps.mirror(originals[0])]
    assert find_groups(images, tmp_path) == [0, 1, 2, 0]
    monkeypatch.delattr(duplicates, "KeypointIndex")
    assert find_groups([images[index] for index in (3, 0, 2, 1)], tmp_path) == [0, 0, 1, 2]


def test_find_mutual_matches_agrees_with_opencv(originals):
    source_codes, target_codes = (detect_keypoints(np.asarray(image)).codes[0] for image in originals[:2])
    match_rows = find_mutual_matches(source_codes.view(np.uint64), target_codes.view(np.uint64))
    matches = set(map(tuple, match_rows.tolist()))
    opencv_matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(source_codes, target_codes)
    # If several codes tie for the smallest distance, OpenCV keeps one match and dermbof keeps all of them.
    assert {(match.queryIdx, match.trainIdx, match.distance) for match in opencv_matches} <= matches
    assert len(matches) < 1.3 * len(opencv_matches)


def test_sign_map_packing_round_trips(originals):
    keypoints = detect_keypoints(np.asarray(originals[0].resize((333, 200))))
    np.testing.assert_array_equal(keypoints.pack_signs().unpack_signs().sign_map, keypoints.sign_map)


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=25))
def test_find_connected_groups_matches_scipy(pairs):
    graph = coo_array((np.ones(len(pairs)), np.array(pairs, int).reshape(-1, 2).T), (20, 20))
    _, expected = connected_components(graph, directed=False)
    np.testing.assert_array_equal(find_connected_groups([()] * 20, pairs), expected)
