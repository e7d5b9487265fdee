"""SGDRegressor.partial_fit: scikit-learn's steps with eta0, and its own without."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as theirs

import plumbfit
from plumbfit import sklearn as ours


def fed(model, X, y, batch, w=None):
    for start in range(0, len(y), batch):
        rows = slice(start, start + batch)
        model.partial_fit(X[rows], y[rows], sample_weight=None if w is None else w[rows])
    return model


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("average", [False, True, 45, 130, 1000])
@pytest.mark.parametrize("rate", ["constant", "invscaling", "adaptive"])
def test_scikit_learns_steps_and_average(rng, store, average, rate):
    X, w = store(rng.normal(size=(100, 3)) * (rng.random((100, 3)) < 0.7)), rng.random(100)
    y = X @ [1, 2, 3] + rng.normal(size=100) + 1
    options = {"eta0": 0.02, "learning_rate": rate, "average": average, "shuffle": False}
    both = [kind.SGDRegressor(max_iter=1, tol=None, **options) for kind in (ours, theirs)]
    mine, reference = (fed(model.fit(X, y), X, y, 20, w) for model in both)
    assert_allclose(
        [*mine.intercept_, *mine.coef_], [*reference.intercept_, *reference.coef_], 1e-6
    )
    assert mine.t_ == reference.t_


def test_an_adaptive_rate_reaches_what_a_constant_one_cannot(rng):
    X, noise = rng.normal(size=(200, 3)), rng.normal(size=200)
    model = ours.SGDRegressor(eta0=0.05, learning_rate="adaptive", random_state=0)
    assert model.fit(X, X[:, 0] + noise).n_iter_ < 100


@pytest.mark.parametrize("batch", [7, 1000])
def test_a_steady_stream_gives_the_fit_of_all_its_rows(rng, batch):
    X, w = rng.normal(size=(4000, 3)) * [1e6, 1, 0.1] + [0, 2000, 0], rng.random(4000)
    y = X @ [1e-6, 2, 30] + rng.normal(size=4000)
    model = fed(ours.SGDRegressor(), X, y, batch, w)
    assert_allclose(model.coef_, ours.Ridge(1e-4 * 4000).fit(X, y, w).coef_, rtol=1e-12)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("columns", [1, 100, 101])
def test_a_change_is_followed_in_any_units(rng, columns, store):
    rows, units = 8000 + 700 * columns, 10 ** rng.uniform(-3, 6, columns)
    X, slopes = rng.normal(size=(rows, columns)) * units, rng.choice([-1, 1], columns) / units
    X = store(X + 50 * units * (store is np.asarray))
    y = X @ slopes * np.where(np.arange(rows) < rows // 8, -1, 1) + 0.1 * rng.normal(size=rows)
    model = fed(ours.SGDRegressor(penalty=None, random_state=0), X, y, 500)
    assert_allclose(model.coef_, slopes, rtol=0.05)


@pytest.mark.parametrize("columns", [2, 101])
def test_an_average_forgets_nothing(rng, columns):
    X = rng.normal(size=(20_000, columns))
    y = X[:, 0] * np.repeat([3, 1], 10_000)
    model = fed(ours.SGDRegressor(average=True, random_state=0), X, y, 1000)
    assert model.coef_[0] == pytest.approx(2, abs=0.1)


def test_one_row_at_a_time_and_after_a_fit(rng):
    X = rng.normal(size=(1500, 101)) * 1e3 + 5e3
    y = X.sum(axis=1) + 1e3 * rng.normal(size=1500)
    assert fed(ours.SGDRegressor(random_state=0), X[:900], y[:900], 1).score(X, y) > 0.95
    fitted = pickle.loads(pickle.dumps(ours.SGDRegressor(random_state=0).fit(X, y)))
    assert fed(fitted, X[:20], y[:20], 1).score(X, y) > 0.985


def test_hashed_features(rng):
    words = rng.zipf(1.3, size=(12_000, 20)) % 50_000
    X = sparse.csr_array(
        (np.ones(words.size), words.ravel(), np.arange(12_001) * 20), (12_000, 50_000)
    )
    X.sum_duplicates()
    X.indices, X.indptr = X.indices.astype("i4"), X.indptr.astype("i4")
    y = X @ rng.normal(size=50_000) + rng.normal(size=12_000) + 7
    mine, reference = (
        fed(kind.SGDRegressor(random_state=0), X[:10_000], y[:10_000], 1000)
        for kind in (ours, theirs)
    )
    assert mine.score(X[10_000:], y[10_000:]) > reference.score(X[10_000:], y[10_000:])


@pytest.mark.parametrize(("columns", "eta0"), [(2, None), (101, None), (2, 0.01)])
def test_a_refused_batch_changes_nothing(rng, columns, eta0):
    X, y = rng.normal(size=(50, columns)), rng.normal(size=50)
    clean, upset = (ours.SGDRegressor(eta0=eta0, random_state=0).partial_fit(X, y) for _ in "ab")
    with pytest.raises(ValueError, match="NaN"):
        upset.partial_fit(np.where(X > 1, np.nan, X), y)
    if eta0:
        with pytest.raises(plumbfit.InputError, match="diverged"):
            upset.partial_fit(X * 100, y)
    assert_allclose(upset.partial_fit(X, y).coef_, clean.partial_fit(X, y).coef_, rtol=0)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("columns", [3, 101])
def test_it_goes_on_from_coefficients_that_came_from_elsewhere(rng, columns, store):
    X = store(rng.normal(size=(1000, columns)))
    y, moved = X @ np.ones(columns), X @ np.full(columns, 9)
    edited, preset = ours.SGDRegressor().partial_fit(X, y), ours.SGDRegressor()
    edited.coef_[:], preset.coef_ = 9, np.full(columns, 9.0)
    stepped = ours.SGDRegressor(eta0=0.005, random_state=0).fit(X, moved).set_params(eta0=None)
    for model in (edited, preset, stepped):
        assert_allclose(fed(model, X[:40], moved[:40], 20).coef_, 9, rtol=0.02)


def test_no_wild_fit_when_the_rows_first_match_the_terms(rng):
    X, y = rng.normal(size=(400, 20)) * 100, rng.normal(size=400)
    model = ours.SGDRegressor(random_state=0)
    errors = [
        np.mean((model.partial_fit(X[[k]], y[[k]]).predict(X) - y) ** 2) for k in range(10, 70)
    ]
    assert max(errors[10:]) < 4
