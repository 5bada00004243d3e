"""The encoding `labeller`, fitted in each fold to image labels or to masks of synthetic lesions."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dermbof
from dermbof.datasets.records import Record
from dermbof.datasets.synthetic import BROWN_RGB, SKIN_RGB
from dermbof.features.compute import compute_bags
from dermbof.features.lazy_image import LazyImage
from dermbof.metrics.overlap import compute_dice
from dermbof.models.fitted import FittedPipeline
from dermbof.patterns.patch_maps import rasterize_patches
from tests.conftest import read_csv

IMAGE_COUNT = 18
Y, X = np.mgrid[-48:48, -64:64]
LESION_MASK = np.hypot(X, Y) < 42
LEFT_HALF_MASK = LESION_MASK & (X < 0)
OLIVE = (90, 100, 70)
"""A colour that the detectors accept as a candidate for veil, but that no fixed rule classifies as veil."""
BASE_CONFIG = {
    "dataset": "spots/lesions.csv",
    "duplicates": "exact",
    "descriptor": "veil_arroyo",
    "threshold": "native",
}
MASK_LABELLER = {"type": "labeller", "masks": "task2", "attribute": "veil"}


def create_spot_mask(index, scale=1):
    """Return a disc for an odd `index`, and an empty mask for an even one."""
    mask = (np.hypot(X - 14 * np.cos(index), Y - 14 * np.sin(index)) < 23) & (index % 2 == 1)
    return mask.repeat(scale, axis=0).repeat(scale, axis=1)


def write_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_masks(directory, create_mask, suffix="mask"):
    for index in range(IMAGE_COUNT):
        write_image(f"{directory}/ISIC_{index:02}_{suffix}.png", create_mask(index))


@pytest.fixture(autouse=True)
def spot_dataset(workspace):
    """Write a dataset in which every second lesion has an olive spot, and attribute masks as in ISIC 2018's Task 2."""
    rng = np.random.default_rng(0)
    rows = ["id,image,mask,melanoma,veil"]
    for index in range(IMAGE_COUNT):
        rgb = np.select([create_spot_mask(index)[..., None], LESION_MASK[..., None]], [OLIVE, BROWN_RGB], SKIN_RGB)
        write_image(f"spots/ISIC_{index:02}.png", (rgb + rng.normal(0, 4, rgb.shape)).astype(np.uint8))
        rows.append(f"ISIC_{index:02},ISIC_{index:02}.png,outline.png,{index % 2},{('absent', 'present')[index % 2]}")
    Path("spots/lesions.csv").write_text("\n".join(rows))
    write_image("spots/outline.png", LESION_MASK)
    write_masks("task2", lambda index: create_spot_mask(index, scale=2), "attribute_veil")
    write_masks("task2", lambda index: ~create_spot_mask(index), "attribute_streaks")


def predict_structure_mask(model, index):
    image = LazyImage(Record("", f"spots/ISIC_{index:02}.png", "spots/outline.png"))
    [bags] = compute_bags([image], [model.get_required_specs()])
    [(_, boxes)] = model.locate_structures({spec.key: bag for spec, bag in bags})
    return rasterize_patches(boxes, X.shape)


def run_and_split_by_fold(workspace, **overrides):
    """Return the predictions of the first fold, and those of the others."""
    predictions = read_csv(workspace.run_experiment(**BASE_CONFIG, **overrides) / "predictions.csv")
    return predictions[predictions.fold == 0], predictions[predictions.fold != 0]


@pytest.mark.parametrize(
    "overrides",
    [
        {"encoding": "labeller"},
        {"encoding": {"type": "labeller", "labels": "veil", "classifier": "naive_bayes"}},
        {"encoding": MASK_LABELLER},
        {"encoding": MASK_LABELLER, "descriptor": "veil_di_leo", "preprocess": "lesion_scale"},
        {"encoding": MASK_LABELLER, "descriptor": "color_moments", "delta": 4, "max_side": 128},
    ],
)
def test_labeller_locates_a_structure_that_the_fixed_rule_misses(workspace, overrides):
    workspace("train", workspace.write_config(**BASE_CONFIG | overrides), "--out", "model")
    assert b"task2" not in Path("model").read_bytes()
    model = FittedPipeline.load(Path("model"))
    positive_mask, negative_mask = predict_structure_mask(model, 3), predict_structure_mask(model, 4)
    assert create_spot_mask(3)[positive_mask].mean() > 0.8
    assert negative_mask.sum() < 0.1 * positive_mask.sum()
    assert compute_dice(positive_mask, create_spot_mask(3)) > (0.8 if overrides["encoding"] == MASK_LABELLER else 0.5)


def test_changed_masks_affect_only_the_folds_that_train_on_them(workspace):
    overrides = {"encoding": MASK_LABELLER, "classifier": "logistic"}
    first_fold, other_folds = run_and_split_by_fold(workspace, **overrides)
    for image_id in first_fold.id:
        write_image(f"task2/{image_id}_attribute_veil.png", LEFT_HALF_MASK)
    assert not np.allclose(other_folds.score, run_and_split_by_fold(workspace, **overrides)[1].score)
    workspace("cache", "clear")  # A cached result would hide leakage.
    assert first_fold.equals(run_and_split_by_fold(workspace, **overrides)[0])


def test_changed_labels_affect_only_the_folds_that_train_on_them(workspace):
    overrides = {"encoding": {"type": "labeller", "labels": "veil"}}
    first_fold, other_folds = run_and_split_by_fold(workspace, **overrides)
    table = read_csv("spots/lesions.csv")
    table.loc[table.id.isin(first_fold.id), "veil"] = table.veil.map({"present": "absent", "absent": "present"})
    table.to_csv("spots/lesions.csv", index=False)
    assert not np.allclose(other_folds.score, run_and_split_by_fold(workspace, **overrides)[1].score)
    workspace("cache", "clear")  # A cached result would hide leakage.
    assert first_fold.equals(run_and_split_by_fold(workspace, **overrides)[0])


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"encoding": MASK_LABELLER | {"attribute": None}}, "masks of streaks, veil. Name one"),
        ({"encoding": MASK_LABELLER | {"attribute": "vail"}}, "Did you mean 'veil'"),
        ({"encoding": {"type": "labeller", "labels": "x"}}, "labeller.labels: the data has no column"),
        ({"encoding": "labeller", "descriptor": "veil_celebi"}, "it accepts streaks_betta, veil_arroyo"),
    ],
)
def test_invalid_labeller_config_is_rejected_with_its_cause(workspace, overrides, expected_message):
    assert expected_message in workspace.run_expecting_input_error(**BASE_CONFIG | overrides)


def test_missing_mask_is_reported(workspace):
    Path("task2/ISIC_05_attribute_veil.png").unlink()
    workspace.run_experiment(**BASE_CONFIG, encoding=MASK_LABELLER)
    expected_message = "1 images have no mask of the structure, and are not used to fit its encoder: ISIC_05"
    assert expected_message in workspace.last_result.stderr


def test_mask_of_another_aspect_ratio_is_rejected(workspace):
    write_image("task2/ISIC_05_attribute_veil.png", np.ones((50, 50), bool))
    assert "is 50×50, but its image" in workspace.run_expecting_input_error(**BASE_CONFIG, encoding=MASK_LABELLER)


def test_plain_mask_directory_gives_the_scores_of_the_task_2_layout(workspace):
    write_masks("plain", lambda index: 255 * create_spot_mask(index, scale=2).astype(np.uint8))
    task_2_scores, plain_scores = (
        dermbof.run(workspace.write_config(**BASE_CONFIG, encoding=encoding), quiet=True).predictions.score
        for encoding in (MASK_LABELLER, {"type": "labeller", "masks": "plain"})
    )
    assert plain_scores.equals(task_2_scores)


def test_sweep_distinguishes_two_mask_directories(workspace):
    write_masks("spot_masks", create_spot_mask)
    write_masks("half_masks", lambda _: LEFT_HALF_MASK)
    output_directory = workspace.run_experiment(
        command="sweep",
        encoding={"type": "labeller", "masks": "spot_masks"},
        sweep={"encoding.masks": ["spot_masks", "half_masks"]},
        **BASE_CONFIG,
    )
    spot_scores, half_scores = read_csv(output_directory / "predictions.csv").groupby("config").score.agg(list)
    assert spot_scores != half_scores


def test_saved_model_distinguishes_two_mask_directories_of_one_name(workspace):
    write_masks("first/masks", create_spot_mask)
    write_masks("second/masks", lambda _: LEFT_HALF_MASK)
    entries = [
        {"type": "veil_arroyo", "encoding": {"type": "labeller", "masks": directory}}
        for directory in ("first/masks", "second/masks")
    ]
    workspace(
        "train", workspace.write_config(**BASE_CONFIG | {"descriptor": entries}, fusion="early"), "--out", "model"
    )
    workspace("predict", "model", "spots/lesions.csv", "--out", "predicted", "--no-report")
    assert read_csv("predicted/predictions.csv").predicted.tolist() == [0, 1] * 9
