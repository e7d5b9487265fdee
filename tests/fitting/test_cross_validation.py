import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LassoCV
from sklearn.model_selection import PredefinedSplit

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
