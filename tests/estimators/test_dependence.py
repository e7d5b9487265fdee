"""Which estimators warn of dependent columns, and when. Any other warning is an error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

from plumbfit import PlumbfitWarning
from plumbfit import sklearn as ours

UNPENALISED = [
    ours.LinearRegression(),
    ours.Ridge(0),
    ours.Lasso(0),
    ours.RidgeCV([0.0], cv=3),
    ours.SGDRegressor(penalty=None, random_state=0),
]


@pytest.fixture
def repeated(rng):
    a, b, noise = rng.normal(size=(3, 60))
    return pd.DataFrame({"a": a, "b": b, "twice": 2 * a}), a + b + noise


@pytest.mark.parametrize("estimator", UNPENALISED, ids=repr)
def test_without_a_penalty_it_warns_once_by_name(repeated, estimator):
    with pytest.warns(PlumbfitWarning, match="twice = 2·a") as caught:
        clone(estimator).fit(*repeated)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "estimator", [ours.LinearRegression(), ours.Ridge(np.array([1, 0])), ours.Lasso(0)]
)
def test_several_targets_warn_once(repeated, estimator):
    X, y = repeated
    with pytest.warns(PlumbfitWarning, match="twice = 2·a") as caught:
        estimator.fit(X, np.column_stack([y, y**2]))
    assert len(caught) == 1


@pytest.mark.parametrize("name", sorted(set(ours.__all__) - {"LinearRegression"}))
def test_a_penalty_settles_it(repeated, name):
    assert np.isfinite(getattr(ours, name)().fit(*repeated).coef_).all()


@pytest.mark.parametrize("columns", [20, 500, 501])
def test_fewer_rows_than_terms_is_no_news(rng, columns):
    X, y = rng.normal(size=(20, columns)), rng.normal(size=20)
    expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    assert_allclose(ours.LinearRegression().fit(X, y).coef_, expected, atol=1e-12)


@pytest.mark.parametrize("targets", [1, 2])
def test_the_shortest_fit_far_from_the_origin(rng, targets):
    X, y = rng.normal(size=(40, 90)) + 10 ** rng.uniform(-1, 9, 90), rng.normal(size=(40, targets))
    near = X - X[0]
    expected = np.linalg.pinv(near - near.mean(axis=0), rcond=1e-10) @ y
    fitted = ours.LinearRegression().fit(X, y)
    assert_allclose(fitted.coef_, expected.T, atol=1e-11)
    assert_allclose(fitted.predict(X), y, atol=1e-5)


def test_partial_fit_judges_all_the_rows_so_far(repeated):
    X, y = repeated
    model = ours.LinearRegression().partial_fit(X[:3], y[:3])
    with pytest.warns(PlumbfitWarning, match="twice"):
        model.partial_fit(X[3:6], y[3:6])
    assert model.partial_fit(X[6:8].assign(twice=0.0), y[6:8]).rank_ == 3


@pytest.mark.parametrize("beside", [{}, {"other": np.cos(np.arange(3000))}])
def test_float32_shares(rng, beside):
    shares = rng.dirichlet([2, 2, 2], 3000).astype("f4")
    X = pd.DataFrame(shares, columns=list("abc")).assign(**beside)
    y = shares @ [10, 20, 30] + rng.normal(size=3000)
    with pytest.warns(PlumbfitWarning, match="c = -a - b"):
        model = ours.LinearRegression().fit(X, y)
    assert model.rank_ == 2 + len(beside)
    assert_allclose(model.coef_[:3], [-10, 0, 10], atol=0.3)


@pytest.mark.parametrize("estimator", [ours.LinearRegression(), ours.RidgeCV(), ours.LassoCV()])
def test_long_integers_beside_floats(rng, estimator):
    X = pd.DataFrame({"t": rng.integers(10**6, size=50), "x": rng.normal(size=50)})
    y = X.t + rng.integers(100, size=50)
    far = clone(estimator).fit(X.assign(t=X.t + 2**60), y + 2**60)
    assert_allclose(far.coef_, estimator.fit(X, y).coef_, rtol=1e-9)


@pytest.mark.parametrize("name", ours.__all__)
def test_names_follow_scikit_learns_rules(name):
    check_dataframe_column_names_consistency(name, getattr(ours, name)())


@pytest.mark.parametrize("targets", [1, 2])
def test_the_shortest_fit_does_not_rest_on_the_first_columns(rng, targets):
    X, Y = rng.normal(size=(30, 80)), rng.normal(size=(30, targets))
    X[:, 1:29] = X[:, :1] + 1e-9 * X[:, 1:29]
    expected = np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ (Y - Y.mean(axis=0))
    fitted = ours.LinearRegression().fit(X, Y)
    np.testing.assert_allclose(fitted.coef_, expected.T, rtol=0, atol=1e-13)
    np.testing.assert_allclose(fitted.predict(X), Y, rtol=0, atol=1e-12)
