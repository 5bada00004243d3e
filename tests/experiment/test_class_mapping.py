"""A new dataset's labels are mapped to a saved model's classes, or an error suggests a `target.classes` override."""

import re

import numpy as np
import pytest

from tests.conftest import read_csv
from tests.experiment.helpers import (
    FAST_CONFIG,
    evaluate_model,
    read_evaluation,
    read_exclusions,
    train_model,
    write_table,
)

MELANOMA_TARGET = {"column": "dx", "positive": "mel"}


def train_with_diagnoses(workspace, target, negative_labels=("nv", "bkl")):
    """Train on 24 lesions, save the model as `model`, and return the table of the other 24 lesions."""
    table = read_csv(workspace.table_path)
    table["dx"] = np.where(table.melanoma == 1, "mel", np.resize(negative_labels, 48))
    write_table(workspace, "old.csv", table[:24])
    train_model(workspace, dataset="data/old.csv", target=target, **FAST_CONFIG)
    return table[24:].reset_index(drop=True)


def score_table(workspace, table, *overrides):
    write_table(workspace, "new.csv", table)
    evaluate_model(workspace, *overrides)
    return read_evaluation(workspace)[["id", "truth", "score"]]


def get_input_error(workspace, table, *overrides):
    write_table(workspace, "new.csv", table)
    return evaluate_model(workspace, *overrides, status=2).stderr


@pytest.mark.parametrize("target", ["melanoma", MELANOMA_TARGET])
def test_evaluate_rejects_other_positive_class(workspace, target):
    table = train_with_diagnoses(workspace, target)
    expected = score_table(workspace, table)
    for column in ("benign", "is_nevus", "not_malignant", "healthy", "ulcerated"):
        inverted_table = table.assign(**{column: 1 - table.melanoma})
        assert "target.classes" in get_input_error(workspace, inverted_table, f"target={column}")
    for other_target in ("{column: melanoma, positive: 0}", "{column: dx, positive: nv}"):
        assert "target.classes" in get_input_error(workspace, table, f"target={other_target}")
    for column in ("label", "is_melanoma", "malignant"):
        assert score_table(workspace, table.assign(**{column: table.melanoma}), f"target={column}").equals(expected)


@pytest.mark.parametrize(
    ("target", "negative_labels"),
    [
        ("dx", ["nv"]),
        ("dx", ["nv", "bkl"]),
        (MELANOMA_TARGET, ["nv", "bkl"]),
        ({"column": "dx", "classes": {"a": "mel", "b": "nv"}, "positive": "a"}, ["nv"]),
    ],
)
def test_other_spelling_is_rejected_with_override_that_restores_scores(workspace, target, negative_labels):
    table = train_with_diagnoses(workspace, target, negative_labels)
    expected = score_table(workspace, table)
    table.loc[table.index[table.dx == "mel"][::2], "dx"] = "Melanoma"
    message = get_input_error(workspace, table)
    assert "target.classes" in workspace("adapt", "model", "data/new.csv", "--out", "adapted", status=2).stderr
    [override] = re.findall('--set "(.*)"', message)
    assert score_table(workspace, table, override).equals(expected)


def test_evaluate_rejects_ambiguous_label_and_excludes_unseen_diagnosis(workspace):
    table = train_with_diagnoses(workspace, "dx")
    for label in ("Naevus", "seborrheic keratosis", "type 7"):
        table.loc[0, "dx"] = label
        assert label.lower() in get_input_error(workspace, table)
        assert label.lower() in get_input_error(workspace, table.rename(columns={"dx": "finding"}), "target=finding")
    table.loc[0, "dx"] = "scc"
    score_table(workspace, table)
    assert list(read_exclusions(workspace)) == ["synthetic_024"]


@pytest.mark.parametrize("target", ["melanoma", {"column": "diagnosis", "positive": "mel"}])
def test_unknown_class_of_isic_2019_is_negative(workspace, target):
    table = read_csv(workspace.table_path)
    is_unknown = (table.melanoma == 0) & (table.index >= 40)
    one_hot_table = table[["image", "mask"]].assign(
        MEL=table.melanoma, NV=1 - table.melanoma - is_unknown, BCC=0, UNK=is_unknown.astype(int)
    )
    write_table(workspace, "old.csv", one_hot_table[:24])
    train_model(workspace, dataset="data/old.csv", target=target, **FAST_CONFIG)
    assert score_table(workspace, one_hot_table[24:]).truth.tolist() == table.melanoma[24:].tolist()
