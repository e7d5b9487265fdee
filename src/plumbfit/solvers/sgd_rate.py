"""How SGD chooses its step when the user gives none."""

import math

from plumbfit.core.objectives.objective import Objective
from plumbfit.solvers import needs
from plumbfit.solvers.sgd_walkers import Walker
from plumbfit.solvers.solution import Step


class RateControl:
    """Works in rounds, each long enough for the rate to forget where it began.

    A round that gains little has reached the noise of its rate, so the rate is halved. Each round
    starts a new average. Where the minimum is unknown, rounds also tell when the loss has settled.
    """

    def __init__(
        self,
        objective: Objective,
        walker: Walker,
        rate: float | None,
        adaptive: bool,
        tol: float | None,
    ) -> None:
        self.rate = rate or walker.first_rate()
        self._objective, self._walker, self._adaptive, self._tol = objective, walker, adaptive, tol
        self._loss, self._round_start, self._quiet_rounds = math.inf, 0, 0
        self._round_length = walker.relaxation / self.rate if adaptive else 0.0

    @property
    def has_settled(self) -> bool:
        return self._quiet_rounds >= 3

    def after_epoch(self, step: Step) -> None:
        objective, walker = self._objective, self._walker
        if step.updates - self._round_start < self._round_length:
            return
        if known := needs.OPTIMUM.of(objective):
            loss = known.excess(step.coef)
            slow = loss > self._loss / 4
        else:
            loss = objective.value(step.coef)
            slow = self._loss - loss < 0.02 * abs(loss)
            self._quiet_rounds = self._quiet_rounds + 1 if self._is_quiet(step, loss) else 0
        if self._adaptive:
            rate = self.rate / 2 if slow else self.rate
            if walker.streams:
                # The first epoch was not enough, so the order of the buffers may be biased. At
                # this rate no stretch of them can pull the iterate far.
                rate = min(rate, 0.5 / walker.updates_an_epoch)
                loss = math.inf if rate < self.rate / 2 else loss
            self._round_length *= self.rate / rate
            self.rate = rate
            walker.restart_average()
        self._loss, self._round_start = loss, step.updates

    def _is_quiet(self, step: Step, loss: float) -> bool:
        """Whether the round gained next to nothing, and not merely because it has stalled."""
        if not self._tol:
            return False
        slight = self._tol * abs(loss) + self._walker.resolution
        wide = needs.PRODUCTS.of(self._objective)
        return abs(self._loss - loss) <= slight and (
            not wide or wide.easy_gain(step.coef) <= slight
        )
