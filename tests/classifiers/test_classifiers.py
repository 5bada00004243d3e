"""The built-in classifiers, against scikit-learn and SciPy, and the behaviour that all of them share."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from scipy.stats import entropy, multivariate_normal
from sklearn import ensemble, linear_model, metrics, neighbors, svm, tree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dermbof.classifiers import CLASSIFIERS
from dermbof.classifiers.class_balancing import balance_classes, compute_balanced_weights
from dermbof.classifiers.gaussian import select_features_stepwise
from dermbof.classifiers.knn import DISTANCES
from dermbof.classifiers.trees import draw_sklearn_seed
from dermbof.encoding.gaussians import ProjectedGaussians
from dermbof.io.serialization import deserialize_value, serialize_value
from dermbof.models.fitted import FittedPipeline


def generate_histograms(sample_count, seed, priors=(0.8, 0.2)):
    """Generate 8-bin histograms and their labels. The bin with the index of the label has a higher mean."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(priors), sample_count, p=priors)
    return np.array([rng.dirichlet(1 + 1.5 * (np.arange(8) == label)) for label in y], np.float32), y


X_TRAIN, Y_TRAIN = generate_histograms(200, 0)
X_TEST, _ = generate_histograms(300, 1)
WEIGHTS = compute_balanced_weights(Y_TRAIN)
SKLEARN_SEED = draw_sklearn_seed(np.random.default_rng(0))
BUILT_IN_NAMES = [name for name in CLASSIFIERS if name != "sklearn"]
REFERENCE_KERNELS = {
    "rbf": lambda x, y: metrics.pairwise.rbf_kernel(x, y, gamma=3),
    "linear": lambda x, y: 3 * x @ y.T,
    "chi_square": lambda x, y: metrics.pairwise.chi2_kernel(x, y, gamma=3),
    "intersection": lambda x, y: np.minimum(x[:, None], y).sum(axis=2),
}


def compute_reference_kullback_leibler(p, q):
    # SciPy normalises the smoothed histograms, which sum to 1 + 8e-4.
    divergences = entropy([p + 1e-4, q + 1e-4], [q + 1e-4, p + 1e-4], axis=1)
    return divergences.sum() * (1 + 8e-4)


REFERENCE_DISTANCES = {
    "euclidean": "sqeuclidean",
    "chi_square": lambda p, q: ((p - q) ** 2 / (p + q)).sum(),
    "kolmogorov": lambda p, q: np.abs(np.cumsum(p) - np.cumsum(q)).max(),
    "kullback_leibler": compute_reference_kullback_leibler,
}


def fit_and_score(spec, x=X_TRAIN, y=Y_TRAIN, weights=WEIGHTS, x_test=X_TEST):
    """Fit a classifier, serialise and deserialise it, and return its decision values for `x_test`."""
    fitted = CLASSIFIERS.create_component(spec).fit(x, y, weights, np.random.default_rng(0))
    return deserialize_value(serialize_value(fitted)).decision_function(x_test).squeeze()


@pytest.mark.parametrize("kernel", REFERENCE_KERNELS)
@pytest.mark.parametrize("penalty", [0.5, 20])
def test_svm_matches_libsvm(kernel, penalty):
    reference = svm.SVC(C=penalty, kernel=REFERENCE_KERNELS[kernel], class_weight="balanced", tol=1e-5)
    expected = reference.fit(X_TRAIN, Y_TRAIN).decision_function(X_TEST)
    decision_values = fit_and_score({"type": "svm", "kernel": kernel, "C": penalty, "gamma": 3})
    np.testing.assert_allclose(decision_values, expected, atol=0.01)


def test_nystroem_svm_approximates_exact_svm(monkeypatch):
    x, y = generate_histograms(1500, 2)
    weights = compute_balanced_weights(y)
    exact_values = fit_and_score("svm", x, y, weights)
    monkeypatch.setattr("dermbof.classifiers.svm.MAX_EXACT_SAMPLE_COUNT", 1200)
    approximate_values = fit_and_score("svm", x, y, weights)
    assert 0 < np.abs(approximate_values - exact_values).mean() < 0.05


def test_adaboost_matches_scikit_learn_on_sparse_features():
    weights = WEIGHTS * np.random.default_rng(0).uniform(0.5, 1.5, len(Y_TRAIN))
    x_train = np.where(X_TRAIN < 0.06, 0, X_TRAIN)
    x_test = np.where(X_TEST < 0.06, 0, X_TEST)
    reference = ensemble.AdaBoostClassifier(n_estimators=30, random_state=0).fit(x_train, Y_TRAIN, weights)
    decision_values = fit_and_score({"type": "adaboost", "rounds": 30}, x_train, Y_TRAIN, weights, x_test)
    np.testing.assert_allclose(decision_values, reference.decision_function(x_test), atol=1e-6)


@pytest.mark.parametrize("distance", REFERENCE_DISTANCES)
def test_knn_distances_and_predictions_match_reference(distance):
    x_test = X_TEST[:15]
    expected_distances = cdist(x_test, X_TRAIN, REFERENCE_DISTANCES[distance])
    np.testing.assert_allclose(DISTANCES[distance](x_test, X_TRAIN), expected_distances, rtol=1e-3, atol=1e-6)
    # With precomputed distances, scikit-learn's `fit` uses only the labels, so the matrix is a placeholder.
    reference = neighbors.KNeighborsClassifier(5, metric="precomputed").fit(1 - np.eye(len(Y_TRAIN)), Y_TRAIN)
    spec = {"type": "knn", "k": 5, "distance": distance}
    decision_values = fit_and_score(spec, weights=np.ones(len(Y_TRAIN)), x_test=x_test)
    np.testing.assert_array_equal(decision_values > 0, reference.predict(expected_distances))


def test_logistic_matches_scikit_learn():
    scale = X_TRAIN.var(axis=0).sum() ** -0.5
    reference = linear_model.LogisticRegression(C=10, tol=1e-8).fit(X_TRAIN * scale, Y_TRAIN, WEIGHTS)
    np.testing.assert_allclose(fit_and_score("logistic"), reference.decision_function(X_TEST * scale), atol=0.02)


def test_random_forest_matches_scikit_learn():
    reference = ensemble.RandomForestClassifier(min_samples_leaf=2, random_state=SKLEARN_SEED)
    expected = reference.fit(X_TRAIN, Y_TRAIN, WEIGHTS).predict_proba(X_TEST)[:, 1]
    probabilities = expit(fit_and_score("random_forest")) * 1.02 - 0.01  # Inverts the vote smoothing.
    np.testing.assert_allclose(probabilities, expected, atol=1e-9)


def test_decision_tree_matches_scikit_learn():
    reference = tree.DecisionTreeClassifier(
        criterion="entropy", max_depth=4, min_samples_leaf=5, random_state=SKLEARN_SEED
    )
    expected = reference.fit(X_TRAIN, Y_TRAIN, WEIGHTS).predict(X_TEST)
    np.testing.assert_array_equal(fit_and_score("decision_tree") > 0, expected)


def test_gradient_boosting_matches_scikit_learn():
    reference = ensemble.GradientBoostingClassifier(
        n_estimators=60, max_depth=2, max_features="sqrt", init="zero", random_state=SKLEARN_SEED
    )
    expected = reference.fit(X_TRAIN, Y_TRAIN, WEIGHTS).decision_function(X_TEST)
    np.testing.assert_allclose(fit_and_score("gradient_boosting"), expected)


def test_gaussian_without_shrinkage_gives_log_likelihood_ratio():
    x_train, x_test = X_TRAIN[:, :4], X_TEST[:, :4]

    def compute_log_likelihood(label):
        class_x = x_train[np.equal(Y_TRAIN, label)]
        return multivariate_normal(class_x.mean(axis=0), np.cov(class_x.T, bias=True)).logpdf(x_test)

    log_odds = np.sinh(fit_and_score({"type": "gaussian", "shrinkage": 0}, x_train, x_test=x_test))
    np.testing.assert_allclose(log_odds, compute_log_likelihood(1) - compute_log_likelihood(0), atol=1e-3)


def test_discriminant_axis_matches_scikit_learn():
    x = X_TRAIN[:, :4]
    axis = ProjectedGaussians.fit(x, Y_TRAIN, np.ones(len(Y_TRAIN))).axes[:, 0]
    expected_axis = LinearDiscriminantAnalysis().fit(x, Y_TRAIN).coef_[0]
    assert abs(np.corrcoef(axis, expected_axis)[0, 1]) > 0.999


def test_stepwise_selection_finds_informative_features_and_skips_duplicates():
    selected_features = select_features_stepwise(np.hstack([X_TRAIN, X_TRAIN]), Y_TRAIN, WEIGHTS, 2)
    assert sorted(column % 8 for column in selected_features) == [0, 1]


@pytest.mark.parametrize("name", BUILT_IN_NAMES)
def test_balancing_increases_predictions_of_minority_class(name):
    x, y = generate_histograms(300, 3, (0.88, 0.12))
    spec = {"type": name, "rounds": 2} if name == "boosted_svm" else name

    def compute_positive_rate(balance):
        training_set = balance_classes(x, y, balance, np.random.default_rng(0))
        return (fit_and_score(spec, *training_set) > 0).mean()

    unbalanced_rate = compute_positive_rate("none")
    assert compute_positive_rate("weights") > unbalanced_rate
    assert compute_positive_rate("oversample") > unbalanced_rate


@pytest.mark.parametrize("name", BUILT_IN_NAMES)
def test_classifier_learns_three_classes(name):
    x, y = generate_histograms(300, 4, (0.4, 0.3, 0.3))
    x_test, y_test = generate_histograms(300, 5, (0.4, 0.3, 0.3))
    predicted = fit_and_score(name, x, y, compute_balanced_weights(y), x_test).argmax(axis=1)
    assert (predicted == y_test).mean() > 0.5


@pytest.mark.parametrize("name", BUILT_IN_NAMES)
def test_classifier_gives_finite_values_after_fit_on_constant_features(name):
    assert np.isfinite(fit_and_score(name, np.zeros_like(X_TRAIN))).all()


def test_train_stores_boosted_svm_as_ensemble_of_several_svms(workspace):
    config_path = workspace.write_config(
        duplicates="exact",
        descriptor="color_moments",
        encoding="pooled",
        classifier={"type": "boosted_svm", "rounds": 3},
    )
    workspace("train", config_path, "--out", "model")
    [branch] = FittedPipeline.load(workspace.directory / "model").state.branches
    assert len(branch.state.classifier.classifiers) > 1
