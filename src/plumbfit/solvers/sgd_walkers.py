"""The iterate of SGD and its updates: on rows of data, or on a user's function."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.objectives.coordinates import Coordinates, correlations
from plumbfit.core.objectives.functions import UserFunction
from plumbfit.core.objectives.objective import Objective
from plumbfit.core.objectives.wide import AnyLeastSquares, moments_in
from plumbfit.kernels import sgd
from plumbfit.kernels.packing import aligned_zeros
from plumbfit.solvers import needs
from plumbfit.solvers.sgd_buffers import Buffer, Buffers


class Walker(ABC):
    """Holds the iterate and the sum of iterates in the first two rows of `state`."""

    state: Floats
    rows: int
    batch_size: int
    relaxation = 0.0  # updates × rate that it takes to forget a starting point
    resolution = 0.0  # a change in the loss too small to matter
    streams = False
    averaged = 0
    last_rate = 0.0

    @abstractmethod
    def buffers(self) -> Iterator[int]:
        """Load each buffer of rows in turn, and give its length."""

    @abstractmethod
    def walk(self, order: Integers, rates: Floats) -> None: ...

    @abstractmethod
    def first_rate(self) -> float: ...

    @abstractmethod
    def safe_rate(self) -> float:
        """A rate at which no single update moves away from its own minimum; zero if unknown."""

    def perturbation(self) -> "Walker | None":
        """A walker whose iterate is the gap between two runs on the same draws; None if unknown."""
        return None

    @property
    def overshoots(self) -> bool:
        """Whether, at the last rate, a step on a row that was seen makes that row's error worse."""
        return False

    def move_to(self, coef: Floats) -> None:
        self.state[sgd.ITERATE] = coef

    def coef(self, averaged: bool = False) -> Floats:
        mean = averaged and self.averaged
        point: Floats = self.state[sgd.TOTAL] / self.averaged if mean else self.state[sgd.ITERATE]
        return point.copy()

    def restart_average(self) -> None:
        self.state[sgd.TOTAL], self.averaged = 0.0, 0

    @property
    def updates_an_epoch(self) -> int:
        return math.ceil(self.rows / self.batch_size)

    def default_epochs(self, tuned: bool) -> int:
        return min(max(20_000_000 // self.updates_an_epoch, 200), 100_000) if tuned else 100


def walker_for(objective: Objective, tuned: bool, batch_size: int, buffer_bytes: int) -> Walker:
    if function := needs.EXAMPLES.of(objective):
        return _FunctionWalker(function, batch_size)
    problem = needs.ROWS.require(
        objective,
        "SGD needs the rows themselves. Use it through fit, fit_arrays or compare, or give "
        "minimize a function f(point, example) and examples=.",
    )
    assert problem.rows is not None
    return RowWalker(problem, tuned, batch_size, Buffers(problem.rows, buffer_bytes))


class RowWalker(Walker):
    """A `tuned` one works in `coordinates`, or else in the best that the objective shows."""

    unaveraged = 0  # rows still to visit before the average starts
    _longest = 0.0  # the largest weighted squared length of the rows seen
    _has_target = True

    def __init__(
        self,
        objective: AnyLeastSquares,
        tuned: bool,
        batch_size: int,
        source: Buffers,
        coordinates: Coordinates | None = None,
    ) -> None:
        moments = moments_in(objective)
        self.rows, self.batch_size, self._clip = moments.n, batch_size, tuned
        self._mean_weight = moments.total_weight / moments.n
        self._source, self._l2 = source, objective.penalty.l2
        self.streams = not source.holds(self.rows, objective.size)
        self._coordinates = coordinates or Coordinates.raw(objective.size, objective.intercept)
        if tuned and not coordinates:
            self._precondition(objective)
        self._width = self._coordinates.size
        if source.sparse:  # a column's state shares a cache line
            self.state = aligned_zeros(self._width, 8).T
        else:
            self.state = aligned_zeros(sgd.STATE_ROWS, (self._width + 7) // 8 * 8 + 8, offset=1)
        self.state[sgd.SCALE, 0] = objective.intercept
        self.state[sgd.DECAY, 1 : self._width] = self._coordinates.penalty_curvatures(self._l2)
        self._kept: list[Buffer] = []

    def _precondition(self, objective: AnyLeastSquares) -> None:
        self._coordinates = Coordinates.standardised(objective.column_spreads, self._source.centred)
        known = needs.OPTIMUM.of(objective)
        if known is None:
            self.resolution = 1e-9 * objective.target_spread**2
            return
        lowest = np.linalg.eigvalsh(correlations(known, self._coordinates)[0])[0]
        # Whitening costs terms² a row, so do without where an epoch is long enough anyway.
        long_epoch = self.updates_an_epoch * lowest > 100 * objective.size
        if not self._source.sparse and (self.streams or not (long_epoch or lowest > 0.5)):
            self._coordinates, lowest = Coordinates.whitened(known), 1.0
        self.relaxation = 1 / max(lowest, 1e-6)

    def buffers(self) -> Iterator[int]:
        for buffer in self._kept or self._source.read(self._coordinates, self._mean_weight):
            self._buffer, self._kept = buffer, [] if self.streams else [buffer]
            if not self._has_target:
                self._buffer = replace(buffer, targets=buffer.targets * [0.0, 1.0])
            self.state[sgd.MEAN, 1 : self._width] = buffer.means
            self.state[sgd.SCALE, 1 : self._width] = buffer.scales
            yield len(buffer.targets)

    def slow_intercept(self, factor: float) -> None:
        self.state[sgd.SCALE, 0] *= factor

    def walk(self, order: Integers, rates: Floats) -> None:
        if early := min(self.unaveraged, len(order)):
            self._walk(order[:early], rates[:early])
            self.restart_average()
            self.unaveraged -= early
            order, rates = order[early:], rates[early:] if len(rates) > 1 else rates
        if len(order):
            self._walk(order, rates)

    def _walk(self, order: Integers, rates: Floats) -> None:
        rows = self._buffer.rows
        common = self._buffer.targets, order, rates, self.batch_size, self._clip, self.state
        if isinstance(rows, np.ndarray):
            longest = sgd.dense_steps(rows.ctypes.data, rows.strides[0], rows.shape[1], *common)
        else:
            entries = rows.entries(len(self._buffer.targets))
            pulls = np.empty(min(self.batch_size, len(order)))
            longest = sgd.sparse_steps(entries, *common, pulls)
        self._longest, self.last_rate = max(self._longest, longest), rates[-1]
        self.averaged += math.ceil(len(order) / self.batch_size)

    def first_rate(self) -> float:
        # Preconditioned rows have a mean squared length of at most the number of terms.
        return 0.25 / self._width

    def safe_rate(self) -> float:
        longest = max(self._buffer.longest(self.state[sgd.SCALE, 0]) for _ in self.buffers())
        # Sparse steps defer the decay as a logarithm, so it must not change a slope's sign.
        return 1 / (longest + (2 * self._l2 if self._source.sparse else self._l2))

    def perturbation(self) -> Self:
        """Updates are linear, so the gap moves as an iterate would with a target of zero."""
        gap = copy.copy(self)
        gap.state, gap._has_target = np.copy(self.state), False
        size = self._width - 1 + self._coordinates.intercept
        gap.move_to(np.random.default_rng(0).standard_normal(size))
        return gap

    @property
    def overshoots(self) -> bool:
        return not self._clip and self.last_rate * (self._longest + self._l2) > 1

    def move_to(self, coef: Floats) -> None:
        self.state[sgd.ITERATE, : self._width] = self._coordinates.from_coef(coef)

    def coef(self, averaged: bool = False) -> Floats:
        return self._coordinates.to_coef(super().coef(averaged)[: self._width])


class _FunctionWalker(Walker):
    def __init__(self, objective: UserFunction, batch_size: int) -> None:
        self._objective, self.batch_size = objective, batch_size
        self.rows = len(objective.examples) if objective.examples is not None else 0
        self.state = np.array([objective.start, 0 * objective.start])
        self.resolution = 1e-12 * abs(objective.value(objective.start))

    def buffers(self) -> Iterator[int]:
        yield self.rows

    def walk(self, order: Integers, rates: Floats) -> None:
        starts = range(0, len(order), self.batch_size)
        for start, rate in zip(starts, np.broadcast_to(rates, len(starts)), strict=True):
            picks = order[start : start + self.batch_size].tolist()
            self.state[sgd.ITERATE] -= rate * self._objective.gradient(self.coef(), picks)
            self.state[sgd.TOTAL] += self.state[sgd.ITERATE]
        self.averaged += len(starts)

    def first_rate(self) -> float:
        """Half the inverse of the highest curvature seen along some examples' own gradients."""
        point, steepest = self.coef(), 0.0
        for pick in range(0, self.rows, self.rows // 200 + 1):
            gradient = self._objective.gradient(point, [pick])
            if length := float(np.linalg.norm(gradient)):
                reach = 1e-3 * (float(np.linalg.norm(point)) or 1.0)
                change = (
                    self._objective.gradient(point - reach / length * gradient, [pick]) - gradient
                )
                steepest = max(steepest, float(np.linalg.norm(change)) / reach)
        rate = 0.5 / steepest if steepest else 0.01
        self.relaxation = 200 * rate
        return rate

    def safe_rate(self) -> float:
        return 0.0

    def default_epochs(self, tuned: bool) -> int:
        return max(200_000 // self.rows, 20) if tuned else 100
