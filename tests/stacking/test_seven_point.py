"""The 7-point checklist: its score, and the descriptors and labels that each criterion uses."""

from dermbof.models.encoder_cache import EncoderCache
from dermbof.stacking.seven_point import SevenPoint
from tests.conftest import read_csv

CHECKLIST = {"type": "seven_point", "base": "logistic"}


def test_checklist_sums_the_points_of_labelled_criteria():
    metadata = [
        {"pigment_network": "atypical", "streaks": "regular", "regression_structures": "absent"},
        {"pigment_network": "Atypical", "streaks": "irregular", "regression_structures": ""},
        {"pigment_network": "typical", "streaks": "present", "regression_structures": "blue areas"},
    ]
    output = SevenPoint().predict_from_labels(metadata)
    assert output.details == {"points": [2, 3, 2], "criteria": ["network", "network; streaks", "streaks; regression"]}
    assert output.predicted.tolist() == [0, 1, 0]


def test_criterion_with_a_detector_uses_no_other_descriptor(workspace):
    def fit_veil_thresholds(other_descriptor, **parameters):
        output_directory = workspace.run_experiment(
            classifier=CHECKLIST | parameters, descriptor=["veil_relative", other_descriptor], encoding="pooled"
        )
        return read_csv(output_directory / "folds.csv").threshold_veil.tolist()

    assert fit_veil_thresholds("shape") == fit_veil_thresholds("laws")
    assert fit_veil_thresholds("shape", own_detectors=False) != fit_veil_thresholds("laws", own_detectors=False)


def test_criterion_without_labels_follows_the_prediction_of_detect(workspace):
    workspace.edit_table(lambda table: table.drop(columns="blue_whitish_veil"))
    output_directory = workspace.run_experiment(classifier=CHECKLIST, descriptor=["veil_relative", "shape"])
    assert "veil, so a fixed rule decides" in workspace.last_result.stderr
    has_veil = read_csv(output_directory / "predictions.csv").set_index("id").criteria.str.contains("veil").sort_index()

    workspace("detect", "data/images", "--masks", "data/masks", "--method", "veil_relative", "--out", "detected")
    expected = read_csv(workspace.directory / "detected/measures.csv").set_index("id").veil_present.sort_index() == 1
    assert has_veil.tolist() == expected.tolist()
    assert 0 < has_veil.sum() < len(has_veil)


def test_criterion_with_missing_labels_uses_the_labeller_of_all_training_samples(workspace, monkeypatch):
    def remove_labels(table):
        table.loc[::4, "blue_whitish_veil"] = ""

    training_sizes = set()
    get_encoder = EncoderCache.get_encoder

    def record_training_size(self, spec, indices):
        if spec.encoding.is_supervised:
            training_sizes.add(len(indices))
        return get_encoder(self, spec, indices)

    workspace.edit_table(remove_labels)
    monkeypatch.setattr(EncoderCache, "get_encoder", record_training_size)
    descriptors = [{"type": "veil_arroyo", "encoding": {"type": "labeller", "labels": "blue_whitish_veil"}}, "shape"]
    config_path = workspace.write_config(classifier=CHECKLIST, descriptor=descriptors, threshold="native")
    workspace("train", config_path, "--out", "model")
    assert training_sizes == {48}
