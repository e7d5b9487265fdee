"""The promise of min(15, 28 − 2·log₁₀κ) digits, against exact arithmetic and NIST."""

import numpy as np
import polars as pl
import pytest
from oracles import (
    DEPENDENT,
    NEARLY_DEPENDENT,
    REFERENCE,
    SEEN_BEFORE,
    conditioned,
    digits,
    exact_fit,
    quietly,
    reference_cases,
    scaled_digits,
)

import plumbfit

# The digits that the exact solution of the float64 matrix shares with NIST's certified values.
CEILINGS = {
    "Norris": 14.1, "Pontius": 13.5, "NoInt1": 14.7, "NoInt2": 15, "Filip": 7.6, "Longley": 14.6,
    "Wampler1": 15, "Wampler2": 13.2, "Wampler3": 15, "Wampler4": 15, "Wampler5": 15,
}  # fmt: skip


def check_promise(model, X, exact, weights=None):
    weighted = X * np.sqrt(1.0 if weights is None else weights[:, None])
    lengths = np.linalg.norm(weighted, axis=0)
    achieved = scaled_digits(model.coef, exact, lengths)
    assert achieved >= min(15, 28 - 2 * np.log10(np.linalg.cond(weighted / lengths)))
    assert model.digits <= achieved
    return min(achieved, 15) - model.digits


@pytest.mark.parametrize("condition", [1e2, 1e6, 1e8, 1e10, 1e12])
@pytest.mark.parametrize("weighted", [False, True])
def test_random_problems(rng, condition, weighted):
    gaps = []
    for trial in range(7):
        X = conditioned(rng, 300, 3 + trial, condition) * 10 ** rng.uniform(-5, 5, 3 + trial)
        y = X @ (
            rng.standard_normal(3 + trial) / X.std(axis=0)
        ) + 10.0**-trial * rng.standard_normal(300)
        weights = rng.lognormal(size=300) if weighted else None
        with quietly(NEARLY_DEPENDENT):
            model = plumbfit.fit_arrays(X, y, weights, intercept=False)
        gaps.append(check_promise(model, X, exact_fit(X, y, weights, intercept=False)[0], weights))
    assert np.median(gaps) <= 3


@pytest.mark.parametrize("condition", [1e6, 1e8, 1e10])
@pytest.mark.parametrize("period", [4, 8, 25])
def test_ten_million_repetitive_rows(rng, condition, period):
    X = conditioned(rng, period, 3, condition)
    y, weights = X @ [1.0, 2, 3] + 1e-3 * rng.standard_normal(period), rng.lognormal(size=period)
    repeats = 10**7 // period
    many = np.tile(X, (repeats, 1)), np.tile(y, repeats)
    with quietly(NEARLY_DEPENDENT):
        plain = plumbfit.fit_arrays(*many, intercept=False)
        weighted = plumbfit.fit_arrays(*many, np.tile(weights, repeats), intercept=False)
    check_promise(plain, X, exact_fit(X, y, intercept=False)[0])
    check_promise(weighted, X, exact_fit(X, y, weights, intercept=False)[0], weights)


@pytest.mark.parametrize("origin", [0, 2000, 1.76e9, -1e14])
def test_any_origin(rng, origin):
    x = origin + np.arange(600.0) / 4
    X, y = (
        np.column_stack([x, rng.standard_normal(600)]),
        1e9 + 0.05 * (x - origin) + rng.standard_normal(600),
    )
    model, (coef, se) = plumbfit.fit_arrays(X, y), exact_fit(X, y)
    assert digits(model.coef, coef) >= 15
    assert digits(model.se, se) >= 14.5
    assert np.mean(model.residuals(X, y) ** 2) == pytest.approx(model.mse, rel=1e-7)


def test_a_shift_that_stops_being_exact(rng):
    x = np.concatenate([1e6 + rng.random(900), rng.random(300), -1e30 * rng.random(300)])
    X, y = np.column_stack([x, 5 + rng.random(1500)]), rng.standard_normal(1500)
    assert digits(plumbfit.fit_arrays(X, y).coef, exact_fit(X, y)[0]) >= 15


@pytest.mark.parametrize(
    ("x_unit", "y_unit"), [(997, 997), (-997, -997), (997, 0), (0, -997), (-500, 400)]
)
@pytest.mark.parametrize("weight_unit", [0, 990, -990])
def test_values_near_the_ends_of_float64(arrays, x_unit, y_unit, weight_unit):
    X, y = arrays
    weights = np.linspace(1, 2, len(y))
    plain = plumbfit.fit_arrays(X, y, weights)
    model = plumbfit.fit_arrays(
        np.ldexp(X, x_unit), np.ldexp(y, y_unit), np.ldexp(weights, weight_unit)
    )
    units = np.array([y_unit, *[y_unit - x_unit] * 4])
    assert digits(model.coef, np.ldexp(plain.coef, units)) >= 15
    assert digits(model.se, np.ldexp(plain.se, units)) >= 14
    assert model.r2 == pytest.approx(plain.r2, rel=1e-14)
    assert model.loglik == pytest.approx(plain.loglik - len(y) * y_unit * np.log(2), rel=1e-11)
    assert digits(model.predict(np.ldexp(X, x_unit)), np.ldexp(plain.predict(X), y_unit)) >= 11


@pytest.mark.parametrize("unit", [1e300, 1e-300])
def test_a_coefficient_beyond_float64_is_an_error(arrays, unit):
    with pytest.raises(plumbfit.InputError, match="range of float64"):
        plumbfit.fit_arrays(arrays[0] / unit, arrays[1] * unit)


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge(arrays, intercept):
    X, y = arrays
    model = plumbfit.fit_arrays(X, y, l2=0.3, intercept=intercept)
    assert digits(model.coef, exact_fit(X, y, intercept=intercept, l2=0.3)[0]) >= 14
    assert model.mse == pytest.approx(np.mean(model.residuals(X, y) ** 2), rel=1e-13)
    penalty = 0.3 * np.sum(model.coef[intercept:] ** 2)
    assert model.objective.value(model.coef) == pytest.approx(model.mse + penalty, rel=1e-14)


@pytest.mark.parametrize("mixing", [0.3, 1e5], ids=["refined", "falls back"])
@pytest.mark.parametrize(
    ("intercept", "weighted", "l2"), [(True, False, 0), (False, True, 0), (True, True, 0.1)]
)
def test_the_route_for_wide_data_keeps_the_promise(rng, mixing, intercept, weighted, l2):
    """Against the exact kernel, which the tests above check and which naming the solver selects."""
    X = np.tile(rng.standard_normal((1500, 520)) + mixing * rng.standard_normal((1500, 1)), (3, 1))
    X[:, 0] += 1e9 * intercept
    y = X[:, 1:] @ rng.standard_normal(519) + 1e-6 * rng.standard_normal(4500)
    weights = rng.integers(5, size=4500) / 3 if weighted else None
    model, exact = (
        plumbfit.fit_arrays(X, y, weights, intercept=intercept, l2=l2, solver=s)
        for s in ("auto", "closed-form")
    )
    with quietly(SEEN_BEFORE):
        merged = model + model
    lengths = np.linalg.norm(np.c_[np.ones(4500), X][:, 1 - intercept :], axis=0)
    assert model.objective.moments.grade == ("refined" if mixing < 1 else "exact")
    assert scaled_digits(model.coef, exact.coef, lengths) >= 15
    assert digits(model.mse, exact.mse) >= 13
    assert l2 or digits(model.se, exact.se) >= 12
    assert merged.digits <= scaled_digits(merged.coef, exact.coef, lengths)


def test_categories_with_weights_and_an_offset(rng):
    level, x = rng.integers(4, size=400), 2000 + rng.random(400)
    y, w = level * x + rng.standard_normal(400), rng.random(400)
    indicators = np.eye(4)[level][:, 1:]
    coef, se = exact_fit(np.column_stack([indicators, x, indicators * x[:, None]]), y, w)
    model = plumbfit.fit("y ~ C(level) * x", {"y": y, "x": x, "level": level, "w": w}, weights="w")
    assert digits(model.coef, coef) >= 14.5
    assert digits(model.se, se) >= 14.5


@pytest.mark.parametrize(("name", "certified"), reference_cases("nist/certified.json"))
def test_nist_arrays(name, certified):
    table = pl.read_csv(REFERENCE / "nist" / f"{name}.csv", infer_schema_length=None).cast(
        pl.Float64
    )
    X = table.drop("y").to_numpy()
    X = X if name == "Longley" else X ** np.arange(1, certified["degree"] + 1)
    with quietly(NEARLY_DEPENDENT):
        model = plumbfit.fit_arrays(X, table["y"], intercept=certified["intercept"])
    assert model.rank == len(certified["estimate"])
    assert digits(model.coef, certified["estimate"]) >= CEILINGS[name] - 0.5
    assert digits(model.se, certified["std_error"]) >= (7 if name == "Filip" else 12)
    assert digits(model.r2, certified["r_squared"]) >= 9


@pytest.mark.parametrize(("name", "certified"), reference_cases("nist/certified.json"))
def test_nist_formulas(name, certified):
    terms = (
        ["."]
        if name == "Longley"
        else ["x"] + [f"I(x**{k})" for k in range(2, certified["degree"] + 1)]
    )
    formula = f"y ~ {int(certified['intercept'])} + " + " + ".join(terms)
    with quietly(NEARLY_DEPENDENT):
        model = plumbfit.fit(formula, REFERENCE / "nist" / f"{name}.csv")
    assert digits(model.coef, certified["estimate"]) >= (11 if name == "Filip" else 13)


@pytest.mark.parametrize(("name", "case"), reference_cases("traps/expected.json"))
def test_traps(name, case):
    with quietly(DEPENDENT):
        model = plumbfit.fit(
            case["formula"], REFERENCE / "traps" / f"{name}.csv", weights=case["weights"]
        )
    expected = np.array(case["coef"], float)
    assert (model.terms, model.df_resid) == (case["terms"], case["df_resid"])
    assert np.array_equal(np.isnan(model.coef), np.isnan(expected))
    assert digits(np.nan_to_num(model.coef), np.nan_to_num(expected)) >= 12
