"""Windows by time, fading weights and predictions, against fresh fits."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import exact_fit, quietly

import plumbfit
from plumbfit import InputError, fit, fit_rolling

TERMS = ["Intercept", "x", "z"]
ERRORS = [f"se_{term}" for term in TERMS]
DROPPED = "Dropped"


def series(rng, rows=300):
    """Shuffled, in two groups, with ties in time and holes in y."""
    x, z, noise = rng.standard_normal((3, rows))
    hours = pl.Series(rng.integers(0, 1500, rows) * 6)
    y = np.where(rng.random(rows) < 0.05, np.nan, x - z + noise)
    table = pl.DataFrame({"x": x, "z": z, "y": y, "w": rng.uniform(0.5, 2, rows), "hour": hours})
    return table.with_columns(
        g=rng.integers(2, size=rows),
        t=datetime(1969, 9, 1, microsecond=1) + pl.duration(hours="hour"),
    ).with_columns(day=pl.col("t").dt.date(), since=pl.col("t") - datetime(1970, 1, 1))


def fresh(rows, weights):
    known = rows["y"].is_not_nan().to_numpy()
    X = np.column_stack([np.ones(len(rows)), rows["x", "z"]])[known]
    roots = np.sqrt(np.asarray(weights))[known]
    coef = np.linalg.lstsq(X * roots[:, None], rows["y"].to_numpy()[known] * roots)[0]
    return (coef if len(X) >= 3 else np.full(3, np.nan)), len(X)


@pytest.mark.parametrize(
    ("window", "order"),
    [
        ("30d", "t"),
        ("30d", "day"),
        ("3w12h", "t"),
        ("2mo", "day"),
        (timedelta(days=20), "since"),
        ("600i", "hour"),
    ],
)
def test_windows_by_time(rng, window, order):
    table = series(rng)
    with quietly(DROPPED):
        fits = fit_rolling("y ~ x + z", table, window, order=order, by="g", weights="w")
    sorted_ = table.with_row_index().sort("g", order)
    clock = "t" if order == "since" else order
    members = sorted_.rolling(clock, period=window, group_by="g", closed="right").agg("index")
    members = members.sort("g", clock)["index"]
    for row, own in zip(sorted_["index"], members, strict=True):
        coef, count = fresh(rows := table[own], rows["w"])
        assert fits["fit_n"][row] == count
        assert_allclose(fits[TERMS].row(row), coef, rtol=1e-10)


def test_a_window_ends_to_the_nanosecond_and_with_the_month():
    day = 86_400 * 10**9
    times = pl.Series(np.array([0, 1, 400 * day, 400 * day + 1]) + 2**60).cast(pl.Datetime("ns"))
    table = {"t": times, "y": [1.0, 2, 4, 8]}
    assert fit_rolling("y ~ 1", table, "400d", order="t")["fit_n"].to_list() == [1, 2, 2, 2]
    assert fit_rolling("y ~ 1", table, np.timedelta64(400, "D"), order="t")["fit_n"][-1] == 2
    assert fit_rolling("y ~ 1", table, pd.Timedelta(days=400, nanoseconds=1), order="t")[-1, 1] == 3
    assert fit_rolling("y ~ 1", table, np.timedelta64(58, "W"), order="t")["fit_n"][-1] == 4
    counts = fit_rolling("y ~ 1", table, "3i", order=2**60 + np.arange(4))["fit_n"]
    assert counts.to_list() == [1, 2, 3, 3]
    times = [(2, 28, 12), (3, 1, 0), (3, 28, 1), (3, 31, 1)]
    table["t"] = [datetime(2023, *time) for time in times]
    assert fit_rolling("y ~ 1", table, "1mo", order="t")["fit_n"].to_list() == [1, 2, 3, 3]


def fading_errors(X, y, faded, weights):
    """The estimate is `shares` @ y, and a row's noise has variance σ²·faded/weights."""
    shares = np.linalg.solve(X.T @ (X * weights[:, None]), X.T * weights)
    freedom = faded @ (1 - np.einsum("ij,ji->i", X, shares))
    variance = weights @ np.square(y - X @ (shares @ y)) / freedom
    return np.sqrt(variance * np.square(shares) @ (faded / weights))


@pytest.mark.parametrize("half_life", [12.5, "10d"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_half_life(rng, half_life, weights):
    table = series(rng).sort("t")
    options = {"order": "t", "by": "g", "weights": weights, "se": True, "r2": True}
    with quietly(DROPPED):
        fits = fit_rolling("y ~ x + z", table, half_life=half_life, **options)
    for k, row in enumerate(table.rows(named=True)):
        if half_life == "10d":
            rows = table.filter(pl.col("t") <= row["t"], g=row["g"])
            faded = 0.5 ** ((row["hour"] - rows["hour"].to_numpy()) / 240)
        else:
            rows = table[: k + 1].filter(g=row["g"])
            faded = 0.5 ** (np.arange(len(rows))[::-1] / half_life)
        coef, count = fresh(rows, all_weights := faded * (rows["w"].to_numpy() if weights else 1))
        assert fits["fit_n"][k] == count
        assert_allclose(fits[TERMS].row(k), coef, rtol=1e-10)
    with quietly(DROPPED):
        model = fit("y ~ x + z", rows, weights=all_weights)
    known = rows["y"].is_not_nan().to_numpy()
    X = np.c_[np.ones(len(rows)), rows["x", "z"]][known]
    errors = fading_errors(X, rows["y"].to_numpy()[known], faded[known], all_weights[known])
    assert_allclose(fits[ERRORS].row(-1), errors, rtol=1e-10)
    assert_allclose(fits["fit_r2"][-1], model.r2)


def test_errors_with_a_half_life_are_the_size_of_the_estimates_scatter(rng):
    g, t = np.divmod(np.arange(1_000_000), 100)
    table = {"g": g, "t": t, "new": t > 96, "old": t < 40, "y": rng.standard_normal(len(t))}
    fits = fit_rolling("y ~ t + I(new * 1) + I(old * 1)", table, half_life=8, by="g", se=True)
    coef, errors = np.split(fits[99::100, 3:].to_numpy(), 2, axis=1)
    assert_allclose(np.sqrt(np.square(errors).mean(axis=0)), coef.std(axis=0), rtol=0.03)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + z", "y ~ x + I(2 * x) + z"])
def test_errors_with_a_half_life_in_any_units_and_with_any_past(rng, formula):
    x, z, y = rng.standard_normal((3, 4000))
    x[5], z[:900] = 1e100, z[:900] * 1e-90
    x[2000:] += 50
    table = {"x": x * 1e100, "z": z * 1e-100, "y": y}
    fits = fit_rolling(formula, table, half_life=3, se=True)
    X, faded = np.c_[np.ones(4000), x, z], 0.5 ** (np.arange(500)[::-1] / 3)
    first = int("0" in formula)
    for stop in 3000, 4000:
        rows = slice(stop - 500, stop)
        errors = fading_errors(X[rows, first:], y[rows], faded, faded) * [1, 1e-100, 1e100][first:]
        assert_allclose(fits[ERRORS[first:]].row(stop - 1), errors, rtol=1e-10)


def test_errors_that_never_fade_are_those_of_a_fresh_fit(rng):
    table = series(rng).drop_nans()
    fits = fit_rolling("y ~ x + z", table, half_life=1e300, weights="w", se=True)
    assert_allclose(fits[ERRORS].row(-1), fit("y ~ x + z", table, weights="w").se, rtol=1e-12)
    assert fits["se_x"][:3].is_nan().all()


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + z"])
def test_a_long_series_leaves_no_trace_of_its_past(rng, formula):
    x, z, y = rng.standard_normal((3, 200_000))
    weights = np.ones(len(x))
    x[50], y[9000], weights[20_000], z[:30_000] = 1e250, 1e-300, 1e200, z[:30_000] * 1e-200
    x[100_000:] += 1e9 + np.arange(100_000)
    z[150_000:] *= 1e-150
    table = {"x": x, "z": z, "y": y}
    fits = fit_rolling(formula, table, half_life=4, weights=weights)
    for stop in 40, 29_000, 99_000, 100_030, 140_000, 200_000:
        recent = slice(max(stop - 600, 0), stop)
        faded = 0.5 ** (np.arange(stop)[recent][::-1] / 4 - recent.start / 4)
        model = fit(formula, pl.DataFrame(table)[recent], weights=faded)
        assert_allclose(fits[model.terms].row(stop - 1), model.coef, rtol=1e-10)
    try:
        plumbfit.set_threads(3)
        assert fits.equals(fit_rolling(formula, table, half_life=4, weights=weights))
    finally:
        plumbfit.set_threads(None)


def test_a_column_that_has_faded_is_right_or_left_out(rng):
    x, y = rng.standard_normal((2, 6000))
    z = (np.arange(6000) == 5) * 1.0
    fits = fit_rolling("y ~ x + z", {"x": x, "y": y, "z": z}, half_life=3, se=True)[10:]
    # One row fixes z's coefficient, however faded, so its error is at least the noise.
    assert fits["se_z"][:1000].is_finite().all()
    assert (fits["se_z"].fill_nan(np.inf) > fits["se_Intercept"])[:2000].all()
    assert fits["se_x"].is_finite().all()
    expected = y[5] - fits["Intercept"] - fits["x"] * x[5]
    assert_allclose(fits["z"][:2000], expected[:2000], rtol=1e-9)
    assert ((fits["z"] - expected).abs().fill_nan(0) < 1e-9).all()
    assert fits["fit_status"][-1] == "rank_deficient"
    assert fits["x"].is_finite().all()


@pytest.mark.parametrize("gap", [10, 50, 90, 200, 5000])
def test_after_a_gap_a_fit_is_right_or_withheld(rng, gap):
    x, z, y = rng.standard_normal((3, 30))
    t = np.arange(30) + gap * (np.arange(30) >= 20)
    fits = fit_rolling("y ~ x + z", {"x": x, "z": z, "y": y, "t": t}, half_life="1i", order="t")
    assert (fits["fit_status"][22 if gap > 50 else 20 :] == "ok").all()
    for k in range(20, 30):
        if fits["fit_status"][k] == "ok":
            rows = slice(k + 1)
            exact = exact_fit(np.c_[x, z][rows], y[rows], 0.5 ** (t[k] - t[rows]))[0]
            assert_allclose(fits[TERMS].row(k), exact, rtol=1e-10)
        else:
            assert gap == 5000 or fits["fit_status"][k] == "uneven_weights"


def test_rounding_does_not_build_up_under_a_long_half_life(rng):
    a, b = (rng.random((2, 500_000)) < [[0.5], [0.16]]) * [[0.1], [0.3]]
    table = {"a": a, "b": b, "c": 0.7 * a + b / 3}
    assert "ok" not in fit_rolling("I(a + 1) ~ a + b + c", table, half_life=1e5)["fit_status"]


@pytest.mark.parametrize(
    "options", [{"window": 20}, {"window": "40d"}, {"half_life": 9}, {"half_life": "9d"}, {}]
)
def test_predictions_come_from_earlier_rows(rng, options):
    table = series(rng).with_row_index()
    table[7, "x"] = None
    with quietly(DROPPED):
        fits = fit_rolling(
            "y ~ x + z", table, by="g", order="day", where="w < 1.9", predictions=True, **options
        )
    expected, by_time = np.full(len(table), np.nan), str in map(type, options.values())
    for rows in table.filter(pl.col("w") < 1.9).sort("day", "index").partition_by("g"):
        for k, row in enumerate(rows.with_columns(pl.col("x").fill_null(np.nan)).rows(named=True)):
            earlier = rows.filter(pl.col("day") < row["day"]) if by_time else rows[:k]
            if len(earlier):
                coef = fits[TERMS].row(earlier["index"][-1])
                expected[row["index"]] = np.dot(coef, [1, row["x"], row["z"]])
    assert np.isfinite(expected[table["y"].is_nan()]).any()
    assert_allclose(fits["fit_predicted"], expected, rtol=1e-10)


@pytest.mark.parametrize("term", ["g", "C(g, contr.sum)"])
def test_predictions_only_where_the_window_determines_them(rng, term):
    table = {"g": list("bcaababbbbbbabd"), "y": [*rng.random(14), np.nan]}
    with quietly(DROPPED):
        found = fit_rolling(f"y ~ {term}", table, 4, predictions=True)["fit_predicted"]
    rows = pl.DataFrame(table)
    means = [rows[k - 4 : k].filter(g=rows["g"][k])["y"].mean() for k in range(4, 15)]
    assert_allclose(found, np.array([None] * 4 + means, float))


def test_predictions_add_the_offset(rng):
    table = series(rng).drop_nans()
    added, taken_off = (
        fit_rolling(formula, table, 9, order="t", predictions=True)["fit_predicted"]
        for formula in ("y ~ x + offset(z)", "I(y - z) ~ x")
    )
    assert_allclose(added, taken_off + table["z"], rtol=1e-12)


def test_predictions_keep_their_digits_far_from_zero(rng):
    steps, y = np.arange(50), rng.random(50)
    near, far = (
        fit_rolling("y ~ x", {"x": x, "y": y}, 9, predictions=True) for x in (steps, steps + 10**13)
    )
    assert_allclose(far["fit_predicted"], near["fit_predicted"], rtol=1e-13)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "90d"}, "give each row's time as order"),
        ({"window": "90d", "order": "x"}, "needs dates"),
        ({"window": "9i", "order": "t"}, "order holds dates"),
        ({"window": "3M", "order": "t"}, "The units are"),
        ({"window": "1mo1d", "order": "t"}, "The units are"),
        ({"window": timedelta(-1), "order": "t"}, "The units are"),
        ({"window": np.array([1, 2])}, "whole number"),
        ({"half_life": 0}, "above zero"),
        ({"by": 3, "panel": "x"}, "by must be a column's name"),
        ({"panel": np.array([1, 2])}, "panel must be a column's name"),
        ({"half_life": 3, "window": 5}, "not both"),
    ],
)
def test_refusals(options, message):
    table = {"x": [1, 2], "y": [1, 3], "t": [date(2024, 1, 1), date(2024, 1, 2)]}
    with pytest.raises(InputError, match=message):
        fit_rolling("y ~ x", table, **options)


@pytest.mark.parametrize("option", ["window", "half_life"])
def test_an_endless_length_reaches_back_to_the_first_row(option):
    fits = fit_rolling("y ~ 1", {"y": [1, 3, 8]}, min_rows=1, **{option: 10**400})
    assert fits["Intercept"].to_list() == [1, 2, 4]


@pytest.mark.parametrize("options", [{"window": "3d"}, {"half_life": "3d"}, {"half_life": 3}])
def test_no_rows(rng, options):
    table = series(rng)
    for rows, where in (table[:0], None), (table, "x > 99"):
        fits = fit_rolling("y ~ x", rows, order="t", where=where, predictions=True, **options)
        assert fits["fit_predicted"].is_nan().sum() == len(rows)
