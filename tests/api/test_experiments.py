"""The Python functions `run`, `train` and `load_model`, and their log messages."""

import logging
import logging.handlers

import pandas as pd
import pytest

import dermbof
from tests.conftest import SMALL_CONFIG, read_csv

INFO_TEXT = "18 images in 18 groups"
WARNING_TEXT = "does not apply validation.train_fraction"


@pytest.fixture
def config(workspace):
    return {"dataset": workspace.table_path} | SMALL_CONFIG


@pytest.fixture
def train_with_messages(workspace, config):
    """A function that trains a model, which logs `INFO_TEXT` and `WARNING_TEXT`."""
    workspace.edit_table(lambda table: table[:18])
    return lambda **options: dermbof.train(config, {"validation.train_fraction": 0.5}, **options)


@pytest.fixture
def dermbof_logger():
    logger = logging.getLogger("dermbof")
    yield logger
    logger.handlers.clear()
    logger.setLevel(logging.NOTSET)


def test_run_matches_command_line(workspace, config):
    results = dermbof.run(config, {"K": 9}, cache="cache", quiet=True)
    pd.testing.assert_frame_equal(results.predictions, read_csv(workspace.run_experiment(K=9) / "predictions.csv"))


def test_predict_matches_command_line(workspace, config):
    dermbof.train(config, cache="cache", quiet=True).save("model")
    predictions = dermbof.load_model("model").predict("data/images", "data/masks", quiet=True)
    workspace("predict", "model", "data/images", "--masks", "data/masks", "--out", "new", "--no-report")
    pd.testing.assert_frame_equal(predictions, read_csv(workspace.directory / "new/predictions.csv"))


def test_run_rejects_unknown_setting(config):
    with pytest.raises(dermbof.InputError, match="Did you mean 'delta'"):
        dermbof.run(config, {"detla": 3})


def test_save_follows_overwrite_policy(workspace, config):
    first_model, second_model = (dermbof.train(config, {"K": codebook_size}, quiet=True) for codebook_size in (9, 12))
    first_model.save("model")
    with pytest.raises(dermbof.InputError, match="other inputs"):
        second_model.save("model")
    second_model.save("model", overwrite=True)
    with pytest.raises(dermbof.InputError, match="did not write"):
        second_model.save(workspace.table_path, overwrite=True)


@pytest.mark.parametrize("quiet", [False, True])
def test_messages_go_to_stderr_only_by_default(train_with_messages, dermbof_logger, quiet, capsys, monkeypatch):
    root_handler = logging.handlers.BufferingHandler(1000)
    monkeypatch.setattr(logging.getLogger(), "handlers", [root_handler])
    train_with_messages(quiet=quiet)
    stderr = capsys.readouterr().err
    assert f"Warning: 'train' {WARNING_TEXT}" in stderr
    assert stderr.count(INFO_TEXT) == (0 if quiet else 1)
    assert not [record for record in root_handler.buffer if record.name == "dermbof"]
    assert dermbof_logger.handlers == []
    assert dermbof_logger.level == logging.NOTSET
    assert dermbof_logger.propagate


def test_caller_handler_replaces_stderr(train_with_messages, dermbof_logger, capsys):
    handler = logging.handlers.BufferingHandler(1000)
    dermbof_logger.addHandler(handler)
    train_with_messages()
    assert [record.levelname for record in handler.buffer if INFO_TEXT in record.getMessage()] == ["INFO"]
    [warning] = [record for record in handler.buffer if WARNING_TEXT in record.getMessage()]
    assert warning.levelname == "WARNING"
    assert not warning.getMessage().startswith("Warning")
    assert WARNING_TEXT not in capsys.readouterr().err


def test_caller_level_filters_stderr(train_with_messages, dermbof_logger, capsys):
    dermbof_logger.setLevel(logging.ERROR)
    train_with_messages(quiet=True)
    assert capsys.readouterr().err == ""
