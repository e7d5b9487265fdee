"""ElasticNet and Lasso."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import linear_model
from sklearn.utils.metadata_routing import UNUSED

from plumbfit.arrays import Floats
from plumbfit.checks import check_count, check_number
from plumbfit.core.data.sparse import SparseMatrix
from plumbfit.core.objectives.objective import Penalty
from plumbfit.core.objectives.wide import AnyLeastSquares
from plumbfit.design.array_rows import MatrixLike
from plumbfit.errors import InputError
from plumbfit.sklearn.base import LinearModel, checked_alphas, epochs, solved
from plumbfit.sklearn.data import Data, alone
from plumbfit.sklearn.types import FromSklearn, Precompute, Seed, Selection
from plumbfit.solvers.choice import best_for
from plumbfit.solvers.coordinate_descent import CoordinateDescent
from plumbfit.solvers.paths import largest_l1, path_and_sweeps
from plumbfit.solvers.working_set import screened

MAX_ITER = 100_000
_LEAST_ALPHA = 1e-15
_ROUTES = {"precompute", "Xy", "copy_X", "coef_init", "verbose", "check_input", "tol"}
_ROUTES |= {"random_state", "selection", "do_screening"}


def penalty_of(alpha: float, l1_ratio: float, positive: bool) -> Penalty:
    return Penalty(float(alpha * (1 - l1_ratio)), float(2 * alpha * l1_ratio), bool(positive))


def alpha_grid(
    data: Data, alphas: int | ArrayLike, l1_ratio: float, eps: float, positive: bool
) -> Floats:
    """The alphas given, or so many from the least that leaves no slope. The strongest is first."""
    if not isinstance(alphas, int | np.integer):
        return np.sort(checked_alphas(alphas))[::-1]
    check_count("The number of alphas", alphas)
    if not l1_ratio:
        raise InputError(
            "Automatic alpha grid generation is not supported for l1_ratio=0. Please supply a grid "
            "by providing your estimator with the appropriate `alphas=` argument."
        )
    top, count = largest_l1(alone(data.problems, 0), positive) / (2 * l1_ratio), int(alphas)
    return np.geomspace(top, top * eps, count) if top > 0 else np.full(count, _LEAST_ALPHA)


class Penalised(LinearModel):
    """What the elastic nets share."""

    n_iter_: int | list[int]
    dual_gap_: float | Floats

    @property
    def _descent(self) -> CoordinateDescent:
        return CoordinateDescent(self.max_iter or MAX_ITER)

    def _solve(
        self, data: Data, problems: list[AnyLeastSquares], starts: Floats | None = None
    ) -> None:
        """`starts` is targets × slopes."""
        solver = best_for(problems[0]) if problems[0].penalty.smooth else self._descent
        solvers = [solver] * len(problems)
        if starts is not None and isinstance(solver, CoordinateDescent):
            starts = np.pad(starts, ((0, 0), (int(data.problems.intercept), 0)))
            solvers = [replace(solver, start=start) for start in starts]
        solutions = list(map(solved, problems, solvers))
        data.warn_of_dependence(problems[0])
        coefs, single = [solution.coef for solution in solutions], data.targets == 1
        self._keep(coefs, single)
        counts, gaps = list(map(epochs, solutions)), np.array(list(map(_dual_gap, problems, coefs)))
        self.n_iter_, self.dual_gap_ = (counts[0], gaps[0]) if single else (counts, gaps)

    @staticmethod
    def path(
        X: MatrixLike,
        y: ArrayLike,
        *,
        l1_ratio: float = 0.5,
        eps: float = 1e-3,
        alphas: int | ArrayLike | None = None,
        n_alphas: int | None = None,
        positive: bool = False,
        return_n_iter: bool = False,
        max_iter: int = MAX_ITER,
        **routes: FromSklearn,
    ) -> tuple[Floats | list[int], ...]:
        """The alphas, the coefficients as columns × alphas, and the dual gaps. No intercept.

        Args:
            X: Rows × columns: dense, sparse, or a table.
            y: One value a row.
            l1_ratio: The lasso's share. As in scikit-learn it is 0.5 for `Lasso` too, and 1 only
                for `LassoCV`.
            eps: The weakest alpha, as a fraction of the one at which every coefficient is zero.
            alphas: The values to try, or how many to choose: by default, 100.
            n_alphas: An older name for that count.
            positive: Whether the coefficients must not be negative.
            return_n_iter: Whether to give the sweeps at each alpha too.
            max_iter: The most sweeps at each.
            **routes: `precompute`, `tol`, `coef_init` and the like, which change nothing.
        """
        if unknown := set(routes) - _ROUTES:
            raise InputError(f"path does not take {', '.join(sorted(unknown))}. Leave that out.")
        if np.ndim(y) != 1:
            raise InputError("path takes one target. For several, use MultiTaskElasticNet.path.")
        check_number("eps", eps, above=True)
        reader = ElasticNet(l1_ratio=l1_ratio, fit_intercept=False, positive=positive)
        with reader._reading(X, y, None) as data:
            wanted = (n_alphas or 100) if alphas is None else alphas
            grid = alpha_grid(data, wanted, l1_ratio, eps, positive)
            problem = alone(data.problems, 0)
            penalties = [penalty_of(alpha, l1_ratio, positive) for alpha in grid]
            descent = CoordinateDescent(max_iter)
            coefs, sweeps = path_and_sweeps(problem, penalties, descent, shortest=True)
            problems = [problem.with_penalty(penalty) for penalty in penalties]
            gaps = np.array(list(map(_dual_gap, problems, coefs)))
        return (grid, coefs.T, gaps, sweeps) if return_n_iter else (grid, coefs.T, gaps)


def _dual_gap(problem: AnyLeastSquares, coef: Floats) -> float:
    """How far scikit-learn's objective can at most be above its minimum."""
    penalty, slopes = problem.penalty, coef[problem.intercept :]
    if not penalty.l1:
        return 0.0
    pulls = -problem.with_penalty(Penalty(penalty.l2)).gradient(coef)
    if problem.intercept:  # whose rounding would pull hard on a column far from zero
        pulls = pulls[1:] - pulls[0] * problem.origin
    strongest = float((pulls if penalty.positive else np.abs(pulls)).max())
    share = min(1.0, penalty.l1 / strongest) if strongest > 0 else 1.0
    smooth = problem.mse(coef) + penalty.l2 * slopes @ slopes
    gap = (1 - share) ** 2 * smooth + penalty.l1 * np.abs(slopes).sum() - share * pulls @ slopes
    return max(float(gap) / 2, 0.0)


class ElasticNet(Penalised):
    """Minimises MSE/2 + alpha·l1_ratio·‖coef‖₁ + alpha·(1 − l1_ratio)·‖coef‖²/2.

    Args:
        alpha: The strength of both penalties.
        l1_ratio: The lasso's share, from 0 to 1.
        fit_intercept: Whether to fit a constant, which is not penalised.
        max_iter: The most sweeps of coordinate descent.
        positive: Whether the coefficients must not be negative.
        tol: Changes nothing: it always runs to full precision.
        warm_start: Whether `fit` starts from the last coefficients.
        precompute, copy_X, random_state, selection: These choose a route to the same answer, so
            they change nothing.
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
            penalty = penalty_of(self.alpha, self.l1_ratio, self.positive)
            single = data.targets == 1 and not data.problems.wide
            last = np.atleast_2d(getattr(self, "coef_", []))
            is_warm = self.warm_start and last.shape == (data.targets, data.problems.width)
            if penalty.l1 and not single:
                data = data.on_few_rows()
            if single and (
                few := screened(data.problems.block(), data.problems.intercept, penalty)
            ):
                problems: list[AnyLeastSquares] = [few]
            else:
                problems = [data.objective(penalty, k) for k in range(data.targets)]
            self._solve(data, problems, last if is_warm else None)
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
        warm_start: Whether `fit` starts from the last coefficients.
        precompute, copy_X, random_state, selection: These choose a route to the same answer, so
            they change nothing.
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
