"""64-bit integers lose no digits: moving a column by a constant leaves the slopes alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import plumbfit
from plumbfit import fit_arrays
from plumbfit.solvers import LSMR

STARTS = [np.int64(1_700_000_000_000_000_001), np.int64(-(2**63)), np.uint64(2**64 - 2**24)]


def moved(values, start):
    return values.astype(start.dtype) + start


@pytest.fixture
def near(rng):
    X = rng.integers(0, 2**23, (400, 2))
    return X, (X @ [3, 1]) // 4 + rng.integers(0, 1000, 400)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_the_fit_and_all_that_reads_rows(near, rng, start, form):
    X, y = near
    weights, far, far_y = rng.uniform(1, 2, 400), form(moved(X, start)), moved(y, start)
    expected = fit_arrays(X.astype(float), y, weights, cov="HC3")
    model = fit_arrays(far, far_y, weights, cov="HC3")
    assert_allclose(model.coef[1:], expected.coef[1:], rtol=1e-14)
    assert_allclose(model.se[1:], expected.se[1:], rtol=1e-9)
    assert_allclose(model.residuals(far, far_y), expected.residuals(X, y), atol=1e-6)
    assert_allclose(fit_arrays(far, y, weights).predict(far), expected.predict(X), rtol=1e-12)
    assert model.score(far, far_y, weights) == pytest.approx(expected.r2, abs=1e-13)
    first = fit_arrays(far[:200], far_y[:200], weights[:200])
    updated = first.update(far[200:], far_y[200:], weights[200:])
    assert_allclose(updated.coef[1:], expected.coef[1:], rtol=1e-14)


@pytest.mark.parametrize("start", [2**53 - 2**22, 2**53, 2**53 - 2**23])
def test_around_the_last_exact_integer(near, start):
    X, y = near
    assert_allclose(fit_arrays(X + start, y).coef[1:], fit_arrays(X, y).coef[1:], rtol=1e-14)


def test_a_saved_model(near, tmp_path):
    X, y = near
    fit_arrays(X, y + STARTS[0]).save(tmp_path / "model.json")
    residuals = plumbfit.load(tmp_path / "model.json").residuals(X, y + STARTS[0])
    assert_allclose(residuals, fit_arrays(X, y).residuals(X, y), atol=1e-6)


def test_solvers_that_go_back_to_the_rows(near):
    X, y = near
    model = fit_arrays(X + STARTS[0], y + STARTS[0], solver=LSMR())
    assert_allclose(model.coef[1:], fit_arrays(X, y).coef[1:], rtol=1e-10)


@pytest.mark.parametrize("shape", [(20, 5001), (4200, 510)])
def test_wide_problems(rng, shape):
    X, y = rng.integers(0, 2**20, shape), rng.integers(0, 2**20, shape[0])
    model = fit_arrays(X + STARTS[0], y + STARTS[0])
    assert_allclose(model.coef[1:], fit_arrays(X.astype(float), y).coef[1:], atol=1e-12)


def test_folds(near):
    X, y = near
    far, expected = (
        plumbfit.cross_validate(Z, y, penalty="l2", strengths=4) for Z in (X + STARTS[0], X)
    )
    assert_allclose(far.model.coef[1:], expected.model.coef[1:], rtol=1e-13)
