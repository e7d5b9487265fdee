"""A model as one expression on a table's row, in the language of any back end."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import chain, compress
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from plumbfit.arrays import Floats
from plumbfit.core.absorbing.rows import UNCONNECTED_ABOVE
from plumbfit.design.array_inputs import ArrayInputs
from plumbfit.design.design import Design
from plumbfit.design.effects import Effects
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.opening import Settings
from plumbfit.errors import InputError
from plumbfit.formula.coding import Key, Numbers
from plumbfit.formula.terms import Factor
from plumbfit.formula.transform import Expr, States
from plumbfit.formula.transforms.arithmetic import Constant, Operation
from plumbfit.formula.transforms.categories import SumCoded
from plumbfit.formula.transforms.logic import day_of
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.predicting.prediction import Scale, original_of
from plumbfit.sources.columns import dates, periods
from plumbfit.sources.columns.cells import long_codes
from plumbfit.sources.columns.conversion import missing_codes
from plumbfit.sources.columns.instants import MICROSECONDS_A_DAY
from plumbfit.sources.columns.kinds import TIMES, Kind, Level, Reading, Use

Table: TypeAlias = Mapping[tuple[Level, ...], float]
"""A number for some combinations of labels."""

_MOST_IN_A_ROW = 20
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class ModelWriter(ABC):
    """The `ExprWriter` that transforms use, and the sum of their columns."""

    def __init__(self, estimate: Estimate) -> None:
        inputs, self._estimate = estimate.inputs, estimate
        self._columns: dict[str, list[Expr]] = {}  # of each factor, once it has been written
        self._design: Design | None
        if isinstance(inputs, FormulaInputs):
            self._design, self._settings, self._levels = (
                inputs.design,
                inputs.settings,
                inputs.levels,
            )
            self._factors, self._keys = inputs.design.formula.factors, inputs.keys[1:-1]
        else:  # each column of X is a factor, and a plain number
            names = inputs.terms[inputs.intercept :]
            self._design, self._settings, self._levels = None, Settings(), {}
            self._factors = {name: Factor.of_column(name) for name in names}
            self._keys = [Key(((name, 0),)) for name in names]
        self._effects = self._design.formula.effects if self._design else {}

    # What a back end supplies

    @abstractmethod
    def constant(self, value: Level) -> Expr: ...

    @abstractmethod
    def operator(self, symbol: str, left: Expr | float, right: Expr | float) -> Expr: ...

    @abstractmethod
    def function(self, name: str, argument: Expr) -> Expr: ...

    @abstractmethod
    def choice(
        self, cases: Sequence[tuple[Expr, Expr | float]], default: Expr | float | None
    ) -> Expr: ...

    @abstractmethod
    def is_in(self, label: Expr, levels: Sequence[Level]) -> Expr: ...

    @abstractmethod
    def lookup(self, labels: Sequence[Expr], table: Table, default: float | None) -> Expr: ...

    @abstractmethod
    def column(self, name: str) -> Expr: ...

    @abstractmethod
    def as_text(self, cell: Expr) -> Expr:
        """Equal only to the very same text."""

    @abstractmethod
    def as_float(self, cell: Expr, is_flag: bool = False) -> Expr: ...

    @abstractmethod
    def is_float32(self, name: str) -> Expr | None:
        """Whether the column has that type. None if the engine cannot tell."""

    @abstractmethod
    def rounded_away(self, cell: Expr) -> Expr:
        """What `as_float` takes from a 64-bit integer; 0 for a float."""

    @abstractmethod
    def as_microseconds(self, name: str, kind: Kind) -> Expr:
        """A whole number, as a float: of durations, or since 1970 in UTC of dates or periods."""

    @abstractmethod
    def without(self, cell: Expr, text: str) -> Expr:
        """The cell as text, with this taken out."""

    @abstractmethod
    def followed_by(self, text: Expr, suffix: str) -> Expr: ...

    @abstractmethod
    def holds(self, cell: Expr, kind: Kind) -> Expr:
        """Whether the cell is there, and its conversion to this kind can be trusted."""

    def chain(self, symbol: str, parts: Sequence[Expr]) -> Expr:
        return reduce(lambda a, b: self.operator(symbol, a, b), parts)

    def as_number(self, cell: Expr) -> Expr:
        """To compare with levels that are numbers, so not rounded to a float."""
        return cell

    def _false(self) -> Expr:
        """Some dialects have no word for it."""
        return self.operator("!=", 0.0, 0.0)

    # Columns

    @property
    def states(self) -> States:
        return self._design.states if self._design else {}

    def reading(self, use: Use) -> Reading:
        return self._design.readings[use] if self._design else Reading(Kind.NUMBER)

    def _name(self, use: Use) -> str:
        return self._settings.aliases.get(use.column, use.column)

    def number(self, use: Use) -> Expr:
        reading, cell = self.reading(use), self.column(self._name(use))
        if reading.kind in (*TIMES, Kind.PERIOD):
            return self.operator("/", self.microseconds(use), MICROSECONDS_A_DAY)
        plain = self.as_float(cell, reading.kind is Kind.FLAG)
        if not (measure := reading.unit or reading.currency):
            return plain
        # The table may hold the text that was fitted, or the numbers that it stands for.
        digits = self.without(cell, measure)
        is_written = self.operator("!=", self.as_text(digits), self.as_text(cell))
        value = self._hundredths(digits) if measure == "%" else self.as_float(digits)
        return self.choice([(is_written, value)], plain)

    def _hundredths(self, digits: Expr) -> Expr:
        """Moving the point rounds once, as in the fit: 1.1 / 100 is not 0.011."""
        bare = self.as_text(reduce(self.without, "eE", digits))
        has_no_exponent = self.operator("==", bare, self.as_text(digits))
        moved = self.as_float(self.followed_by(digits, "e-2"))
        divided = self.operator("/", self.as_float(digits), 100.0)
        return self.choice([(has_no_exponent, moved)], divided)

    def microseconds(self, use: Use) -> Expr:
        return self.as_microseconds(self._name(use), self.reading(use).kind)

    def low_part(self, use: Use) -> Expr | None:
        reading, name = self.reading(use), self._name(use)
        is_plain = reading.kind is Kind.NUMBER and not (reading.unit or reading.currency)
        return self.rounded_away(self.column(name)) if is_plain else None

    def holds_as_float32(self, use: Use, values: Sequence[float]) -> list[Expr]:
        """A database may have widened the column, so its type is asked only where that must be.

        That is for a whole number, which a column of ids may hold in its own right.
        """
        if self.reading(use).kind is not Kind.NUMBER:
            return []
        held = {float(np.float32(value)) for value in values if abs(value) <= _LARGEST_FLOAT32}
        whole = {v for v in held - {*values} if v.is_integer() and abs(v) <= 2**64}
        others = held - {*values} - whole
        tests = [self.is_in(self.number(use), sorted(others))] if others else []
        if whole and (is_float32 := self.is_float32(self._name(use))) is not None:
            found = self.is_in(self.number(use), sorted(whole))
            tests.append(self.operator("and", is_float32, found))
        return tests

    def label(self, use: Use) -> Expr:
        name, kind = self._name(use), self.reading(use).kind
        if kind in TIMES:
            return self.microseconds(use)
        if kind is Kind.FLAG:
            return self.number(use)
        return (self.as_number if kind is Kind.NUMBER else self.as_text)(self.column(name))

    def has_level(self, use: Use, levels: Sequence[Level]) -> Expr:
        label, meant = self.label(use), self._readable(use, levels)
        if self.reading(use).kind is Kind.PERIOD:  # which has many spellings
            bare = reduce(self.without, periods.SEPARATORS, self.column(self._name(use)))
            label = self.as_text(self.function("lower", bare))
            starts = (day_of(str(level)) for level in levels)
            meant = [text for s in starts if s == s for text in periods.bare_spellings(int(s))]
        return self.is_in(label, meant) if meant else self._false()

    def _readable(self, use: Use, levels: Sequence[Level]) -> list[Level]:
        """`_as_labelled`, less any text that is not the number, date or duration needed."""
        if self.reading(use).kind in (Kind.NUMBER, Kind.FLAG):
            levels = [v for v in levels if not isinstance(v, str) or missing_codes([v])]
        return [level for level in self._as_labelled(use, levels) if level == level]

    def _as_labelled(self, use: Use | None, levels: Sequence[Level]) -> list[Level]:
        """Levels in the form that `label` gives them."""
        if use is None or (kind := self.reading(use).kind) not in TIMES:
            return [float(level) if isinstance(level, bool) else level for level in levels]
        if not all(isinstance(level, str) for level in levels):  # days, in a version 1 file
            return [round(float(level) * 86_400e3) * 1e3 for level in levels]
        texts = pl.Series(levels, dtype=pl.String)
        days, nanoseconds = (
            dates.parse_dates(texts, False) if kind is Kind.DATE else dates.parse_durations(texts)
        )
        if (nanoseconds % 1000).any():
            raise InputError(
                f"{use.column} has levels finer than a microsecond, which an expression cannot "
                "tell apart. Round the column, and fit again."
            )
        return list((days * MICROSECONDS_A_DAY + nanoseconds // 1000).tolist())

    def _is_present(self, use: Use) -> list[Expr]:
        reading, cell = self.reading(use), self.column(self._name(use))
        kind, na = reading.kind, self._settings.na or ()
        measure = reading.unit or reading.currency
        bare = self.without(cell, measure) if measure else cell
        tests = [self.holds(bare, kind)]
        codes: Sequence[Level] = ()
        if kind is Kind.NUMBER:
            long = long_codes(na)
            value, codes = self.number(use), missing_codes(na, but=long)
            tests += [self._is_none_of(long, value, bare)] if long else []
            coded = self.holds_as_float32(use, missing_codes(na))
            if measure and (written := [text for text in na if measure in text]):
                coded.append(self.is_in(self.as_text(cell), written))
            tests += [self.function("not", test) for test in coded]
        elif kind in (Kind.TEXT, Kind.PERIOD, Kind.DATE):
            value, codes = self.label(use), self._readable(use, na)
        return [*tests, self.function("not", self.is_in(value, codes))] if codes else tests

    def _is_none_of(self, long: Sequence[str], value: Expr, cell: Expr) -> Expr:
        """A cell that holds an integer is told from these by its digits, as their floats tie."""
        text = self.as_text(cell)
        is_whole = self.operator("==", self.as_text(reduce(self.without, ".e", cell)), text)
        is_other = self.operator("and", is_whole, self.function("not", self.is_in(text, long)))
        is_far = self.function("not", self.is_in(value, list(map(float, long))))
        return self.operator("or", is_far, is_other)

    # The model

    def prediction(self, scale: Scale) -> Expr:
        """Null for a row with a missing cell or an unseen level, or that the fit leaves open."""
        line = self._estimate.line
        score = self._linear(np.append(line.level, line.coef[1:]), line.shift)
        factors = [*self._factors.values(), *chain(*self._effects.values())]
        uses = dict.fromkeys(use for f in factors for use in f.transform.uses())
        tests, held = [test for use in uses for test in self._is_present(use)], self._constraints()
        if (effects := self._estimate.effects) and effects.values is not None:
            score = self.operator("+", score, self._of_levels(effects, effects.values))
            if effects.marks is not None:
                apart = self.function("abs", self._of_levels(effects, effects.marks))
                held.append(self.operator("<=", apart, UNCONNECTED_ABOVE))
        if self._design and (offset := self._design.formula.offset):
            score = self.operator("+", score, offset.transform.write(self))
        if original := original_of(self._estimate, scale):
            score = original.written(self, score)
        for name, levels in self._levels.items():
            known = self._as_labelled(self._factors[name].use, levels)
            tests.append(self.is_in(self._category(name), known))
        whole = (factor.transform for factor in self._factors.values())
        tests += [t.write_known(self) for t in whole if isinstance(t, SumCoded)]
        # Apart, so that no database takes the logarithm of a cell that means missing.
        for step in filter(None, (held, tests)):
            score = self.choice([(self.joined("and", step), score)], None)
        return score

    def _constraints(self) -> list[Expr]:
        inputs, tests = self._estimate.inputs, []
        if isinstance(inputs, ArrayInputs) and inputs.ones is not None:
            ones = self.as_float(self.column(inputs.given_names[inputs.ones]))
            tests.append(self.operator("==", ones, 1.0))
        if not (held := self._estimate.sums.constraints):
            return tests
        for k, (column, relation) in enumerate(zip(held.columns, held.relations, strict=True)):
            gap, size = (
                self._linear(row * held.scale, held.shift)
                for row in (relation, 1e-8 * np.eye(1, len(relation), column)[0])
            )
            if (effects := self._estimate.effects) and effects.gaps is not None:
                gap = self.operator("-", gap, self._of_levels(effects, effects.gaps[:, k]))
            gap, size = self.function("abs", gap), self.function("abs", size)
            tolerance = held.tolerances.item(k)
            tests.append(self.operator("<=", gap, self.operator("+", tolerance, size)))
        return tests

    def _of_levels(self, effects: Effects, values: Floats) -> Expr:
        """The sum over a row's absorbed levels. Null if any has no value."""
        parts = []
        for name, at in effects.places.items():
            term, known = self._effects[name], (effects.counts[at] > 0) & ~np.isnan(values[at])
            columns = zip(term, effects.crossed(name), strict=True)
            levels = zip(*(self._as_labelled(f.use, column) for f, column in columns), strict=True)
            table = dict(compress(zip(levels, values[at].tolist(), strict=True), known))
            labels = [factor.transform.write_label(self) for factor in term]
            nothing = self.choice([(self._false(), 0.0)], None)
            parts.append(self.lookup(labels, table, None) if table else nothing)
        return self.joined("+", parts)

    def _linear(self, coef: Floats, shift: Floats) -> Expr:
        """coef[0] + Σ coef[j]·(column j − shift[j]), with one lookup for each family of levels."""
        parts = [self.constant(float(coef[0]))]
        families: dict[tuple[Numbers, tuple[str, ...]], dict[tuple[Level, ...], float]] = {}
        for key, value, origin in zip(
            self._keys, coef[1:].tolist(), shift[1:].tolist(), strict=True
        ):
            if value and key.levels:
                names, levels = zip(*key.levels, strict=True)
                families.setdefault((key.numbers, names), {})[levels] = value
            elif value:
                parts.append(self.operator("*", value, self._centred(key.numbers, origin)))
        for (numbers, names), table in families.items():
            labelled = (
                self._as_labelled(self._factors[name].use, levels)
                for name, levels in zip(names, zip(*table, strict=True), strict=True)
            )
            table = dict(zip(zip(*labelled, strict=True), table.values(), strict=True))
            found = self.lookup(list(map(self._category, names)), table, 0.0)
            parts.append(self.operator("*", found, self._product(numbers)) if numbers else found)
        return self.joined("+", parts)

    def joined(self, symbol: Literal["+", "*", "and", "or"], parts: Sequence[Expr]) -> Expr:
        """In groups, as every engine limits how deep an expression may be."""
        if len(parts) <= _MOST_IN_A_ROW:
            return self.chain(symbol, parts)
        starts = range(0, len(parts), _MOST_IN_A_ROW)
        return self.joined(
            symbol, [self.chain(symbol, parts[k : k + _MOST_IN_A_ROW]) for k in starts]
        )

    def _centred(self, numbers: Numbers, origin: float) -> Expr:
        factor = self._factors[numbers[0][0]]
        if origin and factor.is_plain and not numbers[1:]:  # which may hold long integers
            return Operation("-", factor.transform, Constant(origin)).write(self)
        column = self._product(numbers)
        return self.operator("-", column, origin) if origin else column

    def _product(self, numbers: Numbers) -> Expr:
        for name in dict(numbers).keys() - self._columns.keys():
            self._columns[name] = self._factors[name].transform.write_columns(self)
        return self.joined("*", [self._columns[name][k] for name, k in numbers])

    def _category(self, name: str) -> Expr:
        return self._factors[name].transform.write_label(self)
