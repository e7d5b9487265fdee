"""Best subsets beside one fit, and ten formulas beside one."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import plumbfit
from benchmarks.harness import Limit, group, problem, table_of, take_turn


def times_as_long(ours, one):
    """Both answers, and the ratio of their best times."""
    ours(), one()
    turns = [(take_turn(ours), take_turn(one)) for _ in range(2)]
    ratio = min(turn[0][1] for turn in turns) / min(turn[1][1] for turn in turns)
    return turns[0][0][0], turns[0][1][0], ratio


@group
def subsets(rows=1_000_000):
    X, y = problem(rows, 30)
    noise = np.random.default_rng(1).standard_normal(rows)
    alike = X @ np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(range(30), range(30)))).T
    for name, columns, target in (
        ("independent columns", X, y),
        ("correlated columns, of which six matter", alike, alike[:, ::5].sum(axis=1) + noise),
        ("equal effects, which reach max_branches", X, X.sum(axis=1) + noise),
    ):
        data, formula = table_of(columns, target)
        calls = (partial(call, formula, data) for call in (plumbfit.select, plumbfit.fit))
        found, whole, ratio = times_as_long(*calls)
        steps = plumbfit.select(formula, data, "forward").table["rss"]
        assert (found.table["rss"] <= steps * (1 + 1e-12)).all()
        assert np.isclose(found.table["bic"][-1], whole.bic, rtol=1e-12)
        yield Limit(f"Best subsets of 30 at {rows:,} rows: {name}", ratio, "fits", 100)


@group
def ten_formulas(rows=3_000_000):
    data, _ = table_of(*problem(rows, 9))
    data["g"] = np.random.default_rng(1).choice(["north", "south", "east", "west"], rows)
    terms = [name for name in data if name != "y"]
    formulas = ["y ~ " + " + ".join(terms[-count:]) for count in range(1, 11)]
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame(data).write_csv(path := Path(folder, "rows.csv"), float_precision=6)
        many, one, ratio = times_as_long(
            partial(plumbfit.fit_many, formulas, path), partial(plumbfit.fit, formulas[-1], path)
        )
    assert np.allclose(many[-1].coef, one.coef, rtol=1e-13, atol=0)
    yield Limit(
        f"Ten nested formulas on a CSV of {rows:,} rows, beside the largest", ratio, "fits", 2
    )
