"""A branch that is not a bag of features works in every command, through the branch interface alone."""

import numpy as np
import pytest
from PIL import Image

import dermbof
from dermbof.datasets.lesion import Lesion
from dermbof.datasets.synthetic import generate_lesion_files
from dermbof.models.bag_branch import FittedBagBranch
from dermbof.models.fitted import FittedPipeline
from tests.conftest import read_csv, write_files
from tests.models import centroid_branch
from tests.models.centroid_branch import DESCRIPTION, TILE_SIDE, FittedCentroidBranch

PLUGIN = centroid_branch.__name__
FUSION_CONFIG = {"plugins": PLUGIN, "descriptor": ["laws", "thumbnail"], "encoding": "pooled"}


def darken_corner(image_paths):
    for path in image_paths:
        rgb = np.array(Image.open(path))
        rgb[:TILE_SIDE, :TILE_SIDE] //= 4
        Image.fromarray(rgb).save(path)


@pytest.fixture(autouse=True)
def corner_labels(workspace):
    """Label every second image as positive, and darken its top left corner, which no lesion patch covers."""
    workspace.edit_table(lambda table: table.assign(melanoma=[0, 1] * 24, split=["train"] * 32 + ["test"] * 16))
    darken_corner(sorted(workspace.data_directory.glob("images/*"))[1::2])


def load_model(path):
    return FittedPipeline.load(path, [PLUGIN])


@pytest.mark.parametrize("fusion", ["late", "early"])
def test_custom_branch_is_fused_with_a_bag_and_calibrated(workspace, fusion):
    output_directory = workspace.run_experiment(fusion=fusion, **FUSION_CONFIG)
    folds = read_csv(output_directory / "folds.csv")
    weights = folds.weight_1 if fusion == "late" else folds.weight_0  # Early fusion puts the merged bags last.
    assert (weights > 0.5).all()
    assert read_csv(output_directory / "summary.csv").auc[0] > 0.95
    assert read_csv(output_directory / "summary.csv").balanced_accuracy[0] > 0.9


def test_custom_branch_is_saved_and_gives_the_scores_of_its_fold(workspace):
    overrides = FUSION_CONFIG | {"validation": "holdout"}
    fold_scores = read_csv(workspace.run_experiment(**overrides) / "predictions.csv").set_index("id").score
    workspace("train", workspace.write_config(**overrides), "--out", "model")
    model = load_model(workspace.directory / "model").stacked_model
    assert list(map(type, model.branches)) == [FittedBagBranch, FittedCentroidBranch]
    assert model.meta_classifier.calibrator.slopes.shape == (1, 2)

    predicted = dermbof.load_model("model", [PLUGIN]).predict(workspace.table_path, quiet=True).set_index("id")
    np.testing.assert_allclose(predicted.score[fold_scores.index], fold_scores, atol=1e-6)


def test_custom_branch_explains_its_score(workspace):
    workspace("train", workspace.write_config(plugins=PLUGIN, descriptor="thumbnail"), "--out", "model")
    model = load_model(workspace.directory / "model")
    rgb = np.array(Image.open("data/images/synthetic_001.png"))
    lesion = Lesion(rgb, np.ones(rgb.shape[:2], bool))
    [spec] = model.pipeline.get_feature_specs()
    attribution = model.explain({spec.key: spec.descriptor.bags([lesion])[0]}, lesion, 0)
    assert attribution.cells[attribution.contributions.argmax()].tolist() == [0, 0, TILE_SIDE]


def test_custom_branch_is_described_in_the_report(workspace):
    output_directory = workspace.run_experiment(report=True, plugins=PLUGIN, descriptor="thumbnail", target="streaks")
    page = (output_directory / "report.html").read_text()
    assert DESCRIPTION in page
    assert "The classifier was" not in page


def test_custom_branch_is_adapted_to_a_new_site(workspace):
    """At the new site, the negative images have the dark corner instead of the positive ones."""
    workspace("train", workspace.write_config(**FUSION_CONFIG), "--out", "model")
    site_directory = write_files(workspace.directory / "site", generate_lesion_files(32, 5, (120, 160)))
    table_path = site_directory / "lesions.csv"
    read_csv(table_path).assign(melanoma=[0, 1] * 16).to_csv(table_path, index=False)
    darken_corner(sorted(site_directory.glob("images/*"))[0::2])
    options = "--plugin", PLUGIN, "--set", "dataset.numbering=separate"
    workspace("adapt", "model", table_path, "--out", "adapted", *options)

    source, adapted = (
        dermbof.load_model(name, [PLUGIN]).predict(table_path, quiet=True).predicted for name in ("model", "adapted")
    )
    assert np.mean(source == [0, 1] * 16) < 0.2
    assert np.mean(adapted == [0, 1] * 16) > 0.8
