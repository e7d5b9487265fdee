"""An estimator's X, y and weights, as one problem for each target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import assert_all_finite

from plumbfit.arrays import Array
from plumbfit.core.matrices import block_of
from plumbfit.core.moments import TERM_LIMIT, BadValueError, Moments
from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.core.refinement import quickest_moments
from plumbfit.core.rows import Block, InMemory
from plumbfit.core.wide import AnyLeastSquares, WideLeastSquares
from plumbfit.errors import InputError
from plumbfit.solvers.paths import Fold, held_out

Result = TypeVar("Result")

_ROW_SPACE_FROM = 500  # columns, where there are far fewer rows


@dataclass
class Data:
    X: Any
    y: Array  # rows × targets
    weights: Array | None
    intercept: bool
    wide: bool  # too many columns for moments

    @classmethod
    def of(cls, X: Any, y: Array, weights: Array | None, intercept: bool) -> "Data":
        rows, columns = X.shape
        few_rows = isinstance(X, np.ndarray) and columns > max(_ROW_SPACE_FROM, 2 * rows)
        return cls(X, y.reshape(rows, -1), weights, intercept, columns > TERM_LIMIT or few_rows)

    @property
    def targets(self) -> int:
        return len(self.y.T)

    @property
    def total_weight(self) -> float:
        return float(len(self.y) if self.weights is None else self.weights.sum(dtype=float))

    @cached_property
    def moments(self) -> Moments:
        """Of all the targets, in one pass."""
        return self._checked(Moments.of)

    def moments_for(self, alpha: float) -> Moments:
        """Moments for the solution at one ridge penalty, which can be quicker to get."""
        if self.targets > 1:
            return self.moments
        return self._checked(
            partial(quickest_moments, intercept=self.intercept, l2=alpha / self.total_weight)
        )

    def _checked(self, of: Callable[[Block], Result]) -> Result:
        try:
            return of(block_of(self.X, self.y, self.weights))
        except BadValueError:
            assert_all_finite(self.X, input_name="X")
            raise

    def block(self, target: int) -> Block:
        return block_of(self.X, self.y[:, target], self.weights)

    def problem(
        self, target: int, penalty: Penalty, moments: Moments | None = None
    ) -> AnyLeastSquares:
        """On these rows or, given `moments`, on theirs."""
        if self.wide:
            return self._checked(
                lambda _: WideLeastSquares.of(self.block(target), self.intercept, penalty)
            )
        features = self.X.shape[1] + 1
        chosen = (moments or self.moments).selected([*range(features), features + target])
        return LeastSquares(
            chosen, self.intercept, penalty, None if moments else InMemory(self.block(target))
        )

    def take(self, rows: Any) -> "Data":
        weights = None if self.weights is None else self.weights[rows]
        if weights is not None and not weights.any():
            raise InputError("Every sample weight in one of the folds is zero. Use other folds.")
        return Data(self.X[rows], self.y[rows], weights, self.intercept, self.wide)

    def folds(self, cv: Any, y: Array, split_params: dict[str, Any]) -> list[list[Fold]]:
        """Folds × targets. Where the test sets partition the rows, these are read just once."""
        splitter, rows = check_cv(cv), len(y)
        splits: list[tuple[Any, Any]]
        if cv is None or isinstance(cv, int | np.integer):  # runs of rows, without listing them
            if (count := splitter.get_n_splits()) > rows:
                raise InputError(f"Cannot make {count} folds of n_samples={rows} rows. Lower cv.")
            ends = np.cumsum([0] + [rows // count + (k < rows % count) for k in range(count)])
            splits = [
                (np.r_[:a, b:rows] if self.wide else None, slice(a, b)) for a, b in pairwise(ends)
            ]
        else:
            splits = list(splitter.split(self.X, y, **split_params))
        if not splits:
            raise InputError("cv gave no splits. If it is a generator, it may have been used up.")
        tests, targets = [self.take(test) for _, test in splits], range(self.targets)
        if self.wide or not _partition(splits, rows):
            pairs = zip((self.take(train) for train, _ in splits), tests, strict=True)
            return [[Fold(a.alone(k), b.alone(k)) for k in targets] for a, b in pairs]
        parts = [test.moments for test in tests]
        self.moments = reduce(Moments.__add__, parts)
        return [
            [Fold(self.alone(k, a), self.alone(k, b)) for k in targets] for a, b in held_out(parts)
        ]

    def alone(self, target: int, moments: Moments | None = None) -> AnyLeastSquares:
        """The unpenalised problem, holding no rows unless it is wide."""
        return self.problem(target, Penalty(), None if self.wide else moments or self.moments)


def _partition(splits: list[tuple[Any, Any]], rows: int) -> bool:
    """Whether each row is tested once, and trained on in every other split."""
    if splits[0][0] is None:
        return True

    def cover(*parts: Any) -> bool:
        positions = np.concatenate(parts)
        return (
            len(positions) == rows
            and positions.dtype.kind in "iu"
            and bool(np.bincount(positions, minlength=rows).all())
        )

    return (
        len(splits) > 1
        and cover(*(test for _, test in splits))
        and all(cover(*split) for split in splits)
    )
