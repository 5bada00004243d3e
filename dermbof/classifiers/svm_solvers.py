"""Solvers for the dual problem of the soft-margin SVM.

They replace libsvm and liblinear, because importing scikit-learn takes about as long as a complete run on PH2.
"""

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array

SMO_TOLERANCE = 1e-3
LINEAR_TOLERANCE = 0.05
FULL_EPOCH_INTERVAL = 6
"""One epoch in this many is a full epoch, which visits all samples, including those that shrinking skips."""
SHRINKING_THRESHOLD = 0.1


@jit_compile
def solve_kernel_svm(gram: Array, signs: Array, upper_bounds: Array) -> tuple[Array, float, bool]:
    """Solve one problem by sequential minimal optimisation (SMO), with second-order selection (Fan, Chen and Lin).

    With β = y·α, it maximises yᵀβ − βᵀKβ/2 subject to Σβ = 0 and 0 ≤ α ≤ `upper_bounds`. Each iteration increases one
    coefficient βᵢ and decreases another, βⱼ, by the same step.

    Parameters
    ----------
    gram : (n, n) array
        The kernel matrix K.
    signs : (n,) array
        The labels y, as ±1.
    upper_bounds : (n,) array
        C times each sample's weight.

    Returns
    -------
    coefficients : (n,) array
        β. The decision function is Σ β·k(x, training vector) + bias.
    bias : float
    has_converged : bool
        Whether the KKT violation fell to `SMO_TOLERANCE` within the iteration limit.
    """
    sample_count = len(signs)
    min_coefficients = np.minimum(signs * upper_bounds, 0)
    max_coefficients = np.maximum(signs * upper_bounds, 0)
    coefficients = np.zeros(sample_count)
    gradient = signs.copy()
    diagonal = np.diag(gram).astype(np.float64)
    scores = np.empty(sample_count)  # Filled and searched in separate loops, so that the filling loop vectorises.
    has_converged = False
    for _ in range(max(100_000, 200 * sample_count)):
        # i has the highest gradient among the coefficients that can increase.
        for index in range(sample_count):
            scores[index] = gradient[index] if coefficients[index] < max_coefficients[index] else -np.inf
        i, max_gradient = 0, -np.inf
        for index in range(sample_count):
            if scores[index] > max_gradient:
                i, max_gradient = index, scores[index]

        # j has the highest second-order gain among the coefficients that can decrease.
        row_i = gram[i]
        violator_count = 0
        for index in range(sample_count):
            violation = max_gradient - gradient[index] if coefficients[index] > min_coefficients[index] else 0.0
            violator_count += violation > SMO_TOLERANCE
            curvature = max(diagonal[i] + diagonal[index] - 2 * row_i[index], 1e-12)
            scores[index] = violation * abs(violation) / curvature
        if violator_count == 0:
            has_converged = True
            break
        j, max_gain = 0, -np.inf
        for index in range(sample_count):
            if scores[index] > max_gain:
                j, max_gain = index, scores[index]

        max_increase = max_coefficients[i] - coefficients[i]
        max_decrease = coefficients[j] - min_coefficients[j]
        step = min(max_increase, max_decrease, max_gain / (max_gradient - gradient[j]))
        # A coefficient that reaches its bound is set to it exactly, despite rounding.
        coefficients[i] = max_coefficients[i] if step == max_increase else coefficients[i] + step
        coefficients[j] = min_coefficients[j] if step == max_decrease else coefficients[j] - step
        row_j = gram[j]
        for index in range(sample_count):
            gradient[index] -= step * (np.float64(row_i[index]) - row_j[index])

    # The bias is the midpoint of the interval that the KKT conditions allow.
    max_gradient, min_gradient = -np.inf, np.inf
    for index in range(sample_count):
        if coefficients[index] < max_coefficients[index]:
            max_gradient = max(max_gradient, gradient[index])
        if coefficients[index] > min_coefficients[index]:
            min_gradient = min(min_gradient, gradient[index])
    return coefficients, (max_gradient + min_gradient) / 2, has_converged


@jit_compile
def _compute_dot_product(x: Array, y: Array) -> float:
    total = np.float32(0)
    for index in range(len(x)):
        total += x[index] * y[index]
    return float(total)


@jit_compile
def solve_linear_svm(x: Array, signs: Array, upper_bounds: Array, epoch_orders: Array) -> tuple[Array, bool]:
    """Solve linear SVM problems with hinge loss by dual coordinate descent (Hsieh et al. 2008).

    All problems share one read of each sample, since memory access dominates the run time. A sample whose dual variable
    is at a bound, with an absolute gradient above `SHRINKING_THRESHOLD`, is skipped until the next full epoch.

    Parameters
    ----------
    x : (n, d) float32 array
        For a bias term, it must include a constant column.
    signs : (problems, n) array
        The labels of each problem, as ±1.
    upper_bounds : (n,) array
        C times each sample's weight.
    epoch_orders : (max epochs, m) int array
        For each epoch, a permutation of the indices of the training rows.

    Returns
    -------
    coefficients : (problems, d) float32 array
        The primal solutions, w = Σ α·y·x.
    has_converged : bool
        Whether each problem had a full epoch in which all violations were below `LINEAR_TOLERANCE`.
    """
    problem_count = len(signs)
    coefficients = np.zeros((problem_count, x.shape[1]), np.float32)
    alphas = np.zeros((len(x), problem_count))
    is_inactive = np.zeros(alphas.shape, np.bool_)
    is_solved = np.zeros(problem_count, np.bool_)
    squared_norms = np.array([_compute_dot_product(row, row) for row in x])
    for epoch, order in enumerate(epoch_orders):
        is_full_epoch = epoch < 2 or epoch % FULL_EPOCH_INTERVAL == FULL_EPOCH_INTERVAL - 1
        max_violations = np.zeros(problem_count)
        for sample in order:
            for problem in range(problem_count):
                if is_solved[problem] or (is_inactive[sample, problem] and not is_full_epoch):
                    continue
                row, w = x[sample], coefficients[problem]
                gradient = 1 - signs[problem, sample] * _compute_dot_product(w, row)
                old_alpha = alphas[sample, problem]
                new_alpha = min(max(old_alpha + gradient / squared_norms[sample], 0.0), upper_bounds[sample])
                alphas[sample, problem] = new_alpha
                is_inactive[sample, problem] = new_alpha == old_alpha and abs(gradient) > SHRINKING_THRESHOLD
                if new_alpha != old_alpha:
                    violation = abs(new_alpha - old_alpha) * squared_norms[sample]
                    max_violations[problem] = max(max_violations[problem], violation)
                    step = np.float32((new_alpha - old_alpha) * signs[problem, sample])
                    for axis in range(len(row)):
                        w[axis] += step * row[axis]
        if is_full_epoch:
            is_solved = max_violations < LINEAR_TOLERANCE
            if is_solved.all():
                break
    return coefficients, bool(is_solved.all())
