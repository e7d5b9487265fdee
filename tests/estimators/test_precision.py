"""Rounded products against exact sums, on both sides of each threshold, and leave-one-out."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, conditioned, digits, exact_fit, scaled_digits
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import plumbfit
from plumbfit import sklearn as ours
from plumbfit.core.data.matrices import block_of
from plumbfit.core.rounded.ridge_choice import ridge_system

KINDS = {
    "plain": lambda rng, X: X,
    "far": lambda rng, X: X + 10 ** rng.uniform(0, 12, X.shape[1]),
    "units": lambda rng, X: X * 10 ** rng.uniform(-4, 4, X.shape[1]),
    "flags": lambda rng, X: (X > 0.5).astype("u1"),
    "float32": lambda rng, X: np.asfortranarray(X + 3, "f4"),
    "correlated": lambda rng, X: X + 2 * X[:, :1],
    "ill": lambda rng, X: X + 1e5 * X[:, :1],
    "fairly ill": lambda rng, X: X + 300 * X[:, :1] + 10 ** rng.uniform(0, 6, X.shape[1]),
    "one twin": lambda rng, X: np.c_[X[:, :1], X[:, :1] + 1e-4 * X[:, 1:2], X[:, 2:]],
    "huge": lambda rng, X: X * 1e120,
    "reversed": lambda rng, X: X[::-1],
}


def table(estimator):
    slopes = np.atleast_2d(estimator.coef_)
    return np.column_stack([np.resize(estimator.intercept_, len(slopes)), slopes])


def check_against_exact_sums(estimator, X, Y, w=None):
    """`partial_fit` always sums exactly, which other tests check against rational arithmetic."""
    exact = type(estimator)(**estimator.get_params()).partial_fit(X, Y, w)
    dense = X.toarray() if sparse.issparse(X) else X
    lengths = np.linalg.norm(np.c_[np.ones(len(dense)), dense].astype(float), axis=0)
    for got, expected in zip(table(estimator.fit(X, Y, w)), table(exact), strict=True):
        assert scaled_digits(got, expected, lengths) >= 12


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rows", "columns", "targets"),
    [
        (4100, 499, 1),
        (700, 160, 3),
        (320, 160, 1),
        (100, 160, 2),
        (1100, 500, 1),
        (1100, 500, 4),
        (300, 500, 2),
    ],
)
def test_twelve_digits(rng, kind, rows, columns, targets):
    X = KINDS[kind](rng, rng.normal(size=(rows, columns)))
    Y = (X / X.std(axis=0)) @ rng.normal(size=(columns, targets)) + rng.normal(size=(rows, targets))
    alpha = 1e240 if kind == "huge" else 1.0
    check_against_exact_sums(ours.Ridge(alpha * np.arange(1, targets + 1)), X, Y)
    w = rng.integers(9, size=rows) / 3
    check_against_exact_sums(ours.Ridge(alpha, fit_intercept=kind == "far"), X, Y, w)


@pytest.mark.parametrize("once", [True, False])
@pytest.mark.parametrize(("condition", "suffices"), [(2, True), (30, True), (1e4, None)])
@pytest.mark.parametrize("tall", [True, False])
def test_rounded_products_serve_where_they_should(rng, once, condition, suffices, tall):
    X = conditioned(rng, 900, 500, condition)
    X = X if tall else X.T
    y = X @ rng.normal(size=X.shape[1]) + 0.01 * rng.normal(size=len(X))
    suffices = once and tall if suffices is None else suffices  # there, residuals can be exact
    coefs = ridge_system(block_of(X, y), True, 1e-9, once).coefs(np.array([1e-9]))
    assert (coefs is not None) == suffices
    exact = table(ours.Ridge(1e-9).partial_fit(X, y))
    assert not suffices or scaled_digits(coefs, exact, 1.0) >= 12


def test_repeated_rows_and_a_target_that_nothing_explains(rng):
    X = np.tile(rng.integers(2, size=(800, 500)) * 0.1, (10, 1))
    noise = rng.normal(size=len(X))
    check_against_exact_sums(ours.LinearRegression(), X, X[:, 0] + noise)
    unexplained = noise - ours.LinearRegression().fit(X, noise).predict(X)
    check_against_exact_sums(ours.LinearRegression(), X, unexplained + 1e-9 * X[:, 0])


@pytest.mark.parametrize(("rows", "columns"), [(1100, 500), (17_000, 160)])
@pytest.mark.parametrize("kind", ["copy", "constant", "jitter"])
def test_dependence_is_still_found(rng, rows, columns, kind):
    X, y = rng.normal(size=(rows, columns)), rng.normal(size=rows)
    assert ours.LinearRegression().fit(X, y).rank_ == columns
    X[:, 7] = {"copy": X[:, 3], "constant": 0.1, "jitter": 1e15 + X[:, 7]}[kind]
    with pytest.warns(plumbfit.PlumbfitWarning, match=DEPENDENT):
        assert ours.LinearRegression().fit(X, y).rank_ == columns - 1
    with pytest.warns(plumbfit.PlumbfitWarning, match=DEPENDENT):
        assert np.isnan(plumbfit.fit_arrays(X, y).coef[8])


@pytest.mark.parametrize(
    ("rows", "columns", "mixing", "grade"),
    [
        (22_000, 95, 0, "exact"),
        (22_000, 96, 0, "refined"),
        (12_499, 160, 0, "exact"),
        (12_500, 160, 0, "refined"),
        (4016, 500, 0, "exact"),
        (4017, 500, 0, "refined"),
        (17_000, 160, 7, "refined"),
        (17_000, 160, 20, "exact"),
        (17_000, 160, 1e3, "exact"),
    ],
)
def test_fit_arrays_keeps_its_promise(rng, rows, columns, mixing, grade):
    X = rng.integers(2, size=(rows, columns)) * 0.3 + rng.integers(2, size=(rows, 1)) * 0.3 * mixing
    X[:, 0] += 1e9
    y, w = X[:, 1] + rng.normal(size=rows), rng.integers(1, 4, size=rows) / 3
    model, exact = (plumbfit.fit_arrays(X, y, w, solver=s) for s in ("auto", "closed-form"))
    assert model.objective.moments.grade == grade
    assert scaled_digits(model.coef[1:], exact.coef[1:], X.std(axis=0)) >= 15
    assert digits(model.se, exact.se) >= 11


@pytest.mark.parametrize("rows", [200, 600])
@pytest.mark.parametrize("estimator", [ours.Ridge(), ours.RidgeCV()], ids=repr)
def test_bad_values_are_refused(rng, rows, estimator):
    X, y = rng.normal(size=(rows, 500)), rng.normal(size=rows)
    X[77, 5] = np.inf
    with pytest.raises(ValueError, match="infinit"):
        estimator.fit(X, y)


def test_only_narrower_fits_can_be_continued(rng):
    X, y = rng.normal(size=(4100, 500)), rng.normal(size=4100)
    continued = ours.Ridge().fit(X[:, 1:], y).partial_fit(X[:9, 1:], y[:9] + 50)
    whole = ours.Ridge().partial_fit(np.r_[X, X[:9]][:, 1:], np.r_[y, y[:9] + 50])
    assert scaled_digits(continued.coef_, whole.coef_, 1.0) >= 13
    with pytest.raises(plumbfit.InputError, match="500 or more"):
        ours.Ridge().fit(X, y).partial_fit(X, y)


@pytest.mark.parametrize("shape", [(1500, 203), (1100, 611), (203, 1100), (130, 120)])
@pytest.mark.parametrize("name", ["Ridge", "RidgeCV", "Lasso"])
def test_threads_change_no_bit(rng, shape, name):
    X, Y = rng.normal(size=shape), rng.normal(size=(shape[0], 2))
    before, results = threadpool_info(), set()
    for count in (1, 2, 3):
        plumbfit.set_threads(count)
        try:
            with threadpool_limits(count, "blas"):
                fitted = getattr(ours, name)(**{"alpha": 0.02} if name == "Lasso" else {}).fit(X, Y)
        finally:
            plumbfit.set_threads(None)
        results.add((table(fitted).tobytes(), getattr(fitted, "best_score_", 0)))
    assert len(results) == 1
    assert threadpool_info() == before


@pytest.mark.parametrize("targets", [64, 65, 200])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_many_targets(rng, targets, store):
    X, Y, w = rng.normal(size=(70, 3)), rng.normal(size=(70, targets)), rng.random(70)
    X[:, 0] += 1e6
    fitted = ours.LinearRegression().fit(store(X[:30]), Y[:30], w[:30])
    fitted.partial_fit(store(X[30:]), Y[30:], w[30:])
    for k in (0, 63, targets - 1):
        assert digits(table(fitted)[k], exact_fit(X, Y[:, k], w)[0]) >= 14
    assert fitted.rank_ == 3
    assert len(pickle.dumps(fitted)) < 1500 * targets
    together, alone = (ours.RidgeCV(store_cv_results=True).fit(store(X), y) for y in (Y, Y[:, -1]))
    assert_allclose(together.cv_results_[:, -1], alone.cv_results_, rtol=1e-9)


@pytest.mark.parametrize(("rows", "targets"), [(1, 6), (63, 5), (65, 10), (700, 11)])
def test_predicting_many_targets(rng, rows, targets):
    fitted = ours.Ridge().fit(rng.normal(size=(50, 40)), rng.normal(size=(50, targets)))
    X = rng.normal(size=(rows, 40)).astype("f4")
    assert_allclose(fitted.predict(X), X @ fitted.coef_.T + fitted.intercept_, atol=1e-13)
    X[-1, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        fitted.predict(X)


def check_optimal(fitted, X, y):
    """The conditions for a minimum: no zero is pulled past the penalty; the others balance it."""
    l1, coef = fitted.alpha * fitted.l1_ratio, fitted.coef_
    centred, errors = X - X.mean(axis=0), y - fitted.predict(X)
    pulls = centred.T @ errors / len(y) - (fitted.alpha - l1) * coef
    assert abs(errors.mean()) < 1e-10
    assert ((pulls if fitted.positive else np.abs(pulls)) <= l1 + 1e-10).all()
    assert_allclose(pulls[coef != 0], l1 * np.sign(coef[coef != 0]), atol=1e-10)


@pytest.mark.parametrize("shape", [(900, 159), (900, 160), (150, 290), (150, 400), (150, 700)])
@pytest.mark.parametrize("kind", ["plain", "correlated", "copies", "tiny"])
@pytest.mark.parametrize("alpha", [0.3, 0.003])
def test_the_lasso_reaches_its_minimum(rng, shape, kind, alpha):
    X = rng.normal(size=shape)
    X += 3 * X[:, :1] * (kind == "correlated")
    if kind == "copies":
        X[:, 10:20], X[:, 20] = X[:, :10], 0.0
    if kind == "tiny" and shape[1] < 500:
        X[:, 30] *= 1e-200
    y = X[:, 1:9] @ rng.normal(size=8) + rng.normal(size=len(X)) + 5
    check_optimal(ours.Lasso(alpha).fit(X, y), X, y)
    check_optimal(ours.ElasticNet(alpha, positive=True).fit(X, y), X, y)


def test_a_path_on_a_working_set_equals_single_fits(rng):
    X = rng.normal(size=(160, 800))
    y = X[:, :9].sum(axis=1) + rng.normal(size=160)
    path = ours.LassoCV(alphas=12, cv=[(np.arange(130), np.arange(130, 160))] * 2).fit(X, y)
    for alpha, errors in zip(path.alphas_[::4], path.mse_path_[::4], strict=True):
        single = ours.Lasso(alpha).fit(X[:130], y[:130])
        check_optimal(single, X[:130], y[:130])
        assert_allclose(errors, np.mean((y[130:] - single.predict(X[130:])) ** 2), rtol=1e-9)


def check_left_out(X, y, alphas, w=None, intercept=True, store=np.asarray, tol=1e-9):
    """Against refits without each of a few rows, from exact sums."""
    fitted = ours.RidgeCV(alphas, fit_intercept=intercept, store_cv_results=True)
    fitted.fit(store(X), y, w)
    w = np.ones(len(y)) if w is None else w
    assert fitted.best_score_ == pytest.approx(-fitted.cv_results_.mean(axis=0).min(), rel=1e-12)
    for row in (0, 1, len(y) - 1):
        others = np.arange(len(y)) != row
        for alpha, square in zip(alphas, fitted.cv_results_[row], strict=True):
            refit = ours.Ridge(alpha, fit_intercept=intercept)
            refit.partial_fit(X[others], y[others], w[others])
            error = abs(y[row] - refit.predict(X[[row]])[0])
            assert np.sqrt(square / w[row]) == pytest.approx(error, abs=tol * (y.std() + error))


@pytest.mark.parametrize("unit", [1, 1e3, 1e6])
@pytest.mark.parametrize("shape", [(40, 39), (40, 100), (40, 160), (40, 600), (400, 160)])
@pytest.mark.parametrize("variant", ["plain", "weighted", "no intercept", "twins", "sparse"])
def test_leave_one_out_in_any_units(rng, unit, shape, variant):
    X = (rng.normal(size=shape) + 3) * unit
    y = X[:, :5].sum(axis=1) / unit + rng.normal(size=len(X))
    if variant == "twins":
        X[1] = X[2]
    w = rng.random(len(X)) + 0.1 if variant == "weighted" else None
    store = sparse.csr_array if variant == "sparse" else np.asarray
    # Up to five alphas have a factor each, and more share eigenvectors.
    for alphas in [10.0, 0.1, 1e14, 10.0, 3e3], [10.0, 0.1, 1e14, 10.0, 3e3, 1.0]:
        check_left_out(X, y, alphas, w, variant != "no intercept", store)


@pytest.mark.parametrize("spread", [1, 5, 30, 1e6])
def test_leave_one_out_on_columns_of_like_and_unlike_size(rng, spread):
    X = rng.normal(size=(700, 170)) + 2
    y, w = X.sum(axis=1) + rng.normal(size=700), rng.random(700) + 0.1
    check_left_out(X * np.geomspace(1, spread, 170), y, [0.1, 30.0, 1e7], w, tol=1e-11)


@pytest.mark.parametrize(("rows", "targets"), [(800, 40), (799, 40), (800, 41), (800, 1)])
@pytest.mark.parametrize("unit", [1, 1e30])
def test_products_agree_whatever_the_shape(rng, rows, targets, unit):
    X = (rng.random((rows, 200)) + np.arange(200)).astype("f4")
    Y = X @ rng.normal(size=(200, targets)) + rng.normal(size=(rows, targets))
    w = rng.integers(3, size=rows) * float(unit)
    w[: rows // 2] = 0.0  # all of one thread's share
    rounded = ridge_system(block_of(X, Y, w), True, unit, once=True).coefs(np.full(targets, unit))
    assert_allclose(
        rounded[:, 1:], np.atleast_2d(ours.Ridge(unit).partial_fit(X, Y, w).coef_), atol=1e-12
    )


@pytest.mark.parametrize("columns", [4, 160])
@pytest.mark.parametrize("size", [10, 1e3, 1e8])
def test_leave_one_out_of_a_row_with_its_own_column(rng, columns, size):
    X, y = rng.normal(size=(500, columns)), rng.normal(size=500)
    X[:, 0] = 0.0
    X[0, 0], X[1, 1] = size, size
    check_left_out(X, y, [0.1, 1.0, 1e7])


def test_leave_one_out_over_a_vast_range_of_alphas(rng):
    X = rng.normal(size=(60, 5))
    check_left_out(X[:, [0, 1, 2, 3, 4, 0]], X[:, 0] + rng.normal(size=60), [1e-12, 1.0, 1e3])


def test_leave_one_out_that_rounding_would_decide_is_refused(rng):
    X, y = rng.normal(size=(20, 30)) * 1e13, rng.normal(size=20)
    with pytest.raises(plumbfit.InputError, match="lost in rounding"):
        ours.RidgeCV().fit(sparse.csr_array(X), y)
    check_left_out(X, y, [0.1, 1.0])  # dense rows have a way in which nothing cancels
    X = rng.normal(size=(20, 5001)) * 1e6
    with pytest.raises(plumbfit.InputError, match="lost in rounding"):
        ours.RidgeCV().fit(X[[0, *range(20)]], rng.normal(size=21))


@pytest.mark.parametrize(("origin", "alpha"), [(1.7e13, 0.1), (1e9, 1e-8)])
def test_a_penalised_column_counts_however_far_from_the_origin(rng, origin, alpha):
    far = rng.normal(size=(8, 12)) + origin
    near, y = far - origin, rng.normal(size=8)
    centred = near - near.mean(axis=0)
    basis = np.linalg.qr(np.ones((8, 1)), "complete")[0][:, 1:]  # of what an intercept leaves
    rows = basis.T @ centred
    expected = rows.T @ np.linalg.solve(rows @ rows.T + alpha * np.eye(7), basis.T @ y)
    assert_allclose(ours.Ridge(alpha).fit(far, y).coef_, expected, atol=1e-11)
    scores = [ours.RidgeCV([alpha, 1]).fit(X, y).best_score_ for X in (far, near)]
    assert_allclose(*scores, rtol=1e-8)


def test_mistakes_are_named(rng):
    X, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    with pytest.raises(ValueError, match="intercept_init"):
        ours.SGDRegressor().fit(X, y, intercept_init=[1, 2])
    with pytest.raises(ValueError, match="number of alphas"):
        ours.Lasso.path(X, y, alphas=0)
    with pytest.raises(AttributeError, match="not fitted"):
        _ = ours.LinearRegression().rank_


def test_values_too_small_for_float32(rng):
    X = rng.normal(size=(1500, 500))
    y = X.sum(axis=1)
    assert_allclose(ours.Ridge().fit(X * 1e-50, y).coef_ * 1e50, X.T @ (y - y.mean()), atol=1e-8)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(40, 39), (40, 100), (10, 30), (100, 150)])
def test_leave_one_out_keeps_twelve_digits_on_small_wide_data(rng, shape, store):
    X, y = (rng.normal(size=shape) + 1) * 10, rng.normal(size=shape[0])
    check_left_out(X, y, [0.1, 1.0, 10.0, 100.0], store=store, tol=1e-12)


@pytest.mark.parametrize("columns", [600, 5100])
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_equal_rows_with_vast_opposite_targets(rng, columns, alpha):
    X, y, w = rng.normal(size=(20, columns)), rng.normal(size=20), np.r_[1, 2, np.ones(18)]
    X[1], y[:2] = X[0], 0.0
    apart = y + np.r_[2e10, -1e10, np.zeros(18)]
    got, expected = (table(ours.Ridge(alpha).fit(X, target, w)) for target in (apart, y))
    assert scaled_digits(got, expected, 1.0) >= 12


def test_a_target_far_from_zero_costs_the_slopes_nothing(rng):
    X = np.eye(500)[np.arange(3000) % 500]
    y, w = 1e7 + 1e-6 * rng.normal(size=3000), 10 ** rng.uniform(-4, 4, 3000)
    expected = ours.Ridge().partial_fit(X, y - 1e7, w).coef_
    assert_allclose(ours.Ridge().fit(X, y, w).coef_, expected, 0, 1e-12 * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(60, 4), (700, 170), (30, 170), (30, 600)])
@pytest.mark.parametrize("value", [np.nan, 1e200, 1e9])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_row_of_no_weight_has_no_say_in_alpha(rng, shape, value, store):
    X, w = rng.normal(size=shape), np.arange(shape[0]) > 0
    y, alphas = X[:, 0] + rng.normal(size=len(X)), [1e6, 1.0, 30.0]
    X[0, 1] = value
    fitted = ours.RidgeCV(alphas).fit(store(X), y, w)
    without = ours.RidgeCV(alphas).fit(X[1:], y[1:])
    assert fitted.alpha_ == without.alpha_
    assert fitted.best_score_ * len(y) == pytest.approx(without.best_score_ * (len(y) - 1))


@pytest.mark.parametrize("columns", [5, 170])
def test_the_dual_gap_ignores_the_origin(rng, columns):
    X = rng.normal(size=(700, columns))
    assert ours.Lasso(0.01).fit(X + 1e9, X.sum(axis=1) + rng.normal(size=700)).dual_gap_ < 1e-5
