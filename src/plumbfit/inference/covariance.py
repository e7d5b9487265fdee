"""Robust covariances, by a second pass over the rows.

Each is (XᵀX)⁻¹·M·(XᵀX)⁻¹ for some sum M of products of scores w·e·x. M is summed over whitened
columns, where XᵀX is the identity, so that float64 is enough.
"""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.checks import check_count
from plumbfit.core.labels import Labels
from plumbfit.core.rows import Block, RowSource
from plumbfit.core.threads import fold
from plumbfit.errors import InputError, warn
from plumbfit.inference.fitted import Errors, Fit
from plumbfit.inference.whitening import Whitening
from plumbfit.kernels.products import add_by_group

_LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


@dataclass(frozen=True, eq=False)
class Cluster:
    """Errors that allow any correlation within groups: a column's name, or one id a row."""

    ids: Any

    def __post_init__(self) -> None:
        if (
            isinstance(self.ids, list | tuple)
            and len(self.ids) == 2
            and all(isinstance(name, str) for name in self.ids)
        ):
            raise InputError("Errors cluster by one column only. Name it, or give one id a row.")


@dataclass(frozen=True)
class NeweyWest:
    """Errors that allow correlation between rows up to `lags` apart, with Bartlett weights."""

    lags: int

    def __post_init__(self) -> None:
        check_count("lags", self.lags, 0)


Cov: TypeAlias = str | Cluster | NeweyWest


def checked(cov: Any) -> Cov:
    if isinstance(cov, Cluster | NeweyWest) or (isinstance(cov, str) and cov == "classical"):
        return cov
    if isinstance(cov, str) and cov.upper() in _LEVERAGE_POWERS:
        return cov.upper()
    raise InputError(
        "cov must be 'classical', 'HC0', 'HC1', 'HC2', 'HC3', plumbfit.Cluster(column) or "
        f"plumbfit.NeweyWest(lags), not {cov!r}."
    )


def cluster_ids(cov: Cov) -> tuple[Any, ...]:
    return (cov.ids,) if isinstance(cov, Cluster) else ()


def estimate(fit: Fit, cov: Cov, rows: RowSource) -> Errors:
    whitening, n, rank = Whitening.of(fit), fit.n, fit.factor.rank
    if n == rank:
        return Errors(
            _label(cov), withheld="there are as many terms as rows, so no residual is left"
        )
    if isinstance(cov, Cluster):
        sums = rows.fold(partial(_GroupSums.of, whitening), operator.add).merged()
        _require_same_rows(int(sums.table[:, -1].sum()), n)
        scores = sums.table[sums.table[:, -1] > 0, :-1]
        if (count := len(scores)) < 2:
            raise InputError(
                "Clustered errors need at least two clusters, but all rows are in one."
            )
        factor = count / (count - 1) * (n - 1) / (n - rank)
        return Errors(f"{_label(cov)}, {count:,} clusters", factor * (scores.T @ scores), count - 1)
    if isinstance(cov, NeweyWest):
        if cov.lags >= n:
            raise InputError(
                f"Newey-West errors need fewer lags than the {n:,} rows, not {cov.lags:,}."
            )
        run = rows.fold(partial(_Run.of, whitening, cov.lags), operator.add).in_order()
        _require_same_rows(run.rows, n)
        return Errors(_label(cov), run.meat)
    meat, seen = rows.fold(partial(_heteroskedastic, whitening, _LEVERAGE_POWERS[cov]), _add_pairs)
    _require_same_rows(seen, n)
    if np.isfinite(meat).all():
        return Errors(cov, meat * (n / (n - rank) if cov == "HC1" else 1))
    reason = (
        f"{cov} is undefined when a row has leverage 1, such as the only row of a level. Use HC1"
    )
    warn(f"Standard errors are withheld, as {reason}.")
    return Errors(cov, withheld=reason)


def _label(cov: Cov) -> str:
    if isinstance(cov, Cluster):
        return f"clustered by {cov.ids}" if isinstance(cov.ids, str) else "clustered"
    return f"Newey-West, {cov.lags} lags" if isinstance(cov, NeweyWest) else cov


def _require_same_rows(seen: int, fitted: int) -> None:
    if seen != fitted:
        raise InputError(
            f"Robust errors need the {fitted:,} rows that were fitted, but the data now has "
            f"{seen:,}. Pass all of them, unchanged."
        )


def _add_pairs(a: tuple[Floats, int], b: tuple[Floats, int]) -> tuple[Floats, int]:
    return a[0] + b[0], a[1] + b[1]


def _heteroskedastic(whitening: Whitening, power: int, block: Block) -> tuple[Floats, int]:
    def of_part(part: Block) -> tuple[Floats, int]:
        errors, columns, weights = whitening.apply(part)
        errors *= weights
        if power:
            room = 1 - weights * np.einsum("ij,ij->j", columns, columns)
            errors /= np.where(room > 1e-10, room, np.nan) ** (power / 2)
        columns *= errors
        return columns @ columns.T, part.rows

    return fold(of_part, whitening.slices(block.counted()), _add_pairs)


@dataclass
class _GroupSums:
    """Tables of each group's scores and, last, its number of rows."""

    ids: list[Array]
    tables: list[Floats]

    @classmethod
    def of(cls, whitening: Whitening, block: Block) -> "_GroupSums":
        block = block.counted()
        table = np.zeros((len(block.clusters[0].levels), whitening.rank))
        for part in whitening.slices(block):
            errors, columns, weights = whitening.apply(part, by_row=True)
            add_by_group(
                table, part.clusters[0].codes.astype(np.int64), columns.T, errors * weights
            )
        counts = np.bincount(block.clusters[0].codes, minlength=len(table))
        return cls([block.clusters[0].levels], [np.column_stack([table, counts])])

    def __add__(self, other: "_GroupSums") -> "_GroupSums":
        both = _GroupSums(self.ids + other.ids, self.tables + other.tables)
        # Merge only when the tables have doubled, so that many groups cost linear time.
        return both.merged() if sum(map(len, both.ids)) >= 2 * len(both.ids[0]) else both

    def merged(self) -> "_GroupSums":
        if len(self.ids) == 1:
            return self
        groups, rows = Labels.of(np.concatenate(self.ids)), np.concatenate(self.tables)
        table = np.zeros((len(groups.levels), rows.shape[1]))
        add_by_group(table, groups.codes.astype(np.int64), rows, np.ones(len(rows)))
        return _GroupSums([groups.levels], [table])

    @property
    def table(self) -> Floats:
        return self.tables[0]


@dataclass
class _Run:
    """The Newey-West sum over consecutive rows, with the scores at each end. Runs join.

    Rows that must first be sorted wait in `unsorted`, as (order, scores).
    """

    lags: int
    meat: Floats
    head: Floats
    tail: Floats
    rows: int
    unsorted: list[tuple[Array, Floats]]

    @classmethod
    def of(cls, whitening: Whitening, lags: int, block: Block) -> "_Run":
        def of_part(part: Block) -> _Run:
            errors, columns, weights = whitening.apply(part, by_row=True)
            scores = columns.T * (errors * weights)[:, None]
            run = cls.of_scores(lags, scores if part.times is None else scores[:0])
            run.unsorted = [] if part.times is None else [(part.times.sortable(), scores)]
            return run

        return fold(of_part, whitening.slices(block.counted()), _Run.__add__)

    @classmethod
    def of_scores(cls, lags: int, scores: Floats) -> "_Run":
        ends = scores[:lags].copy(), scores[max(len(scores) - lags, 0) :].copy()
        return cls(lags, _bartlett(scores, lags), *ends, len(scores), [])

    def __add__(self, other: "_Run") -> "_Run":
        lags, seam = self.lags, np.vstack([self.tail, other.head])
        across = _bartlett(seam, lags) - _bartlett(self.tail, lags) - _bartlett(other.head, lags)
        head, tail = np.vstack([self.head, other.head]), np.vstack([self.tail, other.tail])
        ends = head[:lags], tail[max(len(tail) - lags, 0) :]
        return _Run(
            lags,
            self.meat + other.meat + across,
            *ends,
            self.rows + other.rows,
            self.unsorted + other.unsorted,
        )

    def in_order(self) -> "_Run":
        if not self.unsorted:
            return self
        order, scores = (np.concatenate(part) for part in zip(*self.unsorted, strict=True))
        return self.of_scores(self.lags, scores[np.argsort(order, kind="stable")])


def _bartlett(scores: Floats, lags: int) -> Floats:
    """Σ (1 − |i − j|/(lags + 1))·sᵢsⱼᵀ, as the mean square of sums over sliding windows."""
    running = np.cumsum(np.pad(scores, ((lags + 1, lags), (0, 0))), axis=0)
    windows = running[lags + 1 :] - running[: -lags - 1]
    meat: Floats = windows.T @ windows / (lags + 1)
    return meat
