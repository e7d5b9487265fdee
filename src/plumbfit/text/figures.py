"""An estimate's figures as tables, and as JSON holds them."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from plumbfit.arrays import Array
from plumbfit.inference.estimate import Estimate

if TYPE_CHECKING:
    import polars as pl


def of_structure(estimate: Estimate) -> dict[str, object]:
    """What absorbed effects and instruments add to a model's figures."""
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


def frame(columns: Mapping[str, Array | list[str]]) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(columns)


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
        cells = np.array(value, object)
        cells[~np.isfinite(value)] = None
        return cells.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
