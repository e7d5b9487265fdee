"""Partial effects are drawn from `means`."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import REFERENCE

import plumbfit
from plumbfit import plot

pytestmark = pytest.mark.filterwarnings("ignore::plumbfit.PlumbfitWarning")


def drawn(figure, name):
    return next(trace for trace in figure.data if trace.name.partition(",")[0] == name)


def check_curve(model, rows, column):
    figure = plot.fit(model, rows, term=column)
    curve = drawn(figure, "fit")
    expected = model.means(column, rows, at=curve.x)
    assert_allclose(curve.y, expected["estimate"], rtol=1e-10)
    outline = np.append(expected["lower"], expected["upper"][::-1])
    assert_allclose(drawn(figure, "95% confidence").y, outline, rtol=1e-10)
    return curve


@pytest.mark.parametrize("terms", ["g * x", "g + ns(x, df=3):z", "g + x + I(x / z)"])
def test_the_average_is_over_all_the_rows(rng, terms):
    x, z, noise = rng.uniform(2000, 2010, (3, 8000))
    rows = {"x": x, "z": z, "g": rng.choice(list("abcdef"), 8000), "y": x * (z - 2004) + noise}
    check_curve(plumbfit.fit(f"y ~ {terms}", rows), rows, "x")


@pytest.mark.needs_reference
def test_many_slopes_on_a_column_far_from_zero():
    rows = pl.read_csv(REFERENCE / "real/txhousing.csv").drop_nulls("median")
    curve = check_curve(plumbfit.fit("median ~ city * date", rows), rows, "date")
    assert (curve.x[0], round(curve.y[0], -1)) == (2000, 95_150)


@pytest.mark.needs_reference
def test_an_effect_that_centring_would_change_is_undetermined():
    rows = pl.read_csv(REFERENCE / "real/cars93.csv")
    model = plumbfit.fit("Price ~ Manufacturer + Horsepower * Origin", rows)
    for column in "Manufacturer", "Origin":
        figure = plot.fit(model, rows, term=column)
        assert np.isnan(drawn(figure, "fit").y).all()
        assert "undetermined" in figure.layout.title.text
    check_curve(model, rows, "Horsepower")
    assert "The effect of Origin is undetermined" in plumbfit.report(model, rows).html


def test_with_absorbed_effects_that_determine_a_column(rng):
    firm, (x, noise) = np.arange(300) % 20, rng.normal(5, 1, (2, 300))
    rows = {"firm": firm, "g": firm % 3, "x": x, "y": x * (firm % 3) + firm + noise}
    model = plumbfit.fit("y ~ x * C(g) | firm", rows)
    curve = drawn(plot.fit(model, rows, term="x"), "fit")
    expected = [model.predict(rows | {"x": 0 * x + value}).mean() for value in curve.x[::50]]
    assert_allclose(curve.y[::50], expected)
    assert "undetermined" in plot.fit(model, rows, term="g").layout.title.text
