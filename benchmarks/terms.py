"""Terms that learn from the rows, or look at other rows."""

import numpy as np
import pandas as pd

import plumbfit
from benchmarks.harness import Race, group, problem, table_of


@group
def splines(rows=1_000_000):
    import statsmodels.formula.api as smf

    columns, formula = table_of(*problem(rows, 5))
    table = pd.DataFrame(columns).assign(x=np.random.default_rng(1).gamma(3, size=rows))
    table["y"] += np.sin(table.x)

    def ours():
        model = plumbfit.fit(f"{formula} + ns(x, df=8)", table)
        return np.r_[model.coef[1:6], model.se[1:6]]

    def statsmodels():
        # The same curves in another basis, so the other five columns have the same figures.
        knots = "knots=np.quantile(x, np.arange(1, 8) / 8)"
        result = smf.ols(f"{formula} + cr(x, {knots}, constraints='center')", table).fit()
        return np.r_[result.params.iloc[1:6], result.bse.iloc[1:6]]

    yield Race(
        f"ns(x, df=8) and five columns, {rows:,} rows", ours, {"statsmodels": statsmodels}, 10
    )
