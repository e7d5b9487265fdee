"""What a model that was fitted on arrays knows of them: how many columns, and their names."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from plumbfit.arrays import Floats
from plumbfit.core.data.ones import with_ones
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sampling import Sample
from plumbfit.core.moments import Moments
from plumbfit.design.array_rows import ArrayRows, local_rows, moments_and_sample, moments_of
from plumbfit.design.inputs import Cell, Inputs, Rows
from plumbfit.design.named_columns import Foreign, by_name
from plumbfit.design.roles import NO_ROLES, Purpose, Role, Roles
from plumbfit.errors import InputError
from plumbfit.phrases import count_of

if TYPE_CHECKING:
    from plumbfit.design.dask_arrays import DaskArrayRows


@dataclass(frozen=True)
class ArrayInputs:
    width: int
    intercept: bool
    weighted: bool
    names: tuple[str, ...] | None = None  # where X was a table
    ranges: Floats | None = None  # 2 × width
    ones: int | None = None  # a further column of X, all ones, which the intercept stands for

    target = "y"
    transforms_target = False
    offset = None
    n_dropped = 0

    @cached_property
    def terms(self) -> list[str]:
        names = [name for j, name in enumerate(self.given_names) if j != self.ones]
        return ["Intercept", *names] if self.intercept else names

    @cached_property
    def given_names(self) -> list[str]:
        """Of the columns of X, with any ones."""
        return list(self.names or (f"x{j}" for j in range(self.width + (self.ones is not None))))

    @property
    def owners(self) -> list[str]:
        return self.terms

    @property
    def baselines(self) -> list[int]:
        return [0] * len(self.terms)

    @cached_property
    def factors(self) -> dict[str, frozenset[str]]:
        return {name: frozenset([name]) for name in self.terms[self.intercept :]}

    @property
    def categories(self) -> frozenset[str]:
        return frozenset()

    @property
    def title(self) -> str:
        return f"y on {count_of(self.width, 'column')}"

    def notes(self) -> list[str]:
        return []

    def rows(self, data: Foreign, y: Foreign, purpose: Purpose, roles: Roles = NO_ROLES) -> Rows:
        target, weigh, weights = purpose.has_target, purpose.needs_weights, roles.weights
        if target and y is None:
            raise InputError("This model was fitted on arrays, so pass y as well as X.")
        if weigh and self.weighted and weights is None:
            raise InputError("This model is weighted, so pass weights= for these rows as well.")
        X = by_name(data, self.names) if self.names else data
        rows = array_rows(X, y if target else None, roles)
        if rows.width != (width := len(self.given_names)):
            hint = " For one row, pass [row]." if rows.width == 1 else ""
            raise InputError(
                f"X has {count_of(rows.width, 'column')}, but the model was fitted on "
                f"{width:,}.{hint}"
            )
        rows = replace(rows, ranges=self.ranges)
        return rows if self.ones is None else rows.without_ones(self.ones)

    def all_columns(self, moments: Moments) -> tuple[Sequence[Hashable], Moments]:
        return [*range(len(self.given_names) + 1), None], self._as_given(moments)[1]

    def _as_given(self, moments: Moments) -> tuple[Self, Moments]:
        """With any column of ones as a term, for rows in which it is something else."""
        if self.ones is None:
            return self, moments
        whole = with_ones(moments, self.ones)
        return replace(self, width=self.width + 1, ranges=whole.feature_ranges, ones=None), whole

    def rare_bounds(self) -> list[str]:
        return []

    def cells(self) -> list[Cell]:
        return []

    def updated(
        self, moments: Moments, data: Foreign, y: Foreign, weights: Role | None, na: object
    ) -> tuple[Self, Moments, Sample[Block]]:
        if self.ones is not None:
            inputs, whole = self._as_given(moments)
            rows = inputs.rows(data, y, Purpose.FITTED, Roles(weights))
            added = rows.fold(moments_of, Moments.__add__)
            if added.n and (added.feature_ranges[:, self.ones] != 1).any():
                if "Intercept" in self.given_names:
                    raise InputError("The column Intercept must be 1 in every row. Correct it.")
                return inputs.updated(whole, data, y, weights, na)
        rows = self.rows(data, y, Purpose.FITTED, Roles(weights))
        both = replace(self, weighted=self.weighted or weights is not None)
        added, sample = moments_and_sample(rows)
        return *both.merged(moments, both, added), sample

    def merged(self, moments: Moments, other: Inputs, others: Moments) -> tuple[Self, Moments]:
        if isinstance(other, ArrayInputs) and other.ones != self.ones:
            inputs, whole = self._as_given(moments)
            return inputs.merged(whole, *other._as_given(others))
        if not isinstance(other, ArrayInputs) or other.terms != self.terms:
            raise InputError(
                f"Only models with the same terms merge, not {self.title} and {other.title}."
            )
        total = moments + others
        return replace(
            self, ranges=total.feature_ranges, weighted=self.weighted or other.weighted
        ), total


def array_rows(X: Foreign, y: Foreign, roles: Roles) -> "ArrayRows | DaskArrayRows":
    """The rows of arrays in memory, or of Dask collections."""
    if roles.where is not None:
        raise InputError("where needs a formula. With arrays, pass only the rows that you want.")
    if hasattr(type(X), "__dask_graph__"):
        from plumbfit.design.dask_arrays import DaskArrayRows

        return DaskArrayRows.of(X, y, roles)
    return local_rows(X, y, roles)
