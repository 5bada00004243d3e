"""The contract of every registered descriptor. A newly registered one is tested automatically."""

import numpy as np
import pytest

from dermbof.config.schema import DESCRIPTORS
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import PatchDescriptor
from dermbof.sampling import Dense

DESCRIPTOR_NAMES = [name for name in DESCRIPTORS if name not in ("backbone", "dinov2", "finetune", "columns", "scores")]
PATCH_DESCRIPTOR_NAMES = [name for name in DESCRIPTOR_NAMES if issubclass(DESCRIPTORS[name], PatchDescriptor)]


def compute_features(descriptor, lesion):
    if isinstance(descriptor, PatchDescriptor):
        patches, _ = Dense().sample_patches(lesion, 16)
        return descriptor.describe(lesion, patches)
    return descriptor.bags([lesion])[0].features


def create_edge_cases(lesion):
    pixel_mask, line_mask = np.zeros((2, *lesion.mask.shape), bool)
    pixel_mask[-1, -1] = True
    line_mask[71] = True
    return {
        "typical": Lesion(lesion.rgb, lesion.mask),
        "one-pixel mask": Lesion(lesion.rgb, pixel_mask),
        "one-row mask": Lesion(lesion.rgb, line_mask),
        "full mask": Lesion(lesion.rgb, np.ones_like(lesion.mask)),
        "black image": Lesion(np.full_like(lesion.rgb, 0), lesion.mask),
        "white image": Lesion(np.full_like(lesion.rgb, 255), lesion.mask),
        "one-patch image": Lesion(lesion.rgb[:16, :17].copy(), np.ones((16, 17), bool)),
    }


@pytest.mark.parametrize("name", DESCRIPTOR_NAMES)
def test_descriptor_gives_finite_uniquely_named_features_for_edge_cases(name, lesion):
    descriptor = DESCRIPTORS.create_component(name)
    feature_names = descriptor.names()
    assert len(set(feature_names)) == len(feature_names)
    for case_name, case in create_edge_cases(lesion).items():
        features = compute_features(descriptor, case)
        assert len(features) >= 1, case_name
        assert features.shape[1] == len(feature_names), case_name
        assert np.isfinite(features).all(), case_name


@pytest.mark.parametrize("name", PATCH_DESCRIPTOR_NAMES)
def test_patch_features_are_independent_of_other_patches(name, lesion):
    descriptor = DESCRIPTORS.create_component(name)
    patches = Dense().sample_patches(lesion, 16)[0][14:20]
    other_patches, _ = Dense().sample_patches(lesion, 37)
    batch_features = descriptor.describe(lesion, np.vstack([other_patches, patches, other_patches]))
    expected = batch_features[len(other_patches) : -len(other_patches)]
    np.testing.assert_array_equal(descriptor.describe(lesion, patches).astype(np.float32), expected.astype(np.float32))
