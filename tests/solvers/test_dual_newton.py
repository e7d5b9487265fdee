"""An elastic net with far more slopes in use than rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from plumbfit import sklearn as ours
from plumbfit.core.moments import TERM_LIMIT
from plumbfit.solvers import working_set


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("positive", [True, False])
def test_it_is_optimal_without_large_correlations(rng, monkeypatch, form, intercept, positive):
    X = rng.normal(size=(25, TERM_LIMIT + 1)) + rng.random(TERM_LIMIT + 1)
    X[:, 3], y, weights = 2.0, 100 * rng.normal(size=25), rng.integers(0, 4, 25)
    form_of, sizes = working_set._form_of, []
    monkeypatch.setattr(
        working_set, "_form_of", lambda *given: sizes.append(len(given[1])) or form_of(*given)
    )
    model = ours.ElasticNet(10, l1_ratio=0.01, fit_intercept=intercept, positive=positive)
    slopes = model.fit(form(X), y, weights).coef_
    assert np.count_nonzero(slopes) > 600 > max(sizes)
    pulls = weights / weights.sum() * (y - model.predict(X)) @ X
    shrunk = np.sign(pulls) * np.maximum((pulls if positive else np.abs(pulls)) - 0.1, 0)
    assert_allclose(slopes, shrunk / 9.9, 0, 1e-11)


def test_a_path_is_that_of_descent(rng, monkeypatch):
    X, y = rng.normal(size=(20, 700)), 100 * rng.normal(size=20)
    model = ours.ElasticNetCV(l1_ratio=0.05, alphas=6, cv=2)
    found = model.fit(X, y).mse_path_
    monkeypatch.setattr(working_set, "dual_newton", lambda *_: None)
    assert_allclose(found, model.fit(X, y).mse_path_, 1e-11)
