"""Grid search and random search: try many points in a box, and keep the best."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.checks import check_count, finite_array
from plumbfit.core.objectives.coordinates import Coordinates
from plumbfit.core.objectives.objective import Objective
from plumbfit.errors import InputError
from plumbfit.solvers import driver, needs
from plumbfit.solvers.solution import Solution, Step

MOST_POINTS = 10**9
MOST_CALLS = 10**7  # of a user's function

_REACH = 2.0  # of a default box, in the target's standard deviations for one of a column
_CHUNK_VALUES = 1 << 16
_SAMPLE = 2_000


@dataclass(frozen=True)
class GridSearch:
    """Try `points` evenly spaced values of each coefficient, in every combination.

    Args:
        bounds: A (low, high) pair for each term. Without it, the box comes from the columns'
            means and spreads.
        points: The values of each. By default the grid has at most about a million points in all.
        callback: Sees each better `Step`. Returning true stops the run.
    """

    name: ClassVar[str] = "grid search"
    bounds: ArrayLike | None = None
    points: int | None = None
    callback: driver.Callback | None = None

    def __post_init__(self) -> None:
        if self.points is not None:
            check_count("points", self.points, 2)

    def solve(self, objective: Objective) -> Solution:
        box = _Box.around(objective, self.bounds)
        budget = 2e4 if needs.FUNCTION.of(objective) else 1.1e6
        odd = min(int(budget ** (1 / max(box.axes, 1))) - 1, 10_000) // 2 * 2 + 1
        points = int(self.points or max(odd, 3))
        count = points**box.axes
        _require_feasible(objective, count, f"A grid of {points} values for {box.axes} terms")

        def fractions(start: int, stop: int) -> Floats:
            strides = points ** np.arange(box.axes)[::-1]
            return np.arange(start, stop)[:, None] // strides % points / (points - 1)

        solution, best = _search("Grid search", objective, box, count, fractions, self.callback)
        return _at_boundary("Grid search", solution) if np.isin(best, (0, 1)).any() else solution


@dataclass(frozen=True)
class RandomSearch:
    """Try points drawn uniformly from a box.

    Args:
        bounds: As for `GridSearch`.
        samples: How many points.
        seed: The same seed gives the same points; None gives fresh ones.
        callback: Sees each better `Step`. Returning true stops the run.
    """

    name: ClassVar[str] = "random search"
    bounds: ArrayLike | None = None
    samples: int = 100_000
    seed: int | None = 0
    callback: driver.Callback | None = None

    def __post_init__(self) -> None:
        check_count("samples", self.samples)
        check_count("seed", self.seed or 0, 0)

    def solve(self, objective: Objective) -> Solution:
        box, rng = _Box.around(objective, self.bounds), np.random.default_rng(self.seed)
        _require_feasible(objective, self.samples, "The search")

        def draw(start: int, stop: int) -> Floats:
            return rng.random((stop - start, box.axes))

        solution, best = _search("Random search", objective, box, self.samples, draw, self.callback)
        # No draw lands on the boundary itself, so ask whether the best point in the box does.
        known = needs.OPTIMUM.of(objective)
        if known and known.is_strictly_convex:
            outside = not box.holds(known.optimum)
        else:
            margin = min(2 * self.samples ** (-1 / max(box.axes, 1)), 0.05)
            outside = bool((np.minimum(best, 1 - best) < margin).any())
        return _at_boundary("Random search", solution) if outside else solution


@dataclass(frozen=True)
class _Box:
    low: Floats
    high: Floats
    coordinates: Coordinates | None = None  # None: the coefficients themselves

    @classmethod
    def around(cls, objective: Objective, bounds: ArrayLike | None) -> "_Box":
        problem = needs.MOMENTS.of(objective)
        if problem is None:
            refusal = 'A search cannot cover this many terms. Use solver="auto".'
            needs.FUNCTION.require(objective, refusal)
        elif problem.penalty.positive:
            raise InputError('A search does not take positive. Use bounds, or solver="auto".')
        if bounds is not None:
            pairs = np.atleast_2d(finite_array("bounds", bounds))
            if pairs.shape != (objective.size, 2) or (pairs[:, 0] > pairs[:, 1]).any():
                raise InputError(
                    f"bounds needs a (low, high) pair, with low ≤ high, for each of the "
                    f"{objective.size} terms, the intercept first if there is one."
                )
            return cls(pairs[:, 0], pairs[:, 1])
        if problem is None:
            raise InputError("A search on your own function needs bounds: a (low, high) pair each.")
        driver.loss_ceiling(objective, np.zeros(objective.size))
        coordinates = Coordinates.standardised(problem.column_spreads)
        used = np.append(problem.intercept, coordinates.scales > 0)
        reach = _REACH * problem.target_spread * used
        return cls(-reach, reach, coordinates)

    @property
    def axes(self) -> int:
        return int(np.count_nonzero(self.low < self.high))

    def coef_at(self, fractions: Floats) -> Floats:
        free = self.low < self.high
        points = np.tile(self.low, (len(fractions), 1))
        points[:, free] = self.low[free] * (1 - fractions) + self.high[free] * fractions
        return self.coordinates.to_coef(points) if self.coordinates else points

    def holds(self, coef: Floats) -> bool:
        point = self.coordinates.from_coef(coef) if self.coordinates else coef
        return bool(((self.low == self.high) | ((self.low < point) & (point < self.high))).all())


def _require_feasible(objective: Objective, count: int, what: str) -> None:
    is_function = needs.FUNCTION.of(objective)
    limit = MOST_CALLS if is_function else MOST_POINTS // max(objective.size**2 // 16, 1)
    if count > limit:
        size = f"{count:,}" if count < 10**18 else f"about 10^{math.log10(count):.0f}"
        raise InputError(
            f"{what} has {size} points, too many to finish; the limit here is {limit:,}. "
            "Ask for fewer, or use gradient descent."
        )


def _search(
    name: str,
    objective: Objective,
    box: _Box,
    count: int,
    fractions: Callable[[int, int], Floats],
    callback: driver.Callback | None,
) -> tuple[Solution, Floats]:
    """The solution, and its place in the box as a fraction of each side."""
    tried: list[Floats] = []
    places: list[Floats] = []
    chunk = 256 if needs.FUNCTION.of(objective) else _CHUNK_VALUES // objective.size + 1

    def steps() -> driver.Steps:
        lowest, best, sampler = math.inf, None, np.random.default_rng(0)
        for start in range(0, count, chunk):
            stop = min(start + chunk, count)
            shares = fractions(start, stop)
            points = box.coef_at(shares)
            values = np.nan_to_num(objective.value(points), nan=math.inf, posinf=math.inf)
            tried.append(points[sampler.random(len(points)) * count < _SAMPLE])
            record = np.minimum.accumulate(np.append(lowest, values))
            better = np.flatnonzero(record[1:] < record[:-1])
            if best is None and better.size:  # the start is the first point with a value
                yield Step(0, 0, points[better[0]].copy(), objective.mse(points[better[0]]))
            for index in better[:: -(len(better) // 64 + 1)][::-1]:
                places[:], point = [shares[index]], points[index].copy()
                best = Step(start + index + 1, start + index + 1, point, objective.mse(point))
                yield best
            lowest = record[-1]
            if best and best.updates < stop:
                yield best._replace(epoch=stop, updates=stop)
        if best is None:
            raise InputError("The objective is not finite anywhere in the bounds. Change them.")
        return "converged"

    solution = driver.drive(name, steps(), callback, "")
    return replace(solution, tried=np.concatenate(tried)), places[0] if places else np.empty(0)


def _at_boundary(name: str, solution: Solution) -> Solution:
    if not solution.converged:
        return solution
    message = (
        f"{name} found its best point on the boundary, so the minimum may lie outside it. "
        "Widen the bounds."
    )
    return replace(solution, status="boundary", message=message)
