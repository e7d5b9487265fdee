"""What the estimators share: scikit-learn's checks of input, and prediction."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from plumbfit import errors
from plumbfit.arrays import Floats
from plumbfit.core.matrices import block_of
from plumbfit.kernels.memory import DTYPES
from plumbfit.kernels.packing import readable
from plumbfit.sklearn.data import Data
from plumbfit.solvers.solution import Solution

# The kernels read these types in place, and find what is not finite as they go.
_AS_IT_IS = {
    "accept_sparse": "csr",
    "dtype": [dtype.type for dtype in DTYPES],
    "ensure_all_finite": False,
}


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter for either library's warning."""


class LinearModel(RegressorMixin, BaseEstimator):
    _several_targets: ClassVar[bool] = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.target_tags.multi_output = True, self._several_targets
        return tags

    def _read(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> tuple[Data, Any]:
        """The data, and y in the shape in which it came."""
        self._validate_params()
        X, y = validate_data(
            self,
            X,
            y,
            reset=reset,
            skip_check_array=_is_plain(X, y),
            multi_output=self._several_targets,
            y_numeric=True,
            **_AS_IT_IS,
        )
        y = readable(y.toarray() if hasattr(y, "toarray") else y)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        return Data.of(X, y, sample_weight, bool(self.fit_intercept)), y

    def _keep(self, coefs: Sequence[Floats], flat: bool) -> None:
        """Set `coef_` and `intercept_` from each target's coefficients, the intercept first."""
        table = np.array(coefs)
        slopes = np.ascontiguousarray(table[:, bool(self.fit_intercept) :])
        self.coef_ = slopes[0] if flat else slopes
        self.intercept_ = (table[0, 0] if flat else table[:, 0]) if self.fit_intercept else 0.0

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_AS_IT_IS)
        slopes = np.atleast_2d(self.coef_)
        matrix = np.empty((len(slopes), 1 + slopes.shape[1]))
        matrix[:, 0], matrix[:, 1:] = self.intercept_, slopes
        size = matrix.shape[1]
        results = block_of(X, None).combine(matrix, np.zeros(size), np.ones(size))
        if not np.isfinite(results[0].sum()):
            assert_all_finite(X, input_name="X")
        return results[0] if np.ndim(self.coef_) == 1 else results.T


def _is_plain(X: Any, y: Any) -> bool:
    """Whether scikit-learn's checks, which outlast a small fit, would pass these on as they are."""
    return (
        type(X) is type(y) is np.ndarray
        and X.dtype == y.dtype == np.float64
        and X.ndim == 2
        and X.size > 0
        and y.shape == X.shape[:1]
        and bool(np.isfinite(y).all())
    )


def accepted(solution: Solution) -> Solution:
    """Raise if it diverged, and warn in scikit-learn's words if it stopped short."""
    if solution.status == "diverged":
        solution.report()
    if not solution.converged:
        errors.warn(solution.message.replace("max_epochs", "max_iter"), ConvergenceWarning)
    return solution


def epochs(solution: Solution) -> int:
    return max(int(solution.history.epoch[-1]), 1) if solution.history else 1
