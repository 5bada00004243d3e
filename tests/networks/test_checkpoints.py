"""Finding, verifying and pinning a network's weights."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from unittest.mock import Mock

import numpy as np
import pytest

import dermbof
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.backbone import Dinov2
from dermbof.networks import checkpoints
from tests.conftest import SMALL_CONFIG, read_csv, write_files


def test_missing_extra_gives_the_install_command(workspace, monkeypatch):
    monkeypatch.setattr(
        "dermbof.descriptors.network.find_spec", lambda name: None if name == "torch" else find_spec(name)
    )
    assert "pip install '.[deep]'" in workspace.run_expecting_input_error(
        descriptor={"type": "dinov2", "model": "any/name"}
    )


def test_gated_model_gives_the_full_hub_message(workspace, monkeypatch):
    from huggingface_hub.errors import GatedRepoError

    message = "401 Client Error.\n\nCannot access gated repo.\nAccess to model lab/gated is restricted. Please log in."
    monkeypatch.setattr("huggingface_hub.snapshot_download", Mock(side_effect=GatedRepoError(message, response=Mock())))
    assert message in workspace.run_expecting_input_error(descriptor={"type": "backbone", "model": "lab/gated"})


@pytest.mark.deep
def test_dinov2_tokens_equal_the_library_forward_pass():
    import torch
    from transformers import AutoModel

    rgb = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    mask = np.zeros((224, 224), bool)
    mask[14:28, 28:56] = True
    pixels = (rgb / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.no_grad():
        expected = AutoModel.from_pretrained("facebook/dinov2-small")(
            torch.tensor(pixels).permute(2, 0, 1)[None].float()
        )
    tokens = expected.last_hidden_state[0].numpy()
    [patch_bag] = Dinov2(view="image", tokens="patch", precision="float32").bags([Lesion(rgb, mask)])
    [class_bag] = Dinov2(view="image", tokens="class", precision="float32").bags([Lesion(rgb, mask)])
    assert patch_bag.patches.tolist() == [[28, 14, 14], [42, 14, 14]]
    np.testing.assert_allclose(patch_bag.features, tokens[[19, 20]], atol=2e-3)
    np.testing.assert_allclose(class_bag.features, tokens[:1], atol=2e-3)


@pytest.mark.deep
def test_dinov2_scores_are_independent_of_jobs_and_weight_location(workspace):
    from transformers import AutoModel

    AutoModel.from_pretrained("facebook/dinov2-small").save_pretrained(workspace.directory / "weights")
    scores = []
    for jobs, model in ((1, "facebook/dinov2-small"), (2, "weights")):
        entry = {"type": "dinov2", "model": model, "size": 112, "layers": [3, 6]}
        descriptors = [entry, entry | {"tokens": "pooled"}]
        output_directory = workspace.run_experiment(
            "--jobs", jobs, descriptor=descriptors, encoding="vlad", K=4, report=True
        )
        scores.append(read_predictions(output_directory).score)
    assert scores[0].equals(scores[1])
    assert "has 12 layers" in workspace.run_expecting_input_error(descriptor={"type": "dinov2", "layers": 13})


def save_tiny_network(directory, seed):
    """Save a DINOv2 whose random weights depend on `seed`."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2)).save_pretrained(directory)


TINY_DINOV2 = {"type": "dinov2", "size": 56, "tokens": "pooled", "precision": "float32"}


@pytest.fixture
def workspace(workspace):
    workspace.edit_table(lambda table: table[:18])
    return workspace


def read_predictions(output_directory):
    return read_csv(output_directory / "predictions.csv")


def run_predict(workspace, output_name, status=0):
    return workspace("predict", "model", "data/lesions.csv", "--out", output_name, "--no-report", status=status)


def test_changed_local_weights_miss_the_cache_and_are_rejected_by_a_model(workspace):
    save_tiny_network(workspace.directory / "weights", 0)
    overrides = {"descriptor": TINY_DINOV2 | {"model": "weights"}}
    original = read_predictions(workspace.run_experiment(**overrides))
    workspace("train", workspace.write_config(**overrides), "--out", "model")
    run_predict(workspace, "first")
    save_tiny_network(workspace.directory / "weights", 1)
    changed = read_predictions(workspace.run_experiment(**overrides))
    assert not changed.equals(original)
    assert changed.equals(read_predictions(workspace.run_experiment("--cache", "cold", **overrides)))
    assert "not those that were recorded" in run_predict(workspace, "second", status=2).stderr


def test_network_gives_equal_features_on_loky_and_threads(workspace):
    save_tiny_network(workspace.directory / "weights", 0)
    config = workspace.write_config(descriptor=TINY_DINOV2 | {"model": "weights"})
    for backend in ("threading", "loky"):
        workspace("features", config, "--backend", backend, "--jobs", 2, "--cache", backend, "--out", f"{backend}.npz")
    np.testing.assert_array_equal(np.load("loky.npz")["features"], np.load("threading.npz")["features"])


def test_model_and_saved_config_load_their_recorded_revision_after_a_hub_update(workspace, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(workspace.directory / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = workspace.directory / "hub/models--lab--tiny"

    def publish_revision(seed):
        save_tiny_network(repository / "snapshots" / (str(seed) * 40), seed)
        write_files(repository, {"refs/main": str(seed) * 40})
        checkpoints._download_snapshot.cache.clear()

    publish_revision(1)
    overrides = {"descriptor": TINY_DINOV2 | {"model": "lab/tiny"}}
    workspace("train", workspace.write_config(**overrides), "--out", "model")
    run_predict(workspace, "first")
    first_run = workspace.run_experiment(**overrides)
    publish_revision(2)
    run_predict(workspace, "second")
    expected_scores = read_predictions(workspace.directory / "first").score
    assert read_predictions(workspace.directory / "second").score.equals(expected_scores)
    second_run = workspace.run_experiment(**overrides)
    for output_directory, expected_revision in ((first_run, "1" * 40), (second_run, "2" * 40)):
        assert json.loads((output_directory / "run.json").read_text())["networks"][0]["revision"] == expected_revision
    assert not read_predictions(first_run).equals(read_predictions(second_run))
    rerun_arguments = ("run", first_run / "config.yaml", "--no-report", "--out", "again", "--overwrite")
    workspace(*rerun_arguments)
    assert read_predictions(workspace.directory / "again").equals(read_predictions(first_run))
    assert (workspace.directory / "again/config.yaml").read_text() == (first_run / "config.yaml").read_text()
    workspace(*rerun_arguments, "--set", "checkpoints=[]")
    assert read_predictions(workspace.directory / "again").equals(read_predictions(second_run))
    shutil.rmtree(repository / "snapshots" / ("1" * 40))
    checkpoints._download_snapshot.cache.clear()
    assert "not those that were recorded" in run_predict(workspace, "third", status=2).stderr
    assert "not those that were recorded" in workspace(*rerun_arguments, status=2).stderr


def test_saved_sweep_pins_each_swept_network(workspace):
    for seed in (0, 1):
        save_tiny_network(workspace.directory / f"weights{seed}", seed)
    sweep = {"descriptor.model": ["weights0", "weights1"]}
    config_path = workspace.run_experiment(command="sweep", descriptor=TINY_DINOV2, sweep=sweep) / "config.yaml"
    assert str(workspace.directory) not in config_path.read_text()
    save_tiny_network(workspace.directory / "weights1", 2)
    assert "weights1' are not those" in workspace("sweep", config_path, "--no-report", status=2).stderr


@pytest.mark.parametrize("change", [{"num_hidden_layers": 3}, {"mlp_ratio": 2}])
def test_checkpoint_with_missing_weights_is_rejected(workspace, change):
    save_tiny_network(workspace.directory / "weights", 0)
    config_path = workspace.directory / "weights/config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | change))
    assert "would leave these weights random" in workspace.run_expecting_input_error(
        descriptor=TINY_DINOV2 | {"model": "weights"}
    )


@pytest.mark.parametrize("jobs", [1, 2])
def test_run_restores_the_torch_thread_count(workspace, request, jobs):
    import torch

    save_tiny_network(workspace.directory / "weights", 0)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    dermbof.run(
        {"dataset": workspace.table_path, "descriptor": TINY_DINOV2 | {"model": "weights"}} | SMALL_CONFIG,
        jobs=jobs,
        quiet=True,
    )
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == 3
    assert torch.get_num_threads() == 3
