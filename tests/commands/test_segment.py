"""`segment` with reference masks."""

import numpy as np
import pytest
from PIL import Image
from scipy.stats import bootstrap
from sklearn.metrics import f1_score, jaccard_score

from dermbof.metrics.overlap import compute_mean_intervals, compute_overlap
from tests.conftest import read_csv

PLUGIN = """\
import dermbof

@dermbof.segmenter
def dark(rgb, level: int = 130):
    return rgb[..., 1] < level
"""


def test_scores_equal_those_of_scikit_learn(workspace):
    (workspace.directory / "plugin.py").write_text(PLUGIN)
    workspace.edit_table(lambda table: table.assign(id="<i>" + table.id))
    options = ("--plugin", "plugin.py", "--segmenter", "{type: dark, level: 120}")
    result = workspace("segment", workspace.table_path, "--out", "out", *options)
    scores = read_csv("out/segmentation.csv").set_index("id")
    for row in read_csv(workspace.table_path).itertuples():
        predicted = np.array(Image.open(workspace.data_directory / row.image))[..., 1].ravel() < 120
        reference = np.array(Image.open(workspace.data_directory / row.mask)).ravel() > 0
        assert scores.dice[row.id] == pytest.approx(f1_score(reference, predicted), abs=1e-6)
        assert scores.jaccard[row.id] == pytest.approx(jaccard_score(reference, predicted), abs=1e-6)
    assert 0 < (scores.jaccard < 0.65).mean() < 1
    assert f"{scores.jaccard.where(scores.jaccard >= 0.65, 0).mean():.3f} (" in result.stdout
    page = (workspace.directory / "out/segmentation.html").read_text(encoding="utf-8")
    assert page.count("<figure>") == 12
    assert "<i>" not in page
    assert scores.jaccard.idxmin().removeprefix("<i>") in page.split("<figure>")[1]
    assert "trained" not in page


def test_training_images_of_the_builtin_segmenter_are_reported(workspace):
    ids = ["IMD002", "IMD003", "ISIC_0024306", "ISIC_0024307", "ISIC_9999998"]
    workspace.edit_table(lambda table: table[:5].assign(id=ids))
    result = workspace("segment", workspace.table_path, "--out", "out", "--no-report")
    assert "trained on the masks of 2 of these 5 images" in result.stderr
    assert read_csv("out/segmentation.csv").in_training_set.tolist() == [1, 0, 1, 0, 0]
    assert "Not in the segmenter's training set  3" in result.stdout
    assert not (workspace.directory / "out/segmentation.html").exists()


def test_corrupt_reference_is_named_and_its_image_is_segmented(workspace):
    workspace.edit_table(lambda table: table[:3])
    (workspace.data_directory / "masks/synthetic_001_segmentation.png").write_bytes(b"damaged")
    result = workspace("segment", workspace.table_path, "--out", "out", "--no-report", status=2)
    assert "synthetic_001_segmentation.png" in result.stderr
    assert len(list((workspace.directory / "out").glob("*.png"))) == 3
    assert read_csv("out/segmentation.csv").id.tolist() == ["synthetic_000", "synthetic_002"]


def test_own_output_is_not_a_reference(workspace):
    arguments = ("segment", "data/images/synthetic_000.png", "--out", "out")
    workspace(*arguments)
    workspace(*arguments, "--masks", "out")
    assert not (workspace.directory / "out/segmentation.csv").exists()


def test_jaccard_threshold_is_inclusive():
    positions = np.arange(20)
    assert compute_overlap(positions < 13, positions < 20) == (26 / 33, 0.65, 0.65)
    assert compute_overlap(positions < 12, positions < 20) == (0.75, 0.6, 0)


def test_intervals_resample_groups():
    values = np.random.default_rng(0).random(60)
    expected = bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    [actual] = compute_mean_intervals(np.repeat(values, 9)[:, None], np.repeat(np.arange(60), 9))
    np.testing.assert_allclose(actual, [values.mean(), *expected], atol=0.008)
