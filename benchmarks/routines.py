"""Time dermbof's numerical routines against library equivalents, on synthetic inputs. See docs/performance.md."""

import subprocess
import sys
import timeit
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy import optimize
from sklearn import cluster, ensemble, metrics, mixture, model_selection, svm
from threadpoolctl import threadpool_limits

from dermbof.classifiers.adaboost import Adaboost
from dermbof.classifiers.class_balancing import compute_balanced_weights
from dermbof.classifiers.svm import MAX_EPOCH_COUNT, Svm
from dermbof.classifiers.svm_solvers import solve_linear_svm
from dermbof.descriptors.gradient import compute_angles
from dermbof.duplicates.lsh import find_mutual_matches
from dermbof.encoding import fisher
from dermbof.encoding.kmeans import fit_kmeans
from dermbof.metrics.classification import Predictions, compute_metrics, compute_roc_curve
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.filters import blur_plane, compute_percentiles
from dermbof.preprocess.line_filters import compute_line_responses, create_line_filters
from dermbof.preprocess.morphology import create_disk, dilate_mask
from dermbof.splitters.group_folds import assign_folds
from dermbof.stacking.logistic_loss import LogisticLoss
from studies.tables import publish_table

RNG = np.random.default_rng(0)


class Case(NamedTuple):
    """Two implementations of one task. `library_module` is the module that `run_library` needs to import."""

    label: str
    run_dermbof: Callable[[], Any]
    library_name: str
    library_module: str
    run_library: Callable[[], Any]


def generate_histograms(sample_count: int, bin_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return sparse histograms of two overlapping classes, and their labels, of which one in eight is positive."""
    y = (np.arange(sample_count) % 8 == 0).astype(int)
    gamma_shapes = 0.1 + 0.05 * (np.arange(bin_count) % 9 == y[:, None])
    counts = RNG.poisson(5 * RNG.gamma(gamma_shapes)) + np.eye(bin_count)[0]
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32), y


def generate_encoding_cases() -> Iterator[Case]:
    """Yield the cases for codebook learning."""
    points = (RNG.normal(size=(20_000, 8)) @ RNG.normal(size=(8, 75)) / 3).astype(np.float32)
    kmeans = cluster.KMeans(200, n_init=1, max_iter=14)
    yield Case(
        "k-means, 20,000 × 75, K=200",
        lambda: fit_kmeans(points, 200, RNG),
        "KMeans",
        "sklearn.cluster",
        lambda: kmeans.fit(points),
    )
    centers = fit_kmeans(points, 32, RNG)
    gaussian_mixture = mixture.GaussianMixture(
        32,
        covariance_type="diag",
        tol=0,
        max_iter=fisher.EM_ITERATION_COUNT,
        means_init=centers,
        init_params="random_from_data",
    )
    yield Case(
        "EM, 20,000 × 75, K=32",
        lambda: fisher.fit_mixture(points, centers),
        "GaussianMixture",
        "sklearn.mixture",
        lambda: gaussian_mixture.fit(points),
    )


def generate_classifier_cases() -> Iterator[Case]:
    """Yield the cases for classifiers and calibration."""
    x, y = generate_histograms(1800, 200)
    weights = compute_balanced_weights(y)
    yield Case(
        "SVM, 1,800 × 200",
        lambda: Svm().fit(x, y, weights, RNG),
        "SVC",
        "sklearn.svm",
        lambda: svm.SVC().fit(x, y, weights),
    )
    adaboost = ensemble.AdaBoostClassifier(n_estimators=100)
    yield Case(
        "AdaBoost, 1,800 × 200",
        lambda: Adaboost().fit(x, y, weights, RNG),
        "AdaBoostClassifier",
        "sklearn.ensemble",
        lambda: adaboost.fit(x, y, weights),
    )
    labels = (np.arange(8000) % 8 == 0).astype(int)
    kernel_features = ((RNG.normal(size=(8000, 1024)) + 0.05 * labels[:, None]) / 32).astype(np.float32)
    upper_bounds = compute_balanced_weights(labels)
    epoch_orders = RNG.permuted(np.tile(np.arange(8000, dtype=np.int32), (MAX_EPOCH_COUNT, 1)), axis=1)
    linear_svm = svm.LinearSVC(loss="hinge", tol=0.05, max_iter=MAX_EPOCH_COUNT, fit_intercept=False)
    yield Case(
        "linear SVM, 8,000 × 1,024",
        lambda: solve_linear_svm(kernel_features, 2.0 * labels[None] - 1, upper_bounds, epoch_orders),
        "LinearSVC",
        "sklearn.svm",
        lambda: linear_svm.fit(kernel_features, labels, upper_bounds),
    )
    design_matrix = np.column_stack([RNG.normal(y[:180]), np.ones(180)])
    loss = LogisticLoss(design_matrix[None], y[None, :180] == 1, np.ones(180), np.diag([0.1, 0]))
    start, lower_bounds = np.array([1.0, 0]), np.array([0, -np.inf])
    options = {"jac": lambda values: loss.compute_derivatives(values)[0], "bounds": optimize.Bounds(lower_bounds)}
    yield Case(
        "calibration's Newton steps, 180",
        lambda: loss.minimize(start, lower_bounds),
        "minimize",
        "scipy.optimize",
        lambda: optimize.minimize(loss.evaluate, start, **options),
    )


def generate_evaluation_cases() -> Iterator[Case]:
    """Yield the cases for fold assignment, metrics and keypoint matching."""
    groups = RNG.integers(1500, size=2000)
    y = (groups % 8 == 0).astype(int)
    splitter = model_selection.StratifiedGroupKFold(5, shuffle=True)
    yield Case(
        "fold assignment, 2,000",
        lambda: assign_folds(y, groups, 5, RNG),
        "StratifiedGroupKFold",
        "sklearn.model_selection",
        lambda: list(splitter.split(y, y, groups)),
    )
    scores = RNG.normal(y)
    bootstrap_weights = RNG.poisson(1, (2000, 1000)).astype(np.uint8)
    predictions = Predictions(y, scores[None, :, None], y[None], 1.0)
    yield Case(
        "AUC of 1,000 bootstrap samples, 2,000",
        lambda: compute_metrics(predictions, bootstrap_weights),
        "roc_auc_score",
        "sklearn.metrics",
        lambda: [metrics.roc_auc_score(y, scores, sample_weight=weights) for weights in bootstrap_weights.T],
    )
    yield Case(
        "ROC curve, 2,000",
        lambda: compute_roc_curve(scores, y == 1),
        "roc_curve",
        "sklearn.metrics",
        lambda: metrics.roc_curve(y, scores),
    )
    first_codes, second_codes = RNG.integers(256, size=(2, 300, 32), dtype=np.uint8)
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
    yield Case(
        "matching 300 corners",
        lambda: find_mutual_matches(first_codes.view(np.uint64), second_codes.view(np.uint64)),
        "BFMatcher",
        "cv2",
        lambda: matcher.match(first_codes, second_codes),
    )


def generate_image_cases() -> Iterator[Case]:
    """Yield the cases for image processing."""
    plane = blur_plane(RNG.normal(size=(576, 768)), 3)
    mask = plane > 0.05
    uint8_mask = mask.astype(np.uint8)
    disk = create_disk(5)
    line_filters = create_line_filters(0.9, 3.0, 16)
    yield Case(
        "connected components, 768 × 576",
        lambda: label_connected_components(mask),
        "connectedComponentsWithStats",
        "cv2",
        lambda: cv2.connectedComponentsWithStats(uint8_mask),
    )
    yield Case(
        "dilation by 5 pixels", lambda: dilate_mask(mask, 5), "dilate", "cv2", lambda: cv2.dilate(uint8_mask, disk)
    )
    gradient_x, gradient_y = plane.ravel(), plane.T.ravel()
    angles = np.empty(plane.size, np.float32)
    yield Case(
        "gradient angles",
        lambda: compute_angles(gradient_x, gradient_y, angles),
        "arctan2",
        "numpy",
        lambda: np.arctan2(gradient_y, gradient_x),
    )
    yield Case(
        "16 line filters",
        lambda: compute_line_responses(plane, 0.9, 3.0, 16),
        "filter2D",
        "cv2",
        lambda: [cv2.filter2D(plane, -1, weights) for weights in line_filters],
    )
    yield Case(
        "three percentiles",
        lambda: compute_percentiles(plane, [10, 50, 90]),
        "percentile",
        "numpy",
        lambda: np.percentile(plane, [10, 50, 90]),
    )


def time_function(function: Callable[[], Any]) -> float:
    """Return the milliseconds per call in the fastest of five rounds, after a warm-up call that compiles."""
    _, warm_seconds = timeit.repeat(function, number=1, repeat=2)
    call_count = max(1, int(0.05 / warm_seconds))
    return 1000 * min(timeit.repeat(function, number=call_count, repeat=5)) / call_count


def time_import(module: str) -> float:
    """Return the milliseconds that importing `module` adds to the imports of a default run, as the minimum of five."""
    script = (
        "import time, dermbof.commands.experiment, dermbof.classifiers.svm\n"
        f"start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    )
    return 1000 * min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))


def _format_milliseconds(value: float) -> str:
    """Round to 3 significant digits, without the exponent that the format `.3g` gives from 1000 on."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:g}"


def main() -> None:
    warnings.simplefilter("ignore")  # Both implementations stop after equally many iterations, converged or not.
    cv2.setNumThreads(0)
    with threadpool_limits(1):
        cases = [
            *generate_encoding_cases(),
            *generate_classifier_cases(),
            *generate_evaluation_cases(),
            *generate_image_cases(),
        ]
        rows = [
            {
                "workload": case.label,
                "dermbof, ms": _format_milliseconds(time_function(case.run_dermbof)),
                "library": case.library_name,
                "library, ms": _format_milliseconds(time_function(case.run_library)),
                "library import, ms": f"{time_import(case.library_module):.0f}",
            }
            for case in cases
        ]
    publish_table("speed/routines", rows)


if __name__ == "__main__":
    main()
