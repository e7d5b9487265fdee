"""Absorbed effects beside extreme weights and values: right, or refused."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import quietly
from panel_data import panel

import plumbfit
from plumbfit import InputError


def chain(firms, orders):
    """Each firm is joined to the next by one worker, so the effects fit each cell's mean."""
    rng, cell = np.random.default_rng(0), np.arange(8 * firms) // 2
    x, y = rng.normal(size=(2, len(cell)))
    columns = {"worker": cell // 2, "firm": (cell + 1) // 2, "shift": np.arange(len(cell)) % 2}
    weights = 10 ** rng.uniform(0, orders, 4 * firms)[cell]
    return pl.DataFrame(columns | {"cell": cell, "x": x, "y": y, "w": weights})


@pytest.mark.parametrize(("firms", "orders"), [(3000, 16), (300, 20)])
def test_values_are_right_across_light_links(firms, orders):
    data = chain(firms, orders)
    dx, dy = (np.diff(data[name].to_numpy())[::2] for name in "xy")
    weights = data["w"].to_numpy()[::2]
    slope = (weights * dx) @ dy / ((weights * dx) @ dx)
    means = data.select((pl.col("y") - slope * pl.col("x")).mean().over("cell")).to_series()
    model = plumbfit.fit("y ~ x | worker + firm", data, weights="w")
    assert_allclose(model.coef, [slope], rtol=1e-13)
    assert_allclose(model.predict(data), means + slope * data["x"], atol=1e-9)


@pytest.mark.parametrize(
    ("firms", "orders", "others"), [(10, 25, ""), (300, 30, ""), (10, 100, ""), (300, 16, "+shift")]
)
def test_links_too_light_to_give_values_are_refused(firms, orders, others):
    with pytest.raises(InputError, match="weights too uneven"):
        plumbfit.fit(f"y ~ x | worker + firm {others}", chain(firms, orders), weights="w")


@pytest.mark.parametrize("effects", [["worker", "year"], ["worker", "firm", "year"]])
@pytest.mark.parametrize("weights", ["exp(-16 * u**2)", "10.0 ** (-6 * year)", "1 / y**4"])
def test_tiny_weights_that_do_no_harm(effects, weights):
    data = panel(1, workers=120)
    model = plumbfit.fit(f"y ~ x | {' + '.join(effects)}", data, weights=weights)
    terms = " + ".join(f"C({name})" for name in effects)
    plain = plumbfit.fit(f"y ~ x + {terms}", data, weights=weights)
    assert_allclose(model.predict(data), plain.predict(data), atol=1e-9)


def with_lone_row(**cells):
    data = panel().with_columns(rare=0.0)
    lone = data[:1].with_columns(worker=pl.Series([900]), **cells)
    return pl.concat([data, lone])


@pytest.mark.parametrize("effects", ["worker", "worker + firm"])
@pytest.mark.parametrize("cells", [{"y": 1e20}, {"x": -1e15}, {"y": 9.97e36}, {"w": 1e30}])
def test_a_singleton_that_drowns_the_other_rows_is_refused(effects, cells):
    with pytest.raises(InputError, match="alone in a level has a value or a weight so large"):
        plumbfit.fit(f"y ~ x | {effects}", with_lone_row(**cells), weights="w")


@pytest.mark.parametrize("term", ["rare", "I(rare + 1000)"])
def test_a_column_that_varies_only_in_a_singleton(term):
    with quietly("depend"):
        model = plumbfit.fit(
            f"y ~ x + {term} | worker + firm", with_lone_row(rare=0.3), weights="w"
        )
    expected = plumbfit.fit("y ~ x | worker + firm", panel(), weights="w")
    assert_allclose(model.coef, [*expected.coef, np.nan], rtol=1e-12)


@pytest.mark.parametrize("constant", [0.1, -3.7e5, 2020.0])
@pytest.mark.parametrize("effects", ["worker + year", "worker + firm + year"])
@pytest.mark.parametrize("orders", [0.3, 8, 13])
def test_a_constant_column_beside_weights(orders, effects, constant):
    data = panel().with_columns(same=constant)
    data = data.with_columns(w=10 ** np.random.default_rng(0).uniform(0, orders, len(data)))
    expected = plumbfit.fit(f"y ~ x | {effects}", data, weights="w")
    with quietly("depend"):
        model = plumbfit.fit(f"y ~ x + same | {effects}", data, weights="w")
    assert_allclose(model.coef, [*expected.coef, np.nan], rtol=1e-12)
