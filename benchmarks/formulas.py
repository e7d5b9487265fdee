"""Formulas on tables in memory: categories, robust errors and prediction."""

import tempfile
from functools import partial

import numpy as np
import pandas as pd
import polars as pl

import plumbfit
from benchmarks.harness import Limit, Race, group, problem, table_of, take_turn


def slopes_and_errors(formula, data, count=5):
    model = plumbfit.fit(formula, data)
    return np.r_[model.coef[1 : count + 1], model.se[1 : count + 1]]


def absorbed(library, formula, data):
    model = library.feols(f"{formula} | g", data=data, vcov="iid")
    return np.r_[model.coef(), model.se()]


@group
def categories():
    import fereg
    import pyfixest

    columns, formula = table_of(*problem(1_000_000, 5))
    codes = np.random.default_rng(1).integers(200, size=1_000_000)
    table = pd.DataFrame(columns).assign(g=[f"level {code}" for code in codes])
    table["y"] += codes / 100
    forms = {
        "pandas text": table,
        "pandas categorical": table.astype({"g": "category"}),
        "Polars text": pl.from_pandas(table),
    }
    for name, data in forms.items():
        ours = partial(slopes_and_errors, f"{formula} + g", data)
        for library, target in ((fereg, 2), (pyfixest, 20)):
            yield Race(
                f"1,000,000×5 and 200 levels, {name}",
                ours,
                {library.__name__: partial(absorbed, library, formula, data)},
                target,
            )


@group
def levels():
    """A coefficient and an error for every level, which no peer gives at this size."""
    rng, (X, y) = np.random.default_rng(1), problem(300_000, 5)
    columns, formula = table_of(X, y)
    for count, cov, most in (
        (4000, "classical", 1800),
        (500, "HC1", 150),
        (500, plumbfit.Cluster("k"), 70),
    ):
        table = pl.DataFrame(columns).with_columns(
            g=rng.integers(count, size=len(y)), k=rng.integers(1000, size=len(y))
        )
        errors = partial(
            lambda t, cov: plumbfit.fit(f"{formula} + C(g)", t, cov=cov).se, table, cov
        )
        seconds = min(take_turn(errors)[1] for _ in range(3))
        yield Limit(f"300,000×5 and {count:,} levels, {cov}", 1e3 * seconds, "ms", most)


@group
def robust():
    import statsmodels.api as sm

    X, y = problem(1_000_000, 20)
    ids, design = np.random.default_rng(1).integers(1000, size=len(y)), sm.add_constant(X)
    columns, formula = table_of(X, y)
    table = pl.DataFrame(columns | {"firm": ids})

    def statsmodels(kind, **settings):
        return {
            "statsmodels": lambda: (
                sm.OLS(y, design).fit(cov_type=kind, cov_kwds=settings or None).bse
            )
        }

    yield Race(
        "HC3, 1,000,000×20", lambda: plumbfit.fit_arrays(X, y, cov="HC3").se, statsmodels("HC3"), 10
    )
    yield Race(
        "The same from a formula",
        lambda: plumbfit.fit(formula, table, cov="HC3").se,
        statsmodels("HC3"),
        10,
    )
    peers = statsmodels("cluster", groups=ids)
    yield Race(
        "1,000 clusters, 1,000,000×20",
        lambda: plumbfit.fit_arrays(X, y, cov=plumbfit.Cluster(ids)).se,
        peers,
        10,
    )
    yield Race(
        "The same from a formula",
        lambda: plumbfit.fit(formula, table, cov=plumbfit.Cluster("firm")).se,
        peers,
        10,
    )
    peers = statsmodels("HAC", maxlags=6)
    yield Race(
        "Newey-West, 6 lags", lambda: plumbfit.fit_arrays(X, y, cov=plumbfit.NeweyWest(6)).se, peers
    )


@group
def tables():
    import fereg
    import statsmodels.formula.api as smf

    def peers(formula, table, weights=None):
        """Sorted, since each library has its own order of terms."""
        return {
            "fereg": lambda: np.sort(
                fereg.feols(formula, data=table, vcov="iid", weights=weights).se()
            ),
            "statsmodels": lambda: np.sort(
                (
                    smf.wls(formula, table, weights=table[weights])
                    if weights
                    else smf.ols(formula, table)
                )
                .fit()
                .bse
            ),
        }

    def ours(formula, data, weights=None):
        return lambda: np.sort(plumbfit.fit(formula, data, weights=weights).se)

    for rows in (300, 30_000, 1_000_000):
        columns, formula = table_of(*problem(rows, 7, seed=2))
        rng = np.random.default_rng(3)
        table = pd.DataFrame(
            columns | {"w": rng.random(rows), "a": rng.choice(list("pqrstu"), rows)}
        )
        forms = {
            "pandas": table,
            "Polars": pl.from_pandas(table),
            "Arrow": pl.from_pandas(table).to_arrow(),
        }
        for name, data in forms.items():
            yield Race(f"{rows:,}×7, {name}", ours(formula, data), peers(formula, table))
        yield Race(f"{rows:,}×7, weighted", ours(formula, table, "w"), peers(formula, table, "w"))
        gappy = table.assign(x1=table.x1.where(table.w > 0.05))
        yield Race(f"{rows:,}×7, missing cells", ours(formula, gappy), peers(formula, gappy))
        formula = "y ~ a * x0 + I(x1**2) + x2:x3"
        yield Race(
            f"{rows:,} rows, text and interactions", ours(formula, table), peers(formula, table)
        )


@group
def prediction():
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    for rows in (500_000, 300):
        columns, formula = table_of(*problem(rows, 7, seed=2))
        table = pd.DataFrame(columns).assign(
            a=np.random.default_rng(3).choice(list("pqrstu"), rows)
        )
        model, peer = plumbfit.fit(f"{formula} + a", table), smf.ols(f"{formula} + a", table).fit()
        yield Race(
            f"predict, {rows:,} rows",
            partial(model.predict, table),
            {"statsmodels": partial(peer.predict, table)},
        )
        lower = partial(
            lambda fit, rows: fit.get_prediction(rows).conf_int(obs=True)[:, 0], peer, table
        )
        yield Race(
            f"interval, {rows:,} rows",
            partial(lambda fit, rows: fit.interval(rows)["lower"], model, table),
            {"statsmodels": lower},
        )
    row = table.head(1).to_dict("list")
    yield Limit("predict, one row", 1e6 * take_turn(partial(model.predict, row))[1], "µs", 100)
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.json")
        peer.save(f"{folder}/model.pickle", remove_data=True)
        unpickle = {"statsmodels": lambda: np.sort(sm.load(f"{folder}/model.pickle").params)}
        yield Race(
            "Loading that model",
            lambda: np.sort(plumbfit.load(f"{folder}/model.json").coef),
            unpickle,
        )
