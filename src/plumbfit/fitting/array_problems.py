"""From the rows of arrays to objectives: the one way, for `fit_arrays` and the estimators."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from plumbfit.core.data.matrices import with_targets
from plumbfit.core.data.rows import Block, InMemory, RowSource
from plumbfit.core.data.sampling import Sample, dense_sample
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.objectives.wide import AnyLeastSquares, WideLeastSquares
from plumbfit.core.rounded.refinement import quickest_moments
from plumbfit.design.array_rows import moments_and_sample, moments_of, naming_bad_values
from plumbfit.errors import InputError

_ROW_SPACE_FROM = 500  # columns, where there are far fewer rows
_MOST_SAMPLED_COLUMNS = 100
_TARGETS_AT_ONCE = 64
_MOST_COLUMNS_BROUGHT_BACK = 256  # from Dask, where a second pass would cost more


@dataclass
class ArrayProblems:
    """A least-squares problem for each target and penalty, all from one pass over the rows."""

    rows: RowSource
    width: int
    intercept: bool
    targets: int = 1
    wide: bool = False  # too many columns for moments

    @classmethod
    def of(
        cls, rows: RowSource, width: int, intercept: bool, targets: int = 1, shortest: bool = False
    ) -> Self:
        """With `shortest`, only the shortest coefficients are wanted, which row space can give."""
        block = rows.block if isinstance(rows, InMemory) else None
        if width > TERM_LIMIT and block is None:
            raise InputError(
                f"A Dask array may have at most {TERM_LIMIT:,} columns. Compute it first."
            )
        few_rows = block and not block.sparse and has_few_rows(block.rows, width)
        return cls(
            rows, width, intercept, targets, width > TERM_LIMIT or bool(shortest and few_rows)
        )

    @cached_property
    def moments(self) -> Moments:
        """Of all the targets."""
        moments = self.rows.fold(moments_of, Moments.__add__)
        _require_rows(moments.n)
        return moments

    def expect_one_solve(self, l2: float) -> None:
        """Only the closed form at this penalty is wanted, for which quicker moments may do."""
        if isinstance(self.rows, InMemory) and self.targets == 1 and not self.wide:
            quickest = partial(quickest_moments, intercept=self.intercept, l2=l2)
            self.moments = naming_bad_values(quickest, self.rows.block)
            _require_rows(self.moments.n)

    def sample(self) -> Sample[Block] | None:
        """A copy of some dense, narrow rows. On Dask, it comes from the pass for the moments."""
        if isinstance(self.rows, InMemory):
            narrow = self.width < _MOST_SAMPLED_COLUMNS and not self.rows.block.sparse
            return dense_sample(self.rows.block) if narrow else None
        if self.width >= _MOST_COLUMNS_BROUGHT_BACK:
            return None
        self.moments, sample = moments_and_sample(self.rows)
        _require_rows(self.moments.n)
        return sample if sample.rows else None

    def block(self, targets: int | slice = 0) -> Block:
        assert isinstance(self.rows, InMemory)
        return with_targets(self.rows.block, targets)

    def batches(self) -> dict[range, Self]:
        """The targets in runs, as the moments of many would grow with their number squared."""
        step = max(_TARGETS_AT_ONCE, self.width)
        if self.targets <= step:
            return {range(self.targets): self}
        runs = (range(self.targets)[k : k + step] for k in range(0, self.targets, step))
        blocks = {run: self.block(slice(run.start, run.stop)) for run in runs}
        return {
            run: replace(self, rows=InMemory(block), targets=len(run))
            for run, block in blocks.items()
        }

    def objective(self, penalty: Penalty, target: int = 0) -> AnyLeastSquares:
        if self.wide:
            wide = partial(WideLeastSquares.of, intercept=self.intercept, penalty=penalty)
            objective = naming_bad_values(wide, self.block(target))
            _require_rows(objective.block.rows)
            return objective
        rows = self.rows if self.targets == 1 else InMemory(self.block(target))
        moments = self.moments.with_one_target(target, self.targets)
        return LeastSquares(moments, self.intercept, penalty, rows)


def has_few_rows(rows: int, width: int) -> bool:
    """Whether working on the rows is far quicker than on moments."""
    return width > max(_ROW_SPACE_FROM, 2 * rows)


def _require_rows(count: int) -> None:
    if not count:
        raise InputError("There are no rows to fit: X is empty, or every weight is zero.")
