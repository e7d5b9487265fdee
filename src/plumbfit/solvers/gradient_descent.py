"""Gradient descent: θ ← θ − α∇J(θ) + β·(the previous move)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.checks import check_count, check_number
from plumbfit.core.objectives.coordinates import Coordinates, correlations
from plumbfit.core.objectives.objective import LeastSquares, Objective
from plumbfit.errors import InputError
from plumbfit.solvers import driver, needs
from plumbfit.solvers.line_search import backtracking
from plumbfit.solvers.saddles import unless_saddle
from plumbfit.solvers.solution import Solution, Step

WHITEN_ABOVE = 1e6
"""A condition number, after standardising, that momentum alone would take too long over."""


@dataclass(frozen=True)
class GradientDescent:
    """With a `learning_rate`, the textbook update on the raw columns, from zero or `start`.

    Without one, it standardises the columns and takes its step and momentum from the curvature;
    on a user's function it backtracks, until no lower point can be found.

    Args:
        learning_rate: α, the step for each unit of gradient.
        momentum: β, from 0 to below 1. With a `learning_rate` it is 0 by default.
        start: One value a term.
        max_epochs: The most updates.
        tol: It stops when the loss is within this fraction of its minimum; None runs every epoch.
            On a user's function, a fixed rate stops when each squared slope has shrunk by it.
        callback: Sees each `Step`. Returning true stops the run.
    """

    name: ClassVar[str] = "gradient descent"
    learning_rate: float | None = None
    momentum: float | None = None
    start: ArrayLike | None = None
    max_epochs: int = 50_000
    tol: float | None = 1e-20
    callback: driver.Callback | None = None

    def __post_init__(self) -> None:
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate, above=True)
        check_number("momentum", self.momentum or 0.0, high=1)
        check_number("tol", self.tol or 0.0)
        check_count("max_epochs", self.max_epochs)

    def solve(self, objective: Objective) -> Solution:
        needs.require_smooth("Gradient descent", objective)
        start = driver.starting_point(self.start, objective)
        ceiling = driver.loss_ceiling(objective, start)
        advice = "Raise max_epochs."
        if self.learning_rate:
            advice = "Raise max_epochs, or leave out learning_rate."
        steps = self._steps(objective, self._path(objective, start))
        solution = driver.drive("Gradient descent", steps, self.callback, advice, ceiling)
        if reason := self._instability(objective, start, solution):
            return replace(solution, status="diverged", message=f"Gradient descent {reason}")
        if self.learning_rate:  # backtracking leaves a saddle by itself
            return unless_saddle("Gradient descent", objective, solution, self.tol)
        return solution

    def _path(self, objective: Objective, start: Floats) -> Iterator[Floats]:
        if self.learning_rate:
            return _heavy_ball(objective.gradient, start, self.learning_rate, self.momentum or 0.0)
        if known := needs.OPTIMUM.of(objective):
            return self._tuned_path(known, start)
        function = needs.FUNCTION.require(
            objective,
            "Past the term limit, gradient descent has no curvature to take its step from. "
            'Give a learning_rate, or use solver="auto" or "sgd".',
        )
        if self.momentum:
            raise InputError("On your own function, momentum needs a learning_rate as well.")
        return backtracking(function, start)

    def _tuned_path(self, objective: LeastSquares, start: Floats) -> Iterator[Floats]:
        coordinates = Coordinates.standardised(objective.column_spreads)
        matrix, vector = correlations(objective, coordinates)
        low, high = 2 * np.linalg.eigvalsh(matrix)[[0, -1]]
        if low * WHITEN_ABOVE < high:
            coordinates, low, high = Coordinates.whitened(objective), 2.0, 2.0
            matrix, vector = correlations(objective, coordinates)
        best = ((math.sqrt(high) - math.sqrt(low)) / (math.sqrt(high) + math.sqrt(low))) ** 2
        momentum = best if self.momentum is None else self.momentum
        rate = 2 * (1 + momentum) / (low + high)
        u = np.zeros(len(vector)) if self.start is None else coordinates.from_coef(start)
        path = _heavy_ball(lambda u: 2 * (matrix @ u - vector), u, rate, momentum)
        return map(coordinates.to_coef, path)

    def _steps(self, objective: Objective, path: Iterator[Floats]) -> driver.Steps:
        steepest, known = np.zeros(objective.size), needs.OPTIMUM.of(objective)
        for epoch, coef in enumerate(islice(path, self.max_epochs + 1)):
            yield Step(epoch, epoch, coef, objective.mse(coef))
            if known:
                if driver.is_near_optimum(known, coef, self.tol):
                    return "converged"
            elif self.learning_rate and self.tol:
                slopes = np.abs(objective.gradient(coef))
                steepest = np.maximum(steepest, slopes)
                shrink = math.sqrt(self.tol)
                if (slopes <= shrink * np.maximum(steepest, 1e-3 * steepest.max())).all():
                    return "converged"
        if epoch < self.max_epochs:  # the line search ended
            return "converged"
        return "max_epochs" if self.tol else "completed"

    def _instability(self, objective: Objective, start: Floats, solution: Solution) -> str | None:
        rate = self.learning_rate
        if rate and (known := needs.OPTIMUM.of(objective)):
            limit = known.max_learning_rate * (1 + (self.momentum or 0.0))
            if rate <= limit and solution.status != "diverged":
                return None
            best = driver.rounded_down(min(known.best_learning_rate, 0.9 * limit))
            return (
                f"diverges at learning_rate={rate:g}: on this data it is stable only below "
                f"{driver.rounded_down(limit)}. Use {best}, or leave out learning_rate."
            )
        if rate and not solution.converged and (wide := needs.PRODUCTS.of(objective)):
            limit = wide.max_learning_rate * (1 + (self.momentum or 0.0))
            if rate > limit:
                return (
                    f"diverges at learning_rate={rate:g}: on this data it is stable only below "
                    f"about {limit:.2g}. Use {driver.rounded_down(0.9 * limit)}."
                )
        if solution.status == "diverged" or (rate and solution.value > objective.mse(start)):
            fix = "Lower learning_rate, or leave it out." if rate else "It may have no minimum."
            return f"diverged on this function. {fix}"
        return None


def _heavy_ball(
    gradient: Callable[[Floats], Floats], point: Floats, rate: float, momentum: float
) -> Iterator[Floats]:
    move = np.zeros_like(point)
    while True:
        yield point
        move = momentum * move - rate * gradient(point)
        point = point + move
