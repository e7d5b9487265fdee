"""The cells that lags read, from all the rows, found by unit and time wherever a row lies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self, cast

import numpy as np

from plumbfit.arrays import Array, Integers
from plumbfit.core.data.doubles import split_integers
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.times import Times
from plumbfit.design.roles import Roles
from plumbfit.errors import InputError
from plumbfit.formula.transform import Reach
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import Column
from plumbfit.sources.columns.kinds import Need, Use
from plumbfit.sources.reader import Reader


class Timeline(NamedTuple):
    """The columns that say which row comes before which."""

    order: str
    units: tuple[str, ...]

    @classmethod
    def of(cls, roles: Roles, series: Sequence[str]) -> "Timeline":
        """`series` are the units where there is no panel."""
        if roles.order is None:
            raise InputError(
                "lag, lead and diff need to know each row's time. Name its column with order= "
                "(--order), and that of each unit, if there are several, with panel= (--panel)."
            )
        if not (isinstance(roles.order, str) and isinstance(roles.panel, str | None)):
            raise InputError(
                "With lag, lead or diff, order and panel must be names of columns, as prediction "
                "needs them too."
            )
        return cls(roles.order, tuple(series) if roles.panel is None else (roles.panel,))

    @property
    def uses(self) -> list[Use]:
        return [Use(self.order, Need.TIME), *(Use(unit, Need.LABEL) for unit in self.units)]

    def of_rows(self, batch: Batch) -> tuple[Times, Labels]:
        order, *units = self.uses
        labels = list(map(batch.labels, units)) or [
            Labels(np.zeros(batch.rows, np.int64), np.zeros(1))
        ]
        return batch.times(order), Labels.crossed(labels) if labels[1:] else labels[0].used()


class _Part(NamedTuple):
    """A batch's rows that have a time and a unit."""

    times: Times
    units: Labels
    columns: dict[Use, Column]

    @classmethod
    def of(cls, timeline: Timeline, uses: Sequence[Use], batch: Batch) -> list[Self]:
        times, units = timeline.of_rows(batch)
        rows = np.flatnonzero(~np.isnan(times.high) & (units.codes >= 0))
        own = replace(batch, columns={use: batch.columns[use] for use in uses})
        return [cls(times[rows], units[rows], own.take(rows).columns)]


@dataclass(frozen=True)
class History:
    """It travels to Dask's workers."""

    timeline: Timeline
    reaches: Sequence[Reach]
    units: Array  # distinct
    times: Array  # distinct, and sorted
    steps: Integers  # of each time
    keys: Integers  # each row's unit × the number of times + its time, sorted
    columns: Mapping[Use, Array | Labels]  # in the order of the keys, then one missing cell

    @classmethod
    def of(cls, timeline: Timeline, reaches: Sequence[Reach], reader: Reader) -> Self:
        reader.require_rereadable("A lag, lead or diff")
        uses = list(dict.fromkeys(reach.use for reach in reaches))
        parts = reader.fold(partial(_Part.of, timeline, uses), list.__iadd__)
        units = Labels.joined([part.units for part in parts])
        times = Times.joined([part.times for part in parts])
        distinct = np.unique(times.sortable())
        steps = Times(distinct.real, distinct.imag, times.countable).steps()
        keys = units.codes * np.int64(len(distinct)) + np.searchsorted(distinct, times.sortable())
        keys = keys[order := np.argsort(keys, kind="stable")]
        if len(repeats := np.flatnonzero(keys[1:] == keys[:-1])):
            raise _repeated(timeline, units.levels.tolist()[keys[repeats[0]] // len(distinct)])
        columns = {use: _arranged([part.columns[use] for part in parts], order) for use in uses}
        return cls(timeline, reaches, units.levels, distinct, steps, keys, columns)

    @cached_property
    def _unit_codes(self) -> dict[object, int]:
        return {unit: code for code, unit in enumerate(self.units.tolist())}

    def __call__(self, batch: Batch) -> Batch:
        """The batch with a column for each reach. It is missing where there is no such row."""
        times, units = self.timeline.of_rows(batch)
        codes = [self._unit_codes.get(unit, -1) for unit in units.levels.tolist()]
        unit, time = np.array([*codes, -1])[units.codes], _found(self.times, times.sortable())
        rows = {}
        for back in {reach.back for reach in self.reaches}:
            then = np.append(_found(self.steps, self.steps - back), -1)[time]
            keys = np.where((unit < 0) | (then < 0), -1, unit * len(self.times) + then)
            rows[back] = _found(self.keys, keys)
        columns, readings = dict(batch.columns), dict(batch.readings)
        for reach in self.reaches:
            held, picks = self.columns[reach.use], rows[reach.back]
            columns[reach.key] = held[picks] if isinstance(held, Labels) else held.take(picks, -1)
            readings[reach.key] = readings[reach.use]
        return replace(batch, columns=columns, readings=readings)


def _found(ascending: Array, wanted: Array) -> Integers:
    """Each wanted value's position, or −1."""
    if not len(ascending):
        return np.full(len(wanted), -1)
    places = np.searchsorted(ascending, wanted)
    return np.where(ascending.take(places, mode="clip") == wanted, places, -1)


def _arranged(parts: list[Column], order: Integers) -> Array | Labels:
    if isinstance(parts[0], Labels):
        labels = Labels.joined(cast(list[Labels], parts))
        return Labels(np.append(labels.codes[order], -1), labels.levels, parts[0].ordered)
    numbers = [np.atleast_2d(split_integers(cast(Array, part))) for part in parts]
    depth = max(map(len, numbers))
    whole = np.hstack([np.pad(part, ((0, depth - len(part)), (0, 0))) for part in numbers])
    missing = np.full((depth, 1), np.nan, whole.dtype if whole.dtype == np.float32 else float)
    whole = np.hstack([whole.take(order, axis=1), missing])
    return whole if depth == 2 else cast(Array, whole[0])


def _repeated(timeline: Timeline, unit: object) -> InputError:
    whose = f" of {' and '.join(timeline.units)} {unit!r}" if timeline.units else ""
    fix = "Keep one row for each time" if timeline.units else "Name each row's unit with panel="
    return InputError(
        f"{timeline.order} has the same time in two rows{whose}, so a lag could mean either. Lags "
        f"see every row, even those that where leaves out. {fix}."
    )
