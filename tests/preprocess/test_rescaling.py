"""The preprocessing steps that normalise the scale."""

import cv2
import numpy as np
import pytest

from dermbof.datasets.images import resize_mask
from dermbof.datasets.lesion import Lesion
from dermbof.datasets.synthetic import generate_lesion
from dermbof.preprocess.rescaling import FieldOfViewScale, LesionScale

LESION = Lesion(*generate_lesion({"dots_globules"}, np.random.default_rng(0)))


@pytest.mark.parametrize("step", [FieldOfViewScale(side=200), LesionScale(diameter=100)], ids=["field", "lesion"])
def test_rescaling_is_invariant_to_the_input_resolution(step):
    upscaled_rgb = cv2.resize(LESION.rgb, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC)
    expected = step.apply(LESION)
    actual = step.apply(Lesion(upscaled_rgb, resize_mask(LESION.mask, upscaled_rgb.shape)))
    assert np.abs(np.subtract(expected.mask.shape, actual.mask.shape)).max() <= 1
    assert np.abs(cv2.resize(expected.rgb, actual.mask.shape[::-1]) - actual.rgb.astype(float)).mean() < 3
    assert actual.crop_transform.scale == pytest.approx(3 * expected.crop_transform.scale, rel=0.01)


def test_lesion_scale_gives_every_lesion_the_same_area():
    small_mask = np.zeros_like(LESION.mask)
    small_mask[5:15, 300:320] = True
    for mask in (LESION.mask, small_mask):
        rescaled = LesionScale(diameter=100).apply(Lesion(LESION.rgb, mask))
        assert rescaled.mask.sum() == pytest.approx(np.pi * 50**2, rel=0.03)


def test_exported_patches_have_the_coordinates_of_the_original_image(workspace):
    config_path = workspace.write_config(preprocess={"type": "lesion_scale", "diameter": 200})
    workspace("features", config_path, "--out", "features.npz")
    export = np.load(workspace.directory / "features.npz")
    mask = cv2.imread(str(workspace.data_directory / "masks/synthetic_000_segmentation.png"), cv2.IMREAD_GRAYSCALE)
    x, y = export["xy"][export["id"] == "synthetic_000"].T + 3  # About the centre of each patch.
    assert len(x) > 100
    assert (mask[y, x] > 0).mean() > 0.95
