"""An estimate's figures as tables, and as JSON holds them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from plumbfit.arrays import Array
from plumbfit.errors import UnavailableError
from plumbfit.inference.conclusions import hypotheses
from plumbfit.inference.estimate import Estimate

if TYPE_CHECKING:
    import polars as pl

_REPORTED: dict[str, Callable[[Estimate], object]] = {
    "terms": lambda e: e.inputs.terms,
    "coef": lambda e: e.coef,
    "se": lambda e: e.se,
    "t": lambda e: e.t,
    "p": lambda e: e.p,
    "params": lambda e: dict(zip(e.inputs.terms, e.coef, strict=True)),
    "n": lambda e: e.n,
    "n_dropped": lambda e: e.inputs.n_dropped,
    "rank": lambda e: e.rank,
    "df_resid": lambda e: e.df_resid,
    "mse": lambda e: e.sums.mse,
    "sigma": lambda e: e.sigma,
    "r2": lambda e: e.sums.r2,
    "adj_r2": lambda e: e.adj_r2,
    "f": hypotheses.overall_f,
    "f_p": lambda e: hypotheses.overall(e).p,
    "loglik": lambda e: e.loglik,
    "aic": lambda e: e.aic,
    "bic": lambda e: e.bic,
    "null_space": lambda e: e.null_space,
    "digits": lambda e: e.projection.digits,
    "converged": lambda e: e.run.status == "converged",
    "target": lambda e: e.inputs.target,
    "solver": lambda e: e.run.solver,
    "cov": lambda e: e.covariance.label,
    "history": lambda e: {"epoch": e.history.epoch, "mse": e.history.mse, "coef": e.history.coef},
}


def reported(estimate: Estimate) -> dict[str, Any]:
    """With None for what is withheld or not finite."""
    figures = dict.fromkeys(_REPORTED)
    for name, figure in _REPORTED.items():
        try:
            figures[name] = plain(figure(estimate))
        except UnavailableError:
            continue
    figures.update(plain(_of_structure(estimate)))
    return figures


def _of_structure(estimate: Estimate) -> dict[str, object]:
    figures: dict[str, object] = {}
    if estimate.structure and (effects := estimate.effects):
        figures["absorbed"] = {name: effects.links.sizes[name] for name in effects.names}
        figures |= {"r2_within": estimate.structure.r2_within, "n_singletons": effects.singletons}
    if instruments := estimate.instruments:
        figures["first_stage"] = first_stage(estimate) if estimate.first_stage else None
        figures["sargan"] = instruments.sargan._asdict()
        figures["wu_hausman"] = instruments.wu_hausman._asdict()
    return figures


def first_stage(estimate: Estimate) -> dict[str, Array | list[str]]:
    assert estimate.instruments is not None
    f, p = np.array([(test.statistic, test.p) for test in estimate.first_stage]).T
    return {"term": list(estimate.instruments.endogenous), "f": f, "p": p}


def coefficients(estimate: Estimate, level: float) -> dict[str, Array | list[str]]:
    columns: dict[str, Array | list[str]] = {"term": estimate.inputs.terms, "coef": estimate.coef}
    if not estimate.errors_withheld:
        lower, upper = estimate.conf_int(level).T
        columns |= {"se": estimate.se, "t": estimate.t, "p": estimate.p}
        columns |= {"lower": lower, "upper": upper}
    return columns


def frame(
    columns: Mapping[str, Array | list[str]], constants: Mapping[str, str] | None = None
) -> "pl.DataFrame":
    """`constants` are further columns, each with one text in every row."""
    import polars as pl

    table = pl.DataFrame(columns)
    return table.with_columns(**{name: pl.lit(text) for name, text in (constants or {}).items()})


def whole_table(
    columns: Mapping[str, Array | Sequence[object]], texts: Sequence[str] = ()
) -> "pl.DataFrame":
    """For results that people read, rather than one for each row of their data.

    `texts` are columns that hold text even if they are empty.
    """
    import polars as pl

    from plumbfit.text.whole_table import WholeTable

    types = {
        n: pl.String for n, v in columns.items() if n in texts or (isinstance(v, list) and not v)
    }
    return WholeTable(columns, schema_overrides=types, strict=False)


def plain(value: Any) -> Any:
    """A value as JSON holds it, with None for each number that is not finite."""
    if isinstance(value, np.ndarray):
        cells = value.astype(object)
        cells[~np.isfinite(value)] = None
        return cells.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
