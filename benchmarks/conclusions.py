"""Average marginal effects with their errors, from a model that is already fitted.

marginaleffects 0.6 does not run on Polars 2, so the peer is the least that its method costs.
"""

import numpy as np
import pandas as pd
import patsy
import statsmodels.formula.api as smf

import plumbfit
from benchmarks.harness import Race, close, group, problem, table_of


def by_differences(fitted, table, names):
    """The baseline: the design is built again with each column moved up, and down."""

    def mean_row(name, step):
        moved = table.assign(**{name: table[name] + step})
        return np.asarray(patsy.dmatrix(fitted.model.formula.partition("~")[2], moved)).mean(axis=0)

    tested = fitted.t_test([mean_row(name, 0.5) - mean_row(name, -0.5) for name in names])
    return np.column_stack([tested.effect, tested.sd])


@group
def conclusions(rows=1_000_000):
    columns, formula = table_of(*problem(rows, 10))
    table, names = pd.DataFrame(columns), list(columns)[:-1]
    formula += " + x0:x1 + x2:x3 + x4:x5 + x6:x7 + x8:x9"
    model, fitted = plumbfit.fit(formula, table), smf.ols(formula, table).fit()
    peers = {"statsmodels, by differences": lambda: by_differences(fitted, table, names)}
    yield Race(
        f"effects, {rows:,}×10 with 5 interactions",
        lambda: model.effects(table).select("estimate", "se").to_numpy(),
        peers,
        target=20,
        agrees=close(1e-9),
        rounds=2,
    )
