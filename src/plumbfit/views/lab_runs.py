"""The runs that the lab plays. The real solvers make them, on one or two coefficients."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.objective import LeastSquares
from plumbfit.solvers import SGD, GradientDescent, GridSearch, RandomSearch, Solution
from plumbfit.solvers.sgd_walkers import walker_for
from plumbfit.views.landscape import Landscape
from plumbfit.views.runs import excess_of

EPOCHS = 36
"""A search gets as many points, as each costs a textbook one pass over the rows."""

SOLVERS = {
    "gd": "Gradient descent",
    "shuffle": "SGD, shuffled",
    "uniform": "SGD, with replacement",
    "grid": "Grid search",
    "random": "Random search",
}

_SGD_UPDATES = 1_000_000  # in one run, though never less than an epoch
_SGD_RECORDS = 4 * EPOCHS
_NEAR_THE_LIMIT = (0.7, 0.95, 1.05, 1.5, 3.0)
_LOWER_RATES = 9


def sgd_epochs(rows: int) -> int:
    return min(max(_SGD_UPDATES // rows, 1), EPOCHS)


@dataclass(frozen=True)
class Experiment:
    """A problem whose every coefficient is an axis of `landscape`."""

    objective: LeastSquares
    landscape: Landscape
    window: Floats
    ends: Floats  # turns coefficients into the two ends of the line on the data
    offset: float
    seed: int

    def played(self) -> dict[str, Any]:
        """Every run, and the learning rates that they are for."""
        objective = self.objective
        gd_limit = objective.max_learning_rate
        sgd_limit = walker_for(objective, False, 1, SGD.buffer_bytes).safe_rate()
        lowest = min(sgd_limit / 30, 2 * gd_limit / objective.moments.n)
        spaced = np.geomspace(lowest, 0.4 * gd_limit, _LOWER_RATES)
        rates = _rounded(np.append(spaced, gd_limit * np.array(_NEAR_THE_LIMIT)), 3)

        def mark(limit: float) -> dict[str, float]:
            share = np.interp(math.log(limit), np.log(rates), np.linspace(0, 1, len(rates)))
            return {"rate": limit, "share": float(share)}

        return {
            "rates": rates,
            "firstRate": int(np.abs(np.log(np.array(rates) / (sgd_limit / 3))).argmin()),
            "limits": {"gd": mark(gd_limit), "sgd": mark(sgd_limit)},
            "descents": [self._descents(rate) for rate in rates],
            "searches": self._searches(),
            "target": {"coef": objective.optimum.tolist(), "mse": objective.minimum},
        }

    def _descents(self, rate: float) -> dict[str, Any]:
        rows = self.objective.moments.n
        epochs = sgd_epochs(rows)
        every = math.ceil(rows * epochs / _SGD_RECORDS)
        solvers: dict[str, Any] = {"gd": GradientDescent(rate, max_epochs=EPOCHS, tol=None)}
        for sampling in ("shuffle", "uniform"):
            solvers[sampling] = SGD(
                rate, sampling, max_epochs=epochs, tol=None, seed=self.seed, record_every=every
            )
        return {
            key: self._recorded(solver.solve(self.objective)) for key, solver in solvers.items()
        }

    def _searches(self) -> dict[str, Any]:
        low, high = self.window
        # An uneven margin, so that no grid point lands on the optimum by construction.
        bounds = np.column_stack([low + 0.04 * (high - low), high - 0.07 * (high - low)])
        solvers: dict[str, Any] = {
            "grid": GridSearch(bounds, round(EPOCHS ** (1 / len(bounds)))),
            "random": RandomSearch(bounds, EPOCHS, self.seed),
        }
        return {
            key: self._recorded(solver.solve(self.objective)) for key, solver in solvers.items()
        }

    def _recorded(self, solution: Solution) -> dict[str, Any]:
        """All that the page draws of a run, so that it computes nothing itself."""
        history = solution.history
        assert history is not None
        return {
            "epoch": _rounded(history.epoch),
            "coef": _rounded(history.coef),
            "mse": _rounded(history.mse),
            "excess": _rounded(excess_of(self.objective, history.coef), 4),
            "line": _rounded(history.coef @ self.ends.T + self.offset),
            "diverged": solution.status == "diverged",
            "tried": None
            if solution.tried is None
            else {axis: _rounded(v) for axis, v in self.landscape.placed(solution.tried).items()},
        }


def _rounded(values: Floats, digits: int = 7) -> Any:
    """Nested lists of numbers that are short in JSON."""
    short = [float(f"{value:.{digits}g}") for value in np.nan_to_num(values).ravel().tolist()]
    return np.reshape(short, values.shape).tolist()
