"""C(): any values as a category, and how its levels are compared."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Array
from plumbfit.core.data.labels import Labels
from plumbfit.core.moments import TERM_LIMIT
from plumbfit.errors import InputError
from plumbfit.formula.syntax import Call
from plumbfit.formula.transform import (
    Expr,
    ExprWriter,
    Learner,
    Scope,
    State,
    States,
    Transform,
    Unary,
    UnseenLevelError,
)
from plumbfit.formula.transforms.arithmetic import Variable
from plumbfit.sources.columns.kinds import Level, in_level_order
from plumbfit.sources.names import listing


@dataclass(frozen=True)
class Category(Unary):
    argument: Transform
    baseline: Level | None = None  # None: the first level

    stands_alone = True

    @classmethod
    def of(cls, call: Call) -> Transform:
        call.expect("data", "contrasts")
        argument = call.transform("data", whole=True)
        if isinstance(argument, Category):
            argument = argument.argument
        elif argument.stands_alone:
            raise call.error("the levels must come from one column of values")
        if not call.has("contrasts"):
            return cls(argument.as_labels())
        contrast = call.inner("contrasts")
        if contrast.function == "contr.sum":
            contrast.expect(required=0)
            return SumCoded(argument.as_labels(), key=call.text)
        return cls(argument.as_labels(), _baseline(contrast))

    def labels(self, scope: Scope) -> Labels:
        return self.argument.labels(scope)

    def write_label(self, writer: ExprWriter) -> Expr:
        return self.argument.write_label(writer)


def _baseline(contrast: Call) -> Level | None:
    if contrast.function == "contr.treatment":
        contrast.expect("base", required=0)
        if not contrast.has("base") or contrast.literal("base") is not None:
            return contrast.literal("base")
    raise InputError(
        f"{contrast.text} is not allowed in C(). To choose a baseline, write "
        "C(column, contr.treatment('level')); for effects that sum to zero, C(column, contr.sum)."
    )


class _Seen(NamedTuple):
    present: list[Level]
    order: list[Level]  # a categorical column's own


@dataclass(frozen=True)
class SumCoded(Category, Learner[list[_Seen]]):
    """Its contrasts are numbers: 1 for a level, and −1 for the last.

    Its state has each level's position, under that level as JSON.
    """

    key: str = ""
    names: tuple[str, ...] = ("",)  # the suffixes, once it is `bound`

    learns_from_complete_rows = True

    @property
    def suffixes(self) -> Sequence[str]:
        return self.names

    def levels_in(self, states: States) -> list[Level]:
        state = states[self.key]
        return [json.loads(level) for level in sorted(state, key=state.__getitem__)]

    def bound(self, states: States) -> "SumCoded":
        if self.key not in states:
            return self
        return replace(self, names=tuple(f"[S.{level}]" for level in self.levels_in(states)[:-1]))

    def is_learned(self, state: State | None) -> bool:
        return state is not None

    def summarise(self, scope: Scope, state: State | None) -> list[_Seen]:
        labels = self.labels(scope)
        self._require_few(len(present := labels.used().levels))
        return [_Seen(present.tolist(), labels.levels.tolist() if labels.ordered else [])]

    def advanced(self, state: State | None, summary: list[_Seen]) -> State:
        present = {level: None for seen in summary for level in seen.present}
        levels = in_level_order(present, [level for seen in summary for level in seen.order])
        self._require_few(len(levels))
        if len(levels) < 2:
            raise InputError(f"{self.key} needs two levels or more among the complete rows.")
        return {json.dumps(level): (float(k),) for k, level in enumerate(levels)}

    def _require_few(self, levels: int) -> None:
        if levels > TERM_LIMIT:
            raise InputError(f"{self.key} has more levels than the limit of {TERM_LIMIT:,} terms.")

    def accepts(self, state: State) -> bool:
        levels = self.levels_in({self.key: state})
        return 2 <= len(levels) <= TERM_LIMIT and all(isinstance(v, Level) for v in levels)

    def columns(self, scope: Scope) -> list[Array]:
        labels, levels = self.labels(scope), self.levels_in(scope.states)
        places, given = {level: k for k, level in enumerate(levels)}, labels.levels.tolist()
        codes = np.array([*(places.get(level, -1) for level in given), -1])[labels.codes]
        if len(rows := np.flatnonzero(codes < 0)):
            if (code := labels.codes[rows[0]]) < 0:
                raise InputError(f"{self.key} is undefined at {scope.batch.place(rows[0])}.")
            advice = (
                f" It knows {listing(levels)}, whose effects sum to zero. Correct the row, or fit "
                "afresh."
            )
            raise UnseenLevelError.at(scope.batch, rows, self.key, given[code], advice)
        return self.contrasts(codes, scope.states)

    def contrasts(self, codes: Array, states: States) -> list[Array]:
        """For rows whose levels have these positions."""
        is_last = codes == (last := len(states[self.key]) - 1)
        return [np.subtract(codes == k, is_last, dtype=float) for k in range(last)]

    def write_columns(self, writer: ExprWriter) -> list[Expr]:
        *others, last = (self._has(writer, [level]) for level in self.levels_in(writer.states))
        return [writer.choice([(test, 1.0), (last, -1.0)], 0.0) for test in others]

    def write_known(self, writer: ExprWriter) -> Expr:
        """Whether the row has one of the levels."""
        return self._has(writer, self.levels_in(writer.states))

    def _has(self, writer: ExprWriter, levels: list[Level]) -> Expr:
        if isinstance(self.argument, Variable):
            return writer.has_level(self.argument.use, levels)
        values = [level if isinstance(level, str) else float(level) for level in levels]
        return writer.is_in(self.write_label(writer), values)


FUNCTIONS = dict.fromkeys(("C", "factor"), Category.of)
