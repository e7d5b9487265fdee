"""lag, lead and diff, against the same fit on columns that a join made."""

import json
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import DROPPED, REFERENCE, quietly
from term_checks import effects_case

import plumbfit
from plumbfit import InputError, NeweyWest, PlumbfitWarning, fit, load

pytestmark = pytest.mark.filterwarnings(f"ignore:{DROPPED}")

LAGGED = "diff(y) ~ x + lag(log(x)) + lead(z, 2) + lag(g) + lag(diff(y))"
JOINED = "I(y - y1) ~ x + log(x1) + z_2 + g1 + I(y1 - y2)"
TIMING = {"order": "t", "panel": "unit"}


@pytest.fixture
def panel(rng):
    """With gaps and missing cells, in no order. x1 is the lag of x, and x_2 its second lead."""
    unit, t = np.divmod(rng.permutation(600)[:540], 30)
    table = pd.DataFrame({"unit": [f"u{k}" for k in unit], "t": t + 1990, "side": unit % 2})
    table["x"], table["z"], table["y"] = rng.gamma(3, size=(3, 540))
    table["g"], table["flag"] = rng.choice(["a", "b", "c"], 540), rng.random(540) < 0.5
    table.loc[:9, "x"], table.loc[10:19, "g"], table.loc[20:29, "y"] = np.nan, None, np.nan
    whole = table
    for back, suffix in ((1, "1"), (2, "2"), (-2, "_2")):
        earlier = table.assign(t=table.t + back)
        whole = whole.merge(earlier, "left", ["unit", "t"], suffixes=("", suffix))
    return whole


def check(model, expected):
    assert (model.n, model.n_dropped) == (expected.n, expected.n_dropped)
    assert_allclose([model.coef, model.se], [expected.coef, expected.se], rtol=1e-10)


@pytest.mark.needs_reference
def test_a_lagged_series_equals_r():
    case, path = effects_case("lagged")
    model = fit(case["formula"], path, order="month")
    assert (model.n, model.r2) == (case["n"], pytest.approx(case["r2"], rel=1e-12))


@pytest.mark.parametrize(
    ("lagged", "joined"),
    [
        (LAGGED, JOINED),
        ("lead(y, 2) ~ lag(x):g + lag(z, 0)", "y_2 ~ x1:g + z"),
        ("y ~ ns(lag(x), 3) + lag(poly(z, 2, raw=True))", "y ~ ns(x1, 3) + poly(z1, 2, raw=True)"),
        ("y ~ C(lag(z > 2)) + lag(cut(x, [1, 3, 9]))", "y ~ C(z1 > 2) + cut(x1, [1, 3, 9])"),
        ("y ~ C(lag(g), contr.treatment('b'))", "y ~ C(g1, contr.treatment('b'))"),
        ("y ~ lag(g == 'a', 2) + diff(x * z, 2)", "y ~ I(g2 == 'a') + I(x * z - x2 * z2)"),
        ("y ~ lag(flag) + lag(lead(x, 3))", "y ~ I(flag1 * 1) + x_2"),
    ],
)
def test_any_expression(panel, lagged, joined):
    model, expected = fit(lagged, panel, **TIMING), fit(joined, panel)
    check(model, expected)
    assert_allclose(model.predict(panel), expected.predict(panel), rtol=1e-10)


@pytest.mark.needs_reference
def test_lags_with_absorbed_effects_equal_fixest():
    case = json.loads((REFERENCE / "panel" / "expected.json").read_text())["lagged"]
    path = REFERENCE / "panel" / case["data"]
    model = fit(case["formula"], path, order=case["order"], panel=case["panel"])
    robust = (model.with_cov(cov, path).se for cov in ("HC1", plumbfit.Cluster(case["panel"])))
    expected = [case[name] for name in ("coef", "se", "se_hc1", "se_cluster_panel")]
    assert_allclose([model.coef, model.se, *robust], expected, rtol=1e-10)
    assert (model.n, model.r2_within) == (case["n"], pytest.approx(case["r2_within"], rel=1e-9))


@pytest.mark.parametrize(
    ("lagged", "joined"),
    [
        ("y ~ lag(x) + lag(g) | unit + t", "y ~ x1 + g1 | unit + t"),
        ("y ~ x | z ~ lag(z) + lead(x, 2)", "y ~ x | z ~ z1 + x_2"),
        ("diff(y) ~ x | t | lag(diff(y)) ~ lag(y, 2)", "I(y - y1) ~ x | t | I(y1 - y2) ~ y2"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*weak")
def test_with_effects_and_as_instruments(panel, lagged, joined):
    cov = plumbfit.Cluster("unit")
    model, expected = fit(lagged, panel, **TIMING), fit(joined, panel)
    check(model, expected)
    check(model.with_cov(cov, panel), fit(joined, panel, cov=cov))
    assert_allclose(model.predict(panel), expected.predict(panel), rtol=1e-9)
    with pytest.raises(InputError, match="cannot be updated"):
        model.update(panel)


def test_a_missing_lag_is_counted_by_name():
    with pytest.warns(PlumbfitWarning, match=r"Dropped 2 rows .*\(lag\(y\): 2\)"):
        fit("y ~ lag(y)", {"t": [1, 2, 3, 5, 6], "y": [1, 3, 2, 5, 9]}, order="t")


def test_every_source(panel, tmp_path):
    expected, parts = fit(JOINED, panel), [panel[k::3] for k in range(3)]
    for k, part in enumerate(parts):
        part.to_csv(tmp_path / f"{k}.csv", index=False)
    lazy = pl.from_pandas(panel).lazy().unique(["unit", "t"])
    with dask.config.set(scheduler="sync"):
        for data in (parts, tmp_path, lazy, frame := dd.from_pandas(panel, 7)):
            check(model := fit(LAGGED, data, **TIMING), expected)
        assert_allclose(model.predict(frame).compute(), expected.predict(panel), rtol=1e-10)
    assert_allclose(model.residuals(tmp_path), expected.residuals(tmp_path), atol=1e-10)


@pytest.mark.parametrize(
    "spell",
    [
        lambda t: t + 2**60,
        lambda t: t / 8 + 0.01,
        lambda t: [f"{2000 + k // 4}-Q{k % 4 + 1}" for k in t - 1990],
        lambda t: pd.to_datetime(t.astype(str)),
        lambda t: pd.to_datetime(2**60 + t),
        lambda t: pd.Categorical.from_codes(t - 1990, [f"w{k}" for k in range(30)], ordered=True),
    ],
)
def test_every_kind_of_time(panel, spell):
    check(fit(LAGGED, panel.assign(t=spell(panel.t)), **TIMING), fit(JOINED, panel))


def test_a_time_that_no_row_has_is_a_gap_unless_it_is_a_date():
    table = {"t": [1, 2, 3, 5, 6], "y": [1, 3, 2, 5, 9]}
    assert fit("y ~ lag(y)", table, order="t").n == 3
    assert fit("y ~ lag(y)", table | {"t": [f"2024-01-0{t}" for t in table["t"]]}, order="t").n == 4


def test_long_integers_keep_their_digits():
    table = {"t": range(6), "n": 2**60 + np.array([0, 1, 3, 6, 10, 15])}
    assert_allclose(fit("t ~ diff(n)", table, order="t").coef, [0, 1], atol=1e-12)


@pytest.mark.parametrize("cov", ["HC3", NeweyWest(2), plumbfit.Cluster("unit")])
def test_lags_see_rows_that_are_left_out(panel, cov):
    panel["w"] = (panel.t % 5).astype(float)
    options = {"where": "t > 1995 & z > 1", "weights": "w", **TIMING}
    model, expected = (fit(f, panel, cov=cov, **options) for f in (LAGGED, JOINED))
    check(model, expected)
    check(fit(LAGGED, panel, **options).with_cov(cov, panel), expected)
    assert_allclose(model.diagnostics(panel), expected.diagnostics(panel), rtol=1e-8)


def test_a_row_with_no_time_or_unit_is_no_row(panel):
    extra = panel[:4].assign(t=[np.nan, np.nan, 1999, 1999], unit=["u1", "u1", None, None])
    model = fit(LAGGED, whole := pd.concat([extra, panel]), **TIMING)
    assert_allclose(model.predict(whole), [*[np.nan] * 4, *fit(JOINED, panel).predict(panel)])


def test_a_saved_model_forecasts_the_next_step(panel, tmp_path):
    model = fit("y ~ lag(y)", panel, **TIMING)
    model.save(tmp_path / "m.json")
    new = {"unit": ["new", "new", "other"], "t": [8, 7, 8], "y": [None, 2.0, 5.0]}
    for copy in (load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.predict(new), [model.coef @ [1, 2], np.nan, np.nan])
    assert len(model.predict(panel[:0])) == 0


def test_groups_windows_and_folds(panel):
    for run in (
        lambda f: plumbfit.fit_groups(f, panel, "side", **TIMING)[:, 2:],
        lambda f: plumbfit.fit_groups(f, panel, "unit", order="t")[:, 2:],
        lambda f: plumbfit.fit_rolling(f, panel, 12, min_rows=6, **TIMING)[:, 2:],
        lambda f: plumbfit.cross_validate(f, panel, folds=4, **TIMING).fold_mse,
        lambda f: plumbfit.cross_validate(f, panel, folds="side", **TIMING).fold_mse,
        lambda f: plumbfit.objective(f, panel, **TIMING).value([1, 2, 3]),
    ):
        assert_allclose(run("y ~ lag(x) + diff(z)"), run("y ~ x1 + I(z - z1)"), rtol=1e-9)


def test_nested_models_and_plots(panel):
    plot = pytest.importorskip("plumbfit.plot")
    panel = panel.dropna(subset=["x", "y", "z"])
    small, large = (fit(f, panel, **TIMING) for f in ("y ~ lag(x)", "y ~ lag(x) + lag(z) + x"))
    assert plumbfit.anova(small, large)["f"][1] == pytest.approx(large.test(["lag(z)", "x"]).f)
    for name in ("x", "lag(x)"):
        curve = next(t for t in plot.fit(large, panel, term=name).data if t.mode == "lines")
        assert np.polyfit(curve.x, curve.y, 1)[0] == pytest.approx(large.params[name])


def test_refusals(panel):
    with quietly(DROPPED):
        model = fit("y ~ lag(x)", panel, **TIMING)
    twice, named = pd.concat([panel, panel[:1]]), panel.assign(**{"lag(x)": 1.0})
    for message, call in {
        "each row's time": lambda: fit("y ~ lag(x)", panel),
        "names of columns": lambda: fit("y ~ lag(x)", panel, order=panel.t),
        "same time in two rows, .* panel=": lambda: fit("y ~ lag(x)", panel, order="t"),
        f"two rows of unit '{panel.unit[0]}'": lambda: model.predict(twice),
        "has no column 't'": lambda: model.predict(panel.drop(columns="t")),
        "second pass": lambda: fit("y ~ lag(x)", iter([panel]), **TIMING),
        "for terms": lambda: fit("y ~ x", panel, where="lag(x) > 1", **TIMING),
        "g is a category": lambda: fit("lag(g) ~ x", panel, **TIMING),
        "whole number from 0": lambda: fit("y ~ lag(x, -1)", panel, **TIMING),
        "both a column's name and a lag": lambda: fit("y ~ diff(x) + `lag(x)`", named, **TIMING),
        "no rows to fit.*lag": lambda: fit("y ~ lag(x, 99)", panel, **TIMING),
        "cannot be updated": lambda: model.update(panel),
        "cannot merge: a lag": lambda: model + model,
        "read other rows": model.to_sql,
        "which an expression on one row cannot": model.to_polars,
    }.items():
        with pytest.raises(InputError, match=message):
            call()
