import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, LassoCV, Ridge
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import plumbfit
from plumbfit import cross_validate, fit

FORMULA = "log(price) ~ mileage + age + make"


def test_arrays_agree_with_scikit_learn(arrays):
    X, y = arrays
    path = cross_validate(X, y, strengths=30, folds=7)
    expected = LassoCV(
        alphas=path.strengths / 2, cv=PredefinedSplit(np.arange(700) % 7), tol=1e-14
    ).fit(X, y)
    assert_allclose(path.fold_mse.T, expected.mse_path_, rtol=1e-9)
    assert path.best == 2 * expected.alpha_
    assert_allclose(path.model.coef, [expected.intercept_, *expected.coef_], atol=1e-9)
    assert not path.coef[0, 1:].any()


def test_folds_by_row_by_column_and_by_file(cars, tmp_path):
    cars["fold"] = np.arange(240) % 3
    for name, part in cars.groupby("fold"):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    options = {"penalty": "l2", "strengths": [1e-9, 1e-5, 1e-4, 1e-3, 1], "weights": "age"}
    expected = np.zeros(5)
    for k, l2 in enumerate(options["strengths"][::-1]):
        for fold, test in cars.groupby("fold"):
            errors = fit(FORMULA, cars[cars.fold != fold], weights="age", l2=l2).residuals(test)
            expected[k] += test.age @ errors**2 / cars.age.sum()
    for data, folds in ((iter([cars[:100], cars[100:]]), 3), (cars, "fold"), (tmp_path, "file")):
        assert_allclose(
            cross_validate(FORMULA, data, folds=folds, **options).mse, expected, rtol=1e-10
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": "file"}, "two folds"),
        ({"folds": 1001}, "limit"),
        ({"l1": 1}, "varies"),
        ({"folds": None}, "whole number"),
        ({"intercept": False}, r"0 \+"),
    ],
)
def test_bad_requests(cars, options, message):
    with pytest.raises(plumbfit.InputError, match=message):
        cross_validate(FORMULA, cars, **options)


@pytest.mark.parametrize(("penalty", "peer", "factor"), [("l1", Lasso, 0.5), ("l2", Ridge, None)])
def test_standardised_as_in_a_pipeline(arrays, tmp_path, penalty, peer, factor):
    def pipeline(strength, rows):
        estimator = peer(alpha=strength * (factor or rows.sum()), tol=1e-14)
        return make_pipeline(StandardScaler(), estimator).fit(X[rows], y[rows])

    X, y = arrays
    X = np.column_stack([X, np.full(700, 0.1)])
    path = cross_validate(
        X, y, penalty=penalty, strengths=6, folds=2, standardize=True, rule="one-se"
    )
    for fold, found in enumerate(path.fold_mse):
        held = np.arange(700) % 2 == fold
        errors = [y[held] - pipeline(s, ~held).predict(X[held]) for s in path.strengths]
        assert_allclose(found, np.square(errors).mean(axis=1), rtol=1e-9)
    path.model.save(tmp_path / "m.json")
    loaded, expected = plumbfit.load(tmp_path / "m.json"), pipeline(path.best, np.ones(700, bool))
    assert_allclose(loaded.predict(X), expected.predict(X), atol=1e-9)
    assert_allclose(path.coef[path.strengths == path.best][0], loaded.coef, atol=1e-9)
    assert np.abs(loaded.objective.gradient(loaded.coef)[loaded.coef != 0]).max() < 1e-8
    with pytest.raises(plumbfit.InputError, match="standardized"):
        plumbfit.solvers.CoordinateDescent().solve(loaded.objective)
    assert "standardize" in loaded.summary()
    X, y = np.vstack([X, 2 * X]), np.append(y, y)
    updated = loaded.update(X[700:], y[700:])
    assert_allclose(
        updated.predict(X), pipeline(path.best, np.ones(1400, bool)).predict(X), atol=1e-9
    )


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("start", ["", "0 + "])
def test_standardised_penalties_ignore_units(cars, penalty, start):
    formula, rescaled = f"log(price) ~ {start}mileage + age + make", cars.assign(age=cars.age * 1e9)
    first, second = (
        cross_validate(formula, data, penalty=penalty, strengths=8, standardize=True)
        for data in (cars, rescaled)
    )
    assert_allclose(first.mse, second.mse, rtol=1e-9)
    assert_allclose(first.model.predict(cars), second.model.predict(rescaled), rtol=1e-10)


def test_one_standard_error(arrays):
    least, path = cross_validate(*arrays), cross_validate(*arrays, rule="one-se")
    limit = (least.mse + least.fold_mse.std(axis=0, ddof=1) / 5**0.5)[least.mse.argmin()]
    assert path.best == least.strengths[least.mse <= limit].max() > least.best
    assert_allclose(path.model.coef, plumbfit.fit_arrays(*arrays, l1=path.best).coef, atol=1e-12)


@pytest.mark.parametrize("step", ["D", "5h", "ns"])
def test_folds_in_time_are_predicted_from_the_past(arrays, rng, step):
    X, y = arrays
    strengths = np.geomspace(1e3, 1e-3, 7)
    expected = LassoCV(alphas=strengths / 2, cv=TimeSeriesSplit(5), tol=1e-14).fit(X, y).mse_path_
    times = rng.permutation(700)
    days = pd.date_range("2020", periods=700, freq=step, unit="ns")
    data = pd.DataFrame(X).add_prefix("x").assign(y=y, day=days)
    shuffled = data.iloc[times]
    with warnings.catch_warnings(action="ignore"):  # the best strength may be at an end
        for given, order in (
            ((X[times], y[times]), times),
            ((X[times], y[times]), 2**62 + times),
            (("y ~ .", [shuffled[:99], shuffled[99:]]), "day"),
        ):
            path = cross_validate(*given, strengths=strengths, order=order)
            assert_allclose(path.fold_mse.T, expected, rtol=1e-9)


@pytest.mark.parametrize("options", [{"na": [-999]}, {"where": "x > 0"}])
def test_arrays_refuse_the_options_of_formulas(arrays, options):
    with pytest.raises(plumbfit.InputError, match="With arrays, pass only"):
        cross_validate(*arrays, **options)


def test_rows_of_one_time_share_a_fold(cars):
    cars["year"] = np.repeat([2003, 2001, 2002], [70, 100, 70])
    path = cross_validate(FORMULA, cars, penalty="l2", strengths=[0.1], order="year", folds=9)
    fits = {year: fit(FORMULA, cars[cars.year < year], l2=0.1) for year in (2002, 2003)}
    expected = [np.mean(m.residuals(cars[cars.year == year]) ** 2) for year, m in fits.items()]
    assert_allclose(path.fold_mse[:, 0], expected, rtol=1e-10)
