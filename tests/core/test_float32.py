"""Columns that came as float32 are dependent when their rounding explains the remainder."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import plumbfit
from plumbfit import PlumbfitWarning, fit_arrays

FORMULA = "y ~ a + b + c"


def dependent():
    return pytest.warns(PlumbfitWarning, match="depend")


@pytest.fixture
def shares(rng):
    X = rng.dirichlet([2, 2, 2], 3000).astype("f4")
    return X, X @ [10, 20, 30] + rng.normal(size=3000)


def columns_of(X, y):
    return dict(zip("abc", X.T, strict=True)) | {"y": y}


def without_the_last(X, y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), X[:, :-1]]), y)[0]


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, pl.DataFrame])
def test_shares_in_an_array(shares, form):
    X, y = shares
    with dependent():
        model = fit_arrays(form(X), y)
    assert model.rank == 3
    assert_allclose(model.coef[:3], without_the_last(X, y), rtol=1e-10)
    assert np.isfinite(model.predict(form(X))).all()
    with pytest.warns(PlumbfitWarning, match="cannot determine 5"):
        assert np.isnan(model.predict(form(X[:5] + np.float32(0.001)))).all()


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame])
def test_shares_in_a_table(shares, form):
    with dependent():
        model = plumbfit.fit(FORMULA, form(columns_of(*shares)))
    assert_allclose(model.coef[:3], without_the_last(*shares), rtol=1e-10)


def test_the_same_values_as_float64_are_kept(shares):
    X, y = shares
    with pytest.warns(PlumbfitWarning, match="nearly dependent"):
        assert fit_arrays(X.astype(float), y).rank == 4


@pytest.mark.parametrize("kind", ["softmax", "layer norm"])
def test_a_network_s_outputs(rng, kind):
    Z = rng.normal(size=(2000, 64)).astype("f4")
    centred = Z - Z.mean(axis=1, keepdims=True)
    X = special.softmax(Z, axis=1) if kind == "softmax" else centred / Z.std(axis=1, keepdims=True)
    with dependent():
        assert fit_arrays(X, rng.normal(size=2000)).rank == 64


@pytest.mark.parametrize(("roundings", "rank"), [(2, 2), (10, 3)])
def test_each_side_of_the_limit(rng, roundings, rank):
    x = rng.normal(size=4000)
    X = np.column_stack([x, x + 2 * roundings * 2.0**-24 * rng.normal(size=4000)]).astype("f4")
    with dependent():
        assert fit_arrays(X, x + rng.normal(size=4000)).rank == rank


def test_float64_columns_beside_them_keep_their_own_rule(rng):
    a, b, y = rng.normal(size=(3, 500))
    data = {"a": a.astype("f4"), "b": b, "c": b + 1e-9 * rng.normal(size=500), "y": y}
    with pytest.warns(PlumbfitWarning, match="nearly dependent"):
        assert plumbfit.fit(FORMULA, data).rank == 4


def test_it_survives_adding_and_saving(shares, tmp_path):
    X, y = shares
    with dependent():
        first, second = fit_arrays(X[:1000], y[:1000]), fit_arrays(X[1000:], y[1000:])
    first.save(tmp_path / "model.json", moments=True)
    for model in (plumbfit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(first))):
        with dependent():
            both = [model + second, model.update(X[1000:].astype(float), y[1000:])]
        for total in both:
            assert_allclose(total.coef[:3], without_the_last(X, y), rtol=1e-10)


def test_groups_and_windows(shares):
    X, y = shares
    data = pl.DataFrame(columns_of(X, y) | {"g": np.arange(3000) % 3})
    groups = plumbfit.fit_groups(FORMULA, data, "g")
    windows = plumbfit.fit_rolling(FORMULA, data, 500)[499:]
    assert {*groups["fit_status"], *windows["fit_status"]} == {"rank_deficient"}
    terms = ["Intercept", "a", "b"]
    assert_allclose(groups[terms].row(1), without_the_last(X[1::3], y[1::3]), rtol=1e-10)
    assert_allclose(windows[terms].row(0), without_the_last(X[:500], y[:500]), rtol=1e-10)


def test_ridge_solves_the_values_as_they_are(shares):
    X, y = shares
    as_float64 = fit_arrays(X.astype(float), y, l2=1e-16)
    assert_allclose(fit_arrays(X, y, l2=1e-16).coef, as_float64.coef, rtol=1e-12)
