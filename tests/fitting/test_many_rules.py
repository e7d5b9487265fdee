"""Groups and windows follow the rules of `fit`, on seeded rows that try each rule."""

import os
import platform
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, NEARLY_DEPENDENT, exact_fit, quietly

import plumbfit
from plumbfit import InputError, fit, fit_groups, fit_rolling

ROWS = 24  # of each stretch
FEW = np.arange(ROWS) < 2

STRETCHES = {
    "ordinary": lambda t: {},
    "a sum of two columns": lambda t: {"c": 0.1 * t["a"] + 0.7 * t["b"]},
    "a sum far from zero": lambda t: {"a": t["a"] + 1e6, "c": t["a"] + 1e6 - t["b"] / 3},
    "nearly a sum": lambda t: {"c": t["a"] + t["b"] + 1e-5 * t["c"]},
    "a column that the category fixes": lambda t: {"a": np.where(t["kind"] == "u", 0.3, 1.9)},
    "a constant column": lambda t: {"b": np.full(ROWS, 0.1)},
    "a column of zeros": lambda t: {"a": np.zeros(ROWS)},
    "a rare flag": lambda t: {"b": FEW * 1.0},
    "timestamps": lambda t: {"b": 1.76e12 + np.arange(ROWS)},
    "a perfect fit": lambda t: {"y": 0.3 * t["a"] - 1.7 * t["c"]},
    "a constant target": lambda t: {"y": np.full(ROWS, 0.7)},
    "a target of zeros": lambda t: {"y": np.zeros(ROWS)},
    "a target far from zero": lambda t: {"y": t["y"] + 1e11},
    "tiny values": lambda t: {"a": t["a"] * 1e-200},
    "huge values": lambda t: {"c": t["c"] * 1e200, "y": t["y"] * 1e200},
}

WEIGHTED_STRETCHES = {
    "ordinary": lambda t: {},
    "tiny weights": lambda t: {"w": t["w"] * 1e-100},
    "huge weights": lambda t: {"w": t["w"] * 1e100},
    "heavy rows": lambda t: {"w": np.where(FEW, 1e10, t["w"])},
    "rows that drown the rest": lambda t: {"w": np.where(FEW, 1e25, t["w"])},
    "one that does so wholly": lambda t: {"w": np.where(np.arange(ROWS) == 9, 1e60, t["w"])},
    "light outliers": lambda t: {"w": np.where(FEW, 1e-40, 1.0), "a": t["a"] + FEW * 1e15},
    "uneven, with a sum": lambda t: {"w": 0.2 ** np.arange(ROWS), "c": t["a"] + t["b"]},
}


def drawn(seed, stretches):
    """The stretches in a random order, each as a group `g`."""
    rng, tables = np.random.default_rng(seed), []
    for name in rng.permutation(list(stretches)):
        table = dict(zip("abcy", rng.standard_normal((4, ROWS)), strict=True))
        table |= {"kind": np.tile(["u", "v"], ROWS // 2), "w": rng.uniform(0.5, 2, ROWS)}
        tables.append(pl.DataFrame(table | stretches[name](table)).with_columns(g=pl.lit(name)))
    return pl.concat(tables)


def check(row, formula, rows, weights=None):
    """Compare one result with a fit of its rows, and return its status."""
    if row["fit_status"] == "uneven_weights":
        with pytest.raises(InputError, match="heaviest rows are too few"):
            fit(formula, rows, weights=weights)
        assert np.isnan([value for value in row.values() if isinstance(value, float)]).all()
        return row["fit_status"]
    with quietly(DEPENDENT, NEARLY_DEPENDENT):
        model = fit(formula, rows, weights=weights)
    assert row["fit_status"] == ("ok" if model.rank == len(model.terms) else "rank_deficient")
    coef, se = (np.array([row[start + term] for term in model.terms]) for start in ("", "se_"))
    tolerance = max(1e-12, 10.0 ** (1 - model.digits))
    assert np.array_equal(np.isnan(coef), np.isnan(model.coef))
    sizes = np.abs(model.coef) + (model.se if model.sigma else np.nanmax(np.abs(model.coef)))
    assert not (np.abs(coef - model.coef) > tolerance * sizes).any()
    assert_allclose(se, model.se, rtol=1e3 * tolerance)
    assert_allclose(row["fit_r2"], model.r2, rtol=1e3 * tolerance)
    return row["fit_status"]


def statuses(formula, table, weights=None, step=1):
    """Those of all the groups, and of every `step`-th window, each checked."""
    options = {"weights": weights, "se": True, "r2": True}
    found = {
        check(row, formula, table.filter(g=row["g"]), weights)
        for row in fit_groups(formula, table, "g", **options).rows(named=True)
    }
    rolling = fit_rolling(formula, table, ROWS, **options)
    return found, {
        check(rolling.row(stop - 1, named=True), formula, table[stop - ROWS : stop], weights)
        for stop in range(ROWS, len(table) + 1, step)
    }


FORMULAS = ["y ~ a + b + c", "y ~ 0 + a + b + c", "y ~ a + b + c + kind", "y ~ 0 + a + kind + c"]


@pytest.mark.parametrize(("seed", "formula"), list(enumerate(FORMULAS)))
@pytest.mark.parametrize("weights", [None, "w"])
def test_rank_errors_and_r2(seed, formula, weights):
    found = statuses(formula, drawn(seed, STRETCHES), weights, step=6)
    assert found == ({"ok", "rank_deficient"},) * 2


@pytest.mark.parametrize(("seed", "formula"), list(enumerate(FORMULAS)))
def test_uneven_weights(seed, formula):
    for found in statuses(formula, drawn(seed, WEIGHTED_STRETCHES), "w", step=3):
        assert {"ok", "uneven_weights"} <= found


@pytest.mark.parametrize(("seed", "formula"), list(enumerate(FORMULAS)))
def test_fading_weights(seed, formula):
    table = drawn(seed, STRETCHES)
    fits = fit_rolling(formula, table, half_life=6, by="g", r2=True)
    weights = 0.5 ** (np.arange(ROWS)[::-1] / 6)
    for stop in range(ROWS, len(table) + 1, ROWS):
        with quietly(DEPENDENT, NEARLY_DEPENDENT):
            model = fit(formula, table[stop - ROWS : stop], weights=weights)
        row = fits.row(stop - 1, named=True)
        row |= {f"se_{term}": se for term, se in zip(model.terms, model.se, strict=True)}
        check(row, formula, table[stop - ROWS : stop], weights)


def test_heavy_and_light_rows_in_different_batches():
    table = drawn(0, WEIGHTED_STRETCHES).with_columns(w=pl.col("w") * 1e-30)
    table = table.sort("w", descending=True)
    fits = fit_groups(FORMULAS[0], list(table.iter_slices(7)), "g", weights="w", se=True, r2=True)
    found = [
        check(row, FORMULAS[0], table.filter(g=row["g"]), "w") for row in fits.rows(named=True)
    ]
    assert "uneven_weights" in found


def test_integers_past_float64():
    table = drawn(0, STRETCHES).with_row_index()
    table = table.with_columns(b=pl.col("index").cast(pl.Int64) * 1_000_003 + 1_760 * 10**15)
    assert statuses(FORMULAS[0], table, step=12) == ({"ok", "rank_deficient"},) * 2


@pytest.mark.parametrize("formula", FORMULAS)
def test_float32(formula):
    stretches = dict(list(STRETCHES.items())[:8])
    table = drawn(0, stretches).cast(dict.fromkeys("abc", pl.Float32))
    assert statuses(formula, table, step=12) == ({"ok", "rank_deficient"},) * 2


def test_an_r2_near_zero_keeps_its_digits():
    x = np.array([-1.0, 1, -1, 1])
    table = {"x": x, "y": np.array([1.0, 1, -1, -1]) + 2.0**-40 * x, "g": [0] * 4}
    for fits in fit_groups("y ~ x", table, "g", r2=True), fit_rolling("y ~ x", table, 4, r2=True):
        assert fits["fit_r2"][-1] == pytest.approx(2.0**-80, rel=1e-14, abs=0)


@pytest.mark.parametrize("first", [0.0, 1e3])
def test_rounding_does_not_build_up_in_a_long_window(rng, first):
    """The same few products, added again and again, round the same way."""
    a, b = (rng.random((2, 3_000_000)) < [[0.5], [0.16]]) * [[0.1], [0.3]]
    a[0] = first
    table = {"a": a, "b": b, "c": 0.7 * a + b / 3}
    assert not (fit_rolling("c ~ a + b", table, None, se=True)["se_a"].fill_nan(0) > 0).any()
    assert "ok" not in fit_rolling("I(a + 1) ~ a + b + c", table, None)["fit_status"]


def test_an_outlier_of_no_weight_costs_no_digits(rng):
    x, y = rng.standard_normal((2, 40))
    x[0], weights = 1e15, np.append(1e-40, np.ones(39))
    fits = fit_rolling("y ~ x", {"x": x, "y": y}, None, weights=weights)
    assert_allclose(fits["Intercept", "x"].row(-1), exact_fit(x, y, weights)[0], rtol=1e-15)


@pytest.mark.parametrize("odd", [1e-80, 1e-300, 1e250])
def test_an_odd_value_starts_no_sums_afresh(rng, odd):
    """Summing each of these windows from its rows would take many minutes."""
    x, y = rng.standard_normal((2, 500_000))
    x[10] = odd
    fits = fit_rolling("y ~ x", {"x": x, "y": y}, "expanding")
    for stop in (10, 11, len(x)):
        expected = plumbfit.fit_arrays(x[:stop], y[:stop]).coef
        assert_allclose(fits["Intercept", "x"].row(stop - 1), expected, rtol=1e-14)


def test_results_do_not_depend_on_the_threads_or_the_lane(rng):
    walks = pl.DataFrame(rng.standard_normal((70_000, 4)).cumsum(axis=0), list("abcy"))
    results = []
    try:
        for threads in (1, 3):
            plumbfit.set_threads(threads)
            results.append(fit_rolling("y ~ .", walks, 50, se=True, r2=True))
    finally:
        plumbfit.set_threads(None)
    assert results[0].equals(results[1])
    table = drawn(0, STRETCHES)
    together = fit_groups(FORMULAS[0], table, "g", se=True, r2=True)
    for k, name in enumerate(together["g"]):
        assert together[k].equals(
            fit_groups(FORMULAS[0], table.filter(g=name), "g", se=True, r2=True)
        )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
def test_windows_do_not_depend_on_the_number_of_lanes(rng, tmp_path):
    """Nearly dependent columns show the last bits of the sums."""
    values = rng.standard_normal((6000, 1)).cumsum(axis=0) + 1e-9 * rng.standard_normal((6000, 10))
    pl.DataFrame(values, list("abcdefghiy")).write_parquet(path := tmp_path / "rows.parquet")
    code = """
import sys, plumbfit
from plumbfit.kernels.simd import LANES
assert LANES == 4
plumbfit.fit_rolling("y ~ .", sys.argv[1], 700, se=True, r2=True).write_parquet(sys.argv[2])
"""
    four_lanes = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, "-c", code, path, result := tmp_path / "fits.parquet"]
    subprocess.run(command, env=os.environ | four_lanes, check=True)
    assert pl.read_parquet(result).equals(fit_rolling("y ~ .", path, 700, se=True, r2=True))
