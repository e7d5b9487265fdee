"""The parts of a date, waves, and the small functions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, quietly
from term_checks import check_travels, effects_case, least_squares

from plumbfit import InputError, fit, select


def parts_of(times):
    return {
        "year": times.year,
        "quarter": times.quarter,
        "month": times.month,
        "weekday": times.day_of_week + 1,
        "hour": times.hour,
    }


def check_parts(times, options=""):
    for part, expected in parts_of(times).items():
        table = pd.DataFrame({"t": times, "y": expected})
        assert np.abs(fit(f"y ~ 0 + I({part}(t{options}))", table).residuals(table)).max() < 1e-9


@pytest.fixture
def table(rng):
    t = pd.to_datetime(rng.integers(-700_000, 700_000, 500), unit="h")
    t -= pd.to_timedelta(rng.integers(2, size=500), unit="s")
    x, z, y = rng.normal(size=(3, 500))
    return pd.DataFrame({"t": t, "x": x, "z": z, "y": y, "n": np.arange(500) - 100})


@pytest.mark.needs_reference
def test_a_season_equals_r():
    case, path = effects_case("season")
    model = fit(case["formula"], path)
    assert model.r2 == pytest.approx(case["r2"], rel=1e-12)
    assert model.terms[2:] == [f"month(month)[T.{month}]" for month in range(2, 13)]


def test_parts_on_every_day_and_at_the_edge_of_every_hour():
    check_parts(pd.date_range("1590-01-01 23:00", "2410-01-01", unit="s"))
    hours = pd.date_range("2199-12-30", periods=100, freq="h", unit="ns")
    check_parts(hours.append(hours - pd.Timedelta(1, "ns")))


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kathmandu"])
def test_a_zone_must_be_named(zone):
    times = pd.date_range("2023-10-01", "2024-04-01", freq="15min", tz=zone)
    check_parts(times, f", tz='{zone}'")
    table = pd.DataFrame({"t": times, "y": times.minute})
    with pytest.raises(InputError, match="whose clock"):
        fit("y ~ hour(t)", table)
    with pytest.raises(InputError, match="local times"):
        fit(f"y ~ hour(t, tz='{zone}')", table).to_sql()


def test_parts_are_categories_alone_and_numbers_inside(table):
    model = fit("y ~ year(t) + quarter(t) + I(weekday(t) > 5)", table, where="month(t) in [1, 5]")
    assert model.terms[1:] == ["year(t)", "quarter(t)[T.2]", "I(weekday(t) > 5)"]
    assert model.n == table.t.dt.month.isin([1, 5]).sum()
    model = fit("y ~ factor(quarter(t), contr.treatment(4))", table)
    assert [term[-2] for term in model.terms[1:]] == ["1", "2", "3"]


def test_waves_and_small_functions(table):
    formula = "y ~ fourier(n, 7.5, 2) + pmin(x, z, 1) + pmax(x, 0) + asinh(9 * z) + sin(pi * x)"
    x, z = table.x, table.z
    waves = [f(2 * np.pi * k * table.n / 7.5) for k in (1, 2) for f in (np.sin, np.cos)]
    others = np.minimum(x, z).clip(upper=1), x.clip(0), np.arcsinh(9 * z), np.sin(np.pi * x)
    assert_allclose(fit(formula, table).coef, least_squares(table.y, *waves, *others), rtol=1e-9)


def test_a_wave_that_is_zero_on_every_row_has_no_coefficient(table, tmp_path, engine):
    with quietly(DEPENDENT):
        model = fit("y ~ fourier(n, 12, 6)", table)
    assert [t for t, v in model.params.items() if np.isnan(v)] == ["fourier(n, 12, 6)[sin6]"]
    assert_allclose(model.predict(table), table.y.groupby(table.n % 12).transform("mean"))
    check_travels(model, table, tmp_path, engine)


@pytest.mark.parametrize(
    "terms",
    [
        "year(t) + quarter(t) + weekday(t) + hour(t)",
        "I(month(t)) + fourier(t, 365.25, 2) + ns(t, knots='1970-01-01')",
        "pmin(x, z, 1) + pmax(z, 0) + asinh(1e6 * x) + asinh(z / 1e9) + cos(pi * z)",
    ],
)
def test_files_and_sql(table, tmp_path, engine, terms):
    model = fit(f"y ~ {terms}", table)
    table.loc[0, ["t", "x"]] = None
    check_travels(model, table, tmp_path, engine)


def test_a_column_named_pi_hides_the_number(table, tmp_path, engine):
    table = table.assign(pi=table.x)
    model = fit("y ~ I(pi**2) + z", table, where="pi > 0")
    rows = table[table.x > 0]
    assert model.terms[1] == "I(pi ** 2)"
    assert_allclose(model.coef, least_squares(rows.y, rows.x**2, rows.z))
    check_travels(model, table, tmp_path, engine)
    assert select("I(x**2) ~ I(pi**2) + z", table).model.r2 == pytest.approx(1)
    table.rename(columns={"pi": "PI"}).to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="pi may be the number, or a column"):
        fit("y ~ I(pi**2)", tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("month(n)", r"needs dates.*C\(n\)"),
        ("hour(t, tz='Mars/Olympus')", "must name a time zone"),
        ("fourier(n, 0, 2)", "above zero"),
        ("fourier(n, 12)", "takes the arguments"),
        ("pmin(x)", "2 to 10 arguments"),
        ("ln(x)", "Did you mean 'log'"),
        ("np.maximum(x, 0)", "Did you mean 'pmax'"),
        ("ploy(x, 2)", "Did you mean 'poly'"),
        ("Months(t)", "Did you mean 'month'"),
        *((f"{name}(x)", r"formula\. The functions") for name in ("sinh", "acos", "logit", "mean")),
    ],
)
def test_refusals(table, term, message):
    with pytest.raises(InputError, match=message):
        fit(f"y ~ {term}", table)
