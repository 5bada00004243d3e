"""The soft-margin support vector machine, with an exact kernel or, for large training sets, an approximate one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import scipy
from pydantic import Field, field_validator

from dermbof.classifiers.base import (
    ROW_BATCH_SIZE,
    Classifier,
    FittedClassifier,
    PrecomputedKernelFit,
    binarize_one_vs_rest,
    compute_total_variance,
)
from dermbof.classifiers.distances import compute_chi_square, compute_intersection
from dermbof.classifiers.svm_solvers import solve_kernel_svm, solve_linear_svm
from dermbof.core.convergence import report_nonconvergence
from dermbof.io.serialization import Array

MAX_EXACT_SAMPLE_COUNT = 5000
"""Above this number of training rows, the kernel is approximated by the Nyström method."""
JITTER = 1e-4
"""Added to the diagonal of the landmarks' Gram matrix, times the diagonal's mean, as landmarks may nearly coincide."""
MAX_EPOCH_COUNT = 60
GAMMA_SAMPLE_SIZE = 200
"""The number of training rows from which the mean chi-square distance is estimated."""
Kernel = Literal["rbf", "linear", "chi_square", "intersection"]


def compute_half_squared_norms(vectors: Array) -> Array:
    """Compute |v|²/2 for each row v of an (n, d) array."""
    return np.einsum("ij,ij->i", vectors, vectors) / 2


def compute_gram_matrix(kernel: Kernel, x: Array, y: Array, gamma: float, y_half_norms: Array | None = None) -> Array:
    """Compute the kernel k(p, q) for each row p of `x` and each row q of `y`.

    Parameters
    ----------
    kernel : {"rbf", "linear", "chi_square", "intersection"}
        Respectively exp(−γ·|p − q|²), γ·p·q, exp(−γ·Σ (p − q)²/(p + q)) and Σ min(p, q).
    x : (n, d) array
    y : (m, d) array
    gamma : float
        γ in the formulas of `kernel`.
    y_half_norms : (m,) array, optional
        `compute_half_squared_norms(y)`, if it is already known.

    Returns
    -------
    (n, m) array
    """
    if kernel == "intersection":
        return compute_intersection(x, y)
    if kernel == "chi_square":
        exponent = compute_chi_square(x, y) * np.float32(-gamma)
        return np.exp(exponent, out=exponent)
    gram = x @ y.T
    if kernel == "linear":
        return np.multiply(gram, gamma, out=gram)
    # −|p − q|²/2 = p·q − |p|²/2 − |q|²/2, computed in place.
    gram -= compute_half_squared_norms(x)[:, None]
    gram -= compute_half_squared_norms(y) if y_half_norms is None else y_half_norms
    gram *= 2 * gamma
    return np.exp(gram, out=gram)


def _iter_centered_chunks(x: Array, origin: Array) -> Iterator[tuple[slice, Array]]:
    """Yield consecutive row slices and `x[rows] - origin`, which avoids a copy of all of `x`."""
    for start in range(0, len(x), ROW_BATCH_SIZE):
        rows = slice(start, start + ROW_BATCH_SIZE)
        yield rows, x[rows] - origin


@dataclass(frozen=True)
class FittedSvm(FittedClassifier, name="support vectors", version=1):
    """A classifier with the decision values Σᵢ coefficientsᵢ·k(x − origin, vectorsᵢ) + bias.

    Attributes
    ----------
    kernel : str
    gamma : float
        See `compute_gram_matrix`.
    origin : (d,) array
    vectors : (m, d) array
        The support vectors or Nyström landmarks, relative to `origin`.
    coefficients : (m, 1 or classes) array
    bias : (1 or classes,) array
    """

    kernel: Kernel
    gamma: float
    origin: Array
    vectors: Array
    coefficients: Array
    bias: Array

    @cached_property
    def _vectors_and_norms(self) -> tuple[Array, Array]:
        """The vectors and their half squared norms.

        Matrix products use float64, so that a decision value does not depend on the other rows of the batch.
        """
        vectors = self.vectors.astype(float) if self.kernel in ("rbf", "linear") else self.vectors
        return vectors, compute_half_squared_norms(vectors)

    def decision_function(self, x: Array) -> Array:
        vectors, half_norms = self._vectors_and_norms
        kernel_sums = [
            compute_gram_matrix(self.kernel, chunk.astype(vectors.dtype), vectors, self.gamma, half_norms)
            @ self.coefficients
            for _, chunk in _iter_centered_chunks(x, self.origin)
        ]
        return np.concatenate(kernel_sums) + self.bias


@dataclass(frozen=True)
class _SvmProblems:
    """The one-vs-rest problems of a training set. `signs` has their (1 or classes, n) labels as ±1."""

    kernel: Kernel
    gamma: float
    origin: Array
    signs: Array
    C: float

    def report_iteration_limit(self) -> None:
        """Report that a solver stopped at its iteration limit without converging."""
        report_nonconvergence(f"The SVM solver did not converge within its iteration limit at C={self.C:g}. Lower C.")

    def build_model(self, vectors: Array, coefficients: Array, bias: Array) -> FittedSvm:
        """Create the classifier from the vectors that have a nonzero coefficient in any problem."""
        is_support = coefficients.any(axis=1)
        return FittedSvm(self.kernel, self.gamma, self.origin, vectors[is_support], coefficients[is_support], bias)


class _ExactKernelFit(PrecomputedKernelFit):
    """An SVM whose full Gram matrix is computed once, and reused for fits on subsets of the rows."""

    def __init__(self, problems: _SvmProblems, x: Array, weights: Array) -> None:
        self.problems = problems
        centered_x = x - problems.origin
        self.gram = compute_gram_matrix(problems.kernel, centered_x, centered_x, problems.gamma)
        self.fitted = problems.build_model(centered_x, *self._solve_problems(self.gram, problems.signs, weights))

    def _solve_problems(self, gram: Array, signs: Array, weights: Array) -> tuple[Array, Array]:
        """Return the (n, problems) dual coefficients and the (problems,) biases."""
        solutions = [solve_kernel_svm(gram, problem_signs, self.problems.C * weights) for problem_signs in signs]
        coefficients, biases, convergence_flags = zip(*solutions, strict=True)
        if not all(convergence_flags):
            self.problems.report_iteration_limit()
        return np.transpose(coefficients), np.array(biases)

    def compute_held_out_values(self, train_indices: Array, weights: Array, test_indices: Array) -> Array:
        train_columns = self.gram.take(train_indices, axis=1)
        signs = self.problems.signs.take(train_indices, axis=1)
        coefficients, bias = self._solve_problems(train_columns[train_indices], signs, weights)
        return train_columns[test_indices] @ coefficients + bias


def _compute_nystroem_whitener(problems: _SvmProblems, landmarks: Array) -> Array:
    """Compute the float32 matrix U⁻¹, where UᵀU is the Cholesky factorisation of the landmarks' Gram matrix."""
    gram = compute_gram_matrix(problems.kernel, landmarks, landmarks, problems.gamma).astype(float)
    gram[np.diag_indices(len(gram))] += JITTER * gram.trace() / len(gram) + 1e-12
    cholesky_factor = scipy.linalg.cholesky(gram, overwrite_a=True)
    inverse_factor, _ = scipy.linalg.lapack.dtrtri(cholesky_factor, overwrite_c=True)
    return inverse_factor.astype(np.float32)


class _NystroemFit(PrecomputedKernelFit):
    """A linear SVM on the Nyström feature map (Williams and Seeger 2001).

    The landmarks L are sampled from the training vectors in proportion to their weights. With UᵀU = k(L, L), the inner
    products of the features k(x, L)·U⁻¹ approximate the kernel.
    """

    def __init__(
        self, problems: _SvmProblems, x: Array, weights: Array, landmark_count: int, rng: np.random.Generator
    ) -> None:
        self.problems = problems
        self.rng = rng
        landmark_indices = np.sort(rng.choice(len(x), landmark_count, replace=False, p=weights / weights.sum()))
        landmarks = x[landmark_indices] - problems.origin
        whitener = _compute_nystroem_whitener(problems, landmarks)

        self.mapped_features = np.ones((len(x), landmark_count + 1), np.float32)  # The last column is for the bias.
        for rows, chunk in _iter_centered_chunks(x, problems.origin):
            gram = compute_gram_matrix(problems.kernel, chunk, landmarks, problems.gamma)
            self.mapped_features[rows, :-1] = gram @ whitener
        feature_means = self.mapped_features[:, :-1].mean(axis=0)
        self.mapped_features[:, :-1] -= feature_means

        solution = self._solve_problems(np.arange(len(x)), weights).astype(float)
        coefficients, bias = solution[:, :-1], solution[:, -1]
        self.fitted = problems.build_model(landmarks, whitener @ coefficients.T, bias - coefficients @ feature_means)

    def _solve_problems(self, train_indices: Array, weights: Array) -> Array:
        """Return the (problems, landmarks + 1) primal coefficients of a fit on the rows `train_indices`."""
        upper_bounds = np.zeros(len(self.mapped_features))
        upper_bounds[train_indices] = self.problems.C * weights
        epoch_orders = self.rng.permuted(np.tile(train_indices.astype(np.int32), (MAX_EPOCH_COUNT, 1)), axis=1)
        signs = self.problems.signs
        solution, has_converged = solve_linear_svm(self.mapped_features, signs, upper_bounds, epoch_orders)
        if not has_converged:
            self.problems.report_iteration_limit()
        return solution

    def compute_held_out_values(self, train_indices: Array, weights: Array, test_indices: Array) -> Array:
        return self.mapped_features[test_indices] @ self._solve_problems(train_indices, weights).T


class Svm(Classifier):
    """A soft-margin SVM. With more than two classes, one is fitted for each class against the rest."""

    kernel: Kernel = Field("rbf", description="The kernel.")
    C: float = Field(1.0, gt=0, le=1e6, description="The penalty for margin violations.")
    gamma: float | None = Field(
        None,
        gt=0,
        le=1e9,
        description="γ in the kernel: exp(−γ·distance) for rbf and chi_square, and γ·(dot product) for linear. By "
        "default, 2 divided by the mean distance between training lesions.",
    )
    landmarks: int = Field(
        1024,
        ge=16,
        le=MAX_EXACT_SAMPLE_COUNT,
        description=f"The number of Nyström landmarks, used above {MAX_EXACT_SAMPLE_COUNT} training rows.",
    )

    @field_validator("gamma", mode="before")
    @classmethod
    def _convert_scale_to_default(cls, value: object) -> object:
        """Accept scikit-learn's name `scale` for the default."""
        return None if value == "scale" else value

    def requires_nonnegative_features(self) -> bool:
        return self.kernel in ("chi_square", "intersection")

    def describe_fit_deviation(self, sample_count: int, balance: str) -> str | None:
        if sample_count <= MAX_EXACT_SAMPLE_COUNT:
            return None
        return (
            f"Above {MAX_EXACT_SAMPLE_COUNT} training images, including augmented copies, the SVM's kernel is "
            f"approximated with {self.landmarks} Nyström landmarks."
        )

    def _resolve_gamma(self, x: Array, rng: np.random.Generator) -> float:
        """Return `gamma`, or by default 2 divided by the mean chi-square or squared Euclidean distance."""
        if self.gamma:
            return self.gamma
        if self.kernel != "chi_square":
            return 1 / compute_total_variance(x)
        sample = x[rng.permutation(len(x))[:GAMMA_SAMPLE_SIZE]]
        return 2 / max(float(compute_chi_square(sample, sample).mean()), 1e-6)

    def fit_with_precomputed_kernel(
        self, x: Array, y: Array, weights: Array, rng: np.random.Generator
    ) -> PrecomputedKernelFit:
        # Centring does not change the solution for the rbf and linear kernels, and keeps float32 products accurate.
        origin = np.zeros(x.shape[1], np.float32) if self.requires_nonnegative_features() else x.mean(axis=0)
        signs = np.where(binarize_one_vs_rest(y), 1.0, -1.0)
        problems = _SvmProblems(self.kernel, self._resolve_gamma(x, rng), origin, signs, self.C)
        if len(x) <= MAX_EXACT_SAMPLE_COUNT:
            return _ExactKernelFit(problems, x, weights)
        return _NystroemFit(problems, x, weights, self.landmarks, rng)

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> FittedClassifier:
        """Minimise |w|²/2 + C·Σ weight·hinge loss, for each one-vs-rest problem."""
        return self.fit_with_precomputed_kernel(x, y, weights, rng).fitted
