"""A target that leads must not be learned from before it is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import quietly
from term_checks import least_squares

import plumbfit


@pytest.fixture(autouse=True)
def _dropped():
    with quietly("Dropped"):
        yield


@pytest.fixture
def series(rng):
    return pd.DataFrame({"t": np.arange(63), "x": rng.normal(size=63), "y": rng.normal(size=63)})


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("options", [{"window": 10}, {"half_life": 5}])
def test_rolling_predictions_know_nothing_later(series, steps, options):
    def predicted(table):
        formula = f"lead(y, {steps}) ~ x"
        fits = plumbfit.fit_rolling(formula, table, order="t", predictions=True, **options)
        return fits["fit_predicted"][30], fits.row(30 - steps, named=True)

    value, earlier = predicted(series)
    assert value == pytest.approx(earlier["Intercept"] + earlier["x"] * series.x[30])
    assert predicted(series.assign(y=series.y + (series.t > 30)))[0] == pytest.approx(value)


def test_folds_in_time_wait_for_their_targets(series):
    path = plumbfit.cross_validate(
        "lead(y, 3) ~ x", series, order="t", folds=3, penalty="l2", strengths=[0.0]
    )
    x, y, expected = series.x.to_numpy(), series.y.to_numpy()[3:], []
    for start in (15, 30, 45):
        line, tested = least_squares(y[:start], x[:start]), slice(start + 2, start + 15)
        expected.append(np.mean((y[tested] - line[0] - line[1] * x[tested]) ** 2))
    assert_allclose(path.fold_mse[:, 0], expected)
    with pytest.raises(plumbfit.InputError, match="longer than the target's lead"):
        plumbfit.cross_validate("lead(y, 12) ~ x", series, order="t")


def test_solvers_are_compared_on_lags(series):
    found = plumbfit.compare("y ~ lag(x)", series[::-1], "closed-form", order="t", where="t > 5")
    assert_allclose(
        found.solutions["closed-form"].coef, least_squares(series.y[6:], series.x[5:-1])
    )
    assert "lag(x)" in plumbfit.lab("y ~ lag(x)", series, order="t").html
