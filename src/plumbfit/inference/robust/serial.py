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
from plumbfit.inference.robust.clusters import are_lost, cluster_sums, unsupported_by, with_reason
from plumbfit.inference.robust.confinement import confined
from plumbfit.inference.robust.scores import Meat, Scores, Sweep
from plumbfit.inference.timeline import Stamps, Timeline
from plumbfit.kernels.bartlett import window_sums

_VALUES_AT_ONCE = 1 << 18
_FEWEST_STRETCHES = 5  # of lags + 1 steps; fewer hide about a quarter of a mean's variance
_MOST_LAGS = 2**63 - 3
_SHORT_UNIT = "rest on one unit of the panel, which is too short for these lags"
_REPEATED = (
    "Newey-West errors need one row for each time, but a time is repeated. If the rows follow "
    "several units, name their column with panel= (--panel), or use DriscollKraay."
)
_REPEATED_IN_UNIT = (
    "Newey-West errors need one row for each time within a unit of the panel, but a time is "
    "repeated. Remove the repeats, or use DriscollKraay or Cluster."
)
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
    stamps: list[Stamps]

    @classmethod
    def of(cls, cov: NeweyWest, sweep: Sweep) -> Self:
        scores = sweep.fold(lambda scores: [_by_row(scores)], operator.add)
        return cls(cov, scores, [Stamps.of(sweep.block)])

    def __add__(self, other: Self) -> Self:
        return replace(self, scores=self.scores + other.scores, stamps=self.stamps + other.stamps)

    def finish(self, estimate: Estimate, rows: RowSource) -> Covariance:
        lags, has_panel = self.cov.lags, self.stamps[0].units is not None
        order, gaps, units, span = Timeline.of(self.stamps, min(lags, _MOST_LAGS) + 1)
        _require_fewer_lags(lags, max(span, estimate.n) if has_panel else span, "steps of time")
        if not gaps.all():
            raise InputError(_REPEATED_IN_UNIT if has_panel else _REPEATED)
        scores = np.concatenate(self.scores)
        meat, notes = _bartlett(scores, lags, order, gaps), _gap_notes(gaps, lags)
        if not has_panel:
            return Covariance(str(self.cov), meat, notes=notes)
        # A unit that the lags nearly span is as good as one cluster.
        lengths = np.bincount(units.codes[order], np.append(lags + 1, gaps))
        unsupported = {}
        if (short := lengths < _FEWEST_STRETCHES * (lags + 1)).any():
            sums, way = summed(Cells.of([units]), [scores]), operator.attrgetter("panel")
            shares = confined(sums, way, estimate, rows, among=short)
            unsupported = with_reason(are_lost(shares), _SHORT_UNIT)
        label = f"{self.cov}, within each unit"
        return Covariance(label, meat, unsupported=unsupported, notes=notes)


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
