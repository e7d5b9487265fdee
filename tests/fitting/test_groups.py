"""Each group or window equals a fresh fit of its own rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, DROPPED, quietly

from plumbfit import InputError, PlumbfitWarning, fit, fit_groups, fit_rolling


@pytest.fixture
def table(rng):
    n = 400
    columns = {
        "g": rng.choice(list("abcde"), n),
        "h": rng.integers(2, size=n),
        "kind": rng.choice(["u", "v"], n),
    }
    columns |= {
        "x": rng.standard_normal(n),
        "t": 1.76e12 + rng.permutation(n),
        "w": rng.integers(4, size=n),
    }
    return pd.DataFrame(columns).assign(y=lambda t: 2 * t.x + rng.standard_normal(n))


def check_row(row, formula, rows, **options):
    with quietly(DEPENDENT, DROPPED):
        model = fit(formula, rows, **options)
    assert row["fit_n"] == model.n
    assert row["fit_status"] == ("rank_deficient" if np.isnan(model.coef).any() else "ok")
    assert_allclose([row[term] for term in model.terms], model.coef, rtol=1e-11)
    assert_allclose([row[f"se_{term}"] for term in model.terms], model.se, rtol=1e-11)
    assert row["fit_r2"] == pytest.approx(model.r2, nan_ok=True)


@pytest.mark.parametrize("formula", ["y ~ x + t", "y ~ 0 + x + t", "y ~ x * kind + I(x**3)"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("by", [["g"], ["h", "g"]])
def test_groups(table, tmp_path, formula, weights, by):
    for k in range(4):
        table.sort_values("g")[100 * k : 100 * k + 100].to_csv(tmp_path / f"{k}.csv")
    for data in (table, tmp_path):
        result = fit_groups(formula, data, by, weights=weights, se=True, r2=True)
        assert result.select(by).rows() == [key for key, _ in table.groupby(by)]
        for row, (_, rows) in zip(result.rows(named=True), table.groupby(by), strict=True):
            check_row(row, formula, rows, weights=weights)


def test_a_bad_group_spoils_no_other(table):
    table.loc[table.g == "a", "x"] = 7.0
    table.loc[table.g == "b", "x"] = np.nan
    table.loc[table.g == "c", ["x", "y"]] *= 1e300
    table.loc[0, ["g", "x"]], table.loc[1, "g"] = ["lone", 1.0], None
    with pytest.warns(PlumbfitWarning, match="Dropped"):
        result = fit_groups("y ~ .", table[["g", "x", "y"]], "g", se=True, r2=True)
    assert result.columns[:5] == ["g", "fit_status", "fit_n", "Intercept", "x"]
    assert result["fit_status"].to_list() == [
        "rank_deficient",
        "too_few_rows",
        "ok",
        "ok",
        "ok",
        "too_few_rows",
    ]
    assert result["fit_n"][[1, 5]].to_list() == [0, 1]
    assert result["Intercept"][[1, 5]].is_nan().all()
    for k in (0, 2, 3):
        check_row(result.row(k, named=True), "y ~ x", table[table.g == result["g"][k]])


@pytest.mark.parametrize("formula", ["y ~ x + t", "y ~ 0 + x + I(x**2) + kind"])
@pytest.mark.parametrize(("window", "weights"), [(25, None), (40, "w"), ("expanding", None)])
def test_windows(table, formula, window, weights):
    table.loc[50:110, "x"] = 3.0
    table.loc[[150, 151, 200], "y"] = np.nan
    table.loc[240, "x"], table.loc[275, "y"], table.loc[320, "y"] = 1e15, -1e15, 1e250
    with quietly(DROPPED):
        result = fit_rolling(
            formula, [table[:170], table[170:]], window, weights=weights, se=True, r2=True
        )
    first = 20 if window == "expanding" else window - 1
    assert result["fit_status"][0] == "too_few_rows"
    assert window == "expanding" or (result["fit_status"][:first] == "too_few_rows").all()
    for end in range(first, 400, 3):
        rows = table[0 if window == "expanding" else end - first : end + 1]
        if "x**2" not in formula or 240 not in rows.index:  # there κ passes 1e13
            check_row(result.row(end, named=True), formula, rows, weights=weights)


def test_windows_within_groups_in_order(table):
    table["t"] = pd.to_datetime(table.t, unit="ms")
    result = fit_rolling("y ~ x", table, 10, by="g", order="t", min_rows=4, se=True, r2=True)
    assert result["g"].to_list() == list(table.g)
    assert (result["fit_status"] == "too_few_rows").sum() == 3 * 5
    for position, row in table[::7].iterrows():
        rows = table[(table.g == row.g) & (table.t <= row.t)].sort_values("t")[-10:]
        if len(rows) >= 4:
            check_row(result.row(position, named=True), "y ~ x", rows)


def test_windows_longer_than_the_stored_stretch(rng):
    table = pl.DataFrame(rng.standard_normal((90_000, 10)), ["y", *"abcdefghi"])
    result = fit_rolling("y ~ .", table, 5000, se=True, r2=True)
    for end in [4999, *rng.integers(5000, 90_000, 12).tolist()]:
        check_row(result.row(end, named=True), "y ~ .", table[end - 4999 : end + 1])


def test_a_trend_in_the_order_column_bins_as_keys_and_extreme_weights(table):
    table["w"] = np.where(table.index == 30, 1e300, 1e-20)
    result = fit_rolling("y ~ t", table, 5, order="t", weights="w")
    assert_allclose(
        result["t"][int(table.t.argmax())], fit("y ~ t", table.nlargest(5, "t")).coef[1]
    )
    assert len(fit_groups("y ~ x", table.assign(g=pd.cut(table.t, 3)), "g")) == 3


@pytest.mark.parametrize("others", [np.array([2**63, 2**63 + 1], np.uint64), np.array([0.5, 1.5])])
def test_long_ids_stay_apart_beside_keys_of_another_type(others):
    parts = [
        pl.DataFrame({"g": keys.repeat(2), "y": [1.0, 3, 5, 7]})
        for keys in (np.array([2**53, 2**53 + 1]), others)
    ]
    fits = fit_groups("y ~ 1", parts, "g")
    assert fits["g"].n_unique() == 4
    assert sorted(fits["Intercept"]) == [2, 2, 6, 6]


def test_empty_data_and_bad_requests(table):
    assert (
        fit_groups("y ~ x", table[:0], "g").shape
        == fit_rolling("y ~ x", table[:0], 5, by="g").shape
        == (0, 5)
    )
    with pytest.raises(InputError, match="rows outside"):
        fit_rolling("y ~ scale(x)", table, 10)
    with pytest.raises(InputError, match="window"):
        fit_rolling("y ~ x", table, 0)
    with pytest.raises(InputError, match="two columns named 'h'"):
        fit_groups("y ~ h", table, "h")
    with pytest.raises(InputError, match="no column 'G'"):
        fit_groups("y ~ x", table, "G")
