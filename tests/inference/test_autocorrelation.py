"""The Durbin-Watson and Breusch-Godfrey tests, and the summary's mention of what they look for."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracles import REFERENCE
from scipy.signal import lfilter
from statsmodels.stats.diagnostic import acorr_breusch_godfrey
from statsmodels.stats.stattools import durbin_watson

import plumbfit
from plumbfit import InputError, PlumbfitWarning


def series(rng, correlation, n=300):
    x, noise = rng.normal(size=(2, n))
    return pd.DataFrame(
        {"t": np.arange(n), "x": x, "y": x + lfilter([1], [1, -correlation], noise)}
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("lags", [1, 4])
def test_the_statistics_in_any_order_and_from_any_source(rng, lags):
    rows = series(rng, 0.15)
    peer = sm.OLS(rows["y"], sm.add_constant(rows["x"])).fit()
    statistic, p = acorr_breusch_godfrey(peer, lags)[:2]
    mixed = rows.sample(frac=1, random_state=0).reset_index(drop=True)
    ordered = plumbfit.fit("y ~ x", mixed, order="t")
    for found in (
        plumbfit.fit("y ~ x", rows).serial_test(rows, lags),
        ordered.serial_test(mixed, lags=lags),
        ordered.serial_test(dd.from_pandas(mixed, npartitions=3), lags=lags),
        plumbfit.fit_arrays(rows[["x"]], rows["y"]).serial_test(rows[["x"]], rows["y"], lags=lags),
    ):
        expected = durbin_watson(peer.resid), statistic, lags, p
        assert (found.durbin_watson, found.statistic, found.df, found.p) == pytest.approx(expected)


def test_lags_stay_within_units_and_stop_at_gaps(rng):
    rows = pd.concat(series(rng, 0.3, 12).assign(unit=k) for k in range(20))
    rows = rows.sample(200, random_state=0).assign(w=rng.uniform(1, 3, 200)).reset_index(drop=True)
    model = plumbfit.fit("y ~ x", rows, weights="w", order="t", panel="unit")
    root = np.sqrt(rows["w"].to_numpy())
    e = pd.Series(model.residuals(rows) * root, pd.MultiIndex.from_frame(rows[["unit", "t"]]))
    lagged = e.reindex(list(zip(rows["unit"], rows["t"] - 1, strict=True))).fillna(0)
    again = sm.OLS(e.to_numpy(), np.column_stack([root, root * rows["x"], lagged])).fit()
    assert model.serial_test(rows).statistic == pytest.approx(200 * (1 - again.ssr / (e @ e)))


def test_short_units_with_their_own_levels_give_no_p(rng):
    rows = series(rng, 0).assign(unit=lambda r: r["t"] // 3)
    model = plumbfit.fit("y ~ x + C(unit)", rows, order="t", panel="unit")
    assert "serial" not in model.summary()
    with pytest.warns(PlumbfitWarning, match="own level"):
        assert np.isnan(model.serial_test(rows).p)


def test_the_summary_mentions_it_when_there_is_an_order(rng, tmp_path):
    rows = series(rng, 0.7)
    plumbfit.fit("y ~ x", rows, order="t").save(tmp_path / "model.json")
    model = plumbfit.load(tmp_path / "model.json")
    assert (
        f"serial correlation ({pd.Series(model.residuals(rows)).autocorr():.2f}" in model.summary()
    )
    assert (
        "serial" in plumbfit.fit("y ~ x", dd.from_pandas(rows, npartitions=2), order="t").summary()
    )
    for quiet in (
        plumbfit.fit("y ~ x", rows),
        plumbfit.fit("y ~ x", series(rng, 0), order="t"),
        plumbfit.fit("y ~ x", rows.assign(t=rows["t"] // 2), order="t"),
        model.with_cov(plumbfit.NeweyWest(5), rows),
    ):
        assert "serial" not in quiet.summary()


def test_bad_rows_and_lags(rng):
    rows = series(rng, 0)
    model = plumbfit.fit("y ~ x", rows, order="t")
    for cause, data, lags in [
        ("rows that were fitted", rows[1:], 1),
        ("rows that were fitted", rows.assign(y=-rows["y"]), 1),
        ("repeated", rows.assign(t=rows["t"] // 2), 1),
        ("one step apart", rows.assign(t=rows["t"] * 10), 1),
        ("lags must be", rows, 0),
        ("at most 297", rows, 298),
    ]:
        with pytest.raises(InputError, match=cause):
            model.serial_test(data, lags=lags)


@pytest.mark.needs_reference
def test_as_in_r():
    case = json.loads((REFERENCE / "effects/expected.json").read_text())["season"]
    path = REFERENCE / "effects" / case["data"]
    model = plumbfit.fit(case["formula"], path, order="month")
    assert model.serial_test(path).durbin_watson == pytest.approx(case["durbin_watson"], rel=1e-10)
    assert "serial correlation" in model.summary()


def test_no_rows_are_refused(rng):
    table = series(rng, 0.0)
    with pytest.raises(InputError, match="needs the 300 rows"):
        plumbfit.fit("y ~ x", table).serial_test(table[:0])
