"""Weights that span the range give the right fit, or are refused by name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, NEARLY_DEPENDENT, exact_fit, quietly

import plumbfit
from plumbfit import InputError, fit_arrays
from plumbfit.sklearn import Lasso, LinearRegression, RidgeCV

FORMULA = "y ~ 0 + x"

ROUTES = {
    "arrays": lambda d: fit_arrays(d["x"], d["y"], d["w"], intercept=False).coef[0],
    "descent": lambda d: fit_arrays(d["x"], d["y"], d["w"], intercept=False, positive=True).coef[0],
    "formula": lambda d: plumbfit.fit(FORMULA, d, weights="w").coef[0],
    "groups": lambda d: plumbfit.fit_groups(FORMULA, d, "g", weights="w")["x"][0],
    "windows": lambda d: plumbfit.fit_rolling(FORMULA, d, 20, weights="w")["x"][-1],
}
for kind in (LinearRegression(), Lasso(1e-90), RidgeCV([1e-20])):
    ROUTES[type(kind).__name__] = lambda d, kind=kind: (
        kind.set_params(fit_intercept=False).fit(d["x"][:, None], d["y"], d["w"]).coef_[0]
    )


def ratios(rng, decades):
    x = 10 ** np.linspace(-decades, decades, 20)
    return {"x": x, "y": x * rng.uniform(1, 3, 20), "w": 1 / x**2, "g": np.zeros(20, int)}


@pytest.mark.parametrize("route", ROUTES)
def test_products_that_fit_in_float64(rng, route):
    data = ratios(rng, 30)
    assert ROUTES[route](data) == pytest.approx(np.mean(data["y"] / data["x"]), rel=1e-12)


@pytest.mark.parametrize("route", ROUTES)
def test_products_that_do_not(rng, route):
    with pytest.raises(InputError, match="weights span"):
        ROUTES[route](ratios(rng, 100))


def test_every_span_between(rng):
    refused = []
    for decades in range(40, 150, 2):
        data = ratios(rng, decades)
        try:
            found = ROUTES["arrays"](data)
        except InputError:
            refused.append(decades)
        else:
            assert found == pytest.approx(np.mean(data["y"] / data["x"]), rel=1e-14)
    assert 60 < refused[0] < 100


def test_halves_that_fit_only_apart(rng):
    data = ratios(rng, 100)
    halves = [{name: column[half] for name, column in data.items()} for half in np.s_[:10, 10:]]
    first, second = (plumbfit.fit(FORMULA, half, weights="w") for half in halves)
    with pytest.raises(InputError, match="weights span"):
        first + second


@pytest.mark.parametrize("heavy", [1, 2, 3])
def test_a_few_heavy_rows(rng, heavy):
    X, y, weights = rng.normal(size=(30, 3)), rng.normal(size=30), np.ones(30)
    weights[:heavy] = 1e15
    with quietly(NEARLY_DEPENDENT):
        assert_allclose(fit_arrays(X, y, weights).coef, exact_fit(X, y, weights)[0], rtol=1e-10)
    for weight in (1e25, 1e40, 1e300):
        weights[:heavy] = weight
        with pytest.raises(InputError, match="weights span"):
            fit_arrays(X, y, weights)
    with pytest.raises(InputError, match="weights span"):
        fit_arrays(X[heavy:], y[heavy:]).update(X[:heavy], y[:heavy], 1e40)


def test_unweighted_rows_beside_tiny_weights(rng):
    X, y = rng.normal(size=(30, 2)) * 4e18, rng.normal(size=30)
    model = fit_arrays(X[1:], y[1:])
    assert_allclose(model.update(X[:1], y[:1], 1e-300).coef, model.coef, rtol=1e-14)


@pytest.mark.parametrize("bandwidth", [0.01, 0.1, 1])
def test_a_gaussian_kernel(rng, bandwidth):
    x = np.linspace(-4, 4, 801)
    X, y = np.column_stack([x, x**2]), np.sin(x) + rng.normal(size=801)
    weights = np.exp(-((x / bandwidth) ** 2) / 2)
    assert_allclose(fit_arrays(X, y, weights).coef, exact_fit(X, y, weights)[0], rtol=1e-13)
    data = {"x": x, "y": y, "w": weights, "g": np.where(x < 3, "near", "remote")}
    expected = (
        exact_fit(np.column_stack([x, x >= 3]), y, weights)[0]
        if bandwidth > 0.05
        else exact_fit(x, y, weights)[0]
    )
    with quietly("only one level"):
        assert plumbfit.fit("y ~ x + g", data, weights="w").params["x"] == pytest.approx(
            expected[1]
        )


def test_a_kernel_with_a_repeated_column(rng):
    x = np.linspace(-4, 4, 801)
    weights, y = np.exp(-((x / 0.1) ** 2)), rng.normal(size=801)
    with quietly(DEPENDENT):
        model = fit_arrays(np.column_stack([x, 2 * x]), y, weights)
    assert_allclose(model.coef[:2], exact_fit(x, y, weights)[0], rtol=1e-13)


def test_a_dependent_column_is_not_blamed_on_uneven_weights(rng):
    levels, y = np.arange(60) % 20, rng.normal(size=60)
    weights = 10.0 ** np.append(6, rng.uniform(-6, 0, 59))
    with pytest.warns(match="depend"):
        model = plumbfit.fit_arrays(np.eye(20)[levels], y, weights)
    means = np.bincount(levels, weights * y) / np.bincount(levels, weights)
    assert_allclose(model.predict(np.eye(20)), means, rtol=1e-12)
