"""The runs that the lab plays. The real solvers make them, on one or two coefficients."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.objectives.objective import LeastSquares
from plumbfit.solvers import SGD, GradientDescent, GridSearch, RandomSearch, Solution
from plumbfit.solvers.sgd_walkers import walker_for
from plumbfit.views import style
from plumbfit.views.convergence import EXCESS, logarithmic_clock
from plumbfit.views.landscape import Landscape
from plumbfit.views.page import plain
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
_FEW_ROWS = 10  # up to which every update is recorded
_DECADES = 8
_NEAR_THE_LIMIT = (0.7, 0.95, 1.05, 1.5, 3.0)
_LOWER_RATES = 9


def sgd_epochs(rows: int) -> int:
    return min(max(_SGD_UPDATES // rows, 1), EPOCHS)


@dataclass(frozen=True)
class Experiment:
    """A problem whose every coefficient is an axis of `landscape`."""

    objective: LeastSquares
    landscape: Landscape
    ends: Floats  # turns coefficients into the two ends of the line on the data
    offset: float
    seed: int

    @cached_property
    def _window(self) -> Floats:
        """The least that is shown. The page widens it to hold the paths at each rate."""
        # In a valley, descent heads for another place than the closed form's.
        descent = GradientDescent(0.4 * self.objective.max_learning_rate, max_epochs=EPOCHS)
        end = descent.solve(self.objective).coef
        return self.landscape.window(np.array([0 * end, end]))

    @cached_property
    def _sgd_limit(self) -> float:
        return walker_for(self.objective, False, 1, SGD.buffer_bytes).safe_rate()

    @cached_property
    def _root(self) -> Floats:
        """R such that the MSE is ‖R(θ − the optimum)‖² above its minimum."""
        assert self.objective.rows
        (block,) = self.objective.rows.blocks()
        columns = self.objective.terms_of(block.matrix(list(range(block.size - 1))))
        if block.weights is not None:
            columns *= np.sqrt(block.weights)
        return np.asarray(np.linalg.qr(columns.T, "r") / self.objective.moments.total_weight**0.5)

    def played(self) -> dict[str, Any]:
        """Every run, the learning rates that they are for, and the figures to draw them on."""
        objective, sgd_limit = self.objective, self._sgd_limit
        gd_limit = objective.max_learning_rate
        lowest = min(sgd_limit / 30, 2 * gd_limit / objective.moments.n)
        spaced = np.geomspace(lowest, 0.4 * gd_limit, _LOWER_RATES)
        rates = _rounded(np.append(spaced, gd_limit * np.array(_NEAR_THE_LIMIT)), 3)

        def mark(limit: float) -> dict[str, float]:
            share = np.interp(math.log(limit), np.log(rates), np.linspace(0, 1, len(rates)))
            return {"rate": limit, "share": float(share)}

        landscape = plain(self.landscape.figure(self._window, colour_bar=False))
        for values in ("x", "y", "z", "customdata"):  # the page finds them for each window
            landscape["data"][0].pop(values, None)
        valley = self.landscape.valley if objective.size == 2 else None
        return {
            "rates": rates,
            "firstRate": int(np.abs(np.log(np.array(rates) / (sgd_limit / 3))).argmin()),
            "limits": {"gd": mark(gd_limit), "sgd": mark(sgd_limit)},
            "descents": [self._descents(rate) for rate in rates],
            "searches": self._searches(),
            "target": {"coef": objective.optimum.tolist(), "mse": objective.minimum},
            "root": self._root.tolist(),
            "valley": None if valley is None else self.landscape.lowest(self._window).tolist(),
            "landscape": landscape,
            **self._curves(),
        }

    def _curves(self) -> dict[str, Any]:
        """The figure, and where epoch 0 lies on it."""
        figure, rows, zero = style.blank("epochs", EXCESS), self.objective.moments.n, 0.0
        start = np.log10(excess_of(self.objective, np.zeros(self.objective.size)))
        figure.update_yaxes(type="log", range=[start - _DECADES, start + 1.5], nticks=7)
        if sgd_epochs(rows) < EPOCHS:
            zero = logarithmic_clock(figure, 1 / rows, EPOCHS)
        else:
            figure.update_xaxes(range=[-1, EPOCHS + 1.5])
        return {"curves": plain(figure), "epochZero": zero}

    def _descents(self, rate: float) -> dict[str, Any]:
        rows = self.objective.moments.n
        sgd = SGD(rate, max_epochs=sgd_epochs(rows), tol=None, seed=self.seed)
        sgd = replace(sgd, record_every=1 if rows <= _FEW_ROWS else "growing")
        solvers: dict[str, GradientDescent | SGD] = {
            "gd": GradientDescent(rate, max_epochs=EPOCHS, tol=None),
            "shuffle": sgd,
            "uniform": replace(sgd, sampling="uniform"),
        }
        runs = {}
        for key, solver in solvers.items():
            solution = solver.solve(self.objective)
            verdict, why = self._verdict(solution, rate, noisy=key != "gd")
            runs[key] = self._recorded(solution) | {"verdict": verdict, "why": why}
        return runs

    def _verdict(self, solution: Solution, rate: float, noisy: bool) -> tuple[str, str]:
        """A word for how a descent ends, and a sentence if that needs explaining."""
        objective, history = self.objective, solution.history
        assert history is not None
        if solution.status in ("diverged", "unstable"):
            return "diverges", (
                f"SGD diverges: above a rate of {self._sgd_limit:.3g}, a step on a far-out row "
                "overshoots and makes that row's error worse. At this rate the other rows "
                "cannot undo it."
                if noisy
                else f"Gradient descent diverges: above a rate of {objective.max_learning_rate:.3g}"
                ", each step overshoots the minimum by more than the last."
            )
        excess = objective.excess(history.coef)
        if noisy and objective.minimum > 1e-12 * excess[0]:
            # Without its noise, SGD would be as far along as this many steps of gradient descent.
            curvatures, axes = np.linalg.eigh(objective.hessian())
            shrinks = np.abs(1 - rate * curvatures)
            left = np.where(shrinks <= 1, shrinks, 0.0) ** history.updates[-1]
            steady = objective.optimum - axes @ (left * (objective.optimum @ axes))
            if objective.excess(steady) < np.median(excess[-10:]) / 4:
                return (
                    "hovers",
                    "SGD hovers, as each row pulls its own way. A lower rate steadies it.",
                )
        arrived = excess[-1] <= 1e-4 * min(objective.minimum, excess[0]) + 1e-12 * excess[0]
        return "converges" if arrived or excess[-1] <= objective.resolution else "needs longer", ""

    def _searches(self) -> dict[str, Any]:
        low, high = self._window
        # An uneven margin, so that no grid point lands on the optimum by construction.
        bounds = np.column_stack([low + 0.04 * (high - low), high - 0.07 * (high - low)])
        solvers: dict[str, GridSearch | RandomSearch] = {
            "grid": GridSearch(bounds, round(EPOCHS ** (1 / len(bounds)))),
            "random": RandomSearch(bounds, EPOCHS, self.seed),
        }
        return {
            key: self._recorded(solver.solve(self.objective)) for key, solver in solvers.items()
        }

    def _recorded(self, solution: Solution) -> dict[str, Any]:
        """All that the page draws of a run."""
        history = solution.history
        assert history is not None
        return {
            "epoch": _rounded(history.epoch),
            "coef": _rounded(history.coef),
            "mse": _rounded(history.mse),
            "excess": _rounded(excess_of(self.objective, history.coef), 4),
            "line": _rounded(history.coef @ self.ends.T + self.offset),
            "tried": None
            if solution.tried is None
            else {axis: _rounded(v) for axis, v in self.landscape.placed(solution.tried).items()},
        }


def _rounded(values: Floats, digits: int = 7) -> Any:
    """Nested lists of numbers that are short in JSON."""
    short = [float(f"{value:.{digits}g}") for value in np.nan_to_num(values).ravel().tolist()]
    return np.reshape(short, values.shape).tolist()
