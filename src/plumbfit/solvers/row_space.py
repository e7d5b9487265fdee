"""More columns than rows: solve through XXᵀ, which is only rows × rows."""

import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.moments import TERM_LIMIT
from plumbfit.core.objectives.objective import Objective
from plumbfit.core.objectives.row_products import MOST_SPREAD, RowProducts
from plumbfit.core.objectives.turning import Turn
from plumbfit.core.objectives.wide import WideLeastSquares
from plumbfit.errors import InputError
from plumbfit.solvers import needs
from plumbfit.solvers.solution import Solution

_REFINEMENTS = 3


@dataclass(frozen=True)
class RowSpace:
    """w = Xᵀα with (XXᵀ + l2·I)α = y: the ridge solution or, without l2, the shortest one."""

    name: ClassVar[str] = "closed form in row space"

    @staticmethod
    def suits(objective: Objective) -> bool:
        problem = needs.PRODUCTS.of(objective)
        return problem is not None and not problem.block.sparse and problem.block.rows <= TERM_LIMIT

    def solve(self, objective: Objective) -> Solution:
        needs.require_smooth("The closed form", objective)
        refusal = "The closed form solves only least squares. Use gradient descent."
        problem = needs.PRODUCTS.require(objective, refusal)
        if not self.suits(problem):
            raise InputError(
                f"Past {TERM_LIMIT:,} terms, the closed form needs a dense X with at most "
                f'{TERM_LIMIT:,} rows. Use solver="auto", which iterates on the rows.'
            )
        turn = Turn.of(problem, MOST_SPREAD)
        slopes = turn.undone(self._slopes(turn.problem(problem))) if turn else self._slopes(problem)
        coef = problem.with_intercept(slopes)
        return Solution(coef, exact=True, minimum_norm=not problem.penalty.l2)

    @staticmethod
    def _slopes(problem: WideLeastSquares) -> Floats:
        products, l2 = RowProducts(problem), problem.penalty.l2
        roots, relations, inverse = products.roots, products.relations(), products.inverse_root(l2)
        has_relations = relations.shape[1] > problem.intercept
        y = (_pooled(problem) if has_relations else problem.y) * roots
        y -= relations @ (y @ relations)  # what no combination of the columns can fit
        slopes, slack = np.zeros(problem.X.shape[1]), np.zeros(len(y))
        held = np.zeros(len(slopes))  # see `WideLeastSquares.caps`
        for _ in range(_REFINEMENTS + (products.caps < 1).any()):
            solved, held = slopes - held, (1 - products.caps**2) * slopes
            slopes = solved + held
            fitted = roots * (problem.times(slopes) - problem.averages @ slopes)
            pulls = inverse @ (y - fitted - math.sqrt(l2) * slack) @ inverse
            centred = problem.transposed_times(pulls * roots) - problem.averages * (pulls @ roots)
            slopes, slack = slopes + products.caps**2 * centred, slack + math.sqrt(l2) * pulls
        coef = problem.with_intercept(slopes)
        if problem.easy_gain(coef) > 1e-12 * problem.target_spread**2:
            raise InputError(
                "The columns differ too much in size to be solved in row space. Standardise them, "
                "or pass solver=plumbfit.solvers.LSMR()."
            )
        return slopes


def _pooled(problem: WideLeastSquares) -> Floats:
    """`problem.y` with its exact mean over each set of equal rows: all that they can fit."""
    y, weights, equals = problem.y.copy(), problem.block.weights, defaultdict(list)
    for row, values in enumerate(problem.X):
        equals[hashlib.sha256((values + 0.0).tobytes()).digest()].append(row)
    for rows in (rows for rows in equals.values() if len(rows) > 1):
        shares = [1] * len(rows) if weights is None else weights[rows].tolist()
        pairs = zip(shares, problem.block.dense[-1][rows].tolist(), strict=True)
        mean = sum(Fraction(w) * Fraction(value) for w, value in pairs) / sum(map(Fraction, shares))
        y[rows] = float(mean - Fraction(problem.offset))
    return y
