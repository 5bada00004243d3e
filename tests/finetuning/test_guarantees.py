"""Fine-tuning has no leakage, and on a CPU its scores are exactly reproducible."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dermbof.finetuning import inference, training
from dermbof.finetuning.training import Trainer
from tests.conftest import read_csv
from tests.finetuning.helpers import create_entry, read_scores


def spy_on_method(monkeypatch, owner, name):
    """Return a mock that records the calls of the method `name` of the class `owner`, which still runs."""
    mock = Mock(wraps=getattr(owner, name))
    monkeypatch.setattr(owner, name, lambda *arguments: mock(*arguments))
    return mock


@pytest.mark.parametrize("settings", [{}, {"trainable_blocks": 1}], ids=str)
def test_score_is_independent_of_test_labels_and_other_test_images(workspace, settings):
    entry = create_entry(**settings)
    expected = workspace.compute_scores(descriptor=entry)
    workspace.edit_table(
        lambda table: table.assign(melanoma=table.melanoma.where(table.split == "train", ["0", "1"] * 18))
    )
    changed_ids = expected.index[::2]
    for image_id in changed_ids:
        path = workspace.data_directory / f"images/{image_id}.png"
        Image.fromarray(255 - np.array(Image.open(path))).save(path)
    actual = workspace.compute_scores("--cache", "empty", descriptor=entry)
    assert actual.drop(changed_ids).equals(expected.drop(changed_ids))
    assert (actual[changed_ids] != expected[changed_ids]).all()


def test_scores_are_independent_of_jobs_backend_cache_and_row_order(workspace):
    config = {"validation": {"type": "kfold", "folds": 2}}
    expected = workspace.compute_scores("--jobs", 1, **config)
    assert workspace.compute_scores("--jobs", 2, "--cache", "threads", **config).equals(expected)
    assert workspace.compute_scores("--jobs", 2, "--backend", "loky", "--cache", "loky", **config).equals(expected)
    assert workspace.compute_scores(**config).equals(expected)
    shutil.rmtree(workspace.directory / "cache/folds")
    assert workspace.compute_scores(**config).equals(expected)
    workspace.edit_table(lambda table: table.sample(frac=1, random_state=0))
    assert workspace.compute_scores("--cache", "shuffled", **config).equals(expected)


@pytest.mark.parametrize(
    "change",
    [{"epochs": 1}, {"learning_rate": 0.01}, {"batch_size": 4}, {"color_jitter": 0}, {"mean": [0, 0, 0]}],
    ids=str,
)
def test_changed_setting_is_not_served_from_the_cache(workspace, change):
    entry = create_entry(trainable_blocks=1)
    scores = workspace.compute_scores(descriptor=entry)
    assert not workspace.compute_scores(descriptor=entry | change).equals(scores)


@pytest.mark.parametrize("settings", [{}, {"trainable_blocks": 2}], ids=str)
def test_interrupted_run_resumes_after_its_last_epoch(workspace, monkeypatch, settings):
    monkeypatch.setattr(training, "MAX_CHECKPOINT_TIME_FRACTION", np.inf)
    entry = create_entry(epochs=4, learning_rate=0.003, **settings)
    expected_directory = workspace.run_experiment("--cache", "uninterrupted", descriptor=entry)
    run_epoch = Trainer._run_epoch

    def run_two_epochs(trainer, optimizer, epoch, *arguments):
        if epoch == 2:
            raise KeyboardInterrupt
        return run_epoch(trainer, optimizer, epoch, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_run_epoch", run_two_epochs)
        workspace.run_experiment("--jobs", 1, descriptor=entry, status=1)
    epoch_spy = spy_on_method(monkeypatch, Trainer, "_run_epoch")
    directory = workspace.run_experiment(descriptor=entry)
    assert [call.args[2] for call in epoch_spy.call_args_list] == [2, 3]
    assert "resumed after epoch 2" in workspace.last_result.stderr
    assert read_scores(directory).equals(read_scores(expected_directory))
    pd.testing.assert_frame_equal(*(read_csv(path / "training_curves.csv") for path in (directory, expected_directory)))


def test_validation_split_is_grouped_and_weights_count_each_lesion_once(workspace, monkeypatch):
    """Images i and i + 12 of the training split show one lesion, for i below 6. The table omits the last pair."""
    lesion_ids = np.arange(36)
    lesion_ids[12:17] -= 12
    workspace.edit_table(lambda table: table.assign(lesion_id=lesion_ids))
    image_paths = [workspace.data_directory / name for name in read_csv(workspace.table_path).image]
    image_paths[17].write_bytes(image_paths[5].read_bytes())
    lesion_ids[17] = 5
    train_spy = spy_on_method(monkeypatch, Trainer, "train")
    workspace.run_experiment()
    workspace.run_experiment(balance="none")
    balanced, unbalanced = (call.args[0] for call in train_spy.call_args_list)
    samples = balanced.training
    assert sorted([*samples.indices, *balanced.validation.indices]) == list(range(24))
    assert not set(lesion_ids[samples.indices]) & set(lesion_ids[balanced.validation.indices])
    assert np.ptp(np.bincount(samples.labels, samples.weights)) < 1e-9
    lesion_totals = pd.Series(unbalanced.training.weights).groupby(lesion_ids[unbalanced.training.indices]).sum()
    assert np.ptp(lesion_totals) < 1e-9


def test_larger_ensemble_reuses_members_and_cycles_through_the_inner_folds(workspace, monkeypatch):
    train_spy = spy_on_method(monkeypatch, Trainer, "train")
    single_scores = workspace.compute_scores(descriptor=create_entry(epochs=1))
    directory = workspace.run_experiment(descriptor=create_entry(epochs=1, ensemble_size=7))
    validation_sets = [call.args[0].validation.indices.tolist() for call in train_spy.call_args_list]
    assert len(validation_sets) == 7
    assert sorted(np.concatenate(validation_sets[:5])) == list(range(24))
    assert validation_sets[5:] == validation_sets[:2]
    curves = read_csv(directory / "training_curves.csv")
    assert curves.member.tolist() == list(range(7))
    assert curves.training_loss.is_unique
    assert not read_scores(directory).equals(single_scores)


def test_frozen_blocks_run_once_for_each_image(workspace, monkeypatch):
    activation_spy = Mock(wraps=inference.compute_view_activations)
    monkeypatch.setattr(inference, "compute_view_activations", activation_spy)
    directory = workspace.run_experiment(
        command="sweep",
        descriptor=create_entry(trainable_blocks=1),
        validation={"type": "kfold", "folds": 2},
        sweep={"descriptor.epochs": [1, 2]},
    )
    assert activation_spy.call_count == 36
    assert json.loads((directory / "run.json").read_text())["cache"]["folds"]["computed"] == 4


@pytest.mark.parametrize("settings", [{}, {"trainable_blocks": 1}], ids=str)
def test_augment_false_trains_on_the_original_images(workspace, monkeypatch, settings):
    augment_spy = Mock(side_effect=AssertionError)
    for module in ("optimization", "inference"):
        monkeypatch.setattr(f"dermbof.finetuning.{module}.augment_images", augment_spy)
    workspace.run_experiment(descriptor=create_entry(augment=False, **settings))
    assert not augment_spy.called
