"""The descriptors of global patterns, on inputs whose features are known."""

import numpy as np
import pytest

from dermbof.datasets.images import encode_image
from dermbof.datasets.lesion import Lesion
from dermbof.datasets.synthetic import generate_tile, generate_tile_files
from dermbof.patterns.gola import Gola
from dermbof.patterns.mrf import estimate_mrf_parameters
from dermbof.patterns.regions import Regions
from dermbof.patterns.tanaka import compute_tile_features, count_runs
from tests.conftest import REPOSITORY_ROOT, read_csv, write_files


def test_mrf_recovers_the_parameters_of_a_simulated_field():
    betas = np.array([0.25, 0.1, -0.08, 0.05])
    mean, variance, side = 50, 4.0, 256
    frequencies = 2 * np.pi * np.fft.fftfreq(side)
    omega_y, omega_x = np.meshgrid(frequencies, frequencies, indexing="ij")
    cosines = np.cos([omega_x, omega_y, omega_x + omega_y, omega_y - omega_x])
    spectrum = variance / (1 - 2 * np.tensordot(betas, cosines, 1))
    white_noise = np.random.default_rng(0).normal(size=(side, side))
    field = mean + np.fft.ifft2(np.fft.fft2(white_noise) * np.sqrt(spectrum)).real
    [parameters] = estimate_mrf_parameters(field.astype(np.float32), np.int32([[0, 0, side]]))
    np.testing.assert_allclose(parameters[:2], [mean, variance], rtol=0.02)
    np.testing.assert_allclose(parameters[2:], betas, atol=0.015)


def test_count_runs_of_a_small_tile():
    assert count_runs(np.uint8([[[0, 0, 1], [1, 1, 1]]]), 2).tolist() == [[[0, 1, 0], [1, 0, 1]]]


def test_tanaka_features_of_vertical_stripes():
    stripes = np.tile(np.repeat(np.float32([50, 150]), 4), (1, 32, 4))
    features = {name: values[0] for name, values in compute_tile_features(stripes).items()}
    assert features["mean"] == 100
    assert features["std"] == 50
    assert features["dark_parts"] == 4
    assert features["difference4_mean"] == 50
    assert features["ring3"] > 0.8
    assert features["wedge0"] > 0.8


@pytest.mark.parametrize(("pattern", "other_pattern"), [("reticular", "globular"), ("globular", "reticular")])
def test_gola_distinguishes_reticular_from_globular(pattern, other_pattern):
    tile = generate_tile(pattern, np.random.default_rng(1), 160)
    measures = Gola().measure(Lesion(tile, np.ones((160, 160), bool)))
    assert measures[f"gola_{pattern}_share"] > 2 * measures[f"gola_{other_pattern}_share"]


def test_regions_separates_five_gray_levels():
    levels = np.repeat(np.uint8([40, 200, 80, 160, 120]), 40)
    rgb = np.ascontiguousarray(np.broadcast_to(levels[None, :, None], (100, 200, 3)))
    [bag] = Regions().bags([Lesion(rgb, np.ones((100, 200), bool))])
    center_columns = bag.patches[:, 0] + bag.patches[:, 2] / 2
    assert sorted(center_columns.round(-1)) == [20, 60, 100, 140, 180]


def test_tile_model_predicts_multicomponent_for_three_patterns(workspace):
    write_files(workspace.directory / "tiles", generate_tile_files(12, 0))
    config_path = REPOSITORY_ROOT / "configs/patterns/global-serrano.yaml"
    workspace("train", config_path, "--set", "dataset.path=tiles", "--out", "model")
    for name, patterns, side in (
        ("mixed", ["reticular", "parallel", "globular"], 200),
        ("single", ["reticular"] * 3, 200),
        ("tile", ["parallel"], 96),
    ):
        rgb = np.hstack([generate_tile(pattern, np.random.default_rng(1), side) for pattern in patterns])
        mask = np.ones(rgb.shape[:2], bool)
        files = {f"new/{name}.png": encode_image(rgb, ".png"), f"masks/{name}.png": encode_image(mask, ".png")}
        write_files(workspace.directory, files)
    workspace("predict", "model", "new", "--masks", "masks", "--out", "maps")
    predictions = read_csv(workspace.directory / "maps/predictions.csv")
    assert predictions.predicted.tolist() == ["multicomponent", "reticular", "parallel"]
    assert (workspace.directory / "maps/mixed_patterns.jpg").exists()
