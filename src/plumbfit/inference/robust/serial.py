"""Errors that allow correlation over time: Newey-West and Driscoll-Kraay.

Both need Σ (1 − |tᵢ − tⱼ|/(lags + 1))·sᵢsⱼᵀ over pairs of scores at most `lags` steps apart.
"""

import operator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.core.data.times import Times
from plumbfit.core.parallel.threads import fold
from plumbfit.errors import InputError
from plumbfit.inference.covariance import Covariance, DriscollKraay, NeweyWest
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.robust.cluster_tables import ByCluster, Cells, summed
from plumbfit.inference.robust.clusters import are_lost, cluster_sums, for_each, unsupported_by
from plumbfit.inference.robust.confinement import Clusters, confined
from plumbfit.inference.robust.scores import Meat, Scores, Sweep
from plumbfit.kernels.bartlett import window_sums

_VALUES_AT_ONCE = 1 << 18
_FEWEST_STRETCHES = 5  # of lags + 1 steps; fewer hide about a quarter of a mean's variance
_MOST_LAGS = 2**63 - 3
_SHORT_UNIT = "rest on one unit of the panel, which is too short for these lags"
_NO_NEIGHBOURS = (
    "No two times lie within {lags:,} steps of each other, so these errors allow for no "
    "correlation over time. Whole numbers in order count in steps of 1: raise the lags, or number "
    "the periods."
)


def newey_west_meat(cov: NeweyWest, sweep: Sweep) -> Meat:
    in_sequence = sweep.block.times is None and sweep.block.panel is None
    return (_Sequence if in_sequence else _Unsorted).of(cov, sweep)


def _by_row(scores: Scores) -> Floats:
    rows = scores.rows()
    rows *= scores.factors[:, None]
    return rows


def _require_fewer_lags(lags: int, steps: int, what: str) -> None:
    if lags >= steps:
        raise InputError(f"These errors need fewer lags than the {steps:,} {what}, not {lags:,}.")


@dataclass(frozen=True)
class _Sequence:
    """Rows that are one step apart as they come, so that only those at each end need be kept."""

    cov: NeweyWest
    total: Floats
    head: Floats
    tail: Floats

    @classmethod
    def of(cls, cov: NeweyWest, sweep: Sweep) -> "_Sequence":
        def of_slice(scores: Scores) -> _Sequence:
            rows = _by_row(scores)
            ends = rows[: cov.lags].copy(), _last(rows, cov.lags).copy()
            return cls(cov, _bartlett(rows, cov.lags), *ends)

        return sweep.fold(of_slice, _Sequence.__add__)

    def __add__(self, other: Self) -> Self:
        lags, seam = self.cov.lags, np.vstack([self.tail, other.head])
        across = _bartlett(seam, lags) - _bartlett(self.tail, lags) - _bartlett(other.head, lags)
        head, tail = np.vstack([self.head, other.head]), np.vstack([self.tail, other.tail])
        total = self.total + other.total + across
        return replace(self, total=total, head=head[:lags], tail=_last(tail, lags))

    def finish(self, estimate: Estimate, rows: RowSource) -> Covariance:
        _require_fewer_lags(self.cov.lags, estimate.n, "rows")
        return Covariance(str(self.cov), self.total)


def _last(rows: Floats, count: int) -> Floats:
    return rows[max(len(rows) - count, 0) :]


@dataclass(frozen=True)
class _Unsorted:
    """Every row's score, until all can be put in order of unit and time."""

    cov: NeweyWest
    scores: list[Floats]
    times: list[Times]
    units: list[Labels]

    @classmethod
    def of(cls, cov: NeweyWest, sweep: Sweep) -> Self:
        scores = sweep.fold(lambda scores: [_by_row(scores)], operator.add)
        times, panel = sweep.block.times, sweep.block.panel
        return cls(cov, scores, [] if times is None else [times], [] if panel is None else [panel])

    def __add__(self, other: Self) -> Self:
        joined = self.scores + other.scores, self.times + other.times, self.units + other.units
        return type(self)(self.cov, *joined)

    def finish(self, estimate: Estimate, rows: RowSource) -> Covariance:
        lags, n = self.cov.lags, estimate.n
        panel = Cells.of([Labels.joined(self.units)]) if self.units else None
        units = panel.codes if panel else np.zeros(n, np.int64)
        steps = Times.joined(self.times).steps() if self.times else np.arange(n)
        span = int(steps.max()) + 1
        _require_fewer_lags(lags, max(span, n) if self.units else span, "steps of time")
        if span * (int(units.max()) + 1) < 2**63:  # one key sorts several times faster than two
            order = np.argsort(units.astype(np.int64) * span + steps)
        else:
            order = np.lexsort((steps, units))
        gaps = np.diff(steps[order]) if self.times else np.ones(n - 1, np.int64)
        gaps[np.diff(units[order]) != 0] = lags + 1
        if not gaps.all():
            raise InputError(self._repeated_times())
        scores, notes = np.concatenate(self.scores), _gap_notes(gaps, lags)
        meat = _bartlett(scores, lags, order, gaps)
        if not panel:
            return Covariance(str(self.cov), meat, notes=notes)
        # A unit that the lags nearly span is as good as one cluster.
        steps_apart = np.minimum(np.append(lags + 1, gaps), lags + 1)
        short = np.bincount(units[order], steps_apart) < _FEWEST_STRETCHES * (lags + 1)
        unsupported = {}
        if short.any():
            (sums,) = summed(panel, [scores]).arrays
            clusters = Clusters(operator.attrgetter("panel"), panel.keys[0], sums)
            shares = confined(clusters, estimate, rows, among=short)
            unsupported = for_each(are_lost(shares), _SHORT_UNIT)
        label = f"{self.cov}, within each unit"
        return Covariance(label, meat, unsupported=unsupported, notes=notes)

    def _repeated_times(self) -> str:
        if self.units:
            return (
                "Newey-West errors need one row for each time within a unit of the panel, but a "
                "time is repeated. Remove the repeats, or use DriscollKraay or Cluster."
            )
        return (
            "Newey-West errors need one row for each time, but a time is repeated. If the rows "
            "follow several units, name their column with panel= (--panel), or use DriscollKraay."
        )


def _gap_notes(gaps: Integers, lags: int) -> tuple[str, ...]:
    return (_NO_NEIGHBOURS.format(lags=lags),) if 0 < lags < gaps.min() else ()


@dataclass(frozen=True)
class DriscollKraayMeat:
    """Newey-West's sum, over each time's total score."""

    cov: DriscollKraay
    sums: ByCluster
    countable: bool

    @classmethod
    def of(cls, cov: DriscollKraay, sweep: Sweep) -> Self:
        if (times := sweep.block.times) is None:
            raise InputError(
                "Driscoll-Kraay errors need each row's time. Give it with order= (--order)."
            )
        (sums,) = cluster_sums(sweep, [_periods_in(sweep.block)])
        return cls(cov, sums, times.countable)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.cov, self.sums + other.sums, self.countable and other.countable)

    def finish(self, estimate: Estimate, rows: RowSource) -> Covariance:
        tables, lags = self.sums.merged(), self.cov.lags
        times = tables.keys[0].levels
        if len(times) < 2:
            raise InputError(
                "Driscoll-Kraay errors need at least two times, but all rows share one."
            )
        steps = Times(times.real, times.imag, self.countable).steps()
        _require_fewer_lags(lags, int(steps.max()) + 1, "steps of time")
        order = np.argsort(steps)
        gaps = np.diff(steps[order])
        return Covariance(
            f"{self.cov}, {len(times):,} periods",
            _bartlett(tables.arrays[0], lags, order, gaps),
            len(times) - 1,
            unsupported=unsupported_by(tables, _periods_in, "periods", estimate, rows),
            notes=_gap_notes(gaps, lags),
        )


def _periods_in(block: Block) -> Labels:
    assert block.times is not None
    return Labels.of(block.times.sortable())


def _bartlett(
    scores: Floats, lags: int, order: Integers | None = None, gaps: Integers | None = None
) -> Floats:
    """The sum for scores taken in `order`, with `gaps` steps between them; by default, one."""
    count, width = scores.shape
    lags = min(lags, _MOST_LAGS)  # more are refused, but only once the rows have been counted
    rows = np.arange(count) if order is None else order.astype(np.int64, copy=False)
    steps = np.ones(count, np.int64) if gaps is None else gaps.astype(np.int64, copy=False)
    run = max(_VALUES_AT_ONCE // (width + 1), 4 * min(lags, count), 1)

    def among(start: int, stop: int) -> Floats:
        sums = np.empty((2 * (stop - start), width))
        used = window_sums(scores, rows[start:stop], steps[start:], lags, np.zeros(width), sums)
        return sums[:used].T @ sums[:used]

    def ending_in_run(start: int) -> Floats:
        earliest = max(start - lags, 0)
        return among(earliest, min(start + run, count)) - among(earliest, start)

    total: Floats = fold(ending_in_run, range(0, count or 1, run), operator.add, count // run + 1)
    return total / (lags + 1)
