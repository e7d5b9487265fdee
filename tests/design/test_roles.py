"""where, weights and order: each against the table that they stand for."""

import datetime as dt

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import DROPPED, quietly

from plumbfit import (
    Cluster,
    InputError,
    NeweyWest,
    PlumbfitWarning,
    cross_validate,
    fit,
    fit_arrays,
    fit_groups,
    fit_rolling,
    load,
)


@pytest.fixture
def table(rng):
    n = 300
    columns = {"x": rng.random(n) + 0.5, "y": rng.random(n), "year": rng.integers(1995, 2005, n)}
    columns |= {"region": rng.choice(["East", "West", "North"], n), "paid": rng.random(n) < 0.6}
    return pd.DataFrame(columns).assign(day=pd.date_range("2024-01-01", periods=n))


TESTS = {
    "year >= 2000 & region != 'West'": lambda t: (t.year >= 2000) & (t.region != "West"),
    "year < 1997 | x > 1 & paid": lambda t: (t.year < 1997) | ((t.x > 1) & t.paid),
    "!year == 2000 & !paid": lambda t: (t.year != 2000) & ~t.paid,
    "not (year == 2000 or paid) and x^2 < 2": lambda t: (t.year != 2000) & ~t.paid & (t.x**2 < 2),
    "region in ['East', 'North']": lambda t: t.region != "West",
    "year %in% c(1995, 1996, 2001) || paid == TRUE": lambda t: (
        t.year.isin([1995, 1996, 2001]) | t.paid
    ),
    "year not in (1999, 2000)": lambda t: ~t.year.isin([1999, 2000]),
    "day >= '2024-03-01' & day != '2024-03-05'": lambda t: (
        (t.day >= "2024-03") & (t.day != "2024-03-05")
    ),
    "day < '2024-Q3'": lambda t: t.day < "2024-07",
}


@pytest.mark.parametrize("test", TESTS)
def test_where_is_the_fit_of_those_rows(table, tmp_path, test):
    table.to_csv(tmp_path / "a.csv", index=False)
    formula, rows = "y ~ poly(x, 2) + region", table[TESTS[test](table)]
    expected = fit(formula, rows, cov="HC1")
    for data in (table, tmp_path / "a.csv"):
        model = fit(formula, data, where=test, cov="HC1")
        assert (model.terms, model.n, model.n_dropped) == (expected.terms, len(rows), 0)
        assert_allclose([*model.coef, *model.se], [*expected.coef, *expected.se], rtol=1e-10)


@pytest.mark.parametrize("test", TESTS)
def test_logic_in_a_factor_and_its_sql(table, test):
    model = fit(f"y ~ x + I({test})", table)
    assert_allclose(model.coef, fit("y ~ x + t", table.assign(t=TESTS[test](table))).coef)
    table = table.astype({"year": "Int64"})
    table.loc[0, ["year", "region", "day"]] = None
    with duckdb.connect() as database:
        scored = database.register("t", table).sql(f"select {model.to_sql()} from t").fetchall()
    assert_allclose(np.array(scored, float)[:, 0], model.predict(table))


def test_where_and_missing_cells(table):
    table.loc[:9, "region"], table.loc[:4, "year"], table.loc[5:9, "year"] = None, 1995, 2003
    with pytest.warns(PlumbfitWarning, match=r"Dropped 5 rows .*region: 5"):
        fit("y ~ x", table, where="year > 2000 & region != 'West'")
    assert fit("y ~ x", table, where="region not in ['West']").n == (table.region != "West").sum()
    table.loc[table.year < 2000, "x"] = np.nan
    assert fit("y ~ x", table, where="year >= 2000").n_dropped == 0


def test_a_bad_cell_in_a_row_that_is_left_out_does_no_harm(table):
    table["x"] = table.x.astype(str).where(table.region != "West", "?")
    assert fit("y ~ x", table, where="region != 'West'").n == (table.region != "West").sum()
    with pytest.raises(InputError, match="'x'"):
        fit("y ~ x", table, where="region != 'East'")


def test_a_model_keeps_its_where_for_the_fitted_rows_alone(table, tmp_path):
    where, rows = "year >= 2000", table[table.year >= 2000]
    fit("y ~ x", table[:150], where=where).save(tmp_path / "m.json")
    model, expected = load(tmp_path / "m.json").update(table[150:]), fit("y ~ x", rows)
    assert_allclose(model.coef, expected.coef)
    assert where in model.summary()
    assert_allclose(model.with_cov("HC3", table).se, expected.with_cov("HC3", rows).se)
    assert_allclose(model.predict(table), expected.predict(table))
    assert model.score(table) == pytest.approx(expected.score(table))
    assert_array_equal(model.diagnostics(table)["leverage"].is_nan(), table.year < 2000)
    both = fit("y ~ x", table, where="year < 1997") + model
    assert both.with_cov("HC1", table).n == ((table.year < 1997) | (table.year >= 2000)).sum()


def test_where_in_groups_windows_and_folds(table):
    where, rows = "year > 1997", table[table.year > 1997]
    assert fit_groups("y ~ x", table, "year", where=where).equals(fit_groups("y ~ x", rows, "year"))
    rolling = fit_rolling("y ~ x", table, 9, by="region", where=where)
    assert_array_equal(rolling["fit_status"] == "left_out", table.year <= 1997)
    assert rolling.filter(fit_status="ok").equals(
        fit_rolling("y ~ x", rows, 9, by="region").filter(fit_status="ok")
    )
    paths = [
        cross_validate("y ~ x", d, folds="region", where=w)
        for d, w in ((table, where), (rows, None))
    ]
    assert_allclose(paths[0].mse, paths[1].mse)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "region = 'West'"}, "=="),
        ({"where": "year"}, "true or false"),
        ({"where": "region == West"}, "no column 'West'"),
        ({"where": "year > 3000"}, "None has year > 3000"),
        ({"where": "day > 2024-10-11"}, "in quotes"),
        ({"where": "year > '2000-01-01'"}, "holds number values"),
        ({"where": "region > 'East'"}, "only a date"),
        ({"where": "1 < x < 2"}, "one comparison"),
        ({"where": "log(x - 1) > -1"}, "undefined at row"),
        ({"where": "center(x) > 0"}, "for terms"),
        ({"where": [True] * 300}, "must be text"),
        ({"weights": "x - 1"}, "weight at row"),
        ({"weights": "sqrt(x - 1)"}, "is nan"),
        ({"weights": "my weight"}, "no column 'my weight'"),
        ({"order": "region"}, "cannot put the rows in order"),
    ],
)
def test_mistakes(table, options, message):
    with pytest.raises(InputError, match=message):
        fit("y ~ x", table, **options)


def test_weights_as_an_expression(table, tmp_path):
    expected = fit("y ~ x", table.assign(w=1 / table.x**2), weights="w")
    fit("y ~ x", table, weights="1 / x^2").save(tmp_path / "m.json")
    model = load(tmp_path / "m.json")
    assert_allclose(model.se, expected.se)
    assert_allclose(
        model.interval({"x": [2]})["upper"], expected.interval({"x": [2], "w": [0.25]})["upper"]
    )
    named = table.rename(columns={"year": "x - 1"})
    assert_array_equal(
        fit("y ~ x", named, weights="x - 1").coef, fit("y ~ x", table, weights="year").coef
    )


STEPS = np.array([0, 1, 2, 5, 6, 9, 10, 11, 12, 13, 17, 18, 19, 20, 30, 31])
MONTHS = pd.period_range("2020-09", periods=40, freq="M")[STEPS]
QUARTERS = pd.period_range("2020Q3", periods=40, freq="Q")[STEPS]
WEEKS = [dt.date(2020, 11, 2) + dt.timedelta(weeks=int(k)) for k in STEPS]
EVEN = {
    "years": STEPS + 1990,
    "years as text": (STEPS + 1990).astype(str),
    "pandas months": MONTHS,
    "pandas quarters": QUARTERS,
    **{f: MONTHS.strftime(f) for f in ("%b %Y", "%B %Y", "%Y-%m", "%m/%Y", "%Ym%m", "%YM%m")},
    **{f: QUARTERS.strftime(f) for f in ("%Y-Q%q", "%YQ%q", "Q%q %Y", "%Yq%q")},
    "weeks": [day.strftime("%G-W%V") for day in WEEKS],
    "categories": pd.Categorical.from_codes(STEPS, [f"t{40 - k}" for k in range(40)], ordered=True),
}
UNEVEN = {
    "dates": WEEKS,
    "dates as text": [f"{day:%d/%m/%Y}" for day in WEEKS],
    "halves": STEPS / 2,
}


@pytest.mark.parametrize("spelling", EVEN | UNEVEN)
def test_time_steps_evenly_or_through_what_occurs(rng, spelling):
    x, y = rng.standard_normal((2, len(STEPS)))
    steps = STEPS if spelling in EVEN else np.arange(len(STEPS))
    X = np.c_[np.ones(len(x)), x]
    scores = X * (y - X @ np.linalg.lstsq(X, y)[0])[:, None] @ np.linalg.inv(X.T @ X)
    bartlett = np.maximum(1 - np.abs(steps - steps[:, None]) / 3, 0)
    expected = np.sqrt(np.diag(scores.T @ bartlett @ scores))
    table = pd.DataFrame({"x": x, "y": y, "t": (EVEN | UNEVEN)[spelling]}).sample(
        frac=1, random_state=0
    )
    assert_allclose(fit("y ~ x", table, cov=NeweyWest(2), order="t").se, expected)
    assert_allclose(fit_arrays(table.x, table.y, cov=NeweyWest(2), order=table.t).se, expected)


def test_a_period_as_a_term(rng):
    table = {"y": 2.0 * np.arange(12), "month": [f"2021-{m:02}" for m in range(1, 13)]}
    with pytest.raises(InputError, match=r"trend in time, write I\(month\)"):
        fit("y ~ month", table)
    days = [dt.date(2021, m, 1) for m in range(1, 13)]
    assert_allclose(fit("y ~ I(month)", table).coef, fit("y ~ d", table | {"d": days}).coef)
    assert len(fit("y ~ month", {name: [*v, *v] for name, v in table.items()}).terms) == 12


def test_ids_beside_arrays_are_read_as_a_tables_are(table):
    expected = fit("y ~ x", table, cov=Cluster("year")).se
    for ids in (
        table.year + 2**62,
        list(map(str, table.year)),
        pl.Series([(10**20 + k) for k in table.year.tolist()]),
    ):
        assert_allclose(fit_arrays(table.x, table.y, cov=Cluster(ids)).se, expected)


def test_products_of_float32_columns_are_as_coarse(rng):
    table = pd.DataFrame(rng.dirichlet([2, 2, 2], 2000).astype("f4"), columns=list("abc"))
    table = table.assign(y=rng.random(2000), z=rng.random(2000), g=rng.choice(["u", "v"], 2000))
    with quietly("depend on", DROPPED):
        assert [fit(f"y ~ (a + b + c) * {other}", table).rank for other in "gz"] == [6, 6]
