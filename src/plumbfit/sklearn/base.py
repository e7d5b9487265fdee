"""What the estimators share: scikit-learn's checks of input, prediction, and metadata routing."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from numbers import Real
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn import exceptions, get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import assert_all_finite, check_scalar
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from plumbfit import errors
from plumbfit.arrays import Floats
from plumbfit.checks import finite_vector
from plumbfit.core.data.matrices import Features, block_of
from plumbfit.core.data.rows import InMemory
from plumbfit.core.moments import BadValueError
from plumbfit.core.objectives.wide import AnyLeastSquares
from plumbfit.core.parallel.blas import serial_blas_for
from plumbfit.design.array_rows import MatrixLike, features_of
from plumbfit.design.named_columns import Foreign, as_table, column_names, whole_matrix
from plumbfit.fitting.array_problems import ArrayProblems
from plumbfit.kernels.memory import DTYPES
from plumbfit.kernels.packing import readable
from plumbfit.sklearn.data import Data
from plumbfit.sklearn.types import FromSklearn
from plumbfit.solvers.choice import solution_of
from plumbfit.solvers.closed_form import ClosedForm
from plumbfit.solvers.driver import Solver
from plumbfit.solvers.solution import Solution

# The kernels read these types in place, and find what is not finite as they go.
_AS_IT_IS = {
    "accept_sparse": "csr",
    "dtype": [dtype.type for dtype in DTYPES],
    "ensure_all_finite": False,
}

# scikit-learn's words, by which programs filter the warning.
_NOT_CONVERGED = "Objective did not converge. You might want to increase the number of iterations."
_PLAIN_TYPES = {bool, int, float, str, type(None)}
_MOST_NOTED = 1000
_valid_params: set[object] = set()


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter for either library's warning."""


class LinearModel(RegressorMixin, BaseEstimator):
    _several_targets: ClassVar[bool] = True

    def __sklearn_tags__(self) -> FromSklearn:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.target_tags.multi_output = True, self._several_targets
        return tags

    @contextmanager
    def _reading(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, reset: bool = True
    ) -> Iterator[Data]:
        """A value that is not finite is found only as the rows are read, so within this block."""
        data = self._read(X, y, sample_weight, reset)
        try:
            with serial_blas_for(data.problems.width):
                yield data
        except BadValueError:
            assert_all_finite(data.X, input_name="X")
            raise

    def _read(self, X: Foreign, y: Foreign, sample_weight: Foreign, reset: bool) -> Data:
        self._check_params()
        given = _known_to_sklearn(X)
        if reset and _is_plain(X, y) and not hasattr(self, "feature_names_in_"):
            self.n_features_in_ = X.shape[1]
        else:
            X, y = validate_data(
                self,
                given,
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
        block, targets = block_of(_exactly(given, X), y, sample_weight), y[:1].size
        problems = ArrayProblems.of(
            InMemory(block), X.shape[1], bool(self.fit_intercept), targets, shortest=True
        )
        return Data(X, y, block, problems, column_names(given))

    def _check_params(self) -> None:
        """scikit-learn's check reads the signature each time, so plain values are noted."""
        values = tuple(getattr(self, name) for name in self._param_names())
        if not all(type(value) in _PLAIN_TYPES for value in values):
            self._validate_params()
        elif (key := (type(self), values, tuple(map(type, values)))) not in _valid_params:
            self._validate_params()
            if len(_valid_params) < _MOST_NOTED:
                _valid_params.add(key)

    @classmethod
    @cache
    def _param_names(cls) -> list[str]:
        return list(cls._get_param_names())

    def _keep(self, coefs: Floats | Sequence[Floats], flat: bool) -> None:
        """Set `coef_` and `intercept_` from each target's coefficients, the intercept first."""
        table = np.asarray(coefs)
        slopes = np.ascontiguousarray(table[:, bool(self.fit_intercept) :])
        self.coef_ = slopes[0] if flat else slopes
        self.intercept_ = (table[0, 0] if flat else table[:, 0]) if self.fit_intercept else 0.0

    def predict(self, X: MatrixLike) -> Floats:
        """One value a row, or rows × targets.

        Args:
            X: The columns that were fitted. Named ones must also be in the same order.
        """
        check_is_fitted(self)
        checked = validate_data(self, _known_to_sklearn(X), reset=False, **_AS_IT_IS)
        slopes = np.atleast_2d(self.coef_)
        matrix = np.empty((len(slopes), 1 + slopes.shape[1]))
        matrix[:, 0], matrix[:, 1:] = self.intercept_, slopes
        results = block_of(checked, None).product(matrix)
        if not np.isfinite(results[0].sum()):
            assert_all_finite(checked, input_name="X")
        return results[0] if np.ndim(self.coef_) == 1 else results.T


def _known_to_sklearn(X: Foreign) -> Foreign:
    """A table whose names scikit-learn would not see, as one whose names it checks."""
    if type(X) is np.ndarray and not X.dtype.names:
        return X
    if hasattr(X, "to_dask_array"):
        return X.compute()
    X = as_table(X)
    is_unknown = isinstance(X, Mapping | np.ndarray) or hasattr(X, "column_names")
    if is_unknown and (names := column_names(X)):
        import polars as pl

        return pl.DataFrame({name: np.atleast_1d(X[name]) for name in names})
    return X


def _exactly(given: Foreign, checked: FromSklearn) -> Features:
    """The checked matrix or, where its one type lost something, a table's own columns."""
    is_table = hasattr(given, "columns") and type(checked) is np.ndarray
    if not is_table or whole_matrix(given) is not None:
        return checked
    try:
        return features_of(given)
    except errors.InputError:  # scikit-learn also reads numbers that are written as text
        return checked


def _is_plain(X: object, y: object) -> bool:
    """Whether scikit-learn's checks, which outlast a small fit, would pass these on as they are."""
    return (
        type(X) is np.ndarray
        and type(y) is np.ndarray
        and X.dtype == y.dtype == np.float64
        and X.ndim == 2
        and X.size > 0
        and y.shape == X.shape[:1]
        and bool(np.isfinite(y).all())
    )


def checked_alphas(alphas: ArrayLike, zero_allowed: bool = True) -> Floats:
    """The penalties to try. The first at fault is named, in scikit-learn's words."""
    bound = "left" if zero_allowed else "neither"
    for index, alpha in enumerate(np.asarray(alphas, object).ravel()):
        if type(alpha) is not float or alpha <= 0:
            check_scalar(alpha, f"alphas[{index}]", Real, min_val=0.0, include_boundaries=bound)
    return finite_vector("alphas", alphas)


def solved(problem: AnyLeastSquares, solver: Solver) -> Solution:
    """The accepted solution. A closed form gives the shortest one."""
    solver = ClosedForm(minimum_norm=True) if isinstance(solver, ClosedForm) else solver
    return accepted(solution_of(solver, problem))


def accepted(solution: Solution) -> Solution:
    """Raise if it diverged, and warn in scikit-learn's words if it stopped short."""
    if solution.failed:
        solution.report()
    if not solution.converged:
        message = solution.message.replace("max_epochs", "max_iter")
        errors.warn(f"{_NOT_CONVERGED} {message}", ConvergenceWarning)
    return solution


def epochs(solution: Solution) -> int:
    return max(int(solution.history.epoch[-1]), 1) if solution.history else 1


def splitter_routing(estimator: LinearModel) -> FromSklearn:
    mapping = MethodMapping().add(caller="fit", callee="split")
    return (
        MetadataRouter(owner=estimator)
        .add_self_request(estimator)
        .add(splitter=estimator.cv, method_mapping=mapping)
    )


def routed(
    estimator: LinearModel, params: dict[str, FromSklearn], child: str, method: str
) -> dict[str, FromSklearn]:
    """The metadata that a child asked for."""
    if get_config()["enable_metadata_routing"]:
        return dict(process_routing(estimator, "fit", **params)[child][method]) if params else {}
    if extra := set(params) - {"sample_weight"}:
        raise errors.InputError(
            f"Passing {', '.join(extra)} to fit is only supported if enable_metadata_routing=True. "
            "Call sklearn.set_config(enable_metadata_routing=True)."
        )
    return {}
