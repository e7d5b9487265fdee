"""An estimator's X, y and weights, as one problem for each target, whole or in folds."""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import pairwise

import numpy as np
from sklearn.model_selection import check_cv

from plumbfit.arrays import Array, Floats, Integers, Picks
from plumbfit.core.data.rows import Block, InMemory
from plumbfit.core.moments import Grade, Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.objectives.wide import AnyLeastSquares
from plumbfit.core.projection import Projection
from plumbfit.core.rounded.ridge_choice import moment_system, ridge_system
from plumbfit.core.rounded.ridge_systems import RidgeSystem
from plumbfit.core.rounded.sparse_system import sparse_system
from plumbfit.design.array_inputs import ArrayInputs
from plumbfit.design.array_rows import naming_bad_values
from plumbfit.errors import InputError, warn
from plumbfit.fitting.array_problems import ArrayProblems, has_few_rows
from plumbfit.inference.dependencies import dependence_notes
from plumbfit.sklearn.types import Folds, FromSklearn
from plumbfit.solvers import needs
from plumbfit.solvers.paths import Fold, held_out

Split = tuple[Picks | None, Picks]
"""The rows to fit, or None for all the others, and the rows to score."""


@dataclass
class Data:
    X: FromSklearn  # as scikit-learn's checks left them, for its splitters and scorers
    y: Array
    block: Block
    problems: ArrayProblems
    names: tuple[str, ...] | None
    rank: int | None = None  # with any intercept, once an unpenalised solution has shown it

    @property
    def targets(self) -> int:
        return self.problems.targets

    @property
    def weights(self) -> Array | None:
        return self.block.weights

    @property
    def total_weight(self) -> float:
        return float(len(self.y) if self.weights is None else self.weights.sum(dtype=float))

    @cached_property
    def batches(self) -> dict[range, ArrayProblems]:
        return self.problems.batches()

    @property
    def moments(self) -> list[Moments]:
        """Of each batch of targets."""
        return [batch.moments for batch in self.batches.values()]

    def on_few_rows(self) -> "Data":
        """Without moments if a sparse X has few rows, for a method that stays accurate there."""
        if self.problems.wide or not has_few_rows(self.block.rows, self.problems.width):
            return self
        return replace(self, problems=replace(self.problems, wide=True))

    def objective(self, penalty: Penalty, target: int) -> AnyLeastSquares:
        run = next(run for run in self.batches if target in run)
        return self.batches[run].objective(penalty, run.index(target))

    def add_earlier(self, earlier: list[Moments] | None) -> list[Moments]:
        """Make the problems those of earlier rows and these together, and give their moments."""
        self.problems.wide = False
        if earlier:
            if [part.size for part in earlier] != [part.size for part in self.moments]:
                raise InputError("y has another number of targets than in the earlier calls.")
            for batch, part in zip(self.batches.values(), earlier, strict=True):
                batch.moments = part + batch.moments
        return self.moments

    def system(self, alpha: float, once: bool) -> RidgeSystem | None:
        """For ridge from rounded products, where those are worth trying; see `ridge_system`."""
        ridge = partial(ridge_system, intercept=self.problems.intercept, alpha=alpha, once=once)
        return naming_bad_values(ridge, self.block)

    def rounded_coefs(self, alphas: Floats, tol: float, keep_moments: bool) -> Floats | None:
        """Ridge's targets × terms without the exact factor, if that is quicker and enough."""
        intercept, alpha = self.problems.intercept, float(alphas.min())
        if self.block.sparse:
            sparse = sparse_system(self.block, intercept, keep_moments)
            return sparse.coefs(alphas, tol) if sparse else None
        if not keep_moments:
            dense = self.system(alpha, once=True)
            return dense.coefs(alphas) if dense else None
        if len(self.batches) > 1:
            return None
        kept = naming_bad_values(
            partial(moment_system, intercept=intercept, alpha=alpha), self.block
        )
        coefs = kept.coefs(alphas) if kept else None
        if kept and (coefs is not None or kept.moments.grade is Grade.EXACT):
            self.problems.moments = kept.moments
        return coefs

    def warn_of_dependence(self, problem: AnyLeastSquares) -> None:
        """Warn if the data alone must determine the coefficients, and does not.

        A penalty determines them. With fewer rows than terms the data plainly cannot.
        """
        solved = needs.MOMENTS.of(problem)
        if solved is None or solved.penalty:
            return
        self.rank = solved.factor.rank
        if solved.factor.well_determined or solved.moments.n < solved.size:
            return
        inputs = ArrayInputs(self.problems.width, solved.intercept, False, self.names)
        projection = Projection(solved, solved.exact_line(), exact=True)
        outcome = "these coefficients are one of many sets that fit equally well"
        for note in dependence_notes(projection, inputs, outcome):
            warn(note)

    def folds(self, cv: Folds, split_params: dict[str, FromSklearn]) -> list[list[Fold]]:
        """Folds × targets. Where the test sets partition the rows, these are read just once."""
        splits, targets = self._splits(cv, split_params), range(self.targets)
        tests = [self._take(test) for _, test in splits]
        fold = partial(Fold, shortest=True)
        if self.problems.wide or not _partition(splits, len(self.y)):
            trains = (self._take(self._others(*split)) for split in splits)
            pairs = zip(trains, tests, strict=True)
            return [[fold(alone(a, k), alone(b, k)) for k in targets] for a, b in pairs]
        parts = [test.moments for test in tests]
        self.problems.moments = reduce(Moments.__add__, parts)
        return [
            [fold(self._on(train, k), self._on(test, k)) for k in targets]
            for train, test in held_out(parts)
        ]

    def _splits(self, cv: Folds, split_params: dict[str, FromSklearn]) -> list[Split]:
        splitter, rows = check_cv(cv), len(self.y)
        if cv is None or isinstance(cv, int | np.integer):  # runs of rows, without listing them
            if (count := splitter.get_n_splits()) > rows:
                raise InputError(f"Cannot make {count} folds of n_samples={rows} rows. Lower cv.")
            ends = np.cumsum([0] + [rows // count + (k < rows % count) for k in range(count)])
            return [(None, slice(start, stop)) for start, stop in pairwise(ends)]
        if not (splits := list(splitter.split(self.X, self.y, **split_params))):
            raise InputError("cv gave no splits. If it is a generator, it may have been used up.")
        return [(_positions(train, rows), _positions(test, rows)) for train, test in splits]

    def _others(self, train: Picks | None, test: Picks) -> Picks:
        return np.delete(np.arange(len(self.y)), test) if train is None else train

    def _take(self, rows: Picks) -> ArrayProblems:
        block = self.block.take(rows)
        if block.weights is not None and not block.weights.any():
            raise InputError("Every sample weight in one of the folds is zero. Use other folds.")
        return replace(self.problems, rows=InMemory(block))

    def _on(self, moments: Moments, target: int) -> LeastSquares:
        chosen = moments.with_one_target(target, self.targets)
        return LeastSquares(chosen, self.problems.intercept, Penalty())


def alone(problems: ArrayProblems, target: int) -> AnyLeastSquares:
    """The unpenalised problem, holding no rows unless it is wide."""
    objective = problems.objective(Penalty(), target)
    if isinstance(objective, LeastSquares):
        objective.rows = None
    return objective


def _positions(picks: FromSklearn, rows: int) -> Integers:
    """One side of a split, which may be a list, a mask, or count from the end."""
    positions = np.asarray(picks)
    if positions.size and (positions.dtype != np.intp or positions.min() < 0):
        positions = np.arange(rows)[positions]
    if not positions.size:
        raise InputError("One of cv's splits has no rows to fit, or none to score. Leave it out.")
    return positions


def _partition(splits: list[Split], rows: int) -> bool:
    """Whether each row is tested once, and trained on in every other split."""
    if splits[0][0] is None:
        return True

    def cover(*parts: Picks | None) -> bool:
        positions = np.concatenate([np.asarray(part) for part in parts])
        return len(positions) == rows and bool(np.bincount(positions, minlength=rows).all())

    return (
        len(splits) > 1
        and cover(*(test for _, test in splits))
        and all(cover(*split) for split in splits)
    )
