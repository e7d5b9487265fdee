"""Each kernel that indexes by data, at the ends of its arrays. `test_bounds` runs these again."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import plumbfit
from plumbfit.sklearn import Lasso
from plumbfit.solvers import SGD


def least_squares(X, y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), y)[0]


@pytest.fixture(params=[255, 257])
def rows(request, rng):
    count = request.param
    X = rng.normal(size=(count, 3)) * (rng.random((count, 3)) < 0.5)
    X[[0, -1]] = 0.0
    return X, X.sum(axis=1) + rng.normal(size=count), rng.integers(7, size=count)


def test_sparse_columns(rows):
    X, y, _ = rows
    model, expected = plumbfit.fit_arrays(sparse.csr_array(X), y), least_squares(X, y)
    assert_allclose(model.predict(sparse.csr_array(X)), expected[0] + X @ expected[1:])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_shuffled_rows(rows, form):
    X, y, _ = rows
    model = plumbfit.fit_arrays(form(X), y, solver=SGD(batch_size=4))
    assert_allclose(model.coef, least_squares(X, y), atol=0.05)


def test_descent_on_sparse_columns(rng):
    X = sparse.random_array((600, 201), density=0.01, format="csr", random_state=rng)
    y = rng.normal(size=600)
    exact = plumbfit.fit_arrays(X, y, l1=2e-4).coef[1:]
    assert_allclose(Lasso(1e-4).fit(X, y).coef_, exact, atol=1e-9)


def test_levels_and_clusters(rows):
    X, y, g = rows
    data = {"x": X[:, 0], "y": y, "g": g, "c": np.arange(len(y)) % 20}
    model = plumbfit.fit("y ~ x + C(g)", data, cov=plumbfit.Cluster("c"))
    assert_allclose(model.coef, least_squares(np.column_stack([X[:, 0], np.eye(7)[g, 1:]]), y))
    assert np.isfinite(model.se).all()
    assert np.isfinite(model.with_cov("HC1", data).se).all()


def test_groups_and_windows(rows):
    X, y, g = rows
    x = X[:, 0] + np.arange(len(y))
    data, last = {"x": x, "y": y, "g": g}, g == 6
    groups, windows = (
        plumbfit.fit_groups("y ~ x", data, "g"),
        plumbfit.fit_rolling("y ~ x", data, 9),
    )
    assert_allclose(groups["Intercept", "x"].row(-1), least_squares(x[last], y[last]))
    assert_allclose(windows["Intercept", "x"].row(-1), least_squares(x[-9:], y[-9:]))
    options = {"order": np.arange(len(y)), "predictions": True}
    by_time = plumbfit.fit_rolling("y ~ x", data, "9i", **options)
    fading = plumbfit.fit_rolling("y ~ x", data, half_life=1e12, **options)
    assert_allclose(by_time["x"][-1], windows["x"][-1])
    assert_allclose(fading["Intercept", "x"].row(-1), least_squares(x, y))


def test_many_levels_and_columns(rng):
    g, X = np.arange(400) % 75, rng.normal(size=(400, 21))
    X, y = np.c_[X[:, :2], np.eye(75)[g, 1:], X[:, 2:]], rng.normal(size=400)
    model = plumbfit.fit_arrays(X, y)
    assert_allclose(model.coef, least_squares(X, y))
    assert np.isfinite(model.se).all()


def test_pieces_at_and_beyond_the_knots():
    x, new = np.arange(9.0), np.array([-3.0, 0, 4, 8, 11])
    for term in ("bs(x, 5)", "bs(x, 3, degree=1)"):
        model = plumbfit.fit(f"y ~ {term}", {"x": x, "y": 2 * x + 1})
        assert_allclose(model.predict({"x": new}), 2 * new + 1)


@pytest.mark.parametrize("effects", ["a", "a + b", "a + b + g + c"])
def test_absorbed_effects(rows, effects):
    X, y, g = rows
    row = np.arange(len(y))
    levels = {"a": row // 4, "b": (row + 2) // 4, "g": g, "c": row % 2}
    data = {"x": X[:, 0], "y": y, "k": row % 3, **levels}
    model = plumbfit.fit(f"y ~ x + C(k) | {effects}", data, cov=plumbfit.Cluster("a"))
    indicators = [np.eye(70)[levels[name]] for name in effects.split(" + ")]
    columns = np.column_stack([X[:, 0], np.eye(3)[row % 3, 1:], *indicators])
    assert_allclose(model.coef, least_squares(columns, y)[1:4])
