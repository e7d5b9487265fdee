"""ElasticNetCV and LassoCV."""

import operator
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model

from plumbfit.checks import finite_vector
from plumbfit.core.parallel.threads import fold
from plumbfit.design.array_rows import MatrixLike
from plumbfit.errors import InputError
from plumbfit.sklearn.base import checked_alphas, routed, splitter_routing
from plumbfit.sklearn.data import Data
from plumbfit.sklearn.elastic_net import MAX_ITER, Penalised, alpha_grid, arguments, penalty_of
from plumbfit.sklearn.types import Folds, FromSklearn, Precompute, Seed, Selection

_THREADS_FROM = 200  # columns


class ElasticNetCV(Penalised):
    """`ElasticNet` with alpha and l1_ratio chosen by cross-validation, in one pass.

    Args:
        l1_ratio: The lasso's share, from 0 to 1, or a list of shares to try.
        eps: The weakest alpha, as a fraction of the one at which every coefficient is zero.
        alphas: The values to try, or how many to choose.
        cv: A count of folds (5 by default), a splitter, or (train, test) pairs.
        verbose: Changes nothing.
        fit_intercept: Whether to fit a constant, which is not penalised.
        max_iter: The most sweeps of coordinate descent.
        positive: Whether the coefficients must not be negative.
        tol: Changes nothing: it always runs to full precision.
        precompute, copy_X, n_jobs, random_state, selection: These choose a route to the same
            answer, so they change nothing.
    """

    _parameter_constraints: ClassVar = linear_model.ElasticNetCV._parameter_constraints
    _several_targets = False

    def __init__(
        self,
        *,
        l1_ratio: ArrayLike = 0.5,
        eps: float = 1e-3,
        alphas: int | ArrayLike = 100,
        fit_intercept: bool = True,
        precompute: Precompute = "auto",
        max_iter: int = MAX_ITER,
        tol: float = 1e-4,
        cv: Folds = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Seed = None,
        selection: Selection = "cyclic",
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.copy_X = copy_X
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: FromSklearn,
    ) -> Self:
        """Choose the penalty, and fit all the rows with it.

        Args:
            X: Rows × columns: dense, sparse, or a table.
            y: One value a row.
            sample_weight: One value a row, each zero or more.
            **params: Metadata for the splitter or the scorer, where routing is enabled.
        """
        with self._reading(X, y, sample_weight) as data:
            self._choose(data, params)
        return self

    def _choose(self, data: Data, params: dict[str, FromSklearn]) -> None:
        ratios = finite_vector("l1_ratio", self.l1_ratio)
        if ratios.min() < 0 or ratios.max() > 1:
            raise InputError(f"l1_ratio must lie between 0 and 1, not {self.l1_ratio!r}.")
        if ratios.min() and (np.isscalar(self.alphas) or checked_alphas(self.alphas).min()):
            data = data.on_few_rows()  # every penalty has an l1 part, so a working set serves
        folds = data.folds(self.cv, routed(self, params, "splitter", "split"))
        grids = np.array(
            [alpha_grid(data, self.alphas, ratio, self.eps, self.positive) for ratio in ratios]
        )
        paths = [
            [penalty_of(alpha, ratio, self.positive) for alpha in grid]
            for ratio, grid in zip(ratios, grids, strict=True)
        ]
        # Many columns keep a fold in compiled loops, where other threads can run beside it.
        threads = len(folds) if data.problems.width > _THREADS_FROM else 1
        by_fold = fold(
            lambda targets: [[targets[0].errors(path, self._descent) for path in paths]],
            folds,
            operator.add,
            threads,
        )
        errors = np.array(by_fold).transpose(1, 0, 2)
        ratio, alpha = np.unravel_index(errors.mean(axis=1).argmin(), grids.shape)
        self.mse_path_, self.alpha_ = np.squeeze(errors.transpose(0, 2, 1)), grids[ratio, alpha]
        self.alphas_ = grids if np.isscalar(self.alphas) and len(ratios) > 1 else grids[0]
        if "l1_ratio" in self.get_params():
            self.l1_ratio_ = ratios[ratio]
        self._solve(data, [data.objective(paths[ratio][alpha], 0)])

    def get_metadata_routing(self) -> FromSklearn:
        return splitter_routing(self)


class LassoCV(ElasticNetCV):
    """`Lasso` with alpha chosen by cross-validation, in one pass over the rows.

    Args:
        eps: The weakest alpha, as a fraction of the one at which every coefficient is zero.
        alphas: The values to try, or how many to choose.
        cv: A count of folds (5 by default), a splitter, or (train, test) pairs.
        verbose: Changes nothing.
        fit_intercept: Whether to fit a constant, which is not penalised.
        max_iter: The most sweeps of coordinate descent.
        positive: Whether the coefficients must not be negative.
        tol: Changes nothing: it always runs to full precision.
        precompute, copy_X, n_jobs, random_state, selection: These choose a route to the same
            answer, so they change nothing.
    """

    _parameter_constraints: ClassVar = linear_model.LassoCV._parameter_constraints
    path = staticmethod(partial(Penalised.path, l1_ratio=1.0))

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: int | ArrayLike = 100,
        fit_intercept: bool = True,
        precompute: Precompute = "auto",
        max_iter: int = MAX_ITER,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Folds = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Seed = None,
        selection: Selection = "cyclic",
    ) -> None:
        super().__init__(**arguments(locals()), l1_ratio=1.0)
