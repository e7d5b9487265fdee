"""Wide data with huge columns that move together, against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from plumbfit import fit_arrays
from plumbfit import sklearn as ours
from plumbfit.core.data.matrices import block_of
from plumbfit.core.moments import TERM_LIMIT
from plumbfit.core.objectives.objective import Penalty
from plumbfit.core.objectives.turning import Turn
from plumbfit.core.objectives.wide import WideLeastSquares

ROWS = 12
ROUTES = [(np.array, 600), (np.array, TERM_LIMIT + 1), (sparse.csr_array, TERM_LIMIT + 1)]


def events(rng, width, kind, span=10**9):
    """Whole numbers: a few large columns, and rare flags. The target follows a duration."""
    X = np.zeros((ROWS, width))
    X[:, 10:200] = rng.random((ROWS, 190)) < 0.1
    start, duration, other = rng.integers(0, [span, 100, 1000], (ROWS, 3)).T
    X[:, [7, 2, 4]] = np.transpose(
        {
            "start and end": [start, start + duration, other],
            "and a repeat": [start, start + duration, 3 * start],
            "other units": [other * 2.0**40, other * 50 + duration, other * 2.0**70],
        }[kind]
    )
    return X, duration + rng.integers(0, 3, ROWS)


def exact_ridge(X, y, weights, alpha, intercept):
    """The slopes and the intercept, from (XXᵀ + alpha/w)·a + b = y and Σa = 0."""
    used, rows = X.any(axis=0), len(X)
    Z = np.frompyfunc(int, 1, 1)(X[:, used])
    system = np.full((rows + 1, rows + 2), Fraction(0))
    system[:rows, :rows] += Z @ Z.T + np.diag([Fraction(alpha) / int(w) for w in weights])
    system[:rows, -1] += y.tolist()
    if intercept:
        system[rows, :rows] = system[:rows, rows] = Fraction(1)
    for k in range(rows + intercept):
        pivot = system[k] / system[k, k]
        system -= np.outer(system[:, k], pivot)
        system[k] = pivot
    slopes = np.full(X.shape[1], Fraction(0))
    slopes[used] = system[:rows, -1] @ Z
    return slopes, system[rows, -1]


@pytest.mark.parametrize(("form", "width"), ROUTES)
@pytest.mark.parametrize("kind", ["start and end", "and a repeat", "other units"])
@pytest.mark.parametrize(("alpha", "intercept"), [(0, True), (2**-20, False), (1, True)])
def test_their_difference_keeps_its_slope(rng, form, width, kind, alpha, intercept):
    X, y = events(rng, width, kind)
    weights = rng.integers(1, 4, ROWS)
    slopes = exact_ridge(X, y, weights, alpha, intercept)[0].astype(float)
    fitted = ours.Ridge(alpha, fit_intercept=intercept).fit(form(X), y, weights)
    assert_allclose(fitted.coef_, slopes, 0, 1e-6 * np.abs(slopes).max())
    if width > TERM_LIMIT:
        model = fit_arrays(form(X), y, weights, intercept=intercept, l2=alpha / weights.sum())
        assert_allclose(model.coef[intercept:], slopes, 0, 1e-6 * np.abs(slopes).max())


@pytest.mark.parametrize(("form", "width"), [*ROUTES, (sparse.csr_array, 600)])
def test_leave_one_out_sees_their_difference(rng, form, width):
    X, y = events(rng, width, "start and end", span=10**7)
    squares = []
    for row, others in enumerate(~np.eye(ROWS, dtype=bool)):
        slopes, level = exact_ridge(X[others], y[others], np.ones(ROWS - 1), 1, True)
        squares.append(float(X[row].astype(int).astype(object) @ slopes + level - int(y[row])) ** 2)
    # A row of no weight may hold anything.
    X, y = np.vstack([X, np.full(width, 1e100)]), np.append(y, 0)
    fitted = ours.RidgeCV([1.0]).fit(form(X), np.column_stack([y, -y]), np.arange(ROWS + 1) < ROWS)
    assert_allclose(fitted.best_score_, -np.sum(squares) / (ROWS + 1), 1e-6)


def test_more_than_a_hundred_may_move_together(rng):
    rows, count = 200, 150
    X, delays = rng.normal(size=(rows, 800)), rng.integers(0, 100, (rows, count))
    start, y = rng.integers(0, 10**9, rows), delays @ rng.normal(size=count)
    X[:, :count] = start[:, None] + delays
    # In a basis whose first vector is constant, the start is in one column, and nothing cancels.
    basis = np.linalg.qr(np.column_stack([np.ones(count), np.eye(count)[:, 1:]]))[0]
    Z = np.column_stack([delays @ basis, X[:, count:]])
    Z[:, 0] += start * basis[:, 0].sum()
    sizes = np.linalg.norm(Z := Z - Z.mean(axis=0), axis=0)
    sides = np.vstack([Z, np.eye(800)]) / sizes, np.pad(y - y.mean(), (0, 800))
    slopes = np.linalg.lstsq(*sides)[0] / sizes
    slopes[:count] = basis @ slopes[:count]
    assert_allclose(ours.Ridge().fit(X, y).coef_, slopes, 0, 1e-6 * np.abs(slopes).max())


def dominated(rng, width, span):
    """The target is a huge column and a large one, and a little more."""
    X = (rng.random((ROWS, width)) < 0.05).astype(float)
    X[:, :2] = rng.integers(0, [span, 3000], (ROWS, 2))
    return X, X[:, :2].sum(axis=1).astype(int) + rng.integers(0, 5, ROWS)


@pytest.mark.parametrize(("form", "width"), ROUTES)
@pytest.mark.parametrize("span", [10**5, 10**9])
@pytest.mark.parametrize(("alpha", "intercept"), [(0, True), (0, False), (2**-20, True), (1, True)])
def test_a_huge_target_does_not_leak_into_small_columns(rng, form, width, span, alpha, intercept):
    X, y = dominated(rng, width, span)
    weights = rng.integers(1, 4, ROWS)
    slopes = exact_ridge(X, y, weights, alpha, intercept)[0].astype(float)
    fitted = ours.Ridge(alpha, fit_intercept=intercept).fit(form(X), y, weights)
    assert_allclose(fitted.coef_, slopes, 0, 1e-9 + 1e-15 * span)


@pytest.mark.parametrize(("form", "width"), [*ROUTES, (sparse.csr_array, 600)])
@pytest.mark.parametrize("intercept", [True, False])
def test_nor_into_leave_one_out(rng, form, width, intercept):
    X, y = dominated(rng, width, 10**8)
    predictions = []
    for row, others in enumerate(~np.eye(ROWS, dtype=bool)):
        slopes, level = exact_ridge(X[others], y[others], np.ones(ROWS - 1), 1, intercept)
        predictions.append(float(X[row].astype(int).astype(object) @ slopes + level * intercept))
    X, Y = np.vstack([X, np.full(width, 1e100)]), np.outer(np.append(y, 0), [1, -1])
    model = ours.RidgeCV(
        [1.0], fit_intercept=intercept, scoring="neg_mean_squared_error", store_cv_results=True
    )
    found = model.fit(form(X), Y, np.arange(ROWS + 1) < ROWS).cv_results_[:ROWS, :, 0]
    assert_allclose(found, np.outer(predictions, [1, -1]), 0, 1e-5)


def test_too_few_iterations_for_a_rough_solve_are_reported(rng):
    X, y = dominated(rng, TERM_LIMIT + 1, 10**9)
    for most in range(1, 8):
        with pytest.warns(ConvergenceWarning):
            assert ours.Ridge(0, max_iter=most).fit(sparse.csr_array(X), y).n_iter_ == most


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_shortest_fit_keeps_its_digits_when_small_columns_come_first(rng, form):
    X = rng.integers(-9, 10, (ROWS, 40)).astype(float)
    X[:, 20:] *= 2.0**20
    X[:, -3:] *= 2.0**20
    y = rng.integers(0, 100, ROWS)
    slopes = exact_ridge(X, y, np.ones(ROWS), 0, False)[0].astype(float)
    fitted = ours.Ridge(0, fit_intercept=False).fit(form(X), y)
    assert_allclose(fitted.coef_, slopes, 0, 1e-11 * np.abs(slopes).max())


def test_large_columns_that_stand_apart_are_not_made_dense(rng):
    X = (rng.random((60, 300)) < 0.1).astype(float)
    X[:, :20] = 1e6 * np.eye(60, 20)
    X[:, 20] = X[:, 0] + X[:, 21]
    problem = WideLeastSquares.of(block_of(sparse.csr_array(X), X[:, 30]), True, Penalty())
    assert sorted(Turn.of(problem, 1e4).columns) == [0, 20]
