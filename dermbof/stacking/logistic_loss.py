"""Penalised logistic regression with lower bounds, for the few parameters of a calibration.

The solver is implemented here because importing `scipy.optimize` takes longer than all calibrations of a default run.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from dermbof.core.convergence import report_nonconvergence
from dermbof.io.serialization import Array

MAX_ITERATIONS = 100
GRADIENT_TOLERANCE = 1e-6
MIN_STEP_SIZE = 1e-12


@dataclass(frozen=True)
class LogisticLoss:
    """The weighted cross-entropy of a linear model with parameters θ, plus θᵀ·`penalty`·θ / 2.

    The logit of sample i in column k is `features[k, i] @ w[k] + offsets[k]`, where the (columns, f) coefficients w are
    `parameter_map @ θ`, reshaped. A single column holds the log odds of two classes. Several columns go through a
    softmax.

    Attributes
    ----------
    features : ndarray of shape (columns, n, f)
    targets : bool ndarray of shape (columns, n)
        Whether each sample has the column's class.
    weights : ndarray of shape (n,)
    penalty : ndarray of shape (p, p)
    parameter_map : ndarray of shape (columns·f, p), optional
        Lets columns share a parameter. By default it is the identity.
    offsets : ndarray of shape (columns, 1), or float
    """

    features: Array
    targets: Array
    weights: Array
    penalty: Array
    parameter_map: Array | None = None
    offsets: Array | float = 0.0

    def _compute_logits(self, parameters: Array) -> tuple[Array, Array]:
        """Return the (columns, n) logits, and the (n,) logarithms of the softmax denominators."""
        coefficients = parameters if self.parameter_map is None else self.parameter_map @ parameters
        logits = (self.features @ coefficients.reshape(len(self.features), -1, 1))[:, :, 0] + self.offsets
        if len(logits) == 1:
            return logits, np.logaddexp(0, logits[0])
        return logits, scipy.special.logsumexp(logits, axis=0)

    def evaluate(self, parameters: Array) -> float:
        """Compute the loss at `parameters`."""
        logits, log_sums = self._compute_logits(parameters)
        cross_entropies = log_sums - (logits * self.targets).sum(axis=0)
        return float(self.weights @ cross_entropies + parameters @ self.penalty @ parameters / 2)

    def compute_derivatives(self, parameters: Array) -> tuple[Array, Array]:
        """Compute the (p,) gradient and the (p, p) Hessian at `parameters`."""
        column_count, sample_count, feature_count = self.features.shape
        logits, log_sums = self._compute_logits(parameters)
        probabilities = np.exp(logits - log_sums)
        residuals = self.weights * (probabilities - self.targets)
        gradient = (residuals[:, None, :] @ self.features).ravel()

        # With probabilities q, the Hessian of one sample's cross-entropy in its logits is diag(q) − q·qᵀ.
        scaled_features = probabilities[:, :, None] * self.features
        flat_features = scaled_features.transpose(1, 0, 2).reshape(sample_count, -1)
        hessian = -(flat_features.T * self.weights) @ flat_features
        for column in range(column_count):
            block = slice(column * feature_count, (column + 1) * feature_count)
            hessian[block, block] += (scaled_features[column].T * self.weights) @ self.features[column]

        if self.parameter_map is not None:
            gradient = gradient @ self.parameter_map
            hessian = self.parameter_map.T @ hessian @ self.parameter_map
        return gradient + self.penalty @ parameters, hessian + self.penalty

    def minimize(self, start: Array, lower_bounds: Array | float = -np.inf) -> Array:
        """Return the parameters that minimise the loss, by projected Newton steps (Bertsekas 1982) from `start`.

        A parameter at its bound stays fixed while its gradient is not negative. A step is halved until the loss does
        not rise. Reaching `MAX_ITERATIONS` is reported as non-convergence.
        """
        parameters, loss = start, self.evaluate(start)
        for _ in range(MAX_ITERATIONS):
            gradient, hessian = self.compute_derivatives(parameters)
            is_free = (parameters > lower_bounds) | (gradient < 0)
            if np.abs(gradient[is_free]).max() < GRADIENT_TOLERANCE:
                return parameters
            step = np.zeros(len(parameters))
            step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
            while True:
                candidate = np.maximum(parameters - step, lower_bounds)
                candidate_loss = self.evaluate(candidate)
                should_halve_step = candidate_loss > loss and np.abs(step).max() > MIN_STEP_SIZE
                if not should_halve_step:
                    break
                step /= 2
            if candidate_loss >= loss:  # The minimum is reached within floating-point precision.
                return candidate
            parameters, loss = candidate, candidate_loss
        report_nonconvergence(f"The calibration solver did not converge within {MAX_ITERATIONS} iterations.")
        return parameters
