"""Formulas on tables in memory: categories, robust errors and prediction."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl

import plumbfit
from benchmarks.harness import Race, group, problem, table_of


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
