"""Any table's rows as blocks of a fitted model's columns."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sampling import Sample
from plumbfit.design.design import Design, Encoded, Levels
from plumbfit.design.effects import Effects
from plumbfit.design.role_columns import RoleColumns
from plumbfit.design.roles import Unseen
from plumbfit.errors import warn
from plumbfit.formula.coding import TARGET, Key
from plumbfit.formula.transform import UnseenLevelError
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import level_for
from plumbfit.sources.columns.instants import Instants
from plumbfit.sources.columns.kinds import Kind, Level, Reading
from plumbfit.sources.names import listing, loose_level, suggestion
from plumbfit.sources.reader import Reader

Result = TypeVar("Result")


def _unseen_error(
    name: str, level: object, known: Sequence[Level], batch: Batch, rows: Integers
) -> UnseenLevelError:
    advice = " Correct the row, or update the model with rows of that level."
    if known:
        advice = (
            f"{suggestion(str(level), list(map(str, known)))} It knows {listing(known)}.{advice}"
        )
    return UnseenLevelError.at(batch, rows, name, level, advice)


def warn_unseen(rows: int) -> None:
    if rows:
        have, get = ("row has", "gets") if rows == 1 else ("rows have", "get")
        warn(f"{rows:,} {have} a level that the model has not seen, and {get} no prediction.")


@dataclass(frozen=True)
class Encoder:
    """It travels to Dask's workers."""

    design: Design
    levels: Levels
    ranges: Mapping[Key, tuple[float, float]]
    keys: list[Key]
    roles: RoleColumns
    unseen: Unseen = "error"
    effects: Effects | None = None
    quiet: bool = False  # about rows that the fit left out

    @cached_property
    def _places(self) -> dict[Key, int]:
        return {key: place for place, key in enumerate(self.keys)}

    @cached_property
    def _level_sets(self) -> dict[str, set[Level]]:
        return {name: set(levels) for name, levels in self.levels.items()}

    def encode(self, batch: Batch, bare: bool = False) -> Encoded:
        """`bare`: only the block is wanted, so the batch may keep rows that the block lacks."""
        try:
            return self._encode(batch, bare)
        except UnseenLevelError as error:
            if not (self.roles.weights and self.roles.keep_weightless and self.keys[-1] == TARGET):
                raise
            others = np.flatnonzero(~np.isin(batch.input_rows(), error.rows))
        # The fit saw no level whose rows have no weight. Only one that has weight is an error.
        replace(self, roles=replace(self.roles, keep_weightless=False))._encode(batch, bare)
        return self.encode(batch.take(others), bare)

    def _encode(self, batch: Batch, bare: bool) -> Encoded:
        encoded = self.design.encode(batch, self.roles, self.keys[-1] == TARGET, rename=self._known)
        if encoded.keys != self.keys:
            encoded.block.size = len(self.keys)
            encoded.block.places = np.array([self._places.get(key, -1) for key in encoded.keys])
        if self.effects:
            self._find_effects(self.effects, encoded, bare)
        return encoded

    def _find_effects(self, effects: Effects, encoded: Encoded, bare: bool) -> None:
        """Rows whose effects have no value are left out."""
        found, lacking = effects.of_rows(encoded.effects)
        encoded.block.effects = found
        if lacking is None:
            return
        for name, codes in zip(effects.levels, found.codes.T, strict=True):
            if len(rows := np.flatnonzero(codes < 0)):
                labels = encoded.effects[name]
                (level,) = labels.levels[labels.codes[rows[:1]]].tolist()
                raise _unseen_error(name, level, (), encoded.batch, rows)
        kept = np.flatnonzero(~lacking)
        encoded.block, encoded.lacking = encoded.block.take(kept), True
        encoded.batch = encoded.batch if bare else encoded.batch.take(kept)

    def _known(self, name: str, labels: Labels, batch: Batch) -> Labels:
        """Levels as the model spells them. A file may vary their letter case."""
        known, exact, given = self.levels[name], self._level_sets[name], labels.levels.tolist()
        if exact.issuperset(given):
            return labels
        form = loose_level if batch.file else str
        spellings = spellings_of(known, self.design.reading_of(name), form)
        strange = np.zeros(len(given), bool)
        for code, level in enumerate(given):
            matches = [level] if level in exact else spellings.get(form(level), [])
            given[code], strange[code] = (matches[0], False) if len(matches) == 1 else (level, True)
        if len(rows := np.flatnonzero(strange[labels.codes])):
            raise _unseen_error(name, given[labels.codes[rows[0]]], known, batch, rows)
        return labels.renamed(given)

    def apply(self, task: Callable[[Block], Result], batch: Batch) -> Result:
        return task(self.encode(batch, bare=True).block)

    def per_row(self, task: Callable[[Block], Floats], outside: bool, batch: Batch) -> Floats:
        """The task's results for each row of the input, with NaN for those left out.

        If unseen levels are allowed, a last result flags the rows that have one.
        """
        if self.unseen == "error":
            return self._per_row(task, outside, batch)
        flags = np.zeros(batch.span, bool)
        while True:  # once more for each category that has one
            try:
                return np.vstack([self._per_row(task, outside, batch), flags])
            except UnseenLevelError as error:
                flags[error.rows] = True
                batch = batch.take(np.flatnonzero(~flags[batch.picks]))

    def _per_row(self, task: Callable[[Block], Floats], outside: bool, batch: Batch) -> Floats:
        encoded = self.encode(batch)
        results = task(encoded.block)
        if encoded.lacking and not self.quiet:
            warn(
                "Some rows get NaN, as the absorbed effects have no value for them: a level's rows "
                "were left out as singletons, or no chain of fitted rows connects their levels."
            )
        if outside:
            results = np.vstack([results, self.design.extrapolated(encoded, self.ranges)])
        return encoded.batch.spread(results)


def spellings_of(
    levels: Sequence[Level], reading: Reading, form: Callable[[Level], str]
) -> dict[str, list[Level]]:
    """The levels by their form."""
    spellings: dict[str, list[Level]] = {}
    for level in levels:
        meant = _in_utc(level, reading) if reading.kind is Kind.DATE else level
        spellings.setdefault(form(meant), []).append(level)
    return spellings


def _in_utc(level: Level, reading: Reading) -> Level:
    """A version 1 file may hold a date in its own zone, or as days, and names its terms so."""
    if not isinstance(level, str):
        nanoseconds = round(level % 1 * 86_400e3) * 10**6
        return Instants.of(np.array([level // 1]), np.array([nanoseconds])).as_dates()[0] or level
    return level_for(level, reading) if re.search(r":\d\d.*[-+]", level) else level


@dataclass(frozen=True)
class FormulaRows:
    encoder: Encoder
    batches: Reader

    def blocks(self) -> Iterator[Block]:
        return (self.encoder.encode(batch).block for batch in self.batches)

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self.batches.fold(partial(self.encoder.apply, task), merge)

    def map(self, task: Callable[[Block], Floats], outside: bool = False) -> Any:
        results = self.batches.map(partial(self.encoder.per_row, task, outside))
        if self.encoder.unseen == "error":
            return results
        if isinstance(results, np.ndarray):  # a lazy result has no count yet
            warn_unseen(int(results[-1].sum()))
        return results[:-1]


@dataclass(frozen=True)
class SampledRows:
    encoder: Encoder
    sample: Sample[Batch]

    def blocks(self) -> Iterator[Block]:
        return (self.encoder.encode(batch).block for batch in self.sample.blocks())

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self.sample.fold(partial(self.encoder.apply, task), merge)
