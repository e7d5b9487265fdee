"""Pictures of fits whose sample, rounding or missing cells could mislead them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_effect_plots import drawn
from test_pages import data_of
from test_report import sentences, stated

import plumbfit
from plumbfit import plot

pytestmark = pytest.mark.filterwarnings("ignore::plumbfit.PlumbfitWarning")


def test_the_surface_of_a_sample(rng):
    x, z, noise = rng.normal(size=(3, 4000))
    rows = {"x": x, "z": z, "y": x * z + noise}
    model = plumbfit.fit("y ~ x * z", rows)
    dots, surface = plot.fit(model, rows).data
    assert len(dots.x) == 3000
    farthest = np.abs(model.residuals(rows)).argsort()[-50:] + 1
    assert "x" in np.array(dots.marker.symbol)[np.isin(dots.customdata, farthest)]
    assert_allclose(surface.z[3], model.predict({"x": surface.x, "z": [surface.y[3]] * 25}))


def test_without_a_surface_a_column_is_drawn(rng):
    x, z = rng.choice([-12.0, -5.0, 5.0, 12.0], 100), rng.normal(size=100)
    rows = {"x": x, "z": z, "y": 1 / x + z + rng.normal(size=100)}
    model = plumbfit.fit("y ~ z + I(1 / x)", rows)
    curve = drawn(plot.fit(model, rows), "fit")
    assert_allclose(curve.y[0], model.predict(rows | {"z": 0 * z + curve.x[0]}).mean())


def test_two_columns_that_cannot_move_alone_get_the_reason(rng):
    built = rng.uniform(1950, 2020, 50)
    rows = {"built": built, "sold": built + rng.uniform(1, 9, 50), "y": rng.normal(size=50)}
    with pytest.raises(plumbfit.InputError, match="make it a column"):
        plot.fit(plumbfit.fit("y ~ log(sold - built)", rows), rows)


@pytest.fixture
def rare(rng):
    """Three rows that no sample has a reason to keep, as a penalised fit has no leverage."""
    x, noise = rng.normal(size=(2, 60_000))
    flag = np.arange(60_000) < 3
    text = np.where(flag, "odd", "usual")
    y = x + np.where(flag, 4, noise)
    return {"x": x, "flag": flag, "dummy": flag * 1.0, "text": text, "y": y}


@pytest.mark.parametrize(
    ("term", "name"), [("flag", "flag"), ("dummy", "dummy"), ("I(text == 'odd')", "text")]
)
def test_a_value_that_the_sample_lacks_is_still_told(rare, term, name):
    model = plumbfit.fit(f"y ~ x + {term}", rare, l2=1e-9)
    assert drawn(plot.fit(model, rare, term=name), "fit + residual").customdata.min() > 3
    (sentence,) = sentences(plumbfit.report(model, rare), name)
    assert stated(sentence)[0] == pytest.approx(4, abs=0.02)


def test_a_lagged_flag_that_the_sample_lacks(rare):
    rows = rare | {"time": np.arange(60_000), "y": np.roll(rare["y"], 1)}
    model = plumbfit.fit("y ~ lag(x) + lag(flag)", rows, order="time", l2=1e-9)
    (sentence,) = sentences(plumbfit.report(model, rows), "lag(flag)")
    assert stated(sentence)[0] == pytest.approx(4, abs=0.02)


def test_a_value_that_the_sample_of_an_array_lacks(rare):
    X = np.column_stack([rare["x"], rare["dummy"]])
    model = plumbfit.fit_arrays(X, rare["y"], l2=1e-9)
    curve = drawn(plot.fit(model, X, rare["y"], term="x1"), "fit")
    assert curve.y[-1] - curve.y[0] == pytest.approx(model.coef[2])
    assert plot.fit(model, X, rare["y"]).data[1].y[-1] == 1


def test_a_duration_is_told_in_days(rng):
    hours = rng.integers(1, 10, 200)
    rows = {"wait": hours.astype("timedelta64[h]"), "y": hours + rng.normal(0, 1e-3, 200)}
    model = plumbfit.fit("y ~ wait", rows)
    (sentence,) = sentences(plumbfit.report(model, rows), "wait")
    assert sentence.startswith("For each increase of 0.1 days,")
    assert stated(sentence)[0] == pytest.approx(2.4, abs=0.01)
    assert plot.fit(model, rows).layout.xaxis.title.text == "wait, in days"


def test_formulas_that_drop_other_rows_do_not_compare(rng):
    x, z, y = rng.normal(size=(3, 60))
    row = np.arange(60)
    rows = {"x": np.where(row < 9, np.nan, x), "z": np.where(row > 50, np.nan, z), "y": y}
    with pytest.raises(plumbfit.InputError, match="other complete rows"):
        plot.validation_curve(["y ~ x", "y ~ z"], rows)
    formulas, weights = ["y ~ x", "y ~ x + I(x**2)"], row % 3
    training = plot.validation_curve(formulas, rows, weights=weights).data[0].y
    assert_allclose(training, [plumbfit.fit(f, rows, weights=weights).mse for f in formulas])


@pytest.mark.parametrize(
    ("formula", "terms"),
    [("x + I(x / 3 * (3 / x))", None), ("a + b", None), ("x + far", ["far", "x"])],
)
def test_the_lab_does_not_fit_the_rounding_of_a_dependent_column(rng, formula, terms):
    x, y = rng.normal(size=(2, 30))
    rows = {"x": x, "far": 1e6 - x / 1000, "a": np.float32(x), "b": np.float32(3 * x), "y": y}
    model = plumbfit.fit(f"y ~ {formula}", rows)
    assert np.isnan(model.coef[2])
    for scaling in data_of(plumbfit.lab(f"y ~ {formula}", rows, terms=terms))["scalings"].values():
        assert scaling["target"]["mse"] == pytest.approx(model.mse, rel=1e-6)
        assert np.abs(scaling["target"]["coef"]).max() < 10
