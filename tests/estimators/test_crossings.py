"""Options that meet a route chosen by shape. Each is held to an answer from dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

from plumbfit import InputError, fit_arrays
from plumbfit import sklearn as ours
from plumbfit.core.data.matrices import block_of
from plumbfit.core.moments import TERM_LIMIT
from plumbfit.core.objectives.objective import Penalty
from plumbfit.core.objectives.wide import WideLeastSquares
from plumbfit.solvers.working_set import WorkingSet


def problem(rng, rows, width):
    X = rng.normal(size=(rows, width)) * (rng.random((rows, width)) < 0.3)
    return X, X[:, :3].sum(axis=1) + rng.normal(size=rows)


def ridge(X, y, alpha):
    """The slopes, which are the shortest if alpha is zero, and the intercept."""
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    gains = np.where(values > 1e-11 * values[0], values / (values**2 + alpha + 1e-300), 0.0)
    slopes = (y - y.mean()) @ left * gains @ right
    return slopes, y.mean() - X.mean(axis=0) @ slopes


@pytest.mark.parametrize("alpha", [1.0, 1e-3, 1e-10])
@pytest.mark.parametrize("decades", [0, 2])
def test_a_weak_ridge_on_very_wide_sparse_data_keeps_its_digits(rng, alpha, decades):
    X, y = problem(rng, 30, TERM_LIMIT + 100)
    X *= 10.0 ** rng.uniform(-decades, decades, X.shape[1])
    slopes, _ = ridge(X, y, alpha)
    within = 1e-10 * np.abs(slopes).max()
    assert_allclose(ours.Ridge(alpha).fit(sparse.csr_array(X), y).coef_, slopes, 0, within)
    model = fit_arrays(sparse.csr_array(X), y, l2=alpha / len(y))
    assert_allclose(model.coef[1:], slopes, 0, within)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("width", [50, 600])
@pytest.mark.parametrize("used", [3, 2])  # of three folds; fewer do not partition the rows
def test_folds_without_a_penalty_score_the_shortest_fit(rng, form, width, used):
    X, y = problem(rng, 30, width)
    splits, scores, errors = list(KFold(3).split(X))[:used], [], []
    for train, test in splits:
        slopes, intercept = ridge(X[train], y[train], 0.0)
        predicted = X[test] @ slopes + intercept
        scores.append(r2_score(y[test], predicted))
        errors.append(np.mean((y[test] - predicted) ** 2))
    assert_allclose(ours.RidgeCV([0.0], cv=splits).fit(form(X), y).best_score_, np.mean(scores))
    assert_allclose(ours.LassoCV(alphas=[0.0], cv=splits).fit(form(X), y).mse_path_, errors)


def test_a_path_ends_at_the_shortest_fit(rng):
    X, y = problem(rng, 30, 50)
    coefs = ours.Lasso.path(X, y, alphas=[0.1, 0.0])[1]
    assert_allclose(coefs[:, -1], np.linalg.lstsq(X, y)[0], atol=1e-12)


@pytest.mark.parametrize(
    "spelt", [tuple, lambda rows: rows - 60, lambda rows: np.isin(np.arange(60), rows)]
)
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_splits_may_be_any_index(rng, spelt, form):
    X, y = problem(rng, 60, 5)
    splits = [(spelt(train), spelt(test)) for train, test in KFold(3).split(X)]
    found, wanted = (ours.LassoCV(alphas=3, cv=cv).fit(form(X), y) for cv in (splits, 3))
    assert_allclose(found.mse_path_, wanted.mse_path_)


@pytest.mark.parametrize("split", [([], [0, 1]), ([0, 1], []), ([0, 1], [False] * 60)])
def test_an_empty_split_is_blamed_on_cv(rng, split):
    with pytest.raises(InputError, match="cv's splits"):
        ours.RidgeCV(cv=[split]).fit(*problem(rng, 60, 5))


@pytest.mark.parametrize("width", [TERM_LIMIT, TERM_LIMIT + 100])
def test_a_lasso_starts_warm_from_a_very_wide_ridge(rng, width):
    X = rng.normal(size=(20, width))
    y = X[:, 0] + rng.normal(size=20)
    warm = ours.ElasticNet(0.1, l1_ratio=0, warm_start=True).fit(X, y)
    warm.set_params(l1_ratio=1).fit(X, y)
    assert_allclose(warm.coef_, ours.Lasso(0.1).fit(X, y).coef_, atol=1e-12)


def test_a_start_cannot_take_a_working_set_past_the_limit(rng):
    X, y = problem(rng, 20, TERM_LIMIT + 100)
    state = WorkingSet(WideLeastSquares.of(block_of(X, y), False, Penalty()))
    state.move_to(np.ones(X.shape[1]))
    assert not state.coef.any()
