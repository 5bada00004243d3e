"""Data augmentation: the transforms, and the use of augmented views in training and testing."""

import json

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from dermbof.datasets.lesion import Lesion
from dermbof.preprocess import AUGMENTATIONS
from dermbof.preprocess.augmentation import AugmentationSpec, Sharpness
from tests.conftest import read_csv

ALL_AUGMENTATIONS = {"augment": list(AUGMENTATIONS), "views": 2}


def augment_lesion(lesion, name, view_index=0):
    return AugmentationSpec((AUGMENTATIONS.create_component(name),), 0, view_index).apply(lesion)


@given(st.integers(0, 1000), st.sampled_from(["flips", "turns", "scale"]))
def test_geometric_augmentation_moves_the_mask_with_the_image(view_index, name):
    mask = np.zeros((90, 120), bool)
    mask[30:50, 40:85] = mask[50:60, 40:50] = True
    augmented = augment_lesion(Lesion(np.dstack([mask * np.uint8(255)] * 3), mask), name, view_index)
    assert np.mean((augmented.rgb[..., 0] > 127) != augmented.mask) < 0.005
    if name == "flips":
        assert augmented.mask.sum() == mask.sum()
        assert not np.array_equal(augmented.mask, mask)


def test_color_augmentation_is_monotonic(lesion):
    red = lesion.rgb[..., 0].ravel()
    augmented_red = augment_lesion(lesion, "color").rgb[..., 0].ravel()
    assert (np.diff(augmented_red[np.argsort(red)].astype(int)) >= 0).all()
    assert (augmented_red != red).any()


def test_color_augmentation_keeps_a_gray_image_gray(lesion):
    gray_lesion = Lesion(lesion.rgb[..., [0, 0, 0]].copy(), lesion.mask)
    assert np.ptp(augment_lesion(gray_lesion, "color").rgb, axis=2).max() == 0


def test_sharpness_augmentation_adds_a_random_multiple_of_the_high_frequencies():
    rgb = np.random.default_rng(0).integers(100, 156, (40, 40, 3), np.uint8)
    high_frequencies = rgb - gaussian_filter(rgb.astype(float), (1.5, 1.5, 0), mode="mirror")
    for seed in range(4):
        amount = np.random.default_rng(seed).uniform(-1, 1)
        augmented = Sharpness().apply(Lesion(rgb, np.ones((40, 40), bool)), np.random.default_rng(seed))
        np.testing.assert_allclose(augmented.rgb, rgb + amount * high_frequencies, atol=1.5)


def test_views_are_trained_on_and_are_averaged_only_on_request(workspace):
    unaugmented, augmented, averaged = (
        read_csv(workspace.run_experiment(**overrides) / "predictions.csv")
        for overrides in ({}, ALL_AUGMENTATIONS, ALL_AUGMENTATIONS | {"average_views": True})
    )
    for predictions in (augmented, averaged):
        pd.testing.assert_frame_equal(unaugmented[["id", "fold", "truth"]], predictions[["id", "fold", "truth"]])
    assert not unaugmented.score.equals(augmented.score)
    assert not augmented.score.equals(averaged.score)

    sweep = {"augment": [[], list(AUGMENTATIONS)]}
    sweep_directory = workspace.run_experiment("--cache", "empty_cache", command="sweep", views=2, sweep=sweep)
    expected_scores = pd.concat([unaugmented.score, augmented.score])
    np.testing.assert_array_equal(read_csv(sweep_directory / "predictions.csv").score, expected_scores)


def test_color_augmentation_improves_scores_under_another_illuminant(workspace):
    workspace.edit_table(lambda table: table.assign(split=["train"] * 30 + ["test"] * 18))
    for path in sorted(workspace.data_directory.glob("images/*"))[30:]:
        Image.fromarray((np.array(Image.open(path)) * (0.75, 0.85, 1)).astype(np.uint8)).save(path)
    overrides = {
        "descriptor": "color_moments",
        "encoding": "pooled",
        "target": "blue_whitish_veil",
        "validation": "holdout",
    }
    unaugmented = read_csv(workspace.run_experiment(**overrides) / "summary.csv")
    augmented = read_csv(workspace.run_experiment(**overrides, augment="color", views=8) / "summary.csv")
    assert augmented.brier[0] < 0.7 * unaugmented.brier[0]


def test_descriptor_can_opt_out_of_early_fusion_and_of_augmentation(workspace):
    shape_descriptor = {"type": "shape", "classifier": "logistic", "augment": False}
    output_directory = workspace.run_experiment(
        descriptor=["color", "laws", shape_descriptor], fusion="early", augment="flips"
    )
    cache_counts = json.loads((output_directory / "run.json").read_text())["cache"]
    assert cache_counts["features"]["computed"] == 48 * (2 + 2 + 1)
    assert read_csv(output_directory / "folds.csv").filter(like="weight_").shape[1] == 2
