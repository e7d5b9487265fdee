"""Stochastic gradient descent: θ ← θ − α∇Jᵢ(θ), for one row or a few at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats, Integers
from plumbfit.checks import check_choice, check_count, check_number, finite_array
from plumbfit.core.objectives.objective import Objective
from plumbfit.errors import InputError
from plumbfit.kernels.ordering import shuffle
from plumbfit.kernels.sgd import ITERATE
from plumbfit.solvers import driver, needs
from plumbfit.solvers.saddles import unless_saddle
from plumbfit.solvers.sgd_rate import RateControl
from plumbfit.solvers.sgd_walkers import Walker, walker_for
from plumbfit.solvers.solution import Solution, Step

Sampling: TypeAlias = Literal["shuffle", "uniform", "cyclic"]
ScheduleName: TypeAlias = Literal["constant", "inverse", "inverse-sqrt"]
Schedule: TypeAlias = Callable[[Floats], ArrayLike]

SCHEDULES: dict[ScheduleName, Schedule] = {
    "constant": lambda epochs: 1.0,
    "inverse": lambda epochs: 1 / (1 + epochs),
    "inverse-sqrt": lambda epochs: 1 / np.sqrt(1 + epochs),
}

_ROWS_A_CALL = 1 << 18  # so that Ctrl-C is seen soon
_TRIAL_UPDATES = 2000  # at least, to tell a stable rate from an unstable one


@dataclass(frozen=True)
class SGD:
    """With a `learning_rate`, the textbook update on the raw columns, from zero or `start`.

    Without one, it preconditions the rows, averages its iterates, and halves its step whenever
    progress slows.

    Args:
        learning_rate: α, the step for each unit of a row's gradient.
        sampling: "shuffle" (afresh each epoch), "uniform" (with replacement) or "cyclic" (in
            order).
        batch_size: The rows in each update.
        schedule: A name, or a function from an array of elapsed epochs to factors for the rate.
        average: Whether to give the mean of the iterates. By default, a run that tunes itself
            gives whichever is lower.
        start: One value a term.
        max_epochs: The most passes over the rows. The default depends on their number.
        tol: It stops when the loss is within this fraction of its minimum; None runs every epoch.
        seed: The same seed gives the same result; None gives a fresh one.
        record_every: Adds history within an epoch, every so many updates. "growing" records the
            first 16, and then at gaps of an eighth of the updates so far.
        buffer_bytes: Rows that are not in memory are shuffled within this much.
        callback: Sees each `Step`. Returning true stops the run.
    """

    name: ClassVar[str] = "SGD"
    learning_rate: float | None = None
    sampling: Sampling = "shuffle"
    batch_size: int = 1
    schedule: ScheduleName | Schedule | None = None
    average: bool | None = None
    start: ArrayLike | None = None
    max_epochs: int | None = None
    tol: float | None = 1e-4
    seed: int | None = 0
    record_every: int | Literal["growing"] | None = None
    buffer_bytes: int = 256 << 20
    callback: driver.Callback | None = None

    def __post_init__(self) -> None:
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate, above=True)
        check_choice("sampling", self.sampling, get_args(Sampling))
        if self.schedule is not None and not callable(self.schedule):
            check_choice("schedule", self.schedule, SCHEDULES)
        check_number("tol", self.tol or 0.0)
        check_count("seed", self.seed or 0, 0)
        check_count("batch_size", self.batch_size)
        check_count("buffer_bytes", self.buffer_bytes)
        if self.max_epochs is not None:
            check_count("max_epochs", self.max_epochs)
        if self.record_every not in (None, "growing"):
            check_count("record_every", self.record_every)

    def solve(self, objective: Objective) -> Solution:
        needs.require_smooth("SGD", objective)
        tuned = self.learning_rate is None
        walker = walker_for(objective, tuned, self.batch_size, self.buffer_bytes)
        solution = self.run_with(objective, walker)
        if solution.status != "diverged" or tuned or not (history := solution.history):
            return self.unless_unstable(solution, walker)
        if len(history) == 1:  # it overflowed before its first record
            if self.record_every is None:
                again = replace(self, callback=None, record_every="growing")
                solution.history = again.solve(objective).history
            return solution
        is_bounded = solution.value < driver.loss_ceiling(objective, history.coef[0])
        if is_bounded and not self.schedule and self._is_stable(walker):
            message = (
                f"SGD ended above its start: at learning_rate={self.learning_rate} it hovers too "
                "widely to give a fit. Lower the rate, or leave it out."
            )
            return replace(solution, status="hovered", message=message)
        return solution

    def unless_unstable(self, solution: Solution, walker: Walker) -> Solution:
        """A fixed number of epochs can end below its start before an instability shows."""
        if solution.status != "completed" or not walker.overshoots or self._is_stable(walker):
            return solution
        message = (
            f"SGD is unstable at learning_rate={self.learning_rate}: more epochs would diverge. "
            + _safer(walker.safe_rate())
        )
        return replace(solution, status="unstable", message=message)

    def _is_stable(self, walker: Walker) -> bool:
        """Whether two runs on the same draws are seen to stay together, at the last rate.

        Near the limit the draws can mislead, so this never excuses a run that rose.
        """
        if (gap := walker.perturbation()) is None:
            return False
        trial, rng = replace(self, record_every="growing"), np.random.default_rng(0)
        rate, updates, lengths = np.array([walker.last_rate]), 0, []
        for _ in range(max(_TRIAL_UPDATES // walker.updates_an_epoch, 3)):
            for order, _row in trial._orders(gap, rng, updates):
                gap.walk(order, rate)
                updates += len(order)
                length = np.abs(gap.state[ITERATE]).max()
                if not 1e-100 < length < 1e100:
                    return bool(length < 1)
            lengths.append(length)
        return bool(lengths[-1] < 2 * max(lengths[: len(lengths) // 3]))

    def run_with(self, objective: Objective, walker: Walker) -> Solution:
        """`solve`, for a caller that sets up the walker, and reads its last iterate."""
        start, tuned = driver.starting_point(self.start, objective), self.learning_rate is None
        ceiling = driver.loss_ceiling(objective, start)
        if self.start is not None or not tuned:
            walker.move_to(start)
        advice = "Raise max_epochs." if tuned else "Leave out learning_rate, or add a schedule."
        solution = driver.drive(
            "SGD", self._steps(objective, walker), self.callback, advice, ceiling
        )
        rose = not tuned and solution.value > max(objective.mse(start), objective.mse(0 * start))
        if solution.status == "diverged" or rose:
            safe = walker.safe_rate()
            if solution.status == "diverged" or (self.learning_rate or 0.0) > safe:
                message = f"SGD diverged at learning_rate={self.learning_rate}. {_safer(safe)}"
                return replace(solution, status="diverged", message=message)
        return unless_saddle("SGD", objective, solution, self.tol)

    def _steps(self, objective: Objective, walker: Walker) -> driver.Steps:
        adaptive = self.learning_rate is None and self.schedule is None
        control = RateControl(objective, walker, self.learning_rate, adaptive, self.tol)
        rng, updates, known = np.random.default_rng(self.seed), 0, needs.OPTIMUM.of(objective)
        yield Step(0, 0, walker.coef(), objective.mse(walker.coef()))
        for epoch in range(self.max_epochs or walker.default_epochs(self.learning_rate is None)):
            done = 0
            for order, row in self._orders(walker, rng, updates):
                count = math.ceil(len(order) / self.batch_size)
                walker.walk(order, control.rate * self._factors(epoch, done, count, walker.rows))
                done, updates = done + len(order), updates + count
                if self.record_every and done < walker.rows:
                    yield self._step(objective, walker, epoch + done / walker.rows, updates, row)
            step = self._step(objective, walker, epoch + 1, updates, row)
            yield step
            if known:
                if driver.is_near_optimum(known, step.coef, self.tol):
                    return "converged"
            elif control.has_settled:
                return "converged"
            control.after_epoch(step)
        return "max_epochs" if self.tol else "completed"

    def _orders(
        self, walker: Walker, rng: np.random.Generator, updates: int
    ) -> Iterator[tuple[Integers, int]]:
        """An epoch's rows, in runs, as positions in the walker's current buffer.

        With each run comes its last row's position among all the rows.
        """
        before, every = 0, self.record_every or max(_ROWS_A_CALL // self.batch_size, 1)
        for rows in walker.buffers():
            if self.sampling == "uniform":
                order = rng.integers(rows, size=rows)
            else:
                order = np.arange(rows)
                if self.sampling == "shuffle":
                    shuffle(order, rng.random(rows))
            while len(order):
                count = max(updates // 8, 1) if every == "growing" else every
                run, order = order[: count * self.batch_size], order[count * self.batch_size :]
                yield run, before + int(run[-1])
                updates += math.ceil(len(run) / self.batch_size)
            before += rows

    def _factors(self, epoch: int, done: int, count: int, rows: int) -> Floats:
        if self.schedule is None:
            return np.ones(1)
        schedule = self.schedule if callable(self.schedule) else SCHEDULES[self.schedule]
        elapsed = epoch + (done + self.batch_size * np.arange(count)) / rows
        factors = finite_array("What the schedule returns", schedule(elapsed))
        if factors.shape not in ((), (1,), (count,)) or factors.min() < 0:
            raise InputError(
                "The schedule must return factors of 0 or more for the rate: one, or one for each "
                f"elapsed time that it is given. It returned {factors!r:.60}."
            )
        return np.broadcast_to(factors, count)

    def _step(
        self, objective: Objective, walker: Walker, epoch: float, updates: int, row: int
    ) -> Step:
        """The iterate or its average, as asked; when tuning itself, whichever is lower."""
        if self.average is None and self.learning_rate is None:
            coef = min(walker.coef(averaged=True), walker.coef(), key=objective.value)
        else:
            coef = walker.coef(bool(self.average))
        return Step(epoch, updates, coef, objective.mse(coef), row)


def _safer(safe_rate: float) -> str:
    if not safe_rate:
        return "Lower it, or leave out learning_rate."
    limit = driver.rounded_down(safe_rate)
    return f"Rates up to {limit} are safe for SGD on this data, or leave out learning_rate."
