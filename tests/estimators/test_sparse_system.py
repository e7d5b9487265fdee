"""Sparse X by conjugate gradients or a float64 factor, against exact sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, scaled_digits
from scipy import sparse
from sklearn import linear_model
from sklearn.preprocessing import OneHotEncoder
from test_precision import check_against_exact_sums, check_optimal, table

import plumbfit
from plumbfit import sklearn as ours
from plumbfit.core.data.matrices import block_of
from plumbfit.core.rounded.sparse_system import sparse_system
from plumbfit.solvers import working_set


def drawn(rng, rows, columns, density=0.02):
    options = {"density": density, "random_state": rng, "data_sampler": rng.standard_normal}
    return sparse.random_array((rows, columns), format="csr", **options)


def beside(X, column):
    return sparse.hstack([X, sparse.csr_array(column.reshape(-1, 1))], format="csr")


def dense_column(X, j):
    return X[:, [j]].toarray().ravel()


KINDS = {
    "plain": lambda rng, X: X,
    "counts": lambda rng, X: abs(X * 3).ceil().astype("i4"),
    "float32": lambda rng, X: X.astype("f4"),
    "units": lambda rng, X: sparse.csr_array(X * 10 ** rng.uniform(-3, 5, X.shape[1])),
    "years": lambda rng, X: beside(X, rng.integers(1990, 2020, X.shape[0]) * 1.0),
    "nearly constant": lambda rng, X: beside(X, (np.arange(X.shape[0]) > 4) * 1e3),
    "near copy": lambda rng, X: beside(X, dense_column(X, 0) + 1e-3 * dense_column(X, 1) ** 2),
    "huge": lambda rng, X: X * 1e120,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "targets"), [(3000, 1), (1200, 5), (150, 1)])
def test_twelve_digits(rng, kind, rows, targets):
    X = KINDS[kind](rng, drawn(rng, rows, 520))
    Y = X @ rng.normal(size=(X.shape[1], targets)) / abs(X).max() + rng.normal(size=(rows, targets))
    check_against_exact_sums(ours.Ridge(np.arange(1, targets + 1) / 2), X, Y + 100)
    w = rng.integers(9, size=rows) / 3
    check_against_exact_sums(ours.LinearRegression(fit_intercept=kind != "counts"), X, Y, w)


@pytest.mark.parametrize(
    ("rows", "targets", "alpha", "way"),
    [
        (3000, 1, 1.0, "iteration"),
        (3000, 1, 0.0, "iteration"),
        (150, 1, 0.0, "iteration"),
        (150, 1, 1.0, "iteration"),
        (700, 1, 0.0, "factor"),
        (3000, 9, 1.0, "factor"),
    ],
)
def test_each_way_serves_where_it_should(rng, rows, targets, alpha, way):
    X, Y = drawn(rng, rows, 600), rng.normal(size=(rows, targets))
    system = sparse_system(block_of(X, Y), True, False)
    if way == "iteration":
        system._by_factor = pytest.fail
    coefs = system.coefs(np.full(targets, alpha))
    assert hasattr(system, "_state") == (way == "iteration")
    assert scaled_digits(coefs, table(ours.Ridge(alpha).partial_fit(X, Y)), 1.0) >= 12


@pytest.mark.parametrize("alpha", [1.0, 1e-4, 1e-12])
def test_ridge_on_every_level_of_several_categories(rng, alpha):
    levels = (rng.random((20_000, 3)) ** 2 * [500, 30, 2]).astype(int)
    X = OneHotEncoder().fit_transform(levels)
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=20_000)
    check_against_exact_sums(ours.Ridge(alpha), X, y)


@pytest.mark.parametrize("kind", ["copy", "sum", "empty", "ones"])
def test_dependence_is_still_found(rng, kind):
    X, y = drawn(rng, 3000, 520), rng.normal(size=3000)
    assert ours.LinearRegression().fit(X, y).rank_ == 520
    extra = {"copy": dense_column(X, 3), "sum": X.sum(axis=1), "empty": 0 * y, "ones": y**0}[kind]
    with pytest.warns(plumbfit.PlumbfitWarning, match=DEPENDENT):
        assert ours.LinearRegression().fit(beside(X, extra), y).rank_ == 520


@pytest.mark.parametrize("gap", [0.0, 1e-3, 1e-7])
def test_wide_rows_that_nearly_repeat(rng, gap):
    X = drawn(rng, 100, 520)
    X = sparse.vstack([X, X[[0]] + gap * drawn(rng, 1, 520)], format="csr")
    check_against_exact_sums(ours.LinearRegression(), X, X @ rng.normal(size=520))


def test_a_tol_is_met_and_a_narrower_fit_can_be_continued(rng):
    X, y = drawn(rng, 3000, 520), rng.normal(size=3000)
    exact = ours.Ridge().partial_fit(X, y).coef_
    assert 4 <= scaled_digits(ours.Ridge(tol=1e-4).fit(X, y).coef_, exact, 1.0) < 10
    X = X[:, :499]
    continued = ours.Ridge().fit(X[:2000], y[:2000]).partial_fit(X[2000:], y[2000:])
    assert scaled_digits(continued.coef_, ours.Ridge().partial_fit(X, y).coef_, 1.0) >= 15


@pytest.mark.parametrize("estimator", [ours.Ridge(), ours.Lasso(0.01)], ids=repr)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_bad_values_are_refused(rng, estimator, value):
    X = drawn(rng, 3000, 520)
    X.data[77] = value
    with pytest.raises(ValueError, match=r"NaN|infinit"):
        estimator.fit(X, rng.normal(size=3000))


def test_threads_change_no_bit(rng):
    X, y, results = drawn(rng, 12_000, 1500), rng.normal(size=12_000), set()
    try:
        for count in (1, 2, 3):
            plumbfit.set_threads(count)
            results.add(ours.Ridge().fit(X, y).coef_.tobytes())
    finally:
        plumbfit.set_threads(None)
    assert len(results) == 1


@pytest.mark.parametrize("kind", ["plain", "counts", "years", "nearly constant"])
@pytest.mark.parametrize(("rows", "alpha"), [(1500, 0.02), (1500, 5e-4), (150, 0.05)])
def test_the_lasso_reaches_its_minimum(rng, kind, rows, alpha):
    X = KINDS[kind](rng, drawn(rng, rows, 320))
    y = X[:, :20] @ rng.normal(size=20) + rng.normal(size=rows) + 5
    check_optimal(ours.Lasso(alpha).fit(X, y), X.toarray(), y)


@pytest.mark.parametrize("kind", ["plain", "counts", "float32", "years", "near copy", "empty"])
@pytest.mark.parametrize("intercept", [True, False])
def test_sweeps_on_sparse_columns_agree_with_exact_sums(rng, monkeypatch, kind, intercept):
    X = drawn(rng, 4000, 800, 0.007)
    X = beside(X, np.zeros(4000)) if kind == "empty" else KINDS[kind](rng, X)
    y, w = X[:, :20] @ rng.normal(size=20) + rng.normal(size=4000) + 5, rng.integers(4, size=4000)
    formed, form_of = [], working_set._form_of
    monkeypatch.setattr(working_set, "_form_of", lambda *a: formed.append(1) or form_of(*a))
    for weights, ratio, positive in (None, 1.0, False), (w, 0.5, False), (w, 0.9, True):
        estimator = ours.ElasticNet(
            1e-4, l1_ratio=ratio, positive=positive, fit_intercept=intercept
        )
        penalty = {"l1": 2e-4 * ratio, "l2": 1e-4 * (1 - ratio), "positive": positive}
        exact = plumbfit.fit_arrays(X.astype(float), y, weights, intercept=intercept, **penalty)
        assert_allclose(estimator.fit(X, y, weights).coef_, exact.coef[intercept:], atol=1e-11)
    if kind in ("plain", "near copy"):  # where descent is slow, correlations take over
        assert bool(formed) == (kind == "near copy")


@pytest.mark.parametrize(
    "estimator",
    [ours.ElasticNet(0.01), ours.LassoCV(alphas=5, eps=0.05, cv=2), ours.RidgeCV([0.01, 3, 50])],
    ids=repr,
)
@pytest.mark.parametrize("shape", [(60, 500), (60, 501), (400, 200)])
def test_weighted_float32_rows_agree_with_scikit_learn(rng, estimator, shape):
    X, w = drawn(rng, *shape, 0.1).astype("f4"), rng.integers(1, 5, shape[0]) / 2
    y = X[:, :20] @ rng.normal(size=20) + 0.1 * rng.normal(size=shape[0])
    reference = getattr(linear_model, type(estimator).__name__)(**estimator.get_params())
    if hasattr(reference, "tol"):
        reference.tol = 1e-14
    reference.fit(X.toarray().astype(float), y, w)
    for given in X, X.toarray():
        assert scaled_digits(table(estimator.fit(given, y, w)), table(reference), 1.0) >= 10


@pytest.mark.parametrize("shape", [(200, 900), (30, 6000), (400, 200)], ids=str)
@pytest.mark.parametrize("has_years", [False, True])
@pytest.mark.parametrize("cv", [None, 3])
def test_ridge_cv_on_several_targets(rng, shape, has_years, cv):
    X = rng.standard_normal(shape) * (rng.random(shape) < 0.1)
    X[:, 3] += has_years * (2000 + rng.integers(9, size=len(X)))
    y = X[:, :10] @ rng.standard_normal((10, 3)) + rng.standard_normal((len(X), 3))
    found = ours.RidgeCV(cv=cv).fit(sparse.csr_array(X), y)
    centred = X - X.mean(axis=0)
    expected = linear_model.RidgeCV(cv=cv).fit(centred, y)
    assert found.alpha_ == expected.alpha_
    assert_allclose(found.best_score_, expected.best_score_, rtol=1e-7)
    assert_allclose(found.predict(X), expected.predict(centred), atol=1e-7)
