"""ElasticNet and Lasso."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import linear_model
from sklearn.utils.metadata_routing import UNUSED

from plumbfit.arrays import Floats
from plumbfit.core.objective import Penalty
from plumbfit.core.sparse import SparseMatrix
from plumbfit.core.wide import AnyLeastSquares
from plumbfit.design.array_rows import MatrixLike
from plumbfit.sklearn.base import LinearModel, epochs, solved
from plumbfit.sklearn.data import Data
from plumbfit.sklearn.types import (
    FromSklearn,
    Precompute,
    Seed,
    Selection,
)
from plumbfit.solvers.choice import best_for
from plumbfit.solvers.coordinate_descent import CoordinateDescent
from plumbfit.solvers.working_set import screened

MAX_ITER = 100_000


class Penalised(LinearModel):
    """What the elastic nets share."""

    n_iter_: int | list[int]
    dual_gap_: float | Floats

    def _penalty(self, alpha: float, l1_ratio: float) -> Penalty:
        return Penalty(
            float(alpha * (1 - l1_ratio)), float(2 * alpha * l1_ratio), bool(self.positive)
        )

    @property
    def _descent(self) -> CoordinateDescent:
        return CoordinateDescent(self.max_iter or MAX_ITER)

    def _solve(self, data: Data, problems: list[AnyLeastSquares]) -> None:
        solver = best_for(problems[0]) if problems[0].penalty.smooth else self._descent
        solutions = [solved(problem, solver) for problem in problems]
        data.warn_of_dependence(problems[0])
        coefs, single = [solution.coef for solution in solutions], data.targets == 1
        self._keep(coefs, single)
        counts, gaps = list(map(epochs, solutions)), np.array(list(map(_dual_gap, problems, coefs)))
        self.n_iter_, self.dual_gap_ = (counts[0], gaps[0]) if single else (counts, gaps)


def _dual_gap(problem: AnyLeastSquares, coef: Floats) -> float:
    """How far scikit-learn's objective can at most be above its minimum."""
    penalty, slopes = problem.penalty, coef[problem.intercept :]
    if not penalty.l1:
        return 0.0
    pulls = -problem.with_penalty(Penalty(penalty.l2)).gradient(coef)[problem.intercept :]
    strongest = float((pulls if penalty.positive else np.abs(pulls)).max())
    share = min(1.0, penalty.l1 / strongest) if strongest > 0 else 1.0
    smooth = problem.mse(coef) + penalty.l2 * slopes @ slopes
    return max(
        float(
            (1 - share) ** 2 * smooth + penalty.l1 * np.abs(slopes).sum() - share * pulls @ slopes
        )
        / 2,
        0.0,
    )


class ElasticNet(Penalised):
    """Minimises MSE/2 + alpha·l1_ratio·‖coef‖₁ + alpha·(1 − l1_ratio)·‖coef‖²/2.

    Args:
        alpha: The strength of both penalties.
        l1_ratio: The lasso's share, from 0 to 1.
        fit_intercept: Whether to fit a constant, which is not penalised.
        max_iter: The most sweeps of coordinate descent.
        positive: Whether the coefficients must not be negative.
        tol: Changes nothing: it always runs to full precision.
        precompute, copy_X, warm_start, random_state, selection: These choose a route to the same
            answer, so they change nothing.
    """

    _parameter_constraints: ClassVar = linear_model.ElasticNet._parameter_constraints

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Precompute = False,
        max_iter: int = MAX_ITER,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Seed = None,
        selection: Selection = "cyclic",
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        check_input: bool = True,
    ) -> Self:
        """Fit these rows.

        Args:
            X: Rows × columns: dense, sparse, or a table.
            y: One value a row, or rows × targets.
            sample_weight: One value a row, each zero or more.
            check_input: Changes nothing: the input is always checked.
        """
        with self._reading(X, y, sample_weight) as data:
            penalty, intercept = self._penalty(self.alpha, self.l1_ratio), data.problems.intercept
            alone = data.targets == 1 and not data.problems.wide
            if alone and (few := screened(data.problems.block(), intercept, penalty)):
                self._solve(data, [few])
            else:
                self._solve(data, [data.objective(penalty, k) for k in range(data.targets)])
        if data.y.shape[1:] == (1,) and self.fit_intercept:
            self.intercept_ = np.atleast_1d(self.intercept_)
        return self

    @property
    def sparse_coef_(self) -> SparseMatrix:
        return sparse.csr_array(np.atleast_2d(self.coef_))


class Lasso(ElasticNet):
    """Minimises MSE/2 + alpha·‖coef‖₁: `ElasticNet` with l1_ratio=1.

    Args:
        alpha: The strength of the penalty.
        fit_intercept: Whether to fit a constant, which is not penalised.
        max_iter: The most sweeps of coordinate descent.
        positive: Whether the coefficients must not be negative.
        tol: Changes nothing: it always runs to full precision.
        precompute, copy_X, warm_start, random_state, selection: These choose a route to the same
            answer, so they change nothing.
    """

    _parameter_constraints: ClassVar = linear_model.Lasso._parameter_constraints

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Precompute = False,
        copy_X: bool = True,
        max_iter: int = MAX_ITER,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Seed = None,
        selection: Selection = "cyclic",
    ) -> None:
        super().__init__(**arguments(locals()), l1_ratio=1.0)


def arguments(scope: dict[str, FromSklearn]) -> dict[str, FromSklearn]:
    """A constructor's own arguments, from its `locals()`."""
    return {name: value for name, value in scope.items() if name not in ("self", "__class__")}
