"""Times that tie fall on the side that whole numbers of microseconds put them."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from plumbfit import PlumbfitWarning, fit

K = np.arange(600)
MINUTES = np.array([59, 60, 61, 180, 181, 1500, 1584, 43_260])[K % 8]
BREAKS = np.array([0, 20, 1])[K % 3]


def shifts(first):
    starts = [first + timedelta(minutes=4177 * k, microseconds=k * k) for k in K.tolist()]
    return (
        pl.DataFrame({"a": starts, "y": np.sin(K)})
        .with_columns(d=pl.duration(minutes=pl.Series(MINUTES)))
        .with_columns(b=pl.col("a") + pl.col("d"), e=pl.duration(minutes=pl.Series(BREAKS)))
    )


CASES = {
    "I(b - a > 0.125)": MINUTES > 180,
    "I(b - a >= 1 / 24)": MINUTES >= 60,
    "I((b - a) * 24 <= 25)": MINUTES <= 1500,
    "I(a - b < -25 / 24)": MINUTES > 1500,
    "I((b - a) * 24 == 721)": MINUTES == 43_260,
    "I(b - a in [0.125, 1.1])": np.isin(MINUTES, [180, 1584]),
    "I(b - a - 25 / 24 == 0)": MINUTES == 1500,
    "I(pmax(d - 1.1, 0) > 0)": MINUTES > 1584,
    "I(d >= 1.1)": MINUTES >= 1584,
    "I(d == 25 / 24)": MINUTES == 1500,
    "I(b - a - e >= 1 / 24)": MINUTES - BREAKS >= 60,
    "I(d + e <= 0.125)": MINUTES + BREAKS <= 180,
    "I(a + d + e == b)": BREAKS == 0,
    "I(b - pmax(a, b - e) == e)": np.ones(len(K)),
    "I(pmin(b, a + e) - a == 20 / 1440)": BREAKS == 20,
}


@pytest.mark.parametrize("year", [1903, 1969, 2024, 2140])
@pytest.mark.parametrize("term", CASES)
def test_ties_in_the_design(term, year):
    table = shifts(datetime(year, 12, 25))
    for rows in table, table.to_pandas():
        assert_array_equal(fit(f"y ~ 0 + I({term} * 1)", rows).design(rows)[:, 0], CASES[term])


@pytest.mark.parametrize("term", CASES)
def test_ties_in_expressions(engine, term):
    table = shifts(datetime(2024, 1, 1)).with_columns(y=CASES[term] * 1.0)
    if engine.name == "sqlite":
        pytest.skip("It has no durations")
    model = fit(f"y ~ 0 + I({term} * 1)", table)
    assert_allclose(engine.scores(model, table), table["y"], atol=1e-12)


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("t > '2024-01-01 08:20'", K > 500),
        ("t >= '2024-01-01 07:10'", K >= 430),
        ("'2024-01-01 07:10' >= t", K <= 430),
        ("pmin(t, t) in ['2024-01-01 07:10', '2024-01-01 06:00']", np.isin(K, [430, 360])),
    ],
)
def test_a_time_of_day_in_an_expression(engine, test, expected):
    table = pl.DataFrame({"t": np.datetime64("2024-01-01", "us") + K.astype("m8[m]")})
    model = fit(f"y ~ 0 + I(({test}) * 1)", table.with_columns(y=expected * 1.0))
    assert_allclose(model.predict(table), expected, atol=1e-12)
    assert_allclose(engine.scores(model, table), expected, atol=1e-12)


def test_negative_gaps_keep_their_digits():
    gaps = np.array([1, -1, 7, -7, 1001, -1001, 10**15 + 1, -(10**15) - 1])[K % 8]
    starts = np.datetime64("2024-01-01", "ns") + (K * 77_777_777_777_777).astype("m8[ns]")
    table = pl.DataFrame({"a": starts, "b": starts + gaps.astype("m8[ns]"), "y": np.sin(K)})
    assert_array_equal(fit("y ~ 0 + I(b - a)", table).design(table)[:, 0], gaps / 86_400e9)
    assert len(fit("y ~ C(abs(b - a))", table).coef) == 4


def test_equal_gaps_share_a_bin_and_a_level():
    table = shifts(datetime(2024, 1, 1))
    bins = fit("y ~ 0 + cut((b - a) * 24, c(0, 1, 3, 25, 1000))", table).design(table)
    assert_array_equal(bins.to_numpy().argmax(1), np.searchsorted([60, 180, 1500], MINUTES))
    assert len(fit("y ~ C(b - a)", table).coef) == len(set(MINUTES))


def test_gaps_between_events():
    times = datetime(2024, 1, 1) + MINUTES.cumsum().astype("m8[m]").astype(timedelta)
    table = pl.DataFrame({"t": times.tolist(), "k": K, "y": np.sin(K)})
    with pytest.warns(PlumbfitWarning, match="Dropped 1"):
        model = fit("y ~ 0 + I((diff(t) * 24 == 3) * 1)", table, order="k")
    assert_allclose(model.coef, [np.sin(K[MINUTES == 180]).mean()])


def test_a_filter_on_a_gap():
    model = fit("y ~ 1", shifts(datetime(2024, 1, 1)), where="(b - a) * 24 >= 3")
    assert_allclose(model.coef, [np.sin(K[MINUTES >= 180]).mean()])


def test_a_missing_time_stays_missing():
    table = shifts(datetime(2024, 1, 1))
    model = fit("y ~ I(pmax(a, b - e) - a)", table)
    gaps = table.with_columns(e=pl.when(pl.Series(K % 2 == 0)).then("e"))
    assert_array_equal(np.isnan(model.predict(gaps)), K % 2 == 1)
