"""Tests of how the commands treat images without a lesion, and images that are not dermoscopic."""

import numpy as np
from PIL import Image
from skimage import data

from dermbof.datasets.synthetic import SKIN_RGB, add_camera_noise, generate_smooth_noise
from tests.conftest import read_csv
from tests.experiment.helpers import EXACT_DUPLICATES, train_model


def create_images_without_lesion():
    rng = np.random.default_rng(0)
    shading = 3 * generate_smooth_noise((120, 160), 25, rng)[..., None]
    return {
        "skin": add_camera_noise(np.array(SKIN_RGB, np.float32) + shading, rng),
        "flat0": np.full((120, 160, 3), SKIN_RGB, np.uint8),
        "flat1": np.full((120, 160, 3), (90, 50, 30), np.uint8),
    }


def save_images_without_lesion(workspace):
    for name, rgb in create_images_without_lesion().items():
        Image.fromarray(rgb).save(workspace.data_directory / f"images/{name}.png")


def test_image_without_lesion_gets_no_mask_and_no_prediction(workspace):
    train_model(workspace, **EXACT_DUPLICATES)
    for path in sorted(workspace.data_directory.glob("images/*"))[6:]:
        path.unlink()
    save_images_without_lesion(workspace)
    for command in (["segment"], ["detect", "--method", "dots_skrovseth"], ["predict", "model"]):
        result = workspace(*command, workspace.data_directory / "images", "--out", command[0], "--quiet")
        assert "no lesion was found in flat0, flat1, skin" in result.stderr
    assert len(list(workspace.directory.glob("segment/*.png"))) == 6
    rows = read_csv(workspace.directory / "predict/predictions.csv").set_index("id").loc[["skin", "flat0", "flat1"]]
    assert (rows[["predicted", "score", "called"]] == "").all(axis=None)
    assert rows.unfamiliar.all()


def test_image_without_lesion_is_excluded_from_dataset(workspace):
    save_images_without_lesion(workspace)
    workspace.table_path.write_text(workspace.table_path.read_text() + "skin,images/skin.png,,1,,,,,\n")
    assert len(read_csv(workspace.run_experiment("--quiet") / "predictions.csv")) == 48
    assert "no lesion was found: skin" in workspace.last_result.stderr
    assert "no lesion was found" in workspace("check", workspace.write_config()).stdout
    train_model(workspace)
    export = workspace("features", workspace.write_config(), "--out", "features.npz")
    assert "skin: no lesion was found" in export.stderr
    assert set(np.load("features.npz")["id"]) == set(read_csv(workspace.table_path).id) - {"skin"}


def test_non_dermoscopic_image_is_flagged_by_model_of_gradient_orientations(workspace):
    train_model(workspace, descriptor={"type": "gradient", "of": "orientation"}, **EXACT_DUPLICATES)
    noise = np.random.default_rng(0).integers(256, size=(120, 160, 3), dtype=np.uint8)
    images = create_images_without_lesion() | {"noise": noise, "astronaut": data.astronaut(), "cat": data.chelsea()}
    mask = Image.open(workspace.data_directory / "masks/synthetic_000_segmentation.png")
    for directory in ("images", "masks"):
        (workspace.directory / directory).mkdir()
    for name, rgb in images.items():
        Image.fromarray(rgb).resize((160, 120)).save(f"images/{name}.png")
        mask.save(f"masks/{name}_segmentation.png")
    workspace("predict", "model", "images", "--masks", "masks", "--out", "new", "--no-report")
    assert read_csv(workspace.directory / "new/predictions.csv").unfamiliar.tolist() == [1] * len(images)
