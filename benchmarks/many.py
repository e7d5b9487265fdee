"""A fit for each group or window."""

from functools import partial

import numpy as np
import polars as pl

import plumbfit
from benchmarks.harness import Race, close, group, problem, table_of

WINDOW = 250
CHECKED = slice(WINDOW - 1, None, 1000)  # the windows whose answers are compared


def features_of(table):
    return [name for name in table.columns if name.startswith("x")]


def our_groups(formula, table):
    return plumbfit.fit_groups(formula, table, "g")[[*features_of(table), "Intercept"]].to_numpy()


def polars_ds_groups(table):
    import polars_ds

    names = features_of(table)
    fits = table.group_by("g").agg(polars_ds.lin_reg(*names, target="y", add_bias=True).alias("b"))
    return fits.sort("g")["b"].list.to_array(len(names) + 1).to_numpy()


def fresh_fading_fit(formula, table):
    """For the last window that is checked."""
    rows = table[: range(len(table))[CHECKED][-1] + 1].tail(100 * WINDOW)
    weights = 0.5 ** (np.arange(len(rows))[::-1] / WINDOW)
    return np.roll(plumbfit.fit(formula, rows, weights=weights).coef, -1)


def our_windows(formula, table, window=WINDOW, **options):
    fits = plumbfit.fit_rolling(formula, table, window, **options)
    return fits[[*features_of(table), "Intercept"]][CHECKED].to_numpy()


def polars_ds_windows(table):
    import polars_ds

    names = features_of(table)
    fits = polars_ds.rolling_lin_reg(*names, target="y", window_size=WINDOW, add_bias=True)
    coef = table.select(fits.struct.field("coeffs")).to_series()
    return coef[CHECKED].list.to_array(len(names) + 1).to_numpy()


def polars_ols_windows(table):
    from polars_ols import compute_rolling_least_squares
    from polars_ols.least_squares import RollingKwargs

    fits = compute_rolling_least_squares(
        "y",
        *features_of(table),
        add_intercept=True,
        mode="coefficients",
        rolling_kwargs=RollingKwargs(window_size=WINDOW),
    )
    return table.select(fits).to_series()[CHECKED].struct.unnest().to_numpy()


def polars_slopes(table):
    slope = pl.rolling_cov("x0", "y", window_size=WINDOW) / pl.col("x0").rolling_var(WINDOW)
    return table.select(slope).to_series()[CHECKED].to_numpy()


def frame_of(rows, terms):
    columns, formula = table_of(*problem(rows, terms))
    return pl.DataFrame(columns), formula


@group
def many():
    table, formula = frame_of(1_000_000, 5)
    ids = np.random.default_rng(1).integers(10_000, size=len(table))
    for order, keys in (("shuffled", ids), ("sorted", np.sort(ids))):
        data = table.with_columns(g=keys)
        yield Race(
            f"1,000,000×5 in 10,000 groups, {order}",
            partial(our_groups, formula, data),
            {"polars-ds": partial(polars_ds_groups, data)},
            4,
        )
    for terms, target in ((5, 4), (20, 1.5)):
        table, formula = frame_of(1_000_000, terms)
        peers = {"polars-ds": polars_ds_windows, "polars-ols": polars_ols_windows}
        yield Race(
            f"1,000,000×{terms}, windows of {WINDOW}",
            partial(our_windows, formula, table),
            {name: partial(peer, table) for name, peer in peers.items()},
            target,
            close(1e-6),
        )
    table, formula = frame_of(1_000_000, 5)
    table = table.with_columns(t=pl.int_range(pl.len()).cast(pl.Date))
    by_rows = {"Windows of rows": partial(our_windows, formula, table, order="t")}
    yield Race(
        f"1,000,000×5, windows of {WINDOW} days",
        partial(our_windows, formula, table, window=f"{WINDOW}d", order="t"),
        by_rows,
        0.667,
    )
    fresh = fresh_fading_fit(formula, table)
    yield Race(
        f"1,000,000×5, a half-life of {WINDOW} days",
        partial(our_windows, formula, table, window=None, half_life=f"{WINDOW}d", order="t"),
        by_rows,
        0.667,
        lambda ours, _: close(1e-10)(ours[-1], fresh),
    )
    table, formula = frame_of(1_000_000, 1)
    yield Race(
        f"1,000,000×1, windows of {WINDOW}",
        lambda: our_windows(formula, table)[:, 0],
        {"Polars' covariance over variance": partial(polars_slopes, table)},
        0.5,
        close(1e-6),
    )
