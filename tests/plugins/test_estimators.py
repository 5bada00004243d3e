"""Arbitrary scikit-learn classifiers in configs, sweeps and model files."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import all_estimators

import dermbof
from dermbof.classifiers import CLASSIFIERS, sklearn_export
from dermbof.classifiers.class_balancing import compute_balanced_weights
from dermbof.core.errors import InputError
from dermbof.io.serialization import deserialize_value, serialize_value
from dermbof.plugins.registry import PluginRegistry
from tests.conftest import SMALL_CONFIG, read_csv, write_files

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::FutureWarning")
ESTIMATOR_CLASSES = dict(all_estimators("classifier"))
FAST_PARAMETERS = {"n_estimators": 8, "max_iter": 30, "Cs": 2, "nu": 0.2}


def generate_samples(sample_count, seed, class_probabilities=(0.8, 0.2)):
    """Generate normalised histograms in which each class has one more frequent bin."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(class_probabilities), sample_count, p=class_probabilities)
    return np.array([rng.dirichlet(2 + 3 * (np.arange(12) == label)) for label in y], np.float32), y


TEST_VECTORS, _ = generate_samples(100, 1)


def create_config(name, **params):
    """Return the `classifier` config of the scikit-learn class `name`."""
    public_module = ESTIMATOR_CLASSES[name].__module__.partition("._")[0]
    return {"type": "sklearn", "estimator": f"{public_module}.{name}", "params": params}


def fit_classifier(classifier_config, class_probabilities=(0.7, 0.3)):
    x, y = generate_samples(150, 0, class_probabilities)
    return CLASSIFIERS.create_component(classifier_config).fit(
        x, y, compute_balanced_weights(y), np.random.default_rng(0)
    )


@pytest.mark.parametrize("class_probabilities", [(0.7, 0.3), (0.4, 0.3, 0.3)], ids=["two", "three"])
@pytest.mark.parametrize("name", sklearn_export.EXPORTERS)
def test_exported_estimator_gives_the_same_decision_values_and_predictions(name, class_probabilities):
    params = {
        key: value
        for key, value in FAST_PARAMETERS.items()
        if key in ESTIMATOR_CLASSES[name]().get_params() and "SVC" not in name
    }
    fitted = fit_classifier(create_config(name, **params), class_probabilities)
    if name in ("SVC", "NuSVC") and len(class_probabilities) == 3:
        with pytest.raises(InputError, match="cannot be stored"):
            serialize_value(fitted)
        return
    decision_values = deserialize_value(serialize_value(fitted)).decision_function(TEST_VECTORS)
    np.testing.assert_allclose(decision_values, fitted.decision_function(TEST_VECTORS), atol=1e-4)
    predicted = decision_values[:, 0] > 0 if len(class_probabilities) == 2 else decision_values.argmax(axis=1)
    np.testing.assert_array_equal(predicted, fitted.estimator.predict(TEST_VECTORS))


def test_one_vs_one_scores_are_converted_to_class_scores():
    one_vs_one, one_vs_rest = (
        fit_classifier(create_config("SVC", decision_function_shape=shape), (0.4, 0.3, 0.3)) for shape in ("ovo", "ovr")
    )
    expected = one_vs_rest.decision_function(TEST_VECTORS)
    np.testing.assert_array_equal(one_vs_one.decision_function(TEST_VECTORS), expected)


def test_export_rejects_an_estimator_that_it_cannot_reproduce():
    with pytest.raises(InputError, match="with these parameters"):
        serialize_value(
            fit_classifier(create_config("GradientBoostingClassifier", n_estimators=3, init=LogisticRegression(C=100)))
        )


def test_sklearn_svc_equals_the_builtin_svm(workspace):
    """Equal scores show that both classifiers get the same class balancing, calibration and threshold."""
    builtin_predictions, sklearn_predictions = (
        read_csv(workspace.run_experiment(classifier=classifier) / "predictions.csv")
        for classifier in ({"type": "svm", "gamma": 9, "C": 3}, create_config("SVC", gamma=9, C=3))
    )
    np.testing.assert_allclose(sklearn_predictions.score, builtin_predictions.score, atol=0.01)
    assert sklearn_predictions.predicted.equals(builtin_predictions.predicted)


@pytest.mark.parametrize(
    ("classifier_config", "expected_note"),
    [
        (create_config("LogisticRegression", C=0.1), None),
        (create_config("LogisticRegression", C=0.1, class_weight="balanced"), "own class_weight"),
        (create_config("KNeighborsClassifier", n_neighbors=40), "oversampled"),
        ({"type": "sklearn", "estimator": "plugin.pipeline", "params": {"logisticregression__C": 1e-3}}, None),
    ],
)
def test_classes_are_balanced_exactly_once(workspace, classifier_config, expected_note):
    source = "from sklearn import linear_model as m, pipeline as p, preprocessing as s\n"
    write_files(
        workspace.directory,
        {"plugin.py": source + "pipeline = p.make_pipeline(s.StandardScaler(), m.LogisticRegression())"},
    )
    output_directory = workspace.run_experiment(
        "--jobs", 1, plugins="plugin.py", classifier=classifier_config, threshold="native", report=bool(expected_note)
    )
    assert read_csv(output_directory / "predictions.csv").score.mean() == pytest.approx(0.5, abs=0.04)
    if expected_note:
        assert expected_note in workspace.last_result.stderr
        assert expected_note in (output_directory / "report.html").read_text()


@pytest.mark.parametrize("name", ["ExtraTreesClassifier", "LinearSVC"])
def test_estimator_is_seeded_and_independent_of_jobs(workspace, name):
    classifier_config = create_config(name, n_estimators=5) if "Trees" in name else create_config(name, dual=True)
    serial_path, parallel_path = (
        workspace.run_experiment("--jobs", jobs, "--cache", f"cache{jobs}", classifier=classifier_config)
        / "predictions.csv"
        for jobs in (1, 3)
    )
    assert serial_path.read_text() == parallel_path.read_text()
    x, y = generate_samples(50, 0)
    random_states = [
        CLASSIFIERS.create_component(classifier_config)
        .fit(x, y, np.ones(50), np.random.default_rng(seed))
        .estimator.random_state
        for seed in (0, 1)
    ]
    assert random_states[0] != random_states[1]


def test_library_estimator_in_a_plugin_is_hashed_by_parameters_and_version(tmp_path):
    def load_estimator(penalty):
        write_files(tmp_path, {"plugin.py": f"from sklearn.svm import SVC\nestimator = SVC(C={penalty})"})
        return PluginRegistry([tmp_path / "plugin.py"]).resolve_estimator("plugin.estimator")

    assert load_estimator(1).references.source_paths == set()
    assert load_estimator(1).digest == load_estimator(1).digest
    assert load_estimator(1).digest != load_estimator(2).digest


def test_estimator_can_be_swept_trained_and_used_to_predict(workspace):
    classifier_config = create_config("ExtraTreesClassifier", n_estimators=9)
    workspace.edit_table(lambda table: table.assign(split=["train"] * 36 + ["test"] * 12))
    sweep = {"classifier.params.max_depth": [None, 1]}
    expected = read_csv(
        workspace.run_experiment(command="sweep", classifier=classifier_config, validation="holdout", sweep=sweep)
        / "predictions.csv"
    )
    assert (expected.score[:12].values != expected.score[12:].values).any()
    workspace.edit_table(lambda table: table[:36])
    workspace("train", workspace.write_config(classifier=classifier_config), "--out", "model")
    actual = dermbof.load_model("model").predict(
        workspace.data_directory / "images", workspace.data_directory / "masks", quiet=True
    )
    np.testing.assert_allclose(actual.score[36:], expected.score[:12], atol=1e-7)


def test_train_rejects_an_unexportable_estimator_before_any_work(workspace):
    config = workspace.write_config(classifier=create_config("GaussianNB"))
    assert "cannot be stored" in workspace("train", config, "--out", "model", status=2).stderr
    assert not (workspace.directory / "cache").exists()
    assert not (workspace.directory / "model").exists()


@pytest.mark.parametrize(
    ("classifier_config", "message"),
    [
        (create_config("SVC", gama=1), "Did you mean 'gamma'"),
        (create_config("SVC", C=-1), "'C' parameter"),
        ({"type": "sklearn", "estimator": "sklearn.svm.SVD"}, "cannot be imported"),
        ({"type": "sklearn", "estimator": "os.getcwd"}, "is not an estimator"),
        ({"type": "sklearn", "estimator": "sklearn.linear_model.Ridge"}, "gives no scores"),
    ],
)
def test_invalid_estimator_gives_a_specific_message(workspace, classifier_config, message):
    assert message in workspace.run_expecting_input_error(classifier=classifier_config)


def test_estimator_objects_are_accepted_from_python(workspace):
    config = {"dataset": workspace.table_path} | SMALL_CONFIG
    output_directory = workspace.run_experiment(classifier=create_config("ExtraTreesClassifier", n_estimators=5))
    expected = read_csv(output_directory / "summary.csv").auc[0]
    forests = [ExtraTreesClassifier(5), ExtraTreesClassifier(2)]
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    summary = dermbof.run(config, {"sweep": {"classifier": [*forests, pipeline]}}, quiet=True).summary
    assert summary.auc[0] == pytest.approx(expected)
    assert summary.auc.nunique() == 3
    stacked = StackingClassifier([("only", LogisticRegression())], cv=2)
    assert len(dermbof.run(config, {"classifier": stacked}, quiet=True).predictions) == 48
    assert not hasattr(forests[0], "estimators_")
    model = dermbof.train(config, {"classifier": pipeline}, quiet=True)
    assert len(model.predict(workspace.data_directory / "images", quiet=True)) == 48
    with pytest.raises(InputError, match="cannot be stored"):
        model.save("model")


@pytest.mark.parametrize(
    "settings",
    [
        {"classifier": {"type": "sklearn", "params": {"estimators": [("svc", SVC())]}}},
        {"tune": {"classifier.params.estimator": [SVC()]}},
    ],
    ids=["nested", "tuned"],
)
def test_estimator_inside_params_is_rejected(settings):
    with pytest.raises(dermbof.InputError, match="cannot contain an estimator"):
        dermbof.run({"dataset": "."} | settings)
