"""Whether moments give a row away.

If some combination u of the columns is zero on all rows but one, the moments hold Σ w·u·z, which
is that row z. A level of its own, a rare flag and a value that a power singles out are all such
combinations, and an outlier nearly is. With two rows, whoever knows one learns the other.

Among rows that are at hand, these are found exactly, by leverage. The rest of those rows bear
witness: a combination that is not zero on them is safe. Any other is tested on the moments.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.data.rows import Block
from plumbfit.core.disclosure.lone_rows import NEARLY_ALL, KnownRows, two_rows
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.kernels import forms

FEW = 2
"""Sums over this many rows are as good as the rows."""

_ROUNDING = 1e-7


@dataclass(frozen=True)
class Exposure:
    """The moments of all the rows, and what else is known of them. The last column is left out."""

    moments: Moments
    blocks: Sequence[Block] = ()  # some of the rows, or all
    cleared: Moments | None = None  # of other rows among them, which passed this test before
    crowds: Sequence[float] = ()  # the total weights of sets known to have more than a few rows

    def with_target(self) -> "Exposure":
        """The same question about all the columns, the last included."""
        places, size = np.arange(self.moments.size), self.moments.size + 1
        blocks = [replace(b, size=size, places=b.stored_places()) for b in self.blocks]
        cleared = self.cleared and self.cleared.arranged(places, size)
        return Exposure(self.moments.arranged(places, size), blocks, cleared, self.crowds)

    def of_target(self) -> "Exposure":
        """The same question about the last column alone."""
        places = np.array([0, *[-1] * (self.moments.size - 2), 1])
        blocks = [
            Block(block.rows, 3, (block.matrix([-1])[0], np.zeros(block.rows)), block.weights)
            for block in self.blocks
        ]
        cleared = self.cleared and self.cleared.arranged(places, 3)
        return Exposure(self.moments.arranged(places, 3), blocks, cleared)

    def column(self) -> int | None:
        """A column that singles out a row or two, alone or with others. 0 is the ones."""
        if self._weights[1] >= NEARLY_ALL * self.moments.weight and self._weights[0] != 1:
            return 0
        known = self._known
        if known and known.factor.moments.n == self.moments.n:
            return known.column()
        return next(self._unseen(), None)

    def rare_flags(self) -> list[int]:
        """Columns of two values that may have one of them on just a row or two."""
        return [column for column, _ in self._rare_values()]

    def lost_relations(self) -> tuple[Integers, Floats]:
        """Relations that the common rows keep and rare ones may break, each with its last column.

        They apply to shifted and scaled features, and owe nothing to a rare row's values.
        """
        if self._witness:
            return self._witness.dependent, self._witness_relations[:, :-1]
        found = dict(self._rare_values()) | dict(self._rare_baselines())
        relations = np.reshape([found[j] for j in sorted(found)], (-1, self.moments.size))
        return np.array(sorted(found), int), relations[:, :-1]

    def common_moments(self) -> Moments | None:
        """Of the rows at hand that do not stand out."""
        return self._witness.moments if self._witness else None

    @cached_property
    def _known(self) -> KnownRows | None:
        blocks = [block.counted() for block in self.blocks]
        moments = self._with_cleared(blocks)
        return KnownRows(Factorisation(moments, True), blocks) if moments else None

    def _with_cleared(self, blocks: list[Block]) -> Moments | None:
        parts = [Moments.of(block) for block in blocks if block.rows]
        parts += [self.cleared] if self.cleared else []
        return reduce(operator.add, parts) if parts else None

    @cached_property
    def _witness(self) -> Factorisation | None:
        """Of the rows at hand, less any that stand out among them."""
        if not self._known or not any(lone.any() for lone in self._known.lone):
            return self._known.factor if self._known else None
        pairs = zip(self._known.blocks, self._known.lone, strict=True)
        moments = self._with_cleared([block.take(~lone) for block, lone in pairs])
        return Factorisation(moments, True) if moments else None

    @cached_property
    def _witness_relations(self) -> Floats:
        assert self._witness
        theirs, ours, columns = self._witness.moments, self.moments, self._witness.dependent
        relations = np.pad(self._witness.remainders(columns)[0], ((0, 0), (0, 1))) * theirs.scale
        relations[:, 0] += relations @ (ours.shift - theirs.shift)
        moved: Floats = relations / ours.scale * (ours.scale / theirs.scale)[columns, None]
        return moved

    def _unseen(self) -> Iterator[int]:
        """The columns that single out rows which are not at hand."""
        witness = self._witness
        suspects = set(witness.dependent.tolist() if witness else range(self.moments.size))
        rare = (*self._rare_values(), *self._rare_baselines()) if suspects else ()
        yield from (column for column, _ in rare if column in suspects)
        yield from np.flatnonzero(self._outliers()).tolist()
        # A witness with barely more rows than columns keeps relations by chance.
        if not witness or witness.moments.n <= 2 * witness.rank:
            yield from self._rare_corners()
            unshifted = np.eye(self.moments.size)[1:-1]
            unshifted[:, 0] = (self.moments.shift * self.moments.scale)[1:-1]
            yield from (np.flatnonzero(self._on_two_rows(unshifted)) + 1).tolist()
        elif suspects:
            yield from self._rare_combinations(witness)
            yield from witness.dependent[self._on_two_rows(self._witness_relations)].tolist()

    def _on_two_rows(self, relations: Floats) -> Flags:
        squares, products = self._sums(relations)
        real = self._beyond_rounding(relations, squares)
        weight, heaviest = self._weights
        if weight != heaviest:  # two unknown weights could explain almost any sums
            return np.zeros(len(relations), bool)
        ends = self._ends @ relations.T
        return np.asarray(real & two_rows(products[:, 0] / weight, squares / weight, ends))

    def _beyond_rounding(self, relations: Floats, squares: Floats) -> Flags:
        """Whether each relation, with this sum of squares, is truly broken by some row."""
        return np.asarray(squares > 1e-24 * (relations**2 @ self.moments.sums[0].diagonal()))

    @cached_property
    def _weights(self) -> tuple[float, float]:
        """The least and the greatest weight of a row, in the frame's units."""
        low, high = self.moments.frame[2:4, -1] * self.moments.weight_scale
        return (low, high) if low <= high else (1.0, 1.0)

    @cached_property
    def _ends(self) -> Floats:
        ends: Floats = (self.moments.ranges - self.moments.shift) * self.moments.scale
        return ends

    def _could_be_few(self, weight: Floats, combinations: int = 1) -> Flags:
        """Whether a set of this total weight could have too few rows for so many combinations."""
        low, high = np.multiply(self._weights, [1 - _ROUNDING, 1 + _ROUNDING])
        counts = np.arange(combinations, combinations + FEW)[:, None]
        fits = ((weight >= counts * low) & (weight <= counts * high)).any(axis=0)
        few: Flags = fits & (weight > 0)
        if few.any():
            few[few] = ~np.isclose(weight[few, None], self.crowds, _ROUNDING, 0).any(axis=1)
        return few

    def _sums(self, combinations: Floats) -> tuple[Floats, Floats]:
        """Σ w·u² and Σ w·u·z for each combination u, without cancellation."""
        size = self.moments.size
        squares, products = np.empty(len(combinations)), np.array(combinations, order="C")
        plain, work = Moments.empty(size).frame, np.empty((2, 2, size))
        forms.evaluate(self._symmetric, plain, 1.0, products, squares, work)
        return squares, products

    @cached_property
    def _symmetric(self) -> Floats:
        return self.moments.symmetric()

    def _rare_values(self) -> Iterator[tuple[int, Floats]]:
        """Columns that have one value on all but a few rows, each as that value's relation."""
        sums, total = self.moments.sums, self.moments.weight
        for common, rare in (self._ends, self._ends[::-1]):
            gap = rare - common
            first = (sums[0, :, 0] - common * total) + sums[1, :, 0]
            with np.errstate(divide="ignore", invalid="ignore"):
                candidates = np.flatnonzero(self._could_be_few(first / gap)[1:-1]) + 1
            for column in candidates.tolist():
                relation = np.zeros(self.moments.size)
                relation[[0, column]] = -common[column], 1.0
                (square,), (products,) = self._sums(relation[None])
                # Only with two values are the squares as large as the range allows.
                two_valued = square >= NEARLY_ALL * products[0] * gap[column] > 0
                if two_valued and not self._splits_many_ways(products):
                    yield column, relation

    @cached_property
    def _indicators(self) -> Flags:
        sums, (low, high) = self.moments.sums[0], self._ends
        indicators: Flags = (low == 0) & (high == 1) & (sums[:, 0] == sums.diagonal())
        return indicators

    def _splits_many_ways(self, products: Floats) -> bool:
        """Whether indicators take more different shares of a set's weight than a few rows allow."""
        shares = np.sort(products[self._indicators] / products[0])
        return bool(np.count_nonzero(np.diff(shares) > _ROUNDING) >= 2**FEW)

    def _rare_baselines(self) -> Iterator[tuple[int, Floats]]:
        """Runs of indicators that exclude each other, and leave only a few rows with none."""
        sums = self.moments.sums[0]
        run: list[int] = []
        for column in np.flatnonzero(self._indicators[:-1]).tolist():
            run = [column] if sums[column, run].any() else [*run, column]
            if run[1:] and self._could_be_few(sums[:1, 0] - sums[run, 0].sum())[0]:
                relation = np.zeros(self.moments.size)
                relation[0], relation[run] = -1.0, 1.0
                yield column, relation

    def _outliers(self) -> Flags:
        """For each column, whether one end of its range holds nearly all of its spread."""
        sums, total = self.moments.sums[0], self.moments.weight
        means = sums[:, 0] / total
        spreads = sums.diagonal() - means * sums[:, 0]
        farthest = np.abs(self._ends - means).max(axis=0) ** 2
        # The row's weight is unknown. Assume the worst only where a witness barely varies.
        weight = np.full(len(means), self._weights[0])
        if self._witness:
            theirs = self._witness.moments
            variances = self._witness.spreads / theirs.weight
            with np.errstate(over="ignore", invalid="ignore"):
                variances = variances * (self.moments.scale / theirs.scale) ** 2
            narrow = (variances > 0) & (variances < 2 * (1 - NEARLY_ALL) * spreads / total)
            weight[narrow] = self._weights[1]
        found: Flags = (spreads > 0) & (weight * farthest >= NEARLY_ALL * spreads)
        found[[0, -1]] = False
        return found

    def _rare_corners(self) -> Iterator[int]:
        """Pairs of columns, such as x and x², that single out rows at which both are extreme.

        Such a row is known without a witness, as a corner of the ranges. If it stands apart, the
        hat matrix of the pair links it to no other row, such as that at the opposite corner.
        """
        sums, total = self.moments.sums[0], self.moments.weight
        means = sums[:, 0] / total
        with np.errstate(all="ignore"):
            spreads = np.sqrt(sums.diagonal() - means * sums[:, 0])
            ends = (self._ends - means) / spreads
        for k in range(2, self.moments.size - 1):
            others = slice(1, k)
            with np.errstate(all="ignore"):
                r = (sums[k, others] - means[k] * sums[others, 0]) / spreads[k] / spreads[others]
                first = ends[:, others]
                second = (ends[:, k, None] - r * first) / np.sqrt(1 - r * r)
                leverages = 1 / total + first**2 + second**2
                links = 1 / total + first.prod(axis=0) + second.prod(axis=0)
                apart = np.abs(links) < _ROUNDING * np.sqrt(leverages.prod(axis=0))
            if apart.any() and self._could_be_few(1 / leverages[:, apart].ravel()).any():
                yield k

    def _rare_combinations(self, witness: Factorisation) -> Iterator[int]:
        """Relations among several columns that the witness keeps, and only a few rows break.

        If u has one value on a set of rows and is zero elsewhere, that set's weight is
        (Σ w·u)² / Σ w·u². For k orthogonal combinations on k rows, these add up to their weight.
        """
        columns, relations = witness.dependent, self._witness_relations
        several = np.diff(witness.moments.ranges[:, columns], axis=0)[0] > 0
        if not several.any():
            return
        squares, products = self._sums(relations)
        real = self._beyond_rounding(relations, squares)
        columns, several = columns[real], several[real]
        norms = np.sqrt(squares[real])
        relations, products = relations[real] / norms[:, None], products[real] / norms[:, None]
        yield from columns[several & self._could_be_few(products[:, 0] ** 2)].tolist()
        # Rare flags and levels may lie within a combination's rows, so take them out as well.
        gram, totals = products @ relations.T, products[:, 0]
        flags_weight, flags_rank = _spanned(gram[np.ix_(~several, ~several)], totals[~several])
        weight, rank = _spanned(gram, totals)
        remainder, extra = np.array([weight - flags_weight]), rank - flags_rank
        if extra and remainder[0] > _ROUNDING * weight and self._could_be_few(remainder, extra)[0]:
            yield int(columns[several][0])


def _spanned(gram: Floats, totals: Floats) -> tuple[float, int]:
    """The squared length of the ones' projection on some unit combinations, and their rank."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > _ROUNDING
    return float(((totals @ vectors[:, kept]) ** 2 / values[kept]).sum()), int(kept.sum())
