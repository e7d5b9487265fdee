"""The loop that all iterative solvers share, and their common parts."""

import math
import time
from collections.abc import Callable, Generator
from decimal import ROUND_FLOOR, Context
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.checks import finite_vector
from plumbfit.core.objectives.objective import LeastSquares, Objective
from plumbfit.core.parallel.progress import Progress
from plumbfit.errors import InputError
from plumbfit.solvers import needs
from plumbfit.solvers.solution import History, Solution, Status, Step

Steps: TypeAlias = Generator[Step, None, Status]
"""Yields the start and then each step, and returns why it ended."""

Callback: TypeAlias = Callable[[Step], object]
"""Sees each step. Returning True stops the run."""

MOST_RECORDS = 2048
_MOST_RECORDED_VALUES = 4_000_000
_ALWAYS_RECORDED = 32
_BLOWN_UP = 1e12


@runtime_checkable
class Solver(Protocol):
    """Any object with these two members can be passed as `solver`."""

    @property
    def name(self) -> str: ...

    def solve(self, objective: Objective) -> Solution:
        """Minimise it, or raise InputError if this method cannot."""


def drive(
    name: str, steps: Steps, callback: Callback | None, advice: str, ceiling: float = math.inf
) -> Solution:
    """Run steps to their end, or until the loss passes `ceiling` or the callback says stop."""
    recorder = _Recorder()
    status: Status | None = None
    with Progress("updates") as progress, np.errstate(over="ignore", invalid="ignore"):
        while status is None:
            try:
                step = next(steps)
            except StopIteration as end:
                status = end.value
                break
            if recorder.steps and not abs(step.mse) < ceiling:
                status = "diverged"
                if math.isfinite(step.mse):  # so that the history shows where it went
                    recorder.add(step)
                break
            progress.advance(step.updates - (recorder.steps[-1].updates if recorder.steps else 0))
            recorder.add(step)
            if callback and callback(step._replace(coef=step.coef.copy())):
                status = "stopped"
    last = recorder.steps[-1]
    messages = {
        "stopped": f"{name} was stopped by its callback at epoch {last.epoch:g}.",
        "max_epochs": f"{name} did not converge in {last.epoch:,.0f} epochs. {advice}",
    }
    history = History.of(recorder.steps, recorder.seconds)
    return Solution(last.coef, status, messages.get(status, ""), history)


class _Recorder:
    """Keeps the first steps and the latest, and an even sample of the rest."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.seconds: list[float] = []
        self._started, self._count, self._stride = time.perf_counter(), 0, 1

    def add(self, step: Step) -> None:
        previous = self._count - 1 - _ALWAYS_RECORDED
        if previous > 0 and previous % self._stride:
            del self.steps[-1], self.seconds[-1]
        room = min(MOST_RECORDS, max(_MOST_RECORDED_VALUES // len(step.coef), 2 * _ALWAYS_RECORDED))
        if len(self.steps) >= room:
            del self.steps[_ALWAYS_RECORDED + 1 :: 2], self.seconds[_ALWAYS_RECORDED + 1 :: 2]
            self._stride *= 2
        self.steps.append(step)
        self.seconds.append(time.perf_counter() - self._started)
        self._count += 1


def starting_point(start: ArrayLike | None, objective: Objective) -> Floats:
    if start is not None:
        return finite_vector("start, with one value for each term,", start, objective.size)
    function = needs.FUNCTION.of(objective)
    return function.start if function else np.zeros(objective.size)


def loss_ceiling(objective: Objective, start: Floats) -> float:
    """A loss that only a diverging run reaches."""
    if needs.FUNCTION.of(objective):
        return 1e300
    usual = max(objective.mse(start), objective.mse(np.zeros(objective.size)))
    problem = needs.LEAST_SQUARES.of(objective)
    if (problem and problem.loss_underflows) or not usual < 1e280:
        raise InputError(
            "The mean squared error lies outside the range of float64, so an iterative solver "
            "cannot follow it. Change the target's units, or use the closed form."
        )
    return float(_BLOWN_UP * usual) or math.inf


def is_near_optimum(objective: LeastSquares, coef: Floats, tol: float | None) -> bool:
    """The stopping rule: the loss exceeds its minimum by at most the fraction `tol`."""
    if not tol:
        return False
    return bool(objective.excess(coef) <= tol * objective.minimum + objective.resolution)


def rounded_down(rate: float) -> str:
    """A limit as text, such that the printed number is itself within the limit."""
    return f"{float(Context(7, ROUND_FLOOR).create_decimal(rate)):.7g}"
