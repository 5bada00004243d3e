"""`train` and `predict` through the command line."""

import pickle

import numpy as np
import pytest
from PIL import Image

from dermbof.datasets.records import Record
from dermbof.features.compute import compute_bags
from dermbof.features.lazy_image import LazyImage
from dermbof.io.serialization import serialize_value
from dermbof.models.fitted import FittedPipeline
from dermbof.preprocess.pipeline import PreprocessingPipeline
from tests.conftest import REPOSITORY_ROOT, read_csv

FUSION_CONFIG = {
    "descriptor": ["color", {"type": "laws", "encoding": "fisher", "K": 3, "delta": [16, 24]}, "shape"],
    "tune": {"K": [6, 9]},
}
AUGMENTATION_CONFIG = {
    "augment": ["flips", "color"],
    "average_views": True,
    "preprocess": {"type": "lesion_scale", "diameter": 90},
}


@pytest.mark.parametrize(
    "overrides",
    [{}, FUSION_CONFIG, {"classifier": "seven_point"}, {"target": "kind", "classifier": "knn"}, AUGMENTATION_CONFIG],
    ids=["default", "fusion", "checklist", "multiclass", "augmentation"],
)
def test_predict_gives_the_scores_of_a_holdout_run(workspace, overrides):
    workspace.edit_table(lambda table: table.assign(kind=list("abc") * 16, split=["train"] * 36 + ["test"] * 12))
    expected = read_csv(workspace.run_experiment(validation="holdout", **overrides) / "predictions.csv")
    workspace.edit_table(lambda table: table[:36])
    workspace("train", workspace.write_config(**overrides), "--out", "model", "--cache", "other")
    image_paths = [f"data/images/{image_id}.png" for image_id in expected.id]
    result = workspace("predict", "model", *image_paths, "--masks", "data/masks", "--out", "new")
    assert "not a diagnosis" in result.stdout
    actual = read_csv(workspace.directory / "new/predictions.csv")
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-7)
    assert actual.predicted.equals(expected.predicted)
    assert len(list(workspace.directory.glob("new/*_explanation.jpg"))) == 12


def test_predict_flags_out_of_distribution_image_and_reports_unreadable_file(workspace):
    workspace("train", workspace.write_config(), "--out", "model")
    image_directory = workspace.data_directory / "images"
    rgb = np.array(Image.open(image_directory / "synthetic_000.png"))
    Image.fromarray(rgb[..., [1, 0, 2]]).save(image_directory / "green.png")
    (image_directory / "broken.png").write_text("")
    result = workspace("predict", "model", image_directory, "--out", "new", "--no-report", status=2)
    assert "broken.png" in result.stderr
    predictions = read_csv(workspace.directory / "new/predictions.csv").set_index("id")
    assert len(predictions) == 49
    assert predictions.unfamiliar["green"] == 1
    assert predictions.unfamiliar.sum() < 5


def test_attribution_is_highest_on_the_veil(workspace):
    workspace("train", workspace.write_config(target="blue_whitish_veil"), "--out", "model")
    model = FittedPipeline.load(workspace.directory / "model")
    image_id = read_csv(workspace.table_path).query("blue_whitish_veil == 'present'").id.iloc[0]
    image = LazyImage(Record(image_id, f"data/images/{image_id}.png", f"data/masks/{image_id}_segmentation.png"))
    [specs_and_bags] = compute_bags([image], [model.pipeline.get_feature_specs()])
    lesion = image.load_lesion(PreprocessingPipeline())
    attribution = model.explain({spec.key: bag for spec, bag in specs_and_bags}, lesion, 0)
    left, top, side = attribution.cells[attribution.contributions.argmax()]
    blue_fraction = lesion.rgb[..., 2] / lesion.rgb.sum(axis=2)
    assert blue_fraction[top : top + side, left : left + side].mean() > np.median(blue_fraction[lesion.mask]) + 0.03


@pytest.mark.parametrize(
    ("corrupt_content", "message"),
    [
        (lambda content: content[:-50], "is damaged"),
        (lambda content: content[:24] + serialize_value({"other": 1}), "is damaged"),
        (lambda content: pickle.dumps({}), "is not a dermbof model"),
        (lambda content: content.replace(b"format 1", b"format 99", 1), "from a newer dermbof"),
    ],
)
def test_predict_rejects_invalid_model_file(workspace, corrupt_content, message):
    valid_content = (REPOSITORY_ROOT / "tests/stored/format-1.dermbof").read_bytes()
    (workspace.directory / "model").write_bytes(corrupt_content(valid_content))
    assert message in workspace("predict", "model", workspace.data_directory, "--out", "new", status=2).stderr


def test_train_overwrites_neither_a_user_file_nor_a_different_model(workspace):
    result = workspace("train", workspace.write_config(), "--out", workspace.table_path, "--overwrite", status=2)
    assert "did not write" in result.stderr
    for codebook_size, status in ((12, 0), (12, 0), (9, 2)):
        workspace("train", workspace.write_config(K=codebook_size), "--out", "model", status=status)
    assert str(workspace.directory).encode() not in (workspace.directory / "model").read_bytes()
