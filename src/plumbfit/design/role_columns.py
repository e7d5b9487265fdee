"""Roles, as the columns that a reader must give for them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.design.roles import Role, Roles
from plumbfit.errors import InputError
from plumbfit.formula.expressions import parse_expression, pi_as_column
from plumbfit.formula.syntax import refuse_slips
from plumbfit.formula.transform import Learner, Scope, Transform
from plumbfit.formula.transforms.arithmetic import Constant, Variable
from plumbfit.formula.transforms.lags import Lag
from plumbfit.formula.transforms.logic import DATED, Among, Comparison, Date
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import high_part
from plumbfit.sources.columns.kinds import Need, Reading, Use
from plumbfit.sources.names import loose
from plumbfit.sources.parts import Header


@dataclass(frozen=True)
class RoleColumns:
    weights: Transform | None = None
    clusters: tuple[Use, ...] = ()
    groups: tuple[Use, ...] = ()
    order: Use | None = None
    panel: Use | None = None
    where: Transform | None = None
    keep_weightless: bool = False  # rows of weight zero, which a fit leaves out

    @cached_property
    def uses(self) -> list[Use]:
        """Those in which a missing cell drops the row."""
        return [*(self.weights.uses() if self.weights else ()), *self._labels_and_time]

    @property
    def serving(self) -> list[str]:
        """The columns that are a role, rather than a part of one's expression."""
        weights = [self.weights.use] if isinstance(self.weights, Variable) else []
        return [use.column for use in (*weights, *self._labels_and_time)]

    @property
    def _labels_and_time(self) -> list[Use]:
        return [*self.clusters, *self.groups, *filter(None, (self.order, self.panel))]

    def verdicts(self, batch: Batch) -> Floats:
        """One for each row that `where` keeps, zero for the others, and NaN where it is unknown."""
        assert self.where is not None
        verdicts = high_part(self.where.column(Scope(batch, {})))
        if self.where.is_test:
            return verdicts
        if (bad := (verdicts > 1) | (verdicts % 1 > 0) | (verdicts < 0)).any():
            raise InputError(
                f"where must be true or false, but it is {verdicts[bad.argmax()]:g} at "
                f'{batch.place(bad.argmax())}. Write a comparison, such as "year >= 2000".'
            )
        return verdicts

    def require_fitting(self, readings: Mapping[Use, Reading]) -> None:
        for part in (p for role in (self.weights, self.where) if role for p in role.walk()):
            part.require_fitting(readings)
        for test in self.where.walk() if self.where else ():
            if isinstance(test, Comparison):
                for side, other in test.sides:
                    _refuse_bare_dates(side, other, readings)
            elif isinstance(test, Among):
                _refuse_bare_dates(test.argument, test.values[0], readings)


def _refuse_bare_dates(side: Transform, other: Transform, readings: Mapping[Use, Reading]) -> None:
    """Without quotes, 2024-10-11 is a difference, and 2024 is a count of days since 1970."""
    is_date = isinstance(side, Variable) and readings[side.use].kind in DATED
    if is_date and not other.uses() and not isinstance(other, Date):
        raise InputError(
            f"where compares the dates in {side.uses()[0].column} with a number. Write a date in "
            "quotes, as in '2024-12-31'."
        )


@dataclass
class Binding:
    """Finds each role's columns. Values that came beside the table are `extras`, by a name."""

    header: Header
    extras: dict[str, object] = field(default_factory=dict)

    def of(self, roles: Roles, keep_weightless: bool = False) -> RoleColumns:
        return RoleColumns(
            self._weights(roles.weights),
            self._several("cluster ids", roles.clusters),
            self._several("folds", roles.groups),
            None if roles.order is None else self._use("order", roles.order, Need.TIME),
            None if roles.panel is None else self._use("panel", roles.panel, Need.LABEL),
            None if roles.where is None else self._expression("where", roles.where),
            keep_weightless,
        )

    def _use(self, role: str, given: Role, need: Need) -> Use:
        if isinstance(given, str):
            return Use(given, need)
        if not hasattr(given, "__len__"):
            raise InputError(f"{role} must be a column's name or one value a row, not {given!r}.")
        self.extras[f"({role})"] = given
        return Use(f"({role})", need)

    def _several(self, role: str, given: tuple[Role, ...]) -> tuple[Use, ...]:
        if len(given) == 1:
            return (self._use(role, given[0], Need.LABEL),)
        return tuple(self._use(f"{role} {k}", ids, Need.LABEL) for k, ids in enumerate(given, 1))

    def _weights(self, given: Role | None) -> Transform | None:
        if given is None:
            return None
        if isinstance(given, Real | np.number):
            return Constant(float(given))
        if isinstance(given, str) and self._is_expression(given):
            return self._expression("weights", given)
        return Variable(self._use("weights", given, Need.NUMBER))

    def _expression(self, role: str, text: object) -> Transform:
        if not isinstance(text, str):
            raise InputError(
                f'{role} must be text such as "year >= 2000", not a {type(text).__name__}.'
            )
        name, transform = parse_expression(with_pi(text, self.header))
        if transform.stands_alone or any(isinstance(t, Learner | Lag) for t in transform.walk()):
            raise InputError(
                f"{role} cannot be {name}, which is for terms. Compute a column first."
            )
        refuse_slips(role, text)
        return transform

    def _is_expression(self, text: str) -> bool:
        is_name = re.fullmatch(r"[^\W\d][\w .]*", text) and not re.search(r" (in|and|or) ", text)
        return not (is_name or loose(text) in map(loose, self.header.columns))


def with_pi(text: str, header: Header) -> str:
    """The text, with pi as a column if the data has one."""
    if "pi" not in text or (quoted := pi_as_column(text)) == text:
        return text
    if "pi" in header.columns:
        return quoted
    if header.origin.name and "pi" in map(loose, header.columns):
        raise InputError(
            f"pi may be the number, or a column of {header.origin.name}. Write out the "
            "number, or spell the column as the file does."
        )
    return text


def named_columns(roles: Roles) -> list[str]:
    """Those that the roles' text seems to name, which help to find a file's header."""
    others = (*roles.clusters, *roles.groups, roles.order, roles.panel)
    names = [name for name in others if isinstance(name, str)]
    for text in (roles.weights, roles.where):
        if isinstance(text, str):
            columns = [text]
            with suppress(InputError):
                columns = [use.column for use in parse_expression(text)[1].uses()]
            names += columns
    return names
