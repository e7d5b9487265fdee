"""Mistakes that a type checker must catch. mypy fails on any `ignore` that is not needed."""

from typing import assert_type

import numpy as np
import polars as pl

import plumbfit
from plumbfit.calculus import Quadratic
from plumbfit.sklearn import Lasso, Ridge
from plumbfit.solvers import SGD, Objective, Solution

X, y = np.ones((3, 1)), [1.0, 2.0, 3.0]


class Zeros:
    name = "zeros"

    def solve(self, objective: Objective) -> Solution:
        return Solution(np.zeros(objective.size))


def right() -> None:
    assert_type(plumbfit.fit_arrays(X, y, solver="sgd", cov="HC3").r2, float)
    plumbfit.fit_arrays({"x": y}, y, solver=SGD(sampling="cyclic", schedule="inverse"))
    plumbfit.fit_arrays(pl.DataFrame(X), pl.Series(y), solver=Zeros())
    plumbfit.compare("y ~ x", {}, ["gd", SGD()])
    assert_type(plumbfit.minimize(lambda z: z @ z, [1, 2]), Solution)


def wrong() -> None:
    plumbfit.fitt("y ~ x", {})  # type: ignore[attr-defined]
    plumbfit.fit_arrays(X, y, cov="HC9")  # type: ignore[arg-type]
    plumbfit.fit_arrays(X, y, solver="sdg")  # type: ignore[arg-type]
    plumbfit.fit_arrays(X, y, solver=SGD)  # type: ignore[arg-type]
    plumbfit.fit_arrays(X, None)  # type: ignore[arg-type]
    plumbfit.compare("y ~ x", {}, ["gd", "gird"])  # type: ignore[list-item]
    plumbfit.minimize(np.sum, [1], solver="newton")  # type: ignore[arg-type]
    SGD(sampling="sorted")  # type: ignore[arg-type]
    Quadratic([[1]]).gradient([1], layout="row")  # type: ignore[arg-type]
    Ridge(solver="qr")  # type: ignore[arg-type]
    Lasso(selection="greedy")  # type: ignore[arg-type]
