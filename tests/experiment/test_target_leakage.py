"""Tests of the check for input columns that are filled only after the diagnosis. All data are synthetic."""

import numpy as np
import pytest
from numpy.dtypes import StringDType

from dermbof.core.errors import InputError
from dermbof.datasets.target import EncodedTarget
from dermbof.descriptors.columns import Columns
from dermbof.experiment.target_leakage import check_outcome_columns
from tests.experiment.helpers import EXACT_DUPLICATES

ROW_COUNT = 600
RNG = np.random.default_rng(0)
Y = (np.arange(ROW_COUNT) < 240).astype(int)
THICKNESS = RNG.uniform(0.2, 5, ROW_COUNT).round(3).astype(str)
UNIFORM_SAMPLES = RNG.random(ROW_COUNT)


def check_column(values, y=Y, groups=None):
    classes = EncodedTarget(("nv", "mel", "bcc", "bkl")[: y.max() + 1], y)
    columns = {"x": np.array(values.astype(str).tolist(), StringDType())}
    groups = np.arange(len(y)) if groups is None else groups
    return check_outcome_columns(Columns(names="x"), columns, classes, groups, "dx")


def test_error_message_contains_setting_that_allows_column(workspace):
    workspace.edit_table(lambda table: table.assign(breslow_mm=np.where(table.melanoma == "1", THICKNESS[:48], "")))
    descriptor = {"type": "columns", "names": ["breslow_mm"]}
    assert "known_before_diagnosis: [breslow_mm]" in workspace.run_expecting_input_error(descriptor=descriptor)
    config_path = workspace.write_config(descriptor=descriptor)
    assert "breslow_mm" in workspace("train", config_path, "--out", "model", status=2).stderr
    workspace.run_experiment(descriptor=descriptor | {"known_before_diagnosis": ["breslow_mm"]}, **EXACT_DUPLICATES)
    assert "'breslow_mm' leaks the target 'melanoma'" in workspace.last_result.stderr


@pytest.mark.parametrize("placeholder", ["", "n/a", "0", "0.0", "no", "not applicable"])
@pytest.mark.parametrize("values", [THICKNESS, np.resize(["I", "IIa", "III"], ROW_COUNT), "x", "1"], ids=range(4))
@pytest.mark.parametrize("fill_rate", [1, 0.2])
def test_check_rejects_column_filled_for_melanomas_only(placeholder, values, fill_rate):
    with pytest.raises(InputError, match="known_before_diagnosis"):
        check_column(np.where((Y == 1) & (fill_rate > UNIFORM_SAMPLES), values, placeholder))


LEAKING_COLUMNS = {
    "sentinel": np.where((Y == 1) & (UNIFORM_SAMPLES < 0.5), THICKNESS, "-1"),
    "zero among blanks": np.where(Y == 1, "0", ""),
    "a few mislabelled rows": np.where((Y == 1) | (UNIFORM_SAMPLES < 0.02), THICKNESS, ""),
    "nevi only": np.where((Y == 0) & (UNIFORM_SAMPLES < 0.5), "compound", ""),
    "a copy of the label": np.where(Y == 1, "excised", "followed up"),
}
VALID_COLUMNS = {
    "spelling correlated with the label": np.where(Y == 1, "Male.", "male"),
    "separating measurement": Y + UNIFORM_SAMPLES / 2,
    "strong clinical sign": Y ^ (UNIFORM_SAMPLES < 0.04),
    "specific finding": np.where((Y == 1) & (UNIFORM_SAMPLES < 0.6), "present", "absent"),
    "clinical sign of nevi": ((Y == 0) & (UNIFORM_SAMPLES < 0.5)).astype(int),
    "rare clinical sign": (np.arange(ROW_COUNT) < 4).astype(int),
    "more often missing in nevi": np.where((Y == 1) | (UNIFORM_SAMPLES < 0.4), THICKNESS, ""),
}


@pytest.mark.parametrize("name", LEAKING_COLUMNS)
def test_check_rejects_other_forms_of_outcome_column(name):
    with pytest.raises(InputError, match="known_before_diagnosis"):
        check_column(LEAKING_COLUMNS[name])


@pytest.mark.parametrize("name", VALID_COLUMNS)
def test_check_accepts_valid_predictor(name):
    expected_warning_count = 1 if name == "strong clinical sign" else 0
    assert len(check_column(VALID_COLUMNS[name])) == expected_warning_count


@pytest.mark.parametrize("filled_classes", [[1], [1, 2]])
@pytest.mark.parametrize("placeholder", ["", "0"])
def test_check_rejects_column_filled_for_class_subset(filled_classes, placeholder):
    y = np.arange(ROW_COUNT) % 4
    with pytest.raises(InputError, match="'mel'"):
        check_column(np.where(np.isin(y, filled_classes) & (UNIFORM_SAMPLES < 0.7), THICKNESS, placeholder), y)


def test_check_counts_images_of_one_patient_once():
    is_first_patient = np.arange(ROW_COUNT) < 30
    groups = np.where(is_first_patient, 0, np.arange(ROW_COUNT))
    assert check_column(np.where(is_first_patient, "transplant", ""), groups=groups) == []
