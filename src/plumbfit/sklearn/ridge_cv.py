"""RidgeCV."""

from dataclasses import replace
from functools import reduce
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config, linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV
from sklearn.utils.metadata_routing import MethodMapping

from plumbfit.arrays import Floats
from plumbfit.core.data.rows import InMemory
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.objectives.row_products import in_row_space, row_space_error
from plumbfit.core.objectives.wide import moments_in, on_rows
from plumbfit.core.parallel.blas import serial_blas
from plumbfit.core.rounded.ridge_systems import RidgeSystem
from plumbfit.design.array_rows import MatrixLike
from plumbfit.errors import InputError
from plumbfit.fitting.array_problems import ArrayProblems, has_few_rows
from plumbfit.sklearn.base import LinearModel, checked_alphas, routed, splitter_routing
from plumbfit.sklearn.data import Data
from plumbfit.sklearn.least_squares import Ridge, keep_ridge, ridge_coefs
from plumbfit.sklearn.types import Folds, FromSklearn, Scoring
from plumbfit.solvers.leave_one_out import LeftOut, from_moments, from_system
from plumbfit.solvers.lsmr import LSMR
from plumbfit.solvers.paths import Fold


class RidgeCV(LinearModel):
    """Ridge with alpha chosen by exact leave-one-out or, with `cv`, by folds.

    Args:
        alphas: The penalties to try.
        fit_intercept: Whether to fit a constant, which is not penalised.
        scoring: A scorer or its name. By default, the squared error or, with `cv`, R².
        cv: A count of folds, a splitter, or (train, test) pairs. None is leave-one-out.
        gcv_mode: Changes nothing: each gives the same answer.
        store_cv_results: Whether to keep each row's left-out result, in `cv_results_`.
        alpha_per_target: Whether each target chooses its own alpha.
    """

    _parameter_constraints: ClassVar = linear_model.RidgeCV._parameter_constraints

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Scoring = None,
        cv: Folds = None,
        gcv_mode: Literal["auto", "svd", "eigen"] | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: FromSklearn,
    ) -> Self:
        """Choose alpha, and fit all the rows with it.

        Args:
            X: Rows × columns: dense, sparse, or a table.
            y: One value a row, or rows × targets.
            sample_weight: One value a row, each zero or more.
            **params: Metadata for the splitter or the scorer, where routing is enabled.
        """
        with self._reading(X, y, sample_weight) as data:
            self._choose(data, params)
        return self

    def _choose(self, data: Data, params: dict[str, FromSklearn]) -> None:
        alphas = checked_alphas(self.alphas, zero_allowed=self.cv is not None)
        for name in ("store_cv_results", "alpha_per_target"):
            if self.cv is not None and getattr(self, name):
                raise InputError(
                    f"cv!=None and {name}=True are incompatible. It needs leave-one-out: cv=None."
                )
        params |= {} if data.weights is None else {"sample_weight": data.weights}
        system = data.system(alphas.min(), once=False)
        if self.cv is None:
            scores = self._leave_one_out(data.on_few_rows(), system, alphas, params)
        elif self.scoring is None:
            folds = data.folds(self.cv, routed(self, params, "splitter", "split"))
            scores = np.mean([_r2(ones, alphas) for ones in zip(*folds, strict=True)], axis=0)
        else:
            scores = self._grid_search(data, alphas, params)
        best = np.nan_to_num(scores, nan=-np.inf).argmax(axis=-1)
        self.alpha_ = alphas[best]
        self.best_score_ = np.take_along_axis(scores, best[..., None], -1)[..., 0][()]
        chosen = np.resize(self.alpha_, data.targets)
        if data.block.sparse:
            summed = not has_few_rows(data.block.rows, data.problems.width)
            coefs = data.rounded_coefs(chosen, 0.0, summed)
        else:
            coefs = system.coefs(chosen) if system else None
        if coefs is None:
            coefs, _ = ridge_coefs(data, chosen, False, LSMR())
        keep_ridge(self, coefs, data.y)

    def _leave_one_out(
        self, data: Data, system: RidgeSystem | None, alphas: Floats, params: dict[str, FromSklearn]
    ) -> Floats:
        """The score at each alpha, or targets × alphas."""
        y = data.y.reshape(len(data.y), -1)
        rows, targets = y.shape
        if rows < 2:
            raise InputError("Leave-one-out needs two rows or more, but n_samples=1.")
        wanted = self.scoring is not None or self.store_cv_results
        apart, left = self.alpha_per_target and targets > 1, _left_out(data, system, alphas, wanted)
        results = left.errors.T  # rows × targets × alphas
        if self.scoring is None:
            scores = -(left.squares.T if apart else left.squares.mean(axis=1)) / rows
            results = results**2
            if wanted and data.weights is not None:
                results *= data.weights[:, None, None]
        else:
            results, scorer = y[..., None] - results, check_scoring(self, self.scoring)
            if get_config()["enable_metadata_routing"]:
                params = routed(self, params, "scorer", "score")
            parts = list(range(targets)) if apart else [0 if targets == 1 else slice(None)]
            table = [
                [scorer(_Echo(), results[:, k, a], y[:, k], **params) for a in range(len(alphas))]
                for k in parts
            ]
            scores = np.array(table if apart else table[0])
        if self.store_cv_results:
            self.cv_results_ = results[:, 0] if data.y.ndim == 1 else results
        return np.asarray(scores)

    def _grid_search(self, data: Data, alphas: Floats, params: dict[str, FromSklearn]) -> Floats:
        """Any scorer may look at the rows, so each fold is fitted and scored in turn."""
        ridge = Ridge(fit_intercept=self.fit_intercept)
        if get_config()["enable_metadata_routing"]:
            ridge.set_fit_request(sample_weight=True)
        search = GridSearchCV(
            ridge, {"alpha": alphas}, cv=self.cv, scoring=self.scoring, refit=False
        )
        return np.asarray(search.fit(data.X, data.y, **params).cv_results_["mean_test_score"])

    def get_metadata_routing(self) -> FromSklearn:
        scorer = None if self.scoring is None else check_scoring(self, self.scoring)
        return splitter_routing(self).add(
            scorer=scorer, method_mapping=MethodMapping().add(caller="fit", callee="score")
        )


def _left_out(data: Data, system: RidgeSystem | None, alphas: Floats, by_row: bool) -> LeftOut:
    if system and (result := from_system(data.block, system, alphas, by_row)):
        return result
    if data.problems.wide:
        data = _in_row_space(data, alphas)
        return _left_out(data, data.system(alphas.min(), once=False), alphas, by_row)
    parts = [
        from_moments(b.block(slice(None)), b.moments, b.intercept, b.targets, alphas, by_row)
        for b in data.batches.values()
    ]
    return LeftOut(*(np.concatenate(side, axis=1) for side in zip(*parts, strict=True)))


def _in_row_space(data: Data, alphas: Floats) -> Data:
    """With as many columns as rows or, if rounding those would show, with moments after all."""
    if (rows := data.block.rows) > TERM_LIMIT:
        raise InputError(f"Leave-one-out needs at most {TERM_LIMIT:,} rows or columns. Use cv=5.")
    with serial_blas():
        problem = on_rows(data.problems.objective(Penalty(alphas.max() / data.total_weight)))
        block = in_row_space(problem, data.block)
        error = row_space_error(block, problem.intercept, alphas.min())
    if error > 1e-11 and data.problems.width <= TERM_LIMIT:
        return replace(data, problems=replace(data.problems, wide=False))
    if error > 1e-6:
        raise InputError(
            f"Some rows of X depend on others, so at alpha={alphas.min():g} leave-one-out is lost "
            "in rounding. Standardise X, use larger alphas, or pass cv=5."
        )
    problems = ArrayProblems(InMemory(block), rows, problem.intercept, data.targets)
    return replace(data, block=block, problems=problems)


class _Echo(RegressorMixin, BaseEstimator):
    """Hands ready predictions to a scorer."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions


def _r2(folds: tuple[Fold, ...], alphas: Floats) -> Floats:
    """The mean over one target's folds. One row has no R², so then the folds are pooled."""
    tests = [moments_in(fold.test) for fold in folds]
    l2s = (alphas / moments_in(fold.train).total_weight for fold in folds)
    errors = np.array(
        [fold.errors(list(map(Penalty, l2))) for fold, l2 in zip(folds, l2s, strict=True)]
    )
    if min(test.n for test in tests) < 2:
        errors = np.average(errors, 0, [test.total_weight for test in tests])[None]
        tests = [reduce(Moments.__add__, tests)]
    variances = np.array([[_target_variance(test)] for test in tests])
    shares = np.divide(errors, variances, out=np.sign(errors), where=variances > 0)
    return np.asarray(1 - shares.mean(axis=0))


def _target_variance(moments: Moments) -> float:
    return LeastSquares(moments.selected([0, moments.size - 1]), True, Penalty()).minimum
